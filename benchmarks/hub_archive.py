"""Times `arud hub import` of a night, a season and five years of recordings, on each database.

Results directories are written directly, without audio: ten files of an hour on each of 200 nights
a year, with 30 calls an hour among 30 taxa, as many weaker peaks, and each minute's noise floors.
"""

import tempfile
from pathlib import Path

import numpy as np
from common import measure_process

from arud.domain.detections import Call, CallRule
from arud.domain.effort import Span
from arud.domain.locations import Coordinates
from arud.domain.taxonomy import load_taxa
from arud.domain.time import DAY_S, HOUR_S
from arud.formats.parsing import parse_utc
from arud.formats.results.format2 import write_record
from arud.formats.results.records import (
    AnalyzedRecording,
    OutputManifest,
    RecordingResults,
    ResultRecord,
)
from tests.support.services import ARUD_COMMAND, Postgres

NIGHT_COUNTS = (1, 100, 1000)
FIRST_START_S = parse_utc("2021-04-15T00:20Z")
NIGHTS_PER_YEAR = 200
HOURS_PER_NIGHT = 10
PEAKS_PER_HOUR = 60  # about half of them reach the threshold
RULE = CallRule({"low": 0.5, "high": 0.5})
TAXA = [taxon for taxon in load_taxa().values() if taxon.level == "species" and taxon.band][:30]
TAXON_WEIGHTS = 1 / np.arange(1, len(TAXA) + 1) ** 1.5


def generate_spans(start_s, rng):
    """Return a span with noise floors for each minute of an hour."""
    floors_dbfs = rng.normal(-70, 4, (60, 2)).round(1).tolist()
    return [
        Span(start_s + 60 * minute, 60, power=1e-6, floor_dbfs=tuple(floors_dbfs[minute]))
        for minute in range(60)
    ]


def generate_peaks(start_s, rng):
    """Return the peaks of an hour, in order of time."""
    offsets_s = np.sort(rng.uniform(0, HOUR_S, PEAKS_PER_HOUR)).tolist()
    confidences = rng.uniform(0.1, 0.9, PEAKS_PER_HOUR).tolist()
    taxon_indices = rng.choice(len(TAXA), PEAKS_PER_HOUR, p=TAXON_WEIGHTS / TAXON_WEIGHTS.sum())
    peaks = []
    for offset_s, confidence, index in zip(offsets_s, confidences, taxon_indices, strict=True):
        call = Call(
            time_s=start_s + offset_s,
            confidence=confidence,
            logit=0,
            band=TAXA[index].band,
            freq_hz=6000,
            taxon=TAXA[index].code,
            taxon_confidence=0.9,
        )
        peaks.append(RULE.classify_call(call))
    return peaks


def write_results(results_directory, night_count):
    """Write the record of each recording of `night_count` nights."""
    rng = np.random.default_rng(0)
    (results_directory / ".arud").mkdir(parents=True)
    for night, hour in np.ndindex(night_count, HOURS_PER_NIGHT):
        year, day_of_year = divmod(night, NIGHTS_PER_YEAR)
        start_s = FIRST_START_S + (365 * year + day_of_year) * DAY_S + hour * HOUR_S
        name = f"{night}-{hour}"
        recording = AnalyzedRecording(
            id=name,
            fingerprint=name,
            path=f"{name}.wav",
            channel=1,
            clock="utc",
            recorder="S1",
            serial="S1",
            site="Marsh",
            coordinates=Coordinates(42, -76),
            start_s=start_s,
            duration_s=HOUR_S,
            model="m",
            threshold=0.5,
            rule=RULE,
        )
        write_record(
            ResultRecord(results_directory / f".arud/{name}.json", OutputManifest(), recording),
            RecordingResults(generate_spans(start_s, rng), generate_peaks(start_s, rng)),
        )


def time_imports(postgres, night_count):
    """Return the seconds of a first and a repeated import, on SQLite and then on PostgreSQL."""
    with tempfile.TemporaryDirectory() as directory:
        results_directory = Path(directory, "results")
        write_results(results_directory, night_count)
        times_s = []
        for database in (f"{directory}/hub.db", postgres.create_database()):
            command = (*ARUD_COMMAND, "hub", "import", results_directory, "--database", database)
            times_s += [measure_process(*command)[1] for _ in range(2)]
        return times_s


def main():
    """Run the benchmark."""
    print("| `arud hub import`, seconds | SQLite | again | PostgreSQL | again |")
    print("|---" * 5 + "|")
    postgres = Postgres()
    try:
        for night_count in NIGHT_COUNTS:
            cells = " | ".join(f"{time_s:.1f}" for time_s in time_imports(postgres, night_count))
            print(f"| {night_count * HOURS_PER_NIGHT:,} hours | {cells} |", flush=True)
    finally:
        postgres.remove()


if __name__ == "__main__":
    main()
