"""Compares the mel spectrogram and PCEN with librosa."""

import numpy as np

from arud.audio.reader import read_audio
from arud.features.compression import Pcen
from arud.features.mel import MelSpectrogram
from arud.training.recipe import FRONT_ENDS
from tests.support.scenes import split_randomly


def test_paper_front_end_matches_librosa(data):
    import librosa

    samples = read_audio(data / "birdvox/unit03-30s.wav", 22_050, duration_s=10)
    expected_energy = librosa.feature.melspectrogram(
        y=samples.astype(float) * 2**31,
        sr=22_050,
        n_fft=1024,
        win_length=256,
        hop_length=32,
        window="hann",
        n_mels=128,
        fmin=2000,
        fmax=11_025,
        htk=True,
    )
    expected_features = librosa.pcen(
        expected_energy, sr=22_050, hop_length=32, gain=0.8, bias=10, power=0.25, time_constant=0.06
    )

    front_end = FRONT_ENDS["paper"]
    mel = MelSpectrogram(front_end.mel)
    pcen = Pcen(front_end.pcen, front_end.mel)
    pcen.state = np.ones(128, np.float32)  # librosa's initial state
    blocks = split_randomly(np.random.default_rng(0), samples, 30)
    energy_blocks = [mel.push(block) for block in blocks]
    energy = np.concatenate(energy_blocks)
    features = np.concatenate([pcen.push(block) for block in energy_blocks])

    assert features.dtype == np.float32
    assert len(features) >= expected_features.shape[1] - 5
    expected_energy = expected_energy.T[: len(features)]
    expected_features = expected_features.T[: len(features)]
    assert np.abs(energy - expected_energy).max() < 1e-5 * expected_energy.max()
    assert np.abs(features - expected_features).mean() < 1e-5
    # The largest errors are in the top band, which is almost empty.
    np.testing.assert_allclose(features, expected_features, atol=5e-3)
