"""A small annotated data set, in the forms that users give to `arud train` and `arud evaluate`."""

import numpy as np
import soundfile

from arud.synthesis.night import synthesize_night
from arud.synthesis.signals import RATE_HZ

MINIMAL_RECIPE_OVERRIDES = [
    "steps=30",
    "batch=2",
    "all_station_steps=0",
    "scenes.hours=0.01",
    "scenes.speech=false",
]
# The audio's path, the table's path, the table's header, and a row from time and frequency.
_SENSORS = (
    (
        "north/S4A_20260921_235945.wav",
        "north/S4A_20260921_235945.Table.1.selections.txt",
        "Begin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)\n",
        "{0}\t{0}\t{1}\t{1}\n",
    ),
    ("south/night.WAV", "south/night.txt", "", "{0}\t{0}\tcall\n"),
    (
        "audio/BirdVox_flac-audio_unit01.flac",
        "tables/BirdVox_csv-annotations_unit01.csv",
        "Time (s),Freq (Hz)\n",
        "{0},{1}\n",
    ),
)


def write_annotated_data(directory):
    """Write three sensors' recordings of 10 calls, each with its own table format, and 2 clips."""
    for seed, (audio_name, table_name, header, row_template) in enumerate(_SENSORS):
        samples, calls = synthesize_night(np.random.default_rng(seed), 30, 3)
        for name in (audio_name, table_name):
            (directory / name).parent.mkdir(exist_ok=True)
        soundfile.write(directory / audio_name, samples, RATE_HZ)
        rows = [row_template.format(call.time_s, call.freq_hz) for call in calls]
        (directory / table_name).write_text(header + "".join(rows))
    for label, offset_s in (("Calls", -0.3), ("noise", 0.5)):
        (directory / "north" / label).mkdir()
        start_index = round((calls[1].time_s + offset_s) * RATE_HZ)
        clip = samples[start_index : start_index + RATE_HZ]
        soundfile.write(directory / "north" / label / "1.wav", clip, RATE_HZ)
    return directory
