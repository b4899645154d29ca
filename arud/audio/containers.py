"""Identifies a file's format by its first bytes, reads its tags, and chooses its decoder.

libsndfile decodes every file that it can read completely, so that the samples and fingerprints of
intact files do not depend on FFmpeg. The modules that use it are imported only where needed.
"""

import os
import re
import struct
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

import soundfile

from arud.audio.decoders import Decoder, SequentialSoundFile, SndfileDecoder
from arud.audio.riff import MAX_METADATA_BYTES, parse_riff
from arud.errors import ArudError

HEADER_ONLY_MESSAGE = "cannot be read as audio: it has a header, and nothing after it"

_SIGNATURE_BYTES = 16
_MP3_SYNC = rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]"  # of layer 3
_SIGNATURES = re.compile(
    rb"(?P<wav>(RIFF|RF64)....WAVE)|(?P<flac>fLaC)|(?P<ogg>OggS)|(?P<mp3>ID3|" + _MP3_SYNC + rb")"
    rb"|(?P<other>FORM....AIF|RIFX|riff|caff\0|\.snd)"
    rb"|(?P<aac>\xff[\xf0\xf1\xf8\xf9])|(?P<mov>....ftyp(M4[ABV]|mp4|iso|3g|dash|qt))"
    rb"|(?P<asf>\x30\x26\xb2\x75)|(?P<matroska>\x1a\x45\xdf\xa3)|(?P<amr>#!AMR)|(?P<wv>wvpk)"
    rb"|(?P<wac>WAac)",
    re.DOTALL,
)
_FFMPEG_FORMATS = ("aac", "mov", "asf", "matroska", "amr", "wv")  # the names of its demuxers
_UNSUPPORTED_FORMATS = {
    "wac": "is in Wildlife Acoustics' own compression; convert it to WAV with Kaleidoscope",
}

_ID3V2_HEADER_BYTES = 10
_ID3V1_BYTES = 128
# The first packet, if it is an index: a header, side information of one of three sizes, a name,
# flags that include both counts, the number of packets, and the number of bytes.
_MP3_INDEX = re.compile(
    rb"\0*(?P<sync>" + _MP3_SYNC + rb")..(?:.{9}|.{17}|.{32})(?:Xing|Info)...[\x03\x07\x0b\x0f]"
    rb"(?P<packet_count>.{4})(?P<byte_count>.{4})",
    re.DOTALL,
)
_MP3_INDEX_SEARCH_BYTES = 2**16
_MP3_ESTIMATE_TOLERANCE_PACKETS = 20  # libsndfile's estimate at a constant bit rate can be short

_FLAC_APPLICATION_BLOCK, _FLAC_COMMENT_BLOCK = 2, 4
_FLAC_LAST_BLOCK_FLAG = 128
_FLAC_MAX_BLOCKS = 200
_FLAC_LENGTH_OFFSET = 18  # of 8 bytes, whose low 36 bits are the length; 0 until a file is closed

_OGG_TAG_BYTES = 8192
_OGG_MAX_PAGE_BYTES = 2**16
_OGG_PAGE_SERIAL = re.compile(rb"OggS\0[\0-\x07].{8}(.{4})", re.DOTALL)
_OGG_FIRST_SERIAL = slice(14, 18)


@dataclass(frozen=True)
class Container:
    """What is known about a file before its audio is read.

    Attributes:
        decoder: Reads the audio, and has its real length.
        chunks: A WAV file's chunks, by id. The tags of other formats are under b"LIST", except
            those that `probe_media` returns.
        stated_frames: The length in the header, where that can exceed the real length.
        defect: Why the readable audio ends before the file does.
    """

    decoder: Decoder
    chunks: dict[bytes, bytes] = field(default_factory=dict)
    stated_frames: int = 0
    defect: str | None = None


class _Mp3Index(NamedTuple):
    packet_count: int
    end_offset: int  # where the audio should end


def has_audio_signature(path: Path) -> bool:
    """Return whether the file starts like a format that arud can read."""
    with path.open("rb") as file:
        format_name = _identify_format(file.read(_SIGNATURE_BYTES))
    return format_name is not None and format_name not in _UNSUPPORTED_FORMATS


