"""Direct reading of a SQLite database's pages and write-ahead log (WAL).

SQLite reaches a row only through the file header, the schema and every b-tree page above the row,
so one bad sector can hide a whole season, and its recovery extension is not available from Python.
It also takes a bad sector in the WAL for the end of the log, and silently drops every later commit.

The format is specified at https://sqlite.org/fileformat.html.
"""

import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from arud.unit.journal.schema import PAGE_SIZE_BYTES
from arud.unit.journal.serializer import SqlValue

# B-tree pages. The first byte of a page is its type.
_INDEX_INTERIOR_PAGE = 2
_INDEX_LEAF_PAGE = 10
_TABLE_LEAF_PAGE = 13
_PAGE_HEADER_BYTES = {_INDEX_INTERIOR_PAGE: 12, _INDEX_LEAF_PAGE: 8, _TABLE_LEAF_PAGE: 8}
_FIRST_DATA_PAGE = 2  # page 1 holds the file header and the schema
_PAGE_NUMBER_BYTES = 4
_CELL_POINTER = struct.Struct(">H")

# Limits on the part of a record that is stored in its own page; the rest is in overflow pages.
_MIN_LOCAL_BYTES = (PAGE_SIZE_BYTES - 12) * 32 // 255 - 23
_MAX_LOCAL_TABLE_BYTES = PAGE_SIZE_BYTES - 35
_MAX_LOCAL_INDEX_BYTES = (PAGE_SIZE_BYTES - 12) * 64 // 255 - 23
_MAX_RECORD_BYTES = 1_000_000

# Serial types of the values in a record.
_CONSTANT_BY_TYPE = {0: None, 8: 0, 9: 1}
_INTEGER_BYTES_BY_TYPE = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8}
_FLOAT_TYPE = 7
_FIRST_VARIABLE_LENGTH_TYPE = 12  # from here, even types are blobs and odd types are text
_FLOAT = struct.Struct(">d")
_MAX_VARINT_BYTES = 8  # the format allows a ninth byte, which no journal needs

# The write-ahead log.
_WAL_MAGIC = b"\x37\x7f\x06\x82"  # with little-endian checksums
_WAL_HEADER_BYTES = 32
_WAL_SALT = slice(16, 24)
_WAL_CHECKSUM = slice(24, 32)
_FRAME_HEADER_BYTES = 24
_FRAME_BYTES = _FRAME_HEADER_BYTES + PAGE_SIZE_BYTES
_FRAME_PAGE_NUMBER = slice(0, 4)
_FRAME_COMMIT_SIZE = slice(4, 8)  # non-zero in the last frame of a transaction
_FRAME_CHECKSUMMED_HEADER = slice(0, 8)
_FRAME_SALT = slice(8, 16)
_FRAME_CHECKSUM = slice(16, 24)
_MAX_PAGE_NUMBER = 2**22
_MAX_WAL_BYTES = 64_000_000  # it is usually under 2 MB


class RawRow(NamedTuple):
    """A row of an unknown table or index."""

    rowid: int | None  # None in an index or a WITHOUT ROWID table
    values: list[SqlValue]


