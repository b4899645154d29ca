"""Extreme and malformed setting values, for fuzzing a unit's settings file and commands."""

EDGE_VALUES = [
    *("", " ", "0", "1", "0.01", "0.5", "-1", "1e308", "1e-308", "nan", "20000000000", "360"),
    *("true", "none", "night", "always", "hours", "UTC", "America", "America/New_York", "../x"),
    *("20:00", "00:00", "24:00", "20000000000:00", "6:00:99999999999", "a\0b", "é" * 64, "x" * 300),
    *("~nobody-at-all/a.tflite", None, True, 0, 0.5, 1, -90, 180, 2**70, [], {}, [[0, 1e308]]),
]
_SCHEDULE_KEYS = ("listen", "sun_angle_deg", "start_offset_min", "end_offset_min", "start", "zone")


def draw_edge_value(rng, key):
    """Return a random edge value. For `schedule`, it is usually a section that contains one."""
    if key != "schedule" or rng.random() < 0.2:
        return rng.choice(EDGE_VALUES)
    section = rng.choice([{}, {"start": "20:00", "end": "06:00", "zone": "UTC"}])
    return section | {rng.choice(_SCHEDULE_KEYS): rng.choice(EDGE_VALUES)}