def probe_container(path: Path, file_bytes: int) -> Container:
    """Inspect a file of `file_bytes` bytes. Its format is identified by content, not by name.

    Raises:
        ArudError: If the format is known to be unsupported, or the file contains no audio.
        soundfile.LibsndfileError: If the file is not recognised as audio.
    """
    with path.open("rb") as file:
        signature, id3_tag = file.read(_SIGNATURE_BYTES), b""
        offset = _get_id3_size(signature)
        if offset:
            id3_tag = file.read(min(offset, MAX_METADATA_BYTES))
            file.seek(offset)
            signature = file.read(_SIGNATURE_BYTES)

        suffix = path.suffix.lower()
        format_name = "wac" if suffix == ".w4v" else _identify_format(signature)
        if format_name in _UNSUPPORTED_FORMATS:
            raise ArudError(f"{path}: {_UNSUPPORTED_FORMATS[format_name]}")
        if format_name in _FFMPEG_FORMATS:
            from arud.audio.media import probe_media

            return Container(*probe_media(path, format_name))
        if format_name == "wav" and not offset:
            riff = parse_riff(file, file_bytes)
            decoder = riff.decoder or SndfileDecoder.from_path(path)
            return Container(decoder, riff.chunks, riff.stated_frames)
        if format_name == "flac":
            return _probe_flac(path, file, offset, file_bytes)
        if format_name == "ogg":
            return _probe_ogg(path, file, file_bytes)

        container = None
        # An MP3 that was split starts within a packet, so it has no signature.
        if format_name == "mp3" or (format_name is None and (offset or suffix == ".mp3")):
            container = _probe_mp3(path, file, offset, file_bytes)
        if container is None:
            if not id3_tag and not signature.strip(b"\0"):
                message = "begins with zeros, not a header; did the batteries run out?"
                raise ArudError(f"{path}: {message}")
            container = Container(SndfileDecoder.from_path(path))
        return replace(container, chunks={b"LIST": id3_tag})


def _identify_format(signature: bytes) -> str | None:
    match = _SIGNATURES.match(signature)
    return match.lastgroup if match else None


def _get_id3_size(header: bytes) -> int:
    """Return the size of the ID3v2 tag that `header` starts, or 0 if it starts none."""
    if not header.startswith(b"ID3") or len(header) < _ID3V2_HEADER_BYTES:
        return 0
    size = 0
    for byte in header[6:_ID3V2_HEADER_BYTES]:  # seven bits in each byte
        size = size << 7 | byte & 0x7F
    return _ID3V2_HEADER_BYTES + size


def _probe_flac(path: Path, file: BinaryIO, offset: int, file_bytes: int) -> Container:
    chunks = _read_flac_metadata(file, offset + len(b"fLaC"))
    file.seek(offset + _FLAC_LENGTH_OFFSET)
    stated_frames = int.from_bytes(file.read(8)) % 2**36
    intact_decoder = _open_intact_flac(path, file_bytes) if stated_frames else None
    if intact_decoder:
        return Container(intact_decoder, chunks)

    from arud.audio.recovery import scan_flac

    scan = scan_flac(path)
    if scan is None:
        return Container(SndfileDecoder.from_path(path), chunks)
    frame_count = scan.decoder.frame_count
    if not frame_count:
        raise ArudError(f"{path}: {HEADER_ONLY_MESSAGE}")
    defect = None
    if scan.has_audio_after_error or (scan.has_error and frame_count < stated_frames):
        defect = "it is cut short, or damaged"
    return Container(scan.decoder, chunks, stated_frames, defect)


def _open_intact_flac(path: Path, file_bytes: int) -> SndfileDecoder | None:
    """Return a decoder if the last frame that the header states is at the end of the file."""
    with (
        path.open("rb", buffering=0) as file,
        suppress(soundfile.LibsndfileError),
        SequentialSoundFile(file.fileno()) as flac,
    ):
        has_last_frame = len(flac.read_block(1, seek_frame=flac.frames - 1)) == 1
        read_offset = os.lseek(file.fileno(), 0, os.SEEK_CUR)
        if has_last_frame and file_bytes - read_offset <= _ID3V1_BYTES:
            return SndfileDecoder(
                rate_hz=flac.samplerate, channel_count=flac.channels, frame_count=flac.frames
            )
    return None


