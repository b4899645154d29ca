"""The start time, position and recorder of a file, as each vendor states them."""

import struct
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pytest
import soundfile

from arud.audio.discovery import find_audio_files
from arud.audio.metadata import fill_missing_metadata, read_metadata
from arud.audio.reader import open_audio
from arud.audio.timestamps import parse_zone
from arud.errors import ArudError

NOISE = np.random.default_rng(0).integers(-900, 900, 48_000, dtype=np.int16)
AUDIOMOTH_SERIAL = "24A04D085FDF2793"
NEW_YORK = ZoneInfo("America/New_York")


def build_metadata(name, **chunks):
    """Return the metadata of a file called `name` that has `chunks`, without creating it."""
    return read_metadata(Path("/card", name), {key.encode(): data for key, data in chunks.items()})


def format_start(metadata):
    return metadata.start.isoformat() if metadata.start else None


def build_wamd_chunk(start, position=",0.0,N,0.0,W", position_tag=0x14):
    fields = {0: "\1\0", 2: "S4A01234", 5: start, position_tag: position}
    return b"".join(
        struct.pack("<HI", tag, len(value)) + value.encode() for tag, value in fields.items()
    )


def write_audio(path, samples=NOISE, **tags):
    path.parent.mkdir(parents=True, exist_ok=True)
    with soundfile.SoundFile(path, "w", 48_000, 1) as file:
        for name, text in tags.items():
            setattr(file, name, text)
        file.write(samples)
    return path


@pytest.mark.parametrize(
    ("name", "expected_start"),
    [
        ("20200404_102500.WAV", "2020-04-04T10:25:00"),
        ("5E886A48.WAV", "2020-04-04T11:06:48+00:00"),
        ("5e886a48.wav", None),
        ("S4A03895_20190522_000000.wav", "2019-05-22T00:00:00"),
        ("SM3_0+1_20190522$231500.wav", "2019-05-22T23:15:00"),
        ("SM3__0__20190522_231500.wav", "2019-05-22T23:15:00"),
        ("SwiftOne_20220719_000000_-0400.wav", "2022-07-19T00:00:00-04:00"),
        ("SwiftOne_20220719_000000_+0530.wav", "2022-07-19T00:00:00+05:30"),
        ("Station_2015-06-02_02.01.02_Z.wav", "2015-06-02T02:01:02+00:00"),
        ("Marsh_20150602_020102_Zoom.wav", "2015-06-02T02:01:02"),
        ("Marsh_20150602_020102-0100.wav", "2015-06-02T02:01:02"),  # -0100 may be a counter
        ("2024-10-01-birdnet-18:01:15.wav", "2024-10-01T18:01:15"),
        ("m_2015-06-02_02.01.02_Z_untrusted-1234.wav", None),
        ("19700101_000012.WAV", None),
        ("20230915_030000T.WAV", "2023-09-15T03:00:00"),
        ("FNQ_20190102_044802_010.wav", "2019-01-02T04:48:02.010000"),
        ("Marsh_20230914_220000(-0400).wav", "2023-09-14T22:00:00-04:00"),
        ("8537_20210614T120000-0300_Rec [+44.72053-062.80072].wav", "2021-06-14T12:00:00-03:00"),
        ("201906 7T095935+1000_REC [19.2144 152.8811].flac", "2019-06-07T09:59:35+10:00"),
        (
            "S20240815T091156.982648+1000_E20240815T091251.967555+1000_-12.345+78.981.wav",
            "2024-08-15T09:11:56.982648+10:00",
        ),
        ("20140101T235959+10.wav", "2014-01-01T23:59:59+10:00"),
        ("20070415051314.wav", "2007-04-15T05:13:14"),
        ("55063_2024-11-27_T16-47-33.wav", "2024-11-27T16:47:33"),
        ("20201304_102500.wav", None),
    ],
)
def test_parses_start_from_file_name(name, expected_start):
    assert format_start(build_metadata(name)) == expected_start


