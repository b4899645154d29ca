"""Database and notification tasks of the hub's installer and timers, run as the hub's user."""

import socket
import sys
import time
from collections.abc import Callable
from pathlib import Path

from sqlalchemy import inspect

from arud.errors import ArudError
from arud.hub.config import UnitsSettings, load_hub_config
from arud.hub.database import open_database
from arud.hub.db.engine import create_database_engine
from arud.hub.db.tables import metadata
from arud.hub.notifications.channels import Channel
from arud.hub.notifications.settings import NotificationSettings
from arud.hub.server import run_hub
from arud.hub.users import accounts

CONFIG_PATH = Path("/etc/arud-hub/hub.yaml")
FAILURE_MESSAGES = {
    "backup": "The hub could not make its backup.",
    "certificates": "The hub cannot renew its certificate. Units may soon be unable to reach it.",
}


def start_trial_hub(database_copy: str) -> None:
    """Start and stop a hub on a copy of the database, with no broker, logins or recipients."""
    config = load_hub_config(
        CONFIG_PATH, {"database": database_copy, "web": {"host": "127.0.0.1", "port": 0}}
    )
    for recipient in config.notifications.to:
        Channel(recipient)
    isolation = {"mqtt": None, "units": UnitsSettings(), "notifications": NotificationSettings()}
    with run_hub(config.model_copy(update=isolation), embedded_port=0):
        pass


def migrate_database() -> None:
    """Upgrade the database to the latest revision."""
    open_database(load_hub_config(CONFIG_PATH, {}).database_address).dispose()


def print_user_count() -> None:
    """Print the number of user accounts."""
    with open_database(load_hub_config(CONFIG_PATH, {}).database_address).connect() as db:
        print(len(accounts.list_accounts(db)))


def quarantine_database() -> None:
    """Move the data out of the way of a restore, without deleting any."""
    engine = create_database_engine(load_hub_config(CONFIG_PATH, {}).database_address)
    suffix = time.strftime("set_aside_%Y%m%d_%H%M%S")
    if engine.dialect.name == "sqlite":
        for file_suffix in ("", "-wal", "-shm"):
            if (file := Path(f"{engine.url.database}{file_suffix}")).exists():
                print(f"Set aside {file.rename(f'{engine.url.database}.{suffix}{file_suffix}')}.")
        return
    with engine.begin() as db:
        if tables := {*metadata.tables, "alembic_version"} & set(inspect(db).get_table_names()):
            db.exec_driver_sql(f"CREATE SCHEMA {suffix}")
            for table in tables:
                db.exec_driver_sql(f'ALTER TABLE "{table}" SET SCHEMA {suffix}')
            print(f"Set the database's tables aside, in the schema {suffix}.")


def notify_failure(job: str) -> None:
    """Tell the recipients of trouble messages that the timer `job` failed."""
    hint = f"To see why, run on {socket.gethostname()}: sudo journalctl -u arud-hub-{job}"
    for recipient in load_hub_config(CONFIG_PATH, {}).notifications.to:
        if "trouble" in recipient.send:
            print(
                recipient.name,
                Channel(recipient).send_message(FAILURE_MESSAGES[job], hint) or "was told",
            )


CHORES: dict[str, Callable[..., None]] = {
    "try": start_trial_hub,
    "migrate": migrate_database,
    "count-people": print_user_count,
    "set-aside": quarantine_database,
    "tell": notify_failure,
}

if __name__ == "__main__":
    try:
        CHORES[sys.argv[1]](*sys.argv[2:])
    except (ArudError, OSError) as error:
        sys.exit(f"arud: {error}")
