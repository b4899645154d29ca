"""The Python API."""

import json

import numpy as np
import pytest
import soundfile

import arud
from tests.support.recordings import RATE_HZ


@pytest.fixture(scope="module")
def samples(night_file):
    return soundfile.read(night_file, dtype="int16")[0]


@pytest.fixture(scope="module")
def file_detections(night_file):
    return arud.detect_file(str(night_file))


def test_detects_calls_in_a_file(file_detections, night_calls):
    times_s = [detection.time_s for detection in file_detections]
    assert times_s == pytest.approx([call.time_s for call in night_calls], abs=0.02)


def test_detection_is_json_serializable(file_detections):
    assert json.dumps(vars(file_detections[0]))


@pytest.mark.slow
def test_array_of_any_type_gives_same_detections(samples, file_detections):
    for array in (samples, samples / 2**15, samples.astype(np.int32) << 16, samples[:, None]):
        assert arud.detect_array(array, RATE_HZ) == file_detections


def test_stream_gives_same_detections(samples, file_detections):
    detector = arud.streaming_detector(RATE_HZ)
    detections = []
    for block in np.array_split(samples, 777):
        detections += detector.push(block)
    assert detections + detector.finish() == file_detections
    with pytest.raises(arud.ArudError, match="is finished"):
        detector.push(samples)


def test_empty_array_has_no_detections():
    assert arud.detect_array([], RATE_HZ) == []


def test_rejects_two_channels():
    with pytest.raises(arud.ArudError, match="one channel"):
        arud.detect_array(np.zeros((100, 2)), RATE_HZ)


def test_rejects_rate_in_kilohertz(samples):
    with pytest.raises(arud.ArudError, match="rate_hz"):
        arud.detect_array(samples, 48)


def test_rejects_threshold_in_percent(night_file):
    with pytest.raises(arud.ArudError, match="from 0 to 1"):
        arud.detect_file(night_file, threshold=50)