def _read_flac_metadata(file: BinaryIO, offset: int) -> dict[bytes, bytes]:
    """Return the comments and WAV chunks in the metadata blocks that start at `offset`."""
    chunks: dict[bytes, bytes] = {}
    for _ in range(_FLAC_MAX_BLOCKS):
        file.seek(offset)
        header = file.read(4).ljust(4, b"\xff")
        block_type, size = header[0] & ~_FLAC_LAST_BLOCK_FLAG, int.from_bytes(header[1:])
        if block_type == _FLAC_COMMENT_BLOCK:
            comments = _parse_vorbis_comments(file.read(min(size, MAX_METADATA_BYTES)))
            chunks[b"LIST"] = chunks.get(b"LIST", b"") + comments
        elif block_type == _FLAC_APPLICATION_BLOCK:
            body = file.read(min(size, MAX_METADATA_BYTES))
            if body.startswith(b"riff"):  # a WAV chunk, from `flac --keep-foreign-metadata`
                chunk_id, content = body[4:8], body[12:]
                chunks[chunk_id] = content + chunks.get(chunk_id, b"")
        if header[0] & _FLAC_LAST_BLOCK_FLAG:
            break
        offset += len(header) + size
    return chunks


def _parse_vorbis_comments(body: bytes) -> bytes:
    """Return the `KEY=value` comments, each after a newline."""
    vendor_bytes = int.from_bytes(body[:4], "little")
    offset = 4 + vendor_bytes + 4  # the vendor's name and the number of comments are skipped
    lines = [b""]
    while offset + 4 <= len(body):
        [size] = struct.unpack_from("<I", body, offset)
        lines.append(body[offset + 4 : offset + 4 + size])
        offset += 4 + size
    return b"\n".join(lines)


def _probe_ogg(path: Path, file: BinaryIO, file_bytes: int) -> Container:
    file.seek(0)
    head = file.read(_OGG_TAG_BYTES)
    file.seek(max(0, file_bytes - _OGG_MAX_PAGE_BYTES))
    serials = _OGG_PAGE_SERIAL.findall(file.read())
    defect = None
    if serials and serials[-1] != head[_OGG_FIRST_SERIAL]:
        defect = "another recording is joined on there; split or convert the file"
    return Container(SndfileDecoder.from_path(path), {b"LIST": head}, defect=defect)


def _probe_mp3(path: Path, file: BinaryIO, offset: int, file_bytes: int) -> Container | None:
    """Return None if the file has a correct index, or is not an MP3.

    libsndfile stops at the length in the index. Without an index, it estimates the length from
    the bit rate of the first packet. In both cases the packets are counted to check it.
    """
    index = _read_mp3_index(file, offset)
    if index and index.packet_count and 0 <= file_bytes - index.end_offset <= _ID3V1_BYTES:
        return None

    from arud.audio.recovery import scan_mp3

    scan = scan_mp3(path)
    if scan is None:
        return None
    scanned_frames = scan.packet_count * scan.frames_per_packet
    if index and index.packet_count:
        sndfile = SndfileDecoder.from_path(path)
        stated_frames = index.packet_count * scan.frames_per_packet
        delay_and_padding_frames = stated_frames - sndfile.frame_count
        frame_count = max(0, scanned_frames - delay_and_padding_frames)
        decoder = sndfile if scanned_frames <= stated_frames else scan.decoder
        return Container(replace(decoder, frame_count=frame_count), stated_frames=stated_frames)
    if scan.decoder.data_offset == offset:
        sndfile = SndfileDecoder.from_path(path)
        tolerance_frames = _MP3_ESTIMATE_TOLERANCE_PACKETS * scan.frames_per_packet
        if sndfile.frame_count > scanned_frames - tolerance_frames:
            return Container(replace(sndfile, frame_count=min(sndfile.frame_count, scanned_frames)))
    return Container(scan.decoder)


def _read_mp3_index(file: BinaryIO, offset: int) -> _Mp3Index | None:
    file.seek(offset)
    match = _MP3_INDEX.match(file.read(_MP3_INDEX_SEARCH_BYTES))
    if match is None:
        return None
    return _Mp3Index(
        packet_count=int.from_bytes(match["packet_count"]),
        end_offset=offset + match.start("sync") + int.from_bytes(match["byte_count"]),
    )