@pytest.mark.parametrize("suffix", [".WAV", ".flac", ".ogg"])
@pytest.mark.parametrize(
    ("text", "expected_offset"),
    [
        (f"by AudioMoth {AUDIOMOTH_SERIAL}", "+00:00"),
        (f"(UTC) by AudioMoth {AUDIOMOTH_SERIAL}", "+00:00"),
        (f"(UTC-3:30) by AudioMoth {AUDIOMOTH_SERIAL}", "-03:30"),
        ("(UTC+10) during deployment 0123456789ABCDEF", "+10:00"),
    ],
)
def test_parses_zone_and_serial_from_audiomoth_comment(tmp_path, suffix, text, expected_offset):
    path = write_audio(
        tmp_path / f"a{suffix}",
        comment=f"Recorded at 19:30:00 12/11/2021 {text} at low gain",
        artist=f"AudioMoth {AUDIOMOTH_SERIAL}",
    )
    metadata = open_audio(path).metadata
    assert format_start(metadata.apply_zone(NEW_YORK)) == f"2021-11-12T19:30:00{expected_offset}"
    assert metadata.recorder == AUDIOMOTH_SERIAL


def test_audiomoth_name_overrides_wrong_comment_of_old_firmware():
    comment = b"Recorded at 19:00:00 12/11/2019 (UTC+9:30) by"
    metadata = build_metadata("20191112_193000.WAV", LIST=comment)
    assert format_start(metadata) == "2019-11-12T19:30:00+09:30"


@pytest.mark.parametrize("line", ["Time zone  : UTC-4", "Device time : 2023-09-01 10:00 (UTC-4)"])
def test_config_txt_applies_only_to_that_audiomoths_files(tmp_path, line):
    (tmp_path / "CONFIG.TXT").write_text(f"Device ID      : {AUDIOMOTH_SERIAL}\r\n\r\n{line}\r\n")
    metadata = open_audio(write_audio(tmp_path / "20230914/20230914_220000.flac")).metadata
    assert format_start(metadata) == "2023-09-14T22:00:00-04:00"
    assert metadata.serial == AUDIOMOTH_SERIAL
    for other_name in ("MARSH_20230914_220000.wav", "0123456789ABCDEF_20230914_220000.WAV"):
        other_metadata = open_audio(write_audio(tmp_path / other_name)).metadata
        assert format_start(other_metadata) == "2023-09-14T22:00:00"


@pytest.mark.parametrize("suffix", [".WAV", ".flac"])
@pytest.mark.parametrize("marker_index", [0, 47_000, 191_700, 191_744, 191_760, 191_990])
def test_finds_gaps_of_triggered_audiomoth(tmp_path, suffix, marker_index):
    marker = np.zeros(256, np.int16)
    marker[:32] = [1 if 112_501 >> bit & 1 else -1 for bit in range(32)]  # itself and 600 s
    parts = [np.resize(NOISE, marker_index), marker, NOISE, marker, np.tile(NOISE, 4)]
    audio = open_audio(write_audio(tmp_path / f"20230915_030000T{suffix}", np.concatenate(parts)))
    gap_offset_s = (marker_index + 256) / 48_000
    assert audio.gaps == (
        (gap_offset_s, 600),
        (pytest.approx(gap_offset_s + 1 + 256 / 48_000), 600),
    )
    offsets_s = (0, gap_offset_s + 0.5, audio.duration_s)
    omitted_s = [audio.get_elapsed_s(offset_s) - offset_s for offset_s in offsets_s]
    assert omitted_s == pytest.approx([0, 600, 1200])


