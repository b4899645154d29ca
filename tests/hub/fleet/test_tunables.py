"""Parsing and formatting of the settings that can be tuned."""

import pytest

from arud.config import parse_yaml
from arud.errors import ArudError
from arud.hub.fleet.tunables import TUNABLES, format_setting, parse_setting
from arud.protocol.messages import TUNABLE_KEYS

THRESHOLD = "detector.threshold"
IGNORE_HZ = "detector.ignore_hz"


def test_keys_match_protocol():
    assert tuple(TUNABLES) == TUNABLE_KEYS


@pytest.mark.parametrize(
    ("key", "user_input", "expected_text"),
    [
        (THRESHOLD, " 0,70 ", "0.7"),
        (THRESHOLD, "", "as in its file"),
        (IGNORE_HZ, "[[2600, 3200]]", "2600\u20133200 Hz"),
        (IGNORE_HZ, "2600 to 3200 Hz; 4000-4100", "2600\u20133200, 4000\u20134100 Hz"),
        (IGNORE_HZ, "None", "none"),
        ("schedule", "Night", "night"),
        ("clips.keep", "TRUE", "yes"),
        ("clips.keep", "Auto", "auto"),
        ("mqtt.batch_s", "1,5", "1.5 s"),
    ],
)
def test_accepts_common_notations(key, user_input, expected_text):
    value = parse_setting(key, parse_yaml(user_input, key))

    assert format_setting(key, value).text == expected_text


@pytest.mark.parametrize(
    ("key", "user_input"),
    [
        (THRESHOLD, "70"),
        (THRESHOLD, "70 %"),
        (THRESHOLD, "nan"),
        (THRESHOLD, "0.7."),
        (THRESHOLD, "[0.7]"),
        (IGNORE_HZ, "2.6-3.2"),
        (IGNORE_HZ, "2,600-3,200"),
        (IGNORE_HZ, "[[1, .inf]]"),
        ("schedule", "nigth"),
        ("mqtt.batch_s", "1,500"),
    ],
)
def test_rejects_invalid_value(key, user_input):
    with pytest.raises(ArudError, match="expected"):
        parse_setting(key, parse_yaml(user_input, key))


def test_formats_unknown_key_and_invalid_value_verbatim():
    assert format_setting("new.key", 3) == ("new.key", "new.key", "3")
    assert format_setting(THRESHOLD, "high") == (THRESHOLD, "Threshold", "high")
