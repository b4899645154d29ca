"""Random corrections and their undoing give the counts of an independent model."""

import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from datetime import datetime

import pytest

from arud.domain.effort import Span
from arud.domain.time import DAY_S, HOUR_S
from tests.support.count_data import ingest_hour
from tests.support.hub_harness import SimulatedUnit, build_call
from tests.support.results_records import FIRST_START_S, FakeRecording, write_results

ROUND_COUNT = 2  # each round applies every action, in random order
NIGHTS = ("2026-09-20", "2026-09-21")
LATITUDES = {"Marsh": 42.48, "Ridge": 42.58, "Coast": 42.68}
UNIT_SITE = "Ridge"
CONFIDENCES = (0.95, 0.8, 0.6, 0.55)  # of the sounds in each file, which are 10 s apart


@dataclass
class Source:
    """A file, or the unit's records of one night, with what users have said about it."""

    site: str
    night: str
    start_s: float
    found_sounds: set[int]
    is_excluded: bool = False
    mark_numbers: dict[str, int] = field(default_factory=dict)  # by command: bad or remove
    verdicts: dict[int, tuple[str, str]] = field(default_factory=dict)  # value and batch, by sound

    def list_calls(self):
        """Return the time and the verdict of each call that the hub must list."""
        values = {sound: value for sound, (value, _) in self.verdicts.items()}
        confirmed = {sound for sound, value in values.items() if value != "noise"}
        return [
            (round(self.start_s + 10 * (sound + 1)), values.get(sound, ""))
            for sound in self.found_sounds | confirmed
        ]


