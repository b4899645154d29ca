"""Creates, corrupts and inspects the journal databases of a state directory."""

import csv
import json
import sqlite3
from contextlib import closing
from typing import NamedTuple

from arud.domain.time import DAY_S
from arud.protocol.messages import StatusMessage
from arud.unit.journal.messages import NO_LIMIT, list_messages_after
from tests.support.fake_unit import (
    TRUE_START_S,
    read_journal_messages,
    run_stub_unit,
    select_latest_digests,
)

DATABASE_NAME = "journal-0001.db"


class BootResult(NamedTuple):
    """The decoded messages that a unit would publish after a boot, and its status."""

    messages: list[dict]
    status: StatusMessage

    @property
    def call_ids(self):
        return [call["id"] for call in get_calls(self.messages)]


def create_two_boot_state(state_dir):
    """Write 18 calls: 12 that are also in messages, and 6 that are waiting for the clock."""
    run_stub_unit(state_dir, 8)
    events = {3: lambda source: source.set_clock(1000, is_trusted=False)}
    run_stub_unit(state_dir, 10, events, TRUE_START_S + DAY_S)
    return state_dir


def execute_sql(state_dir, statement):
    """Execute and commit a statement on the first database."""
    with closing(sqlite3.connect(state_dir / DATABASE_NAME)) as connection, connection:
        connection.execute(statement)


def run_next_boot(state_dir):
    """Run a unit for a second, nine days later, and return its state before it records a call."""
    results = []

    def read_unsent_messages(database):
        return [
            json.loads(message.payload)
            for kind, acked_key in database.acked_keys.items()
            for message in list_messages_after(database, kind, acked_key, NO_LIMIT)
        ]

    def inspect_daemon(source):
        store = source.daemon.store
        store.read_all(read_unsent_messages)  # some corruption is detected only by a first read
        batches = store.read_all(read_unsent_messages)
        messages = [message for batch in batches for message in batch]
        results.append(BootResult(messages, source.daemon.reporter.build_status()))

    run_stub_unit(state_dir, 1, {0: inspect_daemon}, TRUE_START_S + 9 * DAY_S)
    return results[0]


def read_all_messages(state_dir):
    """Return the decoded detections messages of a state directory, and then its digests."""
    detections = read_journal_messages(state_dir, "detections")
    return detections + read_journal_messages(state_dir, "digest")


def get_calls(messages):
    """Return the calls in decoded messages of any kind."""
    return [call for message in messages for call in message.get("detections", [])]


def count_digest_calls(messages):
    """Return the number of calls that the latest digest of each hour among `messages` reports."""
    digests = [message for message in messages if "hour" in message]
    return sum(digest["calls"] for digest in select_latest_digests(digests))


def parse_csv(text):
    """Return the rows of a CSV table as dictionaries."""
    return list(csv.DictReader(text.splitlines()))
