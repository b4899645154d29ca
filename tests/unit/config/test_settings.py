"""Reading and validating a unit's settings file."""

import random
import re
from datetime import time

import numpy as np
import pytest
import yaml

from arud.config import expand_dotted_key, merge_config
from arud.errors import ArudError
from arud.protocol.messages import TUNABLE_KEYS, StatusMessage
from arud.unit.config.settings import load_config
from tests.support.edge_settings import draw_edge_value
from tests.support.fake_unit import run_stub_unit
from tests.support.paths import CHECKOUT_DIRECTORY

EXAMPLE_PATH = CHECKOUT_DIRECTORY / "config/arud.yaml"
LOGIN_TEMPLATE = "mqtt:\n  url: mqtts://hub.example\n  username: u\n  password: {}\n"
INDICATOR_PASSWORDS = [
    *(f"{indicator}s3cret" for indicator in "!&*#%@`|>"),
    *("!!s3cret", "!s3cret!x", "! s3cret", "!s3cret words", "&s3cret words", "&s3cret$%"),
]
FUZZED_KEYS = (
    *(key for key in TUNABLE_KEYS if key != "mqtt.batch_s"),
    *("unit", "site", "location.latitude", "location.longitude", "clock.trust", "tagger.every_s"),
    *("detector.model", "taxa.model", "second_stage.model", "tagger.model", "audio.gain_percent"),
    *("clips.quota_mb", "archive.keep", "archive.quota_mb", "remote.clips_mb_per_day"),
)


@pytest.fixture
def load_text(tmp_path):
    def write_and_load(text, encoding="utf-8"):
        (tmp_path / "unit.yaml").write_bytes(text.encode(encoding))
        return load_config(tmp_path / "unit.yaml")

    return write_and_load


def test_example_file_equals_defaults(load_text):
    assert load_config(EXAMPLE_PATH) == load_text("")


def test_commented_example_settings_are_valid(load_text):
    uncommented = re.sub(r"(?m)^( *)# ( *[a-z_]+:)", r"\1\2", EXAMPLE_PATH.read_text())
    config = load_text(re.sub(r"(?m)^schedule: (night|\{sun).*", "", uncommented))
    assert config.mqtt.monthly_cap_mb == 100
    assert config.detector.ignore_hz == [(2600, 3200)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_scalars_are_typed_by_schema(load_text, encoding, tmp_path):
    config = load_text(
        "Unit: 007\r\nstate_dir: here\r\naudio: {device: no, auto_gain: off}\r\nclips:\r\n"
        "schedule: {start: 19:55, end: 7:05, zone: Europe/Oslo}\r\n",
        encoding,
    )
    assert (config.unit, config.audio.device, config.audio.auto_gain) == ("007", "no", False)
    assert (config.schedule.start, config.schedule.end) == (time(19, 55), time(7, 5))
    assert config.state_dir == tmp_path / "here"


def test_default_schedule_depends_on_location(load_text):
    assert load_text("").schedule.listen == "always"
    assert load_text("location: {latitude: 42, longitude: -76}").schedule.listen == "night"


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("detector: {treshold: 0.5}", "detector.treshold: unknown key (did you mean threshold?)"),
        ("detector: {threshold: 50}", "detector.threshold: expected less than or equal to 1"),
        ("detector:\n  threshold: 0,5", "detector.threshold: expected a valid number"),
        ("detector: {ignore_hz: [[2.6, 3.2]]}", "detector.ignore_hz.0: expected [lowest, highest]"),
        ("audio: USB", "audio: expected a section with the keys device, channel"),
        ("unit: a/b", "unit: expected"),
        ("unit: a\nunit: b", "line 2: unit is set twice"),
        ("audio:\n\tchannel: 1", "indent with spaces"),
        ("location: {latitude: 1}", "location.longitude: is missing"),
        ("schedule: night", "needs a location"),
        ("schedule: {start: 20:00, end: 06:00}", "and a zone"),
        (
            "schedule: {start: 8pm, end: 06:00, zone: UTC}",
            "schedule.start: expected a 24-hour time",
        ),
        ("schedule: {start: 20:00, end: 06:00, zone: Mars}", "schedule.zone: expected a zone"),
        ("mqtt: {url: 'http://hub'}", "mqtt.url: expected mqtts://"),
        ("mqtt: {url: 'mqtt://hub.example', username: u, password: s3cret}", "in the clear"),
        ("mqtt: {url: 'mqtts://u:s3cret@hub.example'}", "no credentials here"),
        ("mqtt: {url: 'mqtts://hub.example', password: 's3cret}", "not valid YAML"),
        ("mqtt: {url: 'mqtts://hub.example', password: *s3cret}", "not valid YAML"),
        ("mqtt: {url: 'mqtts://hub.example', password:s3cret}", "space after the colon"),
        pytest.param("a: " + "[" * 5000, "levels", marks=pytest.mark.slow),
        ("a: &a [*a]", "levels"),
        ("#" * 200_000, "too large"),
    ],
    ids=lambda text: text[:30],
)
def test_error_names_file_and_key_but_no_secret(load_text, text, expected_message):
    with pytest.raises(ArudError) as error:
        load_text(text)
    assert "unit.yaml" in str(error.value)
    assert expected_message in str(error.value)
    assert "s3cret" not in str(error.value)


