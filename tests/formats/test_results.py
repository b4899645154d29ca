"""Writing and reading records of results format 2."""

import json
from dataclasses import fields, replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from arud.domain.detections import Call, CallRule, Peak
from arud.domain.effort import Span
from arud.domain.locations import Coordinates
from arud.domain.sensitivity import LevelMeasurement, ProbeOutcome
from arud.domain.species_names import register_names
from arud.domain.taxonomy import reset_taxa
from arud.errors import ArudError
from arud.formats.results.format2 import get_clips_directory, write_record
from arud.formats.results.reader import (
    read_analyzed_recordings,
    read_recording_results,
    read_records,
)
from arud.formats.results.records import (
    AnalyzedRecording,
    OutputManifest,
    RecordingResults,
    ResultRecord,
    ScreenedClip,
)

START_S = 1_790_000_000.0
CALL = Call(
    time_s=START_S + 1.5,
    confidence=0.9,
    logit=2.25,
    band="low",
    freq_hz=3000,
    taxon="SWTH",
    taxon_confidence=0.8,
    first_confidence=0.7,
    stages=2,
    guesses=("VEER", "HETH"),
    level_dbfs=-61.5,
    rarity="BITH",
)
SPAN = Span(
    start_s=START_S,
    duration_s=40,
    gap="dead signal",
    dropout_s=1.5,
    faults=("hum",),
    power=0.001,
    window_tags=(("rain",), ()),
    floor_dbfs=(-70.5, -80.25),
    measurements=(LevelMeasurement(16, (-70.0,) * 8, (ProbeOutcome(3, -1.5),)),),
)
RECORDING = AnalyzedRecording(
    id="a",
    fingerprint="b",
    analyzed_s=START_S + 100,
    path="caf\udce9.wav",
    channel=1,
    recorder="X1",
    serial="X1",
    site="Marsh",
    coordinates=Coordinates(42.48, -76.45),
    zone="UTC-4",
    utc_offset_s=-14_400,
    clock_error_s=2,
    clock="utc",
    start_s=START_S,
    duration_s=40,
    model="m",
    taxa="t",
    tagger="y",
    threshold=0.5,
    rule=CallRule({"low": 0.5, "high": 0.6}, [(1, 2)]),
)
OUTPUTS = OutputManifest(
    name="night",
    settings="s",
    suffixes=("_calls.csv",),
    checksums={"_calls.csv": 1},
    clips=("c.wav",),
    audio_checksums=(2, 3),
    stated_start="2026-09-21T03:00:00",
    sample_count=4,
)


@pytest.fixture
def record_path(tmp_path):
    (tmp_path / ".arud").mkdir()
    return tmp_path / ".arud/a.json"


@pytest.fixture
def results(record_path):
    clip = ScreenedClip(CALL, 2.5, get_clips_directory(record_path) / "1500-low.flac")
    return RecordingResults([SPAN], [Peak(CALL, "counted")], [clip], speech_calls=[CALL])


@pytest.fixture
def record_content(record_path, results):
    write_record(ResultRecord(record_path, OUTPUTS, RECORDING), results)
    return record_path.read_bytes()


@pytest.mark.usefixtures("record_content")
def test_every_field_survives_round_trip(tmp_path, results):
    # No example has a default value, so a new field fails here until it is stored too.
    for example in (CALL, SPAN, RECORDING, OUTPUTS):
        for field in fields(example):
            if field.name not in ("revision", "record_path"):
                assert getattr(example, field.name) != field.default
    [record] = read_records(tmp_path, pytest.fail)
    assert record.outputs == OUTPUTS
    assert replace(record.recording, revision="", record_path=None) == RECORDING
    assert read_recording_results(record.recording) == results


def test_stored_keys_and_rows_are_stable(record_content):
    header, body = map(json.loads, record_content.splitlines())
    assert list(header) == ["format", "outputs", "analysed"]
    assert " ".join(header["outputs"]) == (
        "name settings endings checksums clips marks stated_start samples"
    )
    assert " ".join(header["analysed"]) == (
        "id sound revision record_path made_s path channel recorder serial site place zone "
        "utc_offset_s clock_error_s clock start_s duration_s model taxa tagger threshold rule"
    )
    measurements = [[16, [-70] * 8, [[3, -1.5]]]]
    assert body == [
        [
            [
                0,
                40,
                "dead signal",
                ["hum"],
                0.001,
                [["rain"], []],
                [-70.5, -80.25],
                measurements,
                1.5,
            ]
        ],
        [
            [
                1.5,
                0.9,
                2.25,
                "low",
                3000,
                "SWTH",
                0.8,
                0.7,
                2,
                ["VEER", "HETH"],
                "counted",
                -61.5,
                "BITH",
            ]
        ],
        [[0, 2.5, "1500-low.flac", "sample"]],
        [0],
        {},
    ]


@pytest.mark.usefixtures("isolated_taxa")
def test_record_carries_names_to_a_process_without_the_model(record_path, tmp_path):
    register_names({"Vanellus_miles": "Masked Lapwing"})
    peak = Peak(replace(CALL, taxon="Vanellus_miles"), "counted")
    results = RecordingResults([SPAN], [peak], [], speech_calls=[])
    write_record(ResultRecord(record_path, OUTPUTS, RECORDING), results)
    reset_taxa()
    [record] = read_records(tmp_path, pytest.fail)
    assert read_recording_results(record.recording).peaks[0].call.english == "Masked Lapwing"


def test_rejects_newer_format(tmp_path, record_path, record_content):
    record_path.write_bytes(record_content.replace(b'"format": 3', b'"format": 4'))
    with pytest.raises(ArudError, match="newer arud"):
        read_analyzed_recordings(tmp_path, pytest.fail)


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(fraction=st.floats(0, 0.99))
def test_reports_truncated_record(tmp_path, record_path, record_content, fraction):
    record_path.write_bytes(record_content[: int(fraction * len(record_content))])
    problems = []
    for recording in read_analyzed_recordings(tmp_path, problems.append):
        with pytest.raises(ArudError) as error:
            read_recording_results(recording)
        problems.append(str(error.value))
    assert len(problems) == 1
    assert "damaged" in problems[0]
