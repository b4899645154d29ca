"""The migrations produce the current schema, and keep all that release 0.1.0 stored."""

import csv
import io
import json
import sqlite3
import subprocess
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import func, select, text

from arud.cli.main import main
from arud.domain.time import HOUR_S, get_night, get_night_start_s
from arud.errors import ArudError
from arud.hub.config import load_hub_config
from arud.hub.database import open_database
from arud.hub.db import migrations, tables
from arud.hub.db.engine import LATEST_REVISION, create_database_engine, migrate_database
from arud.hub.db.marks import read_marks
from arud.protocol.messages import Command, ResendRequest
from tests.support.hub_harness import NIGHT_S, HubHarness, SimulatedUnit


@pytest.fixture(params=["sqlite", "postgresql"])
def first_release_database(request, first_release_directory):
    if request.param == "sqlite":
        return str(first_release_directory / "hub.db")
    postgres = request.getfixturevalue("postgres")
    address = postgres.create_database()
    dump_path = first_release_directory / "hub.sql"
    command = [postgres.bin / "psql", "-q", "-v", "ON_ERROR_STOP=1", "-f", dump_path, address]
    subprocess.run(command, check=True, capture_output=True)
    return address


def read_csv(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def format_rows(rows, columns):
    lines = [",".join(row[name] for name in columns) for row in rows]
    # ridge-03 was 65 m from ridge-02, so they now share a site.
    return sorted(line.replace("site of ridge-03", "site of ridge-02") for line in lines)


def assert_exports_match(harness, directory):
    old_calls = read_csv(directory / "detections.csv")
    calls = harness.get_rows("detections", source="all")
    assert format_rows(calls, old_calls[0]) == format_rows(old_calls, old_calls[0])
    assert sorted(call["verdict"] for call in calls if call["verdict"]) == ["call", "noise"]

    # Release 0.1.0 did not subtract a rejected call from its hour.
    old_hours = read_csv(directory / "digests.csv")
    [rejected_call] = [call for call in calls if call["verdict"] == "noise"]
    [affected_hour] = [row for row in old_hours[:2] if row["band"] == rejected_call["band"]]
    affected_hour["calls"] = str(int(affected_hour["calls"]) - 1)
    columns = [name for name in old_hours[0] if name not in ("calls_per_hour", "taxa")]
    expected_hours = [row for row in old_hours if row["calls"]]
    hours = [row for row in harness.get_rows("digests", source="all") if row["calls"]]
    assert format_rows(hours, columns) == format_rows(expected_hours, columns)
    assert sum(row["taxa"] == "AMRE:1" for row in hours) == 2


def assert_all_data_is_kept(harness, directory):
    assert_exports_match(harness, directory)

    units = harness.get_units()
    for old_unit in json.loads((directory / "units").read_text()):
        for field in ("lost", "missing", "deaf", "journal", "seen"):
            assert units[old_unit["unit"]][field] == old_unit[field]
    with harness.engine.connect() as connection:
        row_counts = [
            connection.scalar(select(func.count()).select_from(table))
            for table in (tables.clip_audio, tables.verdicts, tables.alerts, tables.dead_letters)
        ]
    assert row_counts == [3, 2, 1, 1]

    assert harness.web.get("/review/verdicts").text.count("Detected as") == 2
    archive = zipfile.ZipFile(io.BytesIO(harness.web.get("/api/reviewed.zip").data))
    assert sorted(name.split("/")[1] for name in archive.namelist()) == ["calls", "noise"]
    assert "<b>Done</b>" in harness.web.get("/tune?unit=ridge-02").text


def test_latest_revision_is_head():
    script_directory = ScriptDirectory(Path(migrations.__file__).parent)
    assert script_directory.get_current_head() == LATEST_REVISION


def test_migrated_schema_matches_tables(harness):
    with harness.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


def test_rejects_unknown_revision(database):
    engine = open_database(database)
    with engine.begin() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = 'later'"))
    engine.dispose()
    with pytest.raises(ArudError, match="from a newer arud"):
        open_database(database)


def test_converts_pending_doubts_to_resend_command(database):
    engine = create_database_engine(database)
    migrate_database(engine, "2r")
    with engine.begin() as connection:
        connection.exec_driver_sql(
            "INSERT INTO journals "
            "VALUES (7, 'marsh-01', 'j1', 'messages', 1, 9, 0, 9, 0, 0, 0, 0, 0, 9)"
        )
        connection.exec_driver_sql(
            "INSERT INTO doubts VALUES (7, 2, 0, 0), (7, 4, 3, 0), (7, 6, 1, 0)"
        )
    migrate_database(engine)
    with engine.connect() as connection:
        row = connection.execute(select(tables.outbox)).one()
    engine.dispose()
    assert row.topic == "arud/v1/marsh-01/command"
    request = Command.model_validate_json(row.payload).request
    assert request == ResendRequest(journal="j1", ranges=[(4, 6)])


@pytest.mark.slow
def test_sites_decide_the_species_of_a_free_text_verdict(database):
    engine = create_database_engine(database)
    migrate_database(engine, "2r")
    with engine.begin() as connection:
        connection.exec_driver_sql(
            "INSERT INTO sites (key, name, is_named, latitude, longitude, is_removed) "
            "VALUES (1, 'Polder', TRUE, 52.1, 5.2, FALSE)"
        )
        for label in ("COOT", "MYSTERY", "noise"):
            connection.exec_driver_sql(
                "INSERT INTO verdicts "
                "(id, recorder, utc_ms, band, verdict, made_s, reviewer, note, batch, settles) "
                f"VALUES ('{label}', 'unit', 0, 'low', '{label}', 0, '', '', '', FALSE)"
            )
    migrate_database(engine)
    with engine.connect() as connection:
        labels = set(connection.scalars(select(tables.verdicts.c.verdict)))
    engine.dispose()
    assert labels == {"Fulica_atra", "MYSTERY", "noise"}


def test_converts_night_mark_to_marks_of_its_recordings(database):
    engine = create_database_engine(database)
    migrate_database(engine, "2r")
    night = get_night(NIGHT_S, -76.45)
    with engine.begin() as connection:
        for key, name, merged_into in ((1, "Main", "NULL"), (2, "North", 1)):
            for statement in (
                f"sites VALUES ({key}, '{name}', TRUE, 42.48, -76.45, NULL, {merged_into}, FALSE)",
                f"places VALUES ({key}, '{name}', {key}, TRUE)",
                f"origins VALUES ({key}, {key}, {key}, '', '', 'file', 'trusted', '', '', 0.5, "
                "NULL, NULL, 0)",
                f"hours VALUES ({key}, {NIGHT_S}, 0, {key}, {key}, {NIGHT_S}, 60, 0.5, 0.5, FALSE, "
                "0, NULL, '')",
            ):
                connection.exec_driver_sql(f"INSERT INTO {statement}")
        for site_key, kind in ((1, "bad"), (2, "removed")):
            values = f"({site_key}, 'field', {night}, '{kind}', '')"
            connection.exec_driver_sql(f"INSERT INTO night_marks VALUES {values}")
    migrate_database(engine)
    with engine.connect() as connection:
        marks = read_marks(connection)
    engine.dispose()
    kinds = sorted((mark.timeline_id, mark.kind) for mark in marks)
    assert kinds == [(1, "bad"), (2, "bad"), (2, "removed")]
    assert {mark.start_s for mark in marks} == {round(get_night_start_s(night, -76.5))}


@pytest.mark.slow
def test_migrates_first_release_in_place(first_release_database, first_release_directory):
    harness = HubHarness(first_release_database)
    assert_all_data_is_kept(harness, first_release_directory)

    # A stored message is still recognised as a duplicate, and a later digest replaces its hour.
    unit = SimulatedUnit("ridge-02", "j2", 42.31)
    assert harness.ingest(unit.build_detections(NIGHT_S + 3 * HOUR_S + 5, [0.55, 0.9, 0.8])) == 0
    unit.seq = 6
    harness.ingest(unit.build_digest(NIGHT_S + 5 * HOUR_S, [0.9] * 4))
    cells = harness.get_cells(
        "digests", "calls listened_s", since="2026-09-21T05:00Z", until="2026-09-21T06:00Z"
    )
    assert cells == ["2 3600.0"] * 2
    harness.engine.dispose()


@pytest.mark.slow
def test_restores_unmigrated_backup_of_first_release(
    first_release_database, first_release_directory, tmp_path
):
    backup_path = tmp_path / "backup.db"
    restored_address = str(tmp_path / "restored.db")
    assert main(["hub", "backup", str(backup_path), "--database", first_release_database]) == 0
    backup_content = backup_path.read_bytes()
    assert main(["hub", "restore", str(backup_path), "--database", restored_address]) == 0

    assert backup_path.read_bytes() == backup_content
    with closing(sqlite3.connect(backup_path)) as connection:
        assert connection.execute("SELECT * FROM alembic_version").fetchall() == [("1",)]
    assert_all_data_is_kept(HubHarness(restored_address), first_release_directory)


def test_loads_config_of_first_release(first_release_directory):
    config = load_hub_config(first_release_directory / "hub.yaml", {})
    assert (config.mqtt.username, config.counts.sun_below_deg) == ("hub", -12)