@pytest.mark.parametrize("password", INDICATOR_PASSWORDS)
def test_rejects_unquoted_password_with_yaml_indicator(load_text, password):
    with pytest.raises(ArudError, match=r"unit\.yaml, line 4: .*single quotes") as error:
        load_text(LOGIN_TEMPLATE.format(password))
    assert "s3cret" not in str(error.value)


@pytest.mark.parametrize("password", INDICATOR_PASSWORDS)
def test_reads_quoted_password_unchanged(load_text, password):
    config = load_text(LOGIN_TEMPLATE.format(f"'{password}'"))
    assert config.mqtt.password.get_secret_value() == password


def test_accepts_standard_tags_aliases_and_comments(load_text):
    config = load_text(
        "unit: &name marsh\nsite: !!str 007\n"
        "mqtt:\n  url: mqtts://hub.example\n  username: *name\n  password: # none yet\n"
    )
    assert (config.site, config.mqtt.username, config.mqtt.password) == ("007", "marsh", None)


def test_accepts_cleartext_password_on_loopback_and_hides_it(load_text):
    config = load_text("mqtt: {url: 'mqtt://localhost', username: u, password: s3cret}")
    assert "s3cret" not in repr(config)


def test_accepts_cleartext_password_when_allowed(load_text):
    login = "username: u, password: s3cret, allow_cleartext_password: true"
    config = load_text(f"mqtt: {{url: 'mqtt://hub.example', {login}}}")
    assert config.mqtt.password.get_secret_value() == "s3cret"


@pytest.mark.slow
def test_corrupted_file_raises_only_arud_error(load_text):
    rng = np.random.default_rng(0)
    lines = re.findall(r"(?m)^(?:# )?(\w+: .*)", EXAMPLE_PATH.read_text())
    rejected_count = 0
    for _ in range(400):
        characters = list("\n".join(rng.choice(lines, 3)))
        for index in rng.integers(len(characters), size=rng.integers(3)):
            characters[index] = rng.choice(list("{}[]:,-?&*!|>~'\" \n\t\0"))
        try:
            load_text("".join(characters))
        except ArudError:
            rejected_count += 1
    assert 0 < rejected_count < 400


@pytest.mark.slow
def test_edge_values_are_rejected_or_run(tmp_path, load_text):
    def validate_status(source):
        StatusMessage.model_validate_json(source.daemon.reporter.build_status().encode())

    rng = random.Random(0)
    valid_settings = {
        "location": {"latitude": 42.48, "longitude": -76.45},
        "clips": {"keep": True, "screen_speech": False},
    }
    run_count = 0
    for _ in range(250):
        key = rng.choice(FUZZED_KEYS + ("schedule",) * 6)
        change = expand_dotted_key(key, draw_edge_value(rng, key))
        try:
            config = load_text(yaml.safe_dump(merge_config(valid_settings, change)))
            settings = config.model_dump(exclude={"state_dir"})
            run_stub_unit(tmp_path / config.unit[:9], 2, {1: validate_status}, **settings)
            run_count += 1
        except ArudError, OSError:
            pass  # the command prints these two without a traceback
    assert run_count > 40
