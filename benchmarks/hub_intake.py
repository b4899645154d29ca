"""How fast the hub stores detections from 1,000 simulated units, through Mosquitto on loopback.

Each unit has a connection of its own. Broker, publisher, database and collectors all share
this machine's cores. The database is then checked against what was sent.
"""

import socket
import tempfile
import time
from pathlib import Path

import common  # noqa: F401
import psutil
from sqlalchemy import func, select

from arud.hub.database import open_database
from arud.hub.db.tables import calls
from arud.hub.ingest.intake import Intake
from tests.support.hub_harness import NIGHT_S, SimulatedUnit
from tests.support.services import HubProcess, Mosquitto, Postgres, wait_until

UNIT_COUNT, MESSAGES_PER_UNIT = 1000, 40


def encode_packet(kind, *fields):
    """Return an MQTT 3.1.1 packet. A thousand library clients would use the CPU being measured."""
    body = b"".join(fields)
    size, length = len(body), b""
    while size > 127:
        size, length = size >> 7, length + bytes([size & 127 | 128])
    return bytes([kind]) + length + bytes([size]) + body


def encode_string(value):
    return len(value).to_bytes(2) + value.encode()


def generate_publish_packets(unit, calls_per_message):
    for index in range(1, MESSAGES_PER_UNIT + 1):
        message = unit.build_detections(NIGHT_S + 60 * index, [0.9] * calls_per_message)
        yield encode_packet(0x32, encode_string(message.topic), index.to_bytes(2), message.payload)


def measure_intake(directory, database, collector_count, calls_per_message):
    """Publish every message, wait until it is stored, and return the cells of the table."""
    broker = Mosquitto(directory).start()
    hubs = [
        HubProcess(directory, "--broker", broker.url, "--database", database)
        for _ in range(collector_count)
    ]
    sockets = []
    try:
        for hub in hubs:
            hub.start().read_printed_settings()
        units = [
            SimulatedUnit(f"u{index}", f"j{index}", 30 + index / 100) for index in range(UNIT_COUNT)
        ]
        for unit in units:
            sockets.append(socket.create_connection(("127.0.0.1", broker.port)))
            sockets[-1].sendall(
                encode_packet(0x10, encode_string("MQTT"), b"\4\2\0\0", encode_string(unit.unit))
            )
            sockets[-1].recv(4)
        rounds = list(
            zip(*(generate_publish_packets(unit, calls_per_message) for unit in units), strict=True)
        )
        engine, sent_count = (
            open_database(database),
            UNIT_COUNT * MESSAGES_PER_UNIT * calls_per_message,
        )

        Intake(engine).store_batch([unit.build_status(sent_through=0) for unit in units])

        def count_rows(column):
            with engine.connect() as db:
                return db.scalar(select(func.count(column)))

        processes = [psutil.Process(hub.process.pid) for hub in hubs]
        start_s, cpu_s = time.monotonic(), sum(sum(p.cpu_times()[:2]) for p in processes)
        for packets in rounds:
            for connection, item in zip(sockets, packets, strict=True):
                connection.sendall(item)
        wait_until(lambda: time.sleep(0.3) or count_rows(calls.c.seq) >= sent_count, 300)
        rate = sent_count / (time.monotonic() - start_s)
        cpu_s = sum(sum(item.cpu_times()[:2]) for item in processes) - cpu_s
        unique_count = count_rows(calls.c.id.distinct())
        lost_count = sent_count - unique_count
        duplicate_count = count_rows(calls.c.seq) - unique_count
        return f"{rate:,.0f} | {sent_count / cpu_s:,.0f} | {lost_count} | {duplicate_count}"
    finally:
        for connection in sockets:
            connection.close()
        for hub in hubs:
            hub.kill()
        broker.stop()


print(
    "| database | collectors | calls a message | stored a second | a CPU second | lost | doubled |"
)
print("|---" * 7 + "|")
postgres = Postgres()
try:
    for kind, collector_count in (("SQLite", 1), ("PostgreSQL", 1), ("PostgreSQL", 2)):
        for calls_per_message in (1, 10):
            with tempfile.TemporaryDirectory() as name:
                database = f"{name}/hub.db" if kind == "SQLite" else postgres.create_database()
                result = measure_intake(Path(name), database, collector_count, calls_per_message)
                print(
                    f"| {kind} | {collector_count} | {calls_per_message} | {result} |", flush=True
                )
finally:
    postgres.remove()