class Scenario:
    """Applies each correction to a hub and to the model. Each action may find nothing to do."""

    def __init__(self, harness, directory, seed):
        self.harness = harness
        self.directory = directory
        self.rng = random.Random(seed)
        self.parents = {}
        self.removed_sites = set()
        self.command_count = 0
        self.imports = []

        unit = SimulatedUnit(latitude=LATITUDES[UNIT_SITE], site=UNIT_SITE, site_name=UNIT_SITE)
        self.unit_sources = []
        for index, night in enumerate(NIGHTS):
            hour_s = FIRST_START_S + index * DAY_S + HOUR_S
            ingest_hour(harness, unit, hour_s, [build_call(hour_s + 10)], [Span(hour_s, 60)])
            self.unit_sources.append(Source(UNIT_SITE, night, hour_s, {0}))
        self.files = [
            FakeRecording(
                audio=f"file {index}",
                start_s=FIRST_START_S + index % 2 * DAY_S + 60 * index,
                site=site,
                latitude=LATITUDES[site],
                peaks=tuple((10 * (sound + 1), value) for sound, value in enumerate(CONFIDENCES)),
            )
            for index, site in enumerate(2 * list(LATITUDES))
        ]
        self.file_sources = [Source("", "", 0, set()) for _ in self.files]
        self.import_files(self.files)

    def import_files(self, files, directory=None):
        directory = directory or write_results(self.directory / str(len(self.imports)), *files)
        self.run_command("import", directory)
        self.imports.append((files, directory))
        self.files = files
        for file, source in zip(files, self.file_sources, strict=True):
            source.is_excluded = file.is_excluded
            if not file.is_excluded:
                source.site = file.site
                source.night = NIGHTS[int((file.start_s - FIRST_START_S) // DAY_S)]
                source.start_s = file.start_s
                source.found_sounds = {
                    round(offset_s / 10) - 1
                    for offset_s, confidence in file.peaks
                    if confidence >= file.threshold
                }

    def change_file(self, get_changes):
        files = list(self.files)
        index = self.rng.randrange(len(files))
        files[index] = replace(files[index], **get_changes(files[index]))
        self.import_files(files)

    def change_threshold(self):
        threshold = self.rng.choice((0.5, 0.7, 0.9, 0.99))
        self.import_files([replace(file, threshold=threshold) for file in self.files])

    def change_model(self):
        def draw_peaks():
            sounds = sorted(self.rng.sample(range(len(CONFIDENCES)), 2))
            return tuple((10 * (sound + 1) + self.rng.uniform(0, 0.09), 0.995) for sound in sounds)

        self.import_files([replace(file, peaks=draw_peaks()) for file in self.files])

    def correct_site(self):
        site = self.rng.choice(list(LATITUDES))
        self.change_file(lambda file: {"site": site, "latitude": LATITUDES[site]})

    def correct_position(self):
        site = self.rng.choice([file.site for file in self.files])
        latitude = LATITUDES[site] + self.rng.choice((0, 0.004, 0.008))
        changed = [replace(file, latitude=latitude) for file in self.files]
        pairs = zip(self.files, changed, strict=True)
        files = [new if old.site == site and not old.is_excluded else old for old, new in pairs]
        self.import_files(files)

    def correct_time(self):
        def shift_start(file):
            is_first_night = file.start_s < FIRST_START_S + DAY_S
            return {"start_s": file.start_s + (DAY_S if is_first_night else -DAY_S)}

        self.change_file(shift_start)

    def move_directory(self):
        directory = f"/absent/disk{self.rng.randrange(3)}"
        self.import_files([replace(file, directory=directory) for file in self.files])

    def change_sheet(self):
        self.change_file(lambda file: {"is_excluded": not file.is_excluded})

    def import_earlier_results(self):
        self.import_files(*self.rng.choice(self.imports))

    def mark_night(self):
        source = self.rng.choice(self.get_sources())
        if source.is_excluded or self.get_root(source.site) in self.removed_sites:
            return
        site = self.rng.choice((source.site, self.get_root(source.site)))
        command = self.rng.choice(("bad", "remove"))
        self.run_command("night", command, site, source.night, "--reason", "noise")
        for selected in self.select_sources(site, source.night):
            selected.mark_numbers.setdefault(command, self.command_count)

    def restore_night(self):
        marked = [
            source
            for source in self.get_sources()
            if source.mark_numbers and self.get_root(source.site) not in self.removed_sites
        ]
        if not marked:
            return
        source = self.rng.choice(marked)
        self.run_command("night", "restore", source.site, source.night)
        selected = self.select_sources(source.site, source.night)
        own = [other for other in selected if other.site == source.site]
        last_number = max(number for other in own for number in other.mark_numbers.values())
        for other in selected:
            items = other.mark_numbers.items()
            other.mark_numbers = {key: number for key, number in items if number != last_number}

    def merge_sites(self):
        if len(roots := self.list_active_sites()) > 1:
            site, target = self.rng.sample(roots, 2)
            self.run_command("site", "merge", site, target)
            self.parents[site] = target

    def remove_site(self):
        if len(roots := self.list_active_sites()) > 1:
            site = self.rng.choice(roots)
            self.run_command("site", "remove", site)
            self.removed_sites.add(site)

    def restore_site(self):
        if candidates := sorted({*self.parents, *self.removed_sites}):
            site = self.rng.choice(candidates)
            self.run_command("site", "restore", site)
            self.parents.pop(site, None)
            self.removed_sites.discard(site)

    def review_calls(self):
        rows = [row for row in self.harness.get_rows("detections") if not row["verdict"]]
        for row in self.rng.sample(rows, min(3, len(rows))):
            utc_s = parse_call_time_s(row)
            [source] = [item for item in self.get_sources() if 0 < utc_s - item.start_s < 60]
            value = self.rng.choice(("OVEN", "OVEN", "noise"))
            body = {"call": row["id"], "taxon": value}
            batch_id = self.harness.web.post("/api/reviews", json=body).json["id"]
            source.verdicts[round((utc_s - source.start_s) / 10) - 1] = (value, batch_id)

    def undo_verdict(self):
        if sources := [source for source in self.get_sources() if source.verdicts]:
            _, (_, batch_id) = self.rng.choice(sources).verdicts.popitem()
            response = self.harness.web.post("/api/reviews/undo", json={"id": batch_id})
            assert response.status_code == 200, response.text

    def run_command(self, *arguments):
        self.command_count += 1
        assert self.harness.run_command(*arguments) == 0

    def get_sources(self):
        return self.file_sources + self.unit_sources

    def get_lineage(self, site):
        return [site, *self.get_lineage(self.parents[site])] if site in self.parents else [site]

    def get_root(self, site):
        return self.get_lineage(site)[-1]

    def list_active_sites(self):
        return sorted(LATITUDES.keys() - self.parents.keys() - self.removed_sites)

    def select_sources(self, site, night):
        sources = self.get_sources()
        return [
            item for item in sources if item.night == night and site in self.get_lineage(item.site)
        ]

    def assert_counts_match(self):
        expected_calls = []
        expected_totals = defaultdict(Counter)
        for source in self.get_sources():
            site = self.get_root(source.site)
            if source.is_excluded or site in self.removed_sites or "remove" in source.mark_numbers:
                continue
            calls = source.list_calls()
            expected_calls += [(site, *call) for call in calls]
            expected_totals[site, source.night].update(
                calls=sum(value != "noise" for _, value in calls),
                confirmed=sum(value == "OVEN" for _, value in calls),
                listened_s=60,
                bad_night_s=60 * ("bad" in source.mark_numbers),
            )

        rows = self.harness.get_rows("detections")
        actual_calls = [(row["site"], parse_call_time_s(row), row["verdict"]) for row in rows]
        assert sorted(actual_calls) == sorted(expected_calls)
        totals = defaultdict(Counter)
        for row in self.harness.get_rows("counts"):
            night_totals = totals[row["site"], row["night"]]
            for column in ("calls", "confirmed"):
                night_totals[column] += int(row[column] or 0)
            for column in ("listened_s", "bad_night_s"):
                night_totals[column] = float(row[column])
        assert totals == expected_totals


ACTIONS = (
    *(Scenario.change_threshold, Scenario.change_model, Scenario.import_earlier_results),
    *(Scenario.correct_site, Scenario.correct_position, Scenario.correct_time),
    *(Scenario.move_directory, Scenario.change_sheet),
    *(Scenario.mark_night, Scenario.mark_night, Scenario.restore_night),
    *(Scenario.merge_sites, Scenario.remove_site, Scenario.restore_site, Scenario.restore_site),
    *(Scenario.review_calls, Scenario.review_calls, Scenario.undo_verdict),
)


def parse_call_time_s(row):
    return round(datetime.fromisoformat(row["utc"]).timestamp())


@pytest.mark.slow
def test_counts_follow_random_corrections_and_their_undoing(harness, tmp_path):
    seed = harness.engine.dialect.name
    scenario = Scenario(harness, tmp_path, seed)
    original_counts = harness.get_counts("site night taxon calls listened_s usable_s note")
    for _ in range(ROUND_COUNT):
        for action in scenario.rng.sample(ACTIONS, len(ACTIONS)):
            print(action.__name__)
            action(scenario)
            scenario.assert_counts_match()

    scenario.import_files(*scenario.imports[0])
    while scenario.parents or scenario.removed_sites:
        scenario.restore_site()
    while any(source.mark_numbers or source.verdicts for source in scenario.get_sources()):
        scenario.restore_night()
        scenario.undo_verdict()
    assert harness.get_counts("site night taxon calls listened_s usable_s note") == original_counts