def iter_raw_rows(database_path: Path) -> Iterator[RawRow]:
    """Yield every row that can be decoded from any page, including those in the WAL."""
    wal_pages = _read_committed_pages(database_path)
    with database_path.open("rb", buffering=0) as file:
        reader = _PageReader(file, wal_pages)
        last_page_number = max([database_path.stat().st_size // PAGE_SIZE_BYTES, *wal_pages])
        for page_number in range(_FIRST_DATA_PAGE, last_page_number + 1):
            page = reader.read_page(page_number)
            for offset in _get_cell_offsets(page):
                with suppress(ValueError, LookupError, struct.error):
                    yield _decode_cell(page, offset, reader)


def is_wal_corrupt(database_path: Path) -> bool:
    """Return whether a valid commit follows an invalid frame.

    Invalid frames at the end of the log are only a write that a power cut interrupted.
    """
    wal = _read_wal(database_path)
    salt = _get_salt(wal)
    previous_checksum = wal[_WAL_CHECKSUM]
    has_invalid_frame = not wal.startswith(_WAL_MAGIC)
    for frame in _iter_frames(wal):
        is_valid = (
            frame[_FRAME_SALT] == salt
            and _compute_checksum(previous_checksum, frame) == frame[_FRAME_CHECKSUM]
        )
        if not is_valid:
            has_invalid_frame = True
        elif has_invalid_frame and _is_commit_frame(frame):
            return _read_wal(database_path) == wal  # if it differs, a running unit was writing it
        previous_checksum = frame[_FRAME_CHECKSUM]
    return False


class _PageReader:
    """Reads the newest version of a page, from the WAL or else from the database file."""

    def __init__(self, file: BinaryIO, wal_pages: dict[int, bytes]) -> None:
        self._file = file
        self._wal_pages = wal_pages

    def read_page(self, page_number: int) -> bytes:
        """Return a page, with zeros in place of any part that cannot be read."""
        if page_number in self._wal_pages:
            return self._wal_pages[page_number]
        try:
            self._file.seek((page_number - 1) * PAGE_SIZE_BYTES)
            return self._file.read(PAGE_SIZE_BYTES).ljust(PAGE_SIZE_BYTES, b"\0")
        except OSError:
            return bytes(PAGE_SIZE_BYTES)


def _get_cell_offsets(page: bytes) -> list[int]:
    """Return the offsets of a page's cells; none if its type of page holds no records."""
    start = _PAGE_HEADER_BYTES.get(page[0])
    if start is None:
        return []
    cell_count = int.from_bytes(page[3:5])
    end = min(start + _CELL_POINTER.size * cell_count, PAGE_SIZE_BYTES)
    return [offset for (offset,) in _CELL_POINTER.iter_unpack(page[start:end])]


def _decode_cell(page: bytes, offset: int, reader: _PageReader) -> RawRow:
    page_type = page[0]
    if page_type == _INDEX_INTERIOR_PAGE:
        offset += _PAGE_NUMBER_BYTES  # skip the pointer to the child page
    record_size, offset = _decode_varint(page, offset)
    if record_size > _MAX_RECORD_BYTES:
        raise ValueError(f"record size {record_size} is implausible")

    rowid = None
    max_local_size = _MAX_LOCAL_INDEX_BYTES
    if page_type == _TABLE_LEAF_PAGE:
        rowid, offset = _decode_varint(page, offset)
        max_local_size = _MAX_LOCAL_TABLE_BYTES

    local_end = offset + _compute_local_size(record_size, max_local_size)
    record = bytearray(page[offset:local_end])
    next_page_number = int.from_bytes(page[local_end : local_end + _PAGE_NUMBER_BYTES])
    while len(record) < record_size:
        if not next_page_number:
            raise ValueError("the chain of overflow pages ends before the record")
        overflow_page = reader.read_page(next_page_number)
        next_page_number = int.from_bytes(overflow_page[:_PAGE_NUMBER_BYTES])
        record += overflow_page[_PAGE_NUMBER_BYTES:]
    return RawRow(rowid=rowid, values=_decode_record(bytes(record[:record_size])))


def _compute_local_size(record_size: int, max_local_size: int) -> int:
    if record_size <= max_local_size:
        return record_size
    overflow_capacity = PAGE_SIZE_BYTES - _PAGE_NUMBER_BYTES
    local_size = _MIN_LOCAL_BYTES + (record_size - _MIN_LOCAL_BYTES) % overflow_capacity
    if local_size > max_local_size:
        return _MIN_LOCAL_BYTES
    return local_size


def _decode_record(record: bytes) -> list[SqlValue]:
    header_size, header_offset = _decode_varint(record, 0)
    body_offset = header_size
    values = []
    while header_offset < header_size:
        serial_type, header_offset = _decode_varint(record, header_offset)
        value_end = body_offset + _get_value_size(serial_type)
        values.append(_decode_value(serial_type, record[body_offset:value_end]))
        body_offset = value_end
    if body_offset != len(record):
        raise ValueError(f"the header describes {body_offset} bytes, not {len(record)}")
    return values


def _get_value_size(serial_type: int) -> int:
    if serial_type >= _FIRST_VARIABLE_LENGTH_TYPE:
        return (serial_type - _FIRST_VARIABLE_LENGTH_TYPE) // 2
    if serial_type == _FLOAT_TYPE:
        return _FLOAT.size
    return _INTEGER_BYTES_BY_TYPE.get(serial_type, 0)


def _decode_value(serial_type: int, data: bytes) -> SqlValue:
    if serial_type >= _FIRST_VARIABLE_LENGTH_TYPE:
        if serial_type % 2:
            return data.decode()
        return data
    if serial_type == _FLOAT_TYPE:
        return _FLOAT.unpack(data)[0]
    if serial_type in _INTEGER_BYTES_BY_TYPE:
        return int.from_bytes(data, signed=True)
    return _CONSTANT_BY_TYPE[serial_type]  # raises KeyError for a reserved type


def _decode_varint(data: bytes, offset: int) -> tuple[int, int]:
    """Return the value of the varint at `offset`, and the offset that follows it."""
    value = 0
    for index in range(offset, offset + _MAX_VARINT_BYTES):
        value = (value << 7) | (data[index] & 0x7F)
        if data[index] < 0x80:
            return value, index + 1
    raise ValueError(f"the varint at offset {offset} is too long")


def _read_committed_pages(database_path: Path) -> dict[int, bytes]:
    """Return the WAL's committed pages by page number, without verifying their checksums."""
    wal = _read_wal(database_path)
    salt = _get_salt(wal)
    committed_pages: dict[int, bytes] = {}
    uncommitted_pages: dict[int, bytes] = {}
    for frame in _iter_frames(wal):
        page_number = int.from_bytes(frame[_FRAME_PAGE_NUMBER])
        if frame[_FRAME_SALT] != salt or page_number >= _MAX_PAGE_NUMBER:
            continue
        uncommitted_pages[page_number] = frame[_FRAME_HEADER_BYTES:]
        if _is_commit_frame(frame):
            committed_pages |= uncommitted_pages
            uncommitted_pages = {}
    return committed_pages


def _read_wal(database_path: Path) -> bytes:
    path = Path(f"{database_path}-wal")
    try:
        with path.open("rb") as file:
            return file.read(min(_MAX_WAL_BYTES, path.stat().st_size))
    except OSError:
        return b""


def _get_salt(wal: bytes) -> bytes:
    """Return the salt that marks the frames written since the log was last reset."""
    if wal.startswith(_WAL_MAGIC):
        return wal[_WAL_SALT]
    # The first sector is corrupt, and the second frame has the first copy of the salt beyond it.
    start = _WAL_HEADER_BYTES + _FRAME_BYTES
    return wal[start : start + _FRAME_HEADER_BYTES][_FRAME_SALT]


def _iter_frames(wal: bytes) -> Iterator[bytes]:
    for offset in range(_WAL_HEADER_BYTES, len(wal) - _FRAME_BYTES + 1, _FRAME_BYTES):
        yield wal[offset : offset + _FRAME_BYTES]


def _is_commit_frame(frame: bytes) -> bool:
    return any(frame[_FRAME_COMMIT_SIZE])


def _compute_checksum(previous_checksum: bytes, frame: bytes) -> bytes:
    first_sum, second_sum = struct.unpack(">II", previous_checksum)
    data = frame[_FRAME_CHECKSUMMED_HEADER] + frame[_FRAME_HEADER_BYTES:]
    for even_word, odd_word in struct.iter_unpack("<II", data):
        first_sum = (first_sum + even_word + second_sum) & 0xFFFFFFFF
        second_sum = (second_sum + odd_word + first_sum) & 0xFFFFFFFF
    return struct.pack(">II", first_sum, second_sum)
