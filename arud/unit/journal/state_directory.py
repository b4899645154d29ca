"""The journal's files in a state directory: their names, the lock and the fingerprint."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from arud.errors import ArudError

_DATABASE_PREFIX = "journal-"
_DATABASE_PATTERN = f"{_DATABASE_PREFIX}[0-9][0-9][0-9][0-9].db"
_QUARANTINE_SUFFIX = ".corrupt"


def list_database_paths(directory: Path) -> list[Path]:
    """Return the journal databases, oldest first.

    There is usually one. A unit starts another when the last one cannot be used.
    """
    return sorted(directory.glob(_DATABASE_PATTERN))


def list_quarantined_paths(directory: Path) -> list[Path]:
    """Return the databases that have been renamed because they are corrupt, oldest first."""
    return sorted(directory.glob(_DATABASE_PATTERN + _QUARANTINE_SUFFIX))


def list_unrecovered_paths(directory: Path) -> list[Path]:
    """Return the quarantined databases that have no recovered copy on disk."""
    quarantined_paths = list_quarantined_paths(directory)
    return [path for path in quarantined_paths if not get_recovered_path(path).exists()]


def get_recovered_path(quarantined_path: Path) -> Path:
    """Return the path for a recovered copy, which is the database's original path."""
    return quarantined_path.with_name(quarantined_path.name.removesuffix(_QUARANTINE_SUFFIX))


def get_next_database_path(directory: Path) -> Path:
    """Return a path whose number follows those of all existing databases."""
    last_number = 0
    for path in list_database_paths(directory) + list_quarantined_paths(directory):
        digits = path.name.removeprefix(_DATABASE_PREFIX).partition(".")[0]
        last_number = max(last_number, int(digits))
    return directory / f"{_DATABASE_PREFIX}{last_number + 1:04}.db"


def quarantine_database(path: Path) -> Path:
    """Rename a corrupt database and its WAL. Return the new path, or `path` if that fails."""
    quarantined_path = Path(f"{path}{_QUARANTINE_SUFFIX}")
    try:
        Path(f"{path}-shm").unlink(missing_ok=True)
        if quarantined_path.exists():  # from an earlier corruption
            Path(f"{quarantined_path}-wal").unlink(missing_ok=True)
        # The WAL is moved first, so that it can never be applied to a different database.
        with suppress(FileNotFoundError):
            Path(f"{path}-wal").rename(f"{quarantined_path}-wal")
        return path.rename(quarantined_path)
    except OSError:  # the disk is read-only
        return path


def get_free_bytes(directory: Path) -> int | None:
    """Return the free space on the directory's disk, or None if it cannot be determined."""
    try:
        return shutil.disk_usage(directory).free
    except OSError:
        return None


def get_fingerprint(directory: Path, boot_id: str, renew: bool = False) -> str | None:
    """Return a value that identifies this directory in this boot, since it was last renewed.

    A copy of the files has a different inode or ctime, and a disk image runs in a different boot.
    Returns None if the marker file cannot be read, or cannot be touched for `renew`.
    """
    marker_path = directory / "marker"
    try:
        if renew:
            marker_path.touch()
        stat = marker_path.stat()
    except OSError:
        return None
    return f"{boot_id} {stat.st_dev} {stat.st_ino} {stat.st_ctime_ns}"


def lock_directory(directory: Path) -> int | None:
    """Create the state directory if necessary, and lock it exclusively.

    Returns:
        A file descriptor that holds the lock until it is closed. None if the disk is too full or
        read-only for the directory to be created, since the unit must then still listen.

    Raises:
        ArudError: The directory is not writable by this user, or another process has the lock.
    """
    import fcntl  # not at module level: Windows lacks it, and can read a state directory

    try:
        directory.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(directory, os.O_RDONLY)
    except (PermissionError, FileExistsError, NotADirectoryError) as error:
        raise ArudError(f"state_dir {directory} cannot be used: {error.strerror}") from None
    except OSError:
        return None
    if not os.access(directory, os.W_OK) and not os.fstatvfs(descriptor).f_flag & os.ST_RDONLY:
        os.close(descriptor)
        raise ArudError(f"state_dir {directory} cannot be used: this user may not write there")
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise ArudError(f"another arud is running with state_dir {directory}") from None
    return descriptor
