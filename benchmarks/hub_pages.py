"""Times the hub's pages, exports and commands, small and large, on SQLite and PostgreSQL.

    python benchmarks/hub_pages.py [UNITS]        (default: 100)

The small hub has one unit and one night. The large one has UNITS units and 60 nights, which is
18,000 calls for each unit; hub_network.py describes the data. Both also have the current night.
Each database is loaded by `arud hub restore`. Times run from the request to the last byte of the
response, through a real server.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from urllib.request import Request, urlopen

import common  # noqa: F401
from hub_network import LAST_NIGHT, SPECIES, fill_database

from tests.support.services import ARUD_COMMAND, HubProcess, Postgres

DEFAULT_UNIT_COUNT = 100
LARGE_NIGHT_COUNT = 60
REPEAT_COUNT = 3
MAX_REPEATED_MS = 700  # a slower request is timed only once
NIGHT_QUERY = f"night={LAST_NIGHT}"
SITE_QUERY = "site=Site+0"
TAXON_QUERY = f"taxon={SPECIES[0].code}"
PAGES = {
    "Tonight": "/",
    "Night": f"/night?{NIGHT_QUERY}",
    "Season": f"/season?{NIGHT_QUERY}",
    "Season without rain": f"/season?{NIGHT_QUERY}&without=rain",
    "Season without insects, one site": f"/season?{NIGHT_QUERY}&{SITE_QUERY}&without=insects",
    "Species": f"/species?{NIGHT_QUERY}&{TAXON_QUERY}",
    "Fleet": "/fleet",
    "a unit's page": "/fleet/u0",
    "Tune": "/tune",
    "Report": f"/report?{NIGHT_QUERY}",
    "Review": f"/review?{NIGHT_QUERY}",
    "Verdicts": "/review/verdicts",
    "Disputes": "/review/disputes",
    "Precision": f"/review/precision?{NIGHT_QUERY}",
    "`/api/units`": "/api/units",
    "`counts.csv`": "/api/counts.csv",
    "`counts.csv` without rain": "/api/counts.csv?without=rain",
    "`counts.csv` at a threshold, one site": f"/api/counts.csv?{SITE_QUERY}&threshold=0.8",
    "`counts.xlsx`, one site": f"/api/counts.xlsx?{SITE_QUERY}",
    "`detections.csv`, one site": f"/api/detections.csv?{SITE_QUERY}",
    "`detections.xlsx`, one site": f"/api/detections.xlsx?{SITE_QUERY}",
    "`digests.csv`, one site": f"/api/digests.csv?{SITE_QUERY}",
    "`digests.xlsx`, one site": f"/api/digests.xlsx?{SITE_QUERY}",
    "`ebird.csv`": f"/api/ebird.csv?{NIGHT_QUERY}&{SITE_QUERY}",
    "`verdicts.csv`": "/api/verdicts.csv",
    "`sample.csv`": f"/api/sample.csv?{NIGHT_QUERY}",
    "`reviewed.zip`": "/api/reviewed.zip",
}
COMMANDS = {
    "site": ["site"],
    "unit": ["unit"],
    "user list": ["user", "list"],
    "report": ["report", "--night", LAST_NIGHT],
    "tune '*'": ["tune", "*", "detector.threshold=0.7", "--wait", 0],
    "cancel '*'": ["cancel", "*"],
    "night bad": ["night", "bad", "Site 0", LAST_NIGHT, "--reason", "a generator"],
    "site set": ["site", "set", "Site 0", "--location", "39,-76.451"],
    "unit retire": ["unit", "retire", "u0"],
}


class Results:
    """The table that is printed: a row for each job, and a column for each size and database."""

    def __init__(self):
        self.cells = defaultdict(list)
        self.sizes = {}

    def add_time(self, job_name, *times_ms):
        """Append a cell to the row of `job_name`."""
        self.cells[job_name].append(" / ".join(f"{time_ms:,.0f}" for time_ms in times_ms))

    def print_table(self, unit_count):
        """Print the results as Markdown."""
        print("Milliseconds: the first time / the median of the next three.\n")
        headings = [
            f"{size}, {database}"
            for size in ("1 night", f"{unit_count:,} units")
            for database in ("SQLite", "PostgreSQL")
        ]
        print(f"| job | {' | '.join(headings)} | the larger's size |\n{'|---' * 6}|")
        for job_name, cells in self.cells.items():
            print(f"| {job_name} | {' | '.join(cells)} | {self.sizes.get(job_name, '')} |")


def time_call(function, *arguments):
    """Return the milliseconds that `function(*arguments)` takes, and its result."""
    start_s = time.monotonic()
    result = function(*arguments)
    return 1000 * (time.monotonic() - start_s), result


def run_hub_command(database, *arguments):
    """Run `arud hub` with `arguments` on `database`."""
    command = [*ARUD_COMMAND, "hub", *map(str, arguments), "--database", database]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def fetch_path(hub, path, json_body=None):
    """Return the body of the response to a GET, or to a POST of `json_body`."""
    data = None if json_body is None else json.dumps(json_body).encode()
    with urlopen(Request(hub.address + path, data), timeout=600) as response:
        return response.read()


def time_pages(hub, results):
    """Time each of `PAGES`."""
    for name, path in PAGES.items():
        first_ms, body = time_call(fetch_path, hub, path)
        if first_ms < MAX_REPEATED_MS:
            repeats_ms = [time_call(fetch_path, hub, path)[0] for _ in range(REPEAT_COUNT)]
            results.add_time(name, first_ms, statistics.median(repeats_ms))
        else:
            results.add_time(name, first_ms)
        if ".csv" in path:
            results.sizes[name] = f"{len(body.splitlines()) - 1:,} rows"
        elif ".zip" in path:
            results.sizes[name] = f"{len(body) / 1e6:,.0f} MB"


def time_verdicts(hub, call_ids, results):
    """Time rejecting `call_ids` in one request, and undoing that."""
    reviews = {"reviews": [{"call": call_id, "taxon": "noise"} for call_id in call_ids]}
    elapsed_ms, body = time_call(fetch_path, hub, "/api/reviews", reviews)
    results.add_time(f"giving {len(call_ids)} verdicts", elapsed_ms)
    elapsed_ms, _ = time_call(fetch_path, hub, "/api/reviews/undo", {"id": json.loads(body)["id"]})
    results.add_time("undoing them", elapsed_ms)


def time_database(directory, database, call_ids, results):
    """Restore `source.db` from `directory` into `database`, and time every job on it."""
    restore_ms, _ = time_call(run_hub_command, database, "restore", directory / "source.db")
    hub = HubProcess(directory, "--database", database)
    try:
        start_ms, _ = time_call(hub.start().read_printed_settings)
        results.add_time("`arud hub`, until it serves", start_ms)
        time_pages(hub, results)
        time_verdicts(hub, call_ids, results)
    finally:
        hub.kill()
    for name, arguments in COMMANDS.items():
        results.add_time(f"`arud hub {name}`", time_call(run_hub_command, database, *arguments)[0])

    backup_path = directory / "backup.db"
    backup_ms, _ = time_call(run_hub_command, database, "backup", backup_path)
    results.add_time("`arud hub backup`", backup_ms)
    results.add_time("`arud hub restore`", restore_ms)
    results.sizes["`arud hub backup`"] = f"{backup_path.stat().st_size / 1e6:,.0f} MB"
    backup_path.unlink()


def main():
    """Run the benchmark."""
    large_unit_count = int(sys.argv[1]) if len(sys.argv) > 1 else DEFAULT_UNIT_COUNT
    results = Results()
    postgres = Postgres()
    try:
        for unit_count, night_count in ((1, 1), (large_unit_count, LARGE_NIGHT_COUNT)):
            with tempfile.TemporaryDirectory() as directory:
                call_ids = fill_database(f"{directory}/source.db", unit_count, night_count)
                for database in (f"{directory}/hub.db", postgres.create_database()):
                    time_database(Path(directory), database, call_ids, results)
    finally:
        postgres.remove()
    results.print_table(large_unit_count)


if __name__ == "__main__":
    main()
