"""Parses WAV files, for what libsndfile omits: metadata chunks, and audio past the stated end."""

import re
import struct
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

from arud.audio.decoders import PcmDecoder

MAX_METADATA_BYTES = 100_000  # of each chunk or tag

_FILE_HEADER_BYTES = 12
_CHUNK_HEADER = struct.Struct("<4sI")
_MAX_CHUNKS = 200
_MAX_TRAILER_BYTES = 512  # less than this after the stated end is padding or a tag, not audio
_MIN_PLACEHOLDER_BYTES = 0x7FFF_0000  # recorders state at least this size until a file is closed
_RF64_PLACEHOLDER_BYTES = 0xFFFF_FFFF  # the real size is then in the ds64 chunk
_CHUNK_ID = re.compile(rb"[\w ]{4}")
_TRAILING_CHUNK = re.compile(rb"guan....GUANO\||wamd....\0\0\x02\0|LIST....INFO", re.DOTALL)

# Format tag, channels, sample rate, bytes per second, bytes per frame, and extended format tag.
_FMT_CHUNK = struct.Struct("<HHIIH10xH")
_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
# By format tag and bytes per sample.
_SUBTYPES = {
    (_PCM, 1): "PCM_U8",
    (_PCM, 2): "PCM_16",
    (_PCM, 3): "PCM_24",
    (_PCM, 4): "PCM_32",
    (_FLOAT, 4): "FLOAT",
    (_FLOAT, 8): "DOUBLE",
}


@dataclass(frozen=True)
class RiffFile:
    """The structure of a WAV file.

    Attributes:
        chunks: The content of every chunk but `data`, by id.
        decoder: None if libsndfile should decode the file.
        stated_frames: The length that the header states, or 0 if that is a placeholder.
    """

    chunks: dict[bytes, bytes]
    decoder: PcmDecoder | None = None
    stated_frames: int = 0


class _ChunkHeader(NamedTuple):
    offset: int
    id: bytes
    size: int


def parse_riff(file: BinaryIO, file_bytes: int) -> RiffFile:
    """Read the chunks of a RIFF or RF64 file of `file_bytes` bytes, and find its audio."""
    chunks: dict[bytes, bytes] = {}
    data_chunk = _read_chunks(file, _FILE_HEADER_BYTES, file_bytes, chunks)
    if data_chunk.id != b"data":
        return RiffFile(chunks)
    stated_bytes = data_chunk.size
    if stated_bytes == _RF64_PLACEHOLDER_BYTES:
        stated_bytes = int.from_bytes(chunks.get(b"ds64", b"")[8:16], "little")
    data_start = data_chunk.offset + _CHUNK_HEADER.size
    data_end = data_start + stated_bytes

    trailer_start = data_end
    if data_end < file_bytes:
        trailer_start = _skip_padding(file, data_end, stated_bytes)
    has_chunks_after = _read_chunks(file, trailer_start, file_bytes, chunks).offset > trailer_start
    tolerance_bytes = _MAX_TRAILER_BYTES if stated_bytes else 1
    is_size_correct = has_chunks_after or 0 <= file_bytes - data_end < tolerance_bytes
    if not is_size_correct:  # the recorder lost power before closing the file, or it was cut
        data_end = _find_data_end(file, data_start, file_bytes)
        _read_chunks(file, data_end, file_bytes, chunks)

    decoder = _create_decoder(chunks.get(b"fmt ", b""), data_start, data_end)
    if decoder is None:
        return RiffFile(chunks)
    stated_frames = 0
    if stated_bytes < _MIN_PLACEHOLDER_BYTES:
        stated_frames = stated_bytes // decoder.frame_bytes
    if is_size_correct and decoder.subtype != "PCM_16":  # only 16 bits are faster to read directly
        return RiffFile(chunks, None, stated_frames)
    return RiffFile(chunks, decoder, stated_frames)


def _read_chunks(
    file: BinaryIO, offset: int, file_bytes: int, chunks: dict[bytes, bytes]
) -> _ChunkHeader:
    """Add the chunks from `offset` to `chunks`, and return the header at which reading stopped.

    Reading stops at the data chunk, at an invalid header, or at the end of the file.
    """
    for _ in range(_MAX_CHUNKS):
        if offset + _CHUNK_HEADER.size > file_bytes:
            break
        file.seek(offset)
        chunk_id, size = _CHUNK_HEADER.unpack(file.read(_CHUNK_HEADER.size))
        end = offset + _CHUNK_HEADER.size + size
        if chunk_id == b"data" or not _CHUNK_ID.fullmatch(chunk_id) or end > file_bytes:
            return _ChunkHeader(offset, chunk_id, size)
        previous = chunks.get(chunk_id, b"") if chunk_id == b"LIST" else b""
        chunks[chunk_id] = previous + file.read(min(size, MAX_METADATA_BYTES - len(previous)))
        offset = _skip_padding(file, end, size)
    return _ChunkHeader(offset, b"", 0)


def _skip_padding(file: BinaryIO, chunk_end: int, chunk_size: int) -> int:
    """Return the offset of the next chunk.

    A chunk of odd size should be padded with one byte, but Wildlife Acoustics sometimes omits it.
    """
    if chunk_size % 2 == 0:
        return chunk_end
    file.seek(chunk_end)
    return chunk_end if file.read(1).isalpha() else chunk_end + 1


def _find_data_end(file: BinaryIO, data_start: int, file_bytes: int) -> int:
    """Return the offset of a known metadata chunk near the end of the file, or else its size."""
    search_start = max(data_start, file_bytes - MAX_METADATA_BYTES)
    file.seek(search_start)
    match = _TRAILING_CHUNK.search(file.read())
    return search_start + match.start() if match else file_bytes


def _create_decoder(fmt_chunk: bytes, data_start: int, data_end: int) -> PcmDecoder | None:
    """Return None unless `fmt_chunk` describes uncompressed samples."""
    fields = _FMT_CHUNK.unpack_from(fmt_chunk.ljust(_FMT_CHUNK.size, b"\0"))
    format_tag, channel_count, rate_hz, _, frame_bytes, extended_format_tag = fields
    if format_tag == _EXTENSIBLE:
        format_tag = extended_format_tag
    if not channel_count or frame_bytes % channel_count:
        return None
    subtype = _SUBTYPES.get((format_tag, frame_bytes // channel_count))
    if subtype is None:
        return None
    return PcmDecoder(
        rate_hz=rate_hz,
        channel_count=channel_count,
        frame_count=(data_end - data_start) // frame_bytes,
        data_offset=data_start,
        frame_bytes=frame_bytes,
        subtype=subtype,
    )