@pytest.mark.parametrize(
    ("header_timestamp", "expected_start"),
    [
        ("2023-09-14 22:00:00-4:00", "2023-09-14T22:00:00-04:00"),
        ("2023-09-14 22:00:00+9:30", "2023-09-14T22:00:00+09:30"),
        ("2023-09-14T22:00:00.250+0100", "2023-09-14T22:00:00.250000+01:00"),
        ("2023-09-14 22:00:00", "2023-09-14T22:00:00-04:00"),
        ("2023-09-14 22:00:00-00:00", "2023-09-14T22:00:00-04:00"),
        ("2023-09-14 22:00:00+0:00", "2023-09-14T22:00:00-04:00"),
    ],
)
def test_song_meter_zone_is_used_unless_it_is_the_default(header_timestamp, expected_start):
    guano = f"Model:Song Meter Micro\nSerial:S4A01234\nTimestamp:{header_timestamp}".encode()
    for chunks in ({"wamd": build_wamd_chunk(header_timestamp)}, {"guan": guano}):
        metadata = build_metadata("a.wav", **chunks)
        assert format_start(metadata.apply_zone(NEW_YORK)) == expected_start
        assert metadata.recorder == "S4A01234"


def test_reads_chunks_without_padding(tmp_path):
    path = write_audio(tmp_path / "a.wav")
    wamd = build_wamd_chunk("2023-09-14 22:00:00-04:00")
    chunks = b"junk\1\0\0\0x" + b"wamd" + struct.pack("<I", len(wamd)) + wamd
    path.write_bytes(path.read_bytes() + chunks)
    assert format_start(open_audio(path).metadata) == "2023-09-14T22:00:00-04:00"


@pytest.mark.parametrize(
    ("name", "chunks", "expected"),
    [
        ("a.wav", {"wamd": build_wamd_chunk("", "WGS84,42.48,N,76.45,W,120")}, (42.48, -76.45)),
        ("a.wav", {"wamd": build_wamd_chunk("", ",27.38,S,152.87,E", 6)}, (-27.38, 152.87)),
        ("a.wav", {"wamd": build_wamd_chunk("", "WGS84,51.41,-0.06,55.6", 6)}, (51.41, -0.06)),
        ("a.wav", {"wamd": build_wamd_chunk("")}, None),
        ("a.wav", {"guan": b"Loc Position: 52.146 4.474\0"}, (52.146, 4.474)),
        ("a.wav", {"guan": b"Loc Position: 152.1 4.4"}, None),
        ("a.wav", {"guan": b"Loc Position: nan nan"}, None),
        ("a.flac", {"LIST": b"\nSensorLocation=-27.3866+152.8761"}, (-27.3866, 152.8761)),
        ("20181101_060000_REC [-27.3866 152.8761].flac", {}, (-27.3866, 152.8761)),
        ("20160809_063108_Dawn _1.4647 116.9136_.wav", {}, (1.4647, 116.9136)),
        ("20210614T120000-0300_Rec [+44.72053-062.80072].wav", {}, (44.72053, -62.80072)),
        ("20210105_-30.2647+145.3586/data", {}, (-30.2647, 145.3586)),
        ("Station_2015-06-02_02.01.02.123_Z.wav", {}, None),
    ],
)
def test_parses_coordinates(name, chunks, expected):
    assert build_metadata(name, **chunks).coordinates == expected


def test_parses_tags_of_unnamed_bar_lt_file(tmp_path):
    path, tag = tmp_path / "a.flac", "RecordingStart=2021-03-28T20:00:00+1000"
    # soundfile cannot write these keys, so they replace standard tags of the same length.
    placeholder = tag[len("comment=") :]
    data = write_audio(path, comment=placeholder, artist="2345").read_bytes()
    data = data.replace(f"comment={placeholder}".encode(), tag.encode())
    path.write_bytes(data.replace(b"artist=2345", b"SensorUid=7"))
    metadata = open_audio(path.rename(tmp_path / "data")).metadata
    assert format_start(metadata) == "2021-03-28T20:00:00+10:00"
    assert metadata.serial == "7"


