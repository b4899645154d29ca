"""The reference pipeline: the paper's settings, done as its released program does them.

Chunks of 450 s go through librosa; the quantiles sort the last 30 minutes each time; and one
Keras `predict` covers every overlapping patch. It runs on one thread with random weights, which
time the same as trained ones. It prints its CPU seconds, leaving out start-up.
"""

import os
import sys
import time

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", TF_CPP_MIN_LOG_LEVEL="3")

import keras
import librosa
import numpy as np
import soundfile
import tensorflow as tf

CHUNK_S, CONTEXT_CHUNKS = 450, 4
PATCH_FRAMES, STRIDE_FRAMES = 104, 34
PERCENTILES = [0.1, 1, 10, 25, 50, 75, 90, 99, 99.9]


def build_network():
    layers = keras.layers
    main = patch = keras.Input((PATCH_FRAMES, 128, 1))
    for filters in (24, 24):
        main = layers.MaxPooling2D((4, 2))(layers.Conv2D(filters, 5, activation="relu")(main))
    main = layers.Flatten()(layers.Conv2D(48, 5, activation="relu")(main))
    context = keras.Input((9, 32))
    aux = layers.Flatten()(layers.Dense(8, "relu")(context))
    terms = [layers.Dense(1)(layers.Dense(64, "relu")(branch)) for branch in (main, aux)]
    return keras.Model([patch, context], layers.Add()(terms))


def compute_pcen(samples, rate_hz):
    samples = librosa.resample(samples, orig_sr=rate_hz, target_sr=22_050) * 2**31
    power = np.abs(librosa.stft(samples, n_fft=1024, win_length=256, hop_length=32)) ** 2
    mel = librosa.feature.melspectrogram(
        S=power, sr=22_050, n_mels=128, fmin=2000, fmax=11_025, htk=True
    )
    settings = {"gain": 0.8, "bias": 10, "power": 0.25, "time_constant": 0.06}
    return librosa.pcen(mel, sr=22_050, hop_length=32, **settings).astype(np.float32)


def run_pipeline(model, chunks, rate_hz):
    """Compute the features, context and scores of each chunk."""
    recent = []
    for samples in chunks:
        features = compute_pcen(samples, rate_hz)
        recent = [*recent, features][-CONTEXT_CHUNKS:]
        quantiles = np.percentile(np.concatenate(recent, axis=1), PERCENTILES, axis=1)
        context = quantiles.reshape(9, 32, 4).mean(axis=2)
        patches = librosa.util.frame(
            features.T, frame_length=PATCH_FRAMES, hop_length=STRIDE_FRAMES, axis=0
        )
        contexts = np.tile(context, (len(patches), 1, 1))
        model.predict([patches[..., None], contexts], verbose=0)


if __name__ == "__main__":
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    model = build_network()
    with soundfile.SoundFile(sys.argv[1]) as file:
        run_pipeline(model, [np.ones(2 * file.samplerate, np.float32)], file.samplerate)
        start_s = time.process_time()
        run_pipeline(
            model, file.blocks(CHUNK_S * file.samplerate, dtype="float32"), file.samplerate
        )
    print(time.process_time() - start_s)