@pytest.mark.parametrize(
    "layout",
    [
        "%Y%m%d/%Y%m%d_%H%M%ST.WAV",
        "SwiftOne_%Y-%m-%d/SwiftOne_%Y%m%d_%H%M%S_-0400.wav",
        "%Y%m%d_AAO [-27.38%d 152.8761]/%Y%m%dT%H%M%S+1000_REC [-27.38%d 152.8761].flac",
        "%Y%m%d_-27.618%d+152.781/S%Y%m%dT%H%M%S.1%d+1000_E%Y%m%dT%H%M59.5+1000.wav",
        "SM3__0__%Y%m%d$%H%M%S_0%d.wav",
        *(
            f"{directory}/A_%Y%m%d_%H%M%S.wav"
            for directory in (
                *("%Y/%m/%d", "%Y-%m/%d", "%Y/%Y-%m/%Y-%m-%d", "%Y%m%d/%H", "%Y_%m_%d", "%d.%m.%Y"),
                *("%m-%d-%y", "%d %b %Y", "%B %d", "%y%m%d", "marsh_%m%d", "Night %j"),
            )
        ),
    ],
)
def test_daily_directories_belong_to_one_recorder(layout):
    starts = (datetime(2023, 9, 14, 22), datetime(2023, 12, 31, 23), datetime(2024, 1, 1, 1))
    [recorder] = {build_metadata(start.strftime(layout)).recorder for start in starts}
    assert Path(recorder).is_relative_to("/card")


def test_distinguishes_recorders_by_path():
    directories = [
        "marsh_2023-09-14",
        "ridge_2023-09-14",
        "0101",
        "0102",
        "1",
        "2",
        "site 14",
        "2023",
    ]
    names = [f"{directory}/20230914_220000.wav" for directory in directories]
    names += ["A_20230914_220000.wav", "B_20230914_220000.wav", "20230914_220000_C.wav"]
    assert len({build_metadata(name).recorder for name in names}) == len(names)


def test_fills_missing_metadata_only_from_a_near_file():
    wamd = build_wamd_chunk("2023-09-14 21:00:00-04:00", ",42,N,76,W")
    complete = build_metadata("M_20230914_210000.wav", wamd=wamd)
    next_hour = build_metadata("M_20230914_220000.wav")
    next_year = build_metadata("M_20240914_220000.wav")
    _, filled, unfilled = fill_missing_metadata([complete, next_hour, next_year])
    assert format_start(filled) == "2023-09-14T22:00:00-04:00"
    assert filled.serial == "S4A01234"
    assert filled.coordinates == (42, -76)
    assert unfilled == next_year


def test_reads_metadata_of_real_recordings(data):
    files = {path.name[:4]: open_audio(path) for path in find_audio_files([data / "formats"])}
    summaries = {
        name: (format_start(audio.metadata), audio.sample_count) for name, audio in files.items()
    }
    assert summaries == {
        "242A": ("2025-05-03T03:13:00+00:00", 1_440_000),
        "A101": ("2018-12-31T12:40:06", 48_044),
        "S4A0": ("2019-05-22T00:00:00", 220_000),
        "empt": (None, 0),
        "ultr": (None, 192_000),
    }
    assert files["242A"].metadata.coordinates == (52.146196, 4.474776)
    assert files["242A"].metadata.recorder == "242A2604603691DD"


def test_start_in_repeated_dst_hour_stays_naive():
    unambiguous = build_metadata("20261101_003000.wav")
    ambiguous = build_metadata("20261101_013000.wav")
    assert format_start(unambiguous.apply_zone(NEW_YORK)).endswith("-04:00")
    assert ambiguous.apply_zone(NEW_YORK).start.tzinfo is None
    assert format_start(ambiguous.apply_zone(parse_zone("utc-4"))).endswith("-04:00")


def test_parses_iana_zone():
    assert parse_zone("America/New_York") == NEW_YORK


@pytest.mark.parametrize("text", ["Mars", "UTC+99", "../x", " "])
def test_rejects_invalid_zone(text):
    with pytest.raises(ArudError, match="expected a zone"):
        parse_zone(text)
