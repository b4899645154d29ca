"""The tables of one file's detections: arud's CSV, Raven, Audacity and BirdVoxDetect."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from arud.audio.reader import AudioFile
from arud.domain.detections import Call
from arud.domain.formatting import round_optional
from arud.domain.taxonomy import get_taxon, get_taxon_names
from arud.domain.time import format_utc

# The typical extent of a call on each side of its centre, by band.
_BOX_HALF_WIDTH_S = {"low": 0.15, "high": 0.08}
_BOX_HALF_HEIGHT_HZ = {"low": 600, "high": 1200}
_BIRDVOX_OTHER_CODE = "OTHE"

Cells = tuple[object, ...]


class SelectionBox(NamedTuple):
    """A rectangle on a spectrogram. The times are formatted in seconds."""

    start: str
    end: str
    low_hz: int
    high_hz: int


@dataclass(frozen=True)
class TableEntry:
    """A call, with the context that a table needs."""

    number: int  # within its file, starting at 1
    call: Call
    audio: AudioFile
    utc_s: float | None

    @property
    def utc(self) -> str:
        """The call's time in ISO 8601, or an empty string if it is unknown."""
        return "" if self.utc_s is None else format_utc(self.utc_s)

    @property
    def taxon_confidence(self) -> float | None:
        """The call's `taxon_confidence`, rounded for tables."""
        return round_optional(self.call.taxon_confidence, 2)

    @property
    def box(self) -> SelectionBox:
        """A box of typical size for the band. Near either end of the file, it stays centred."""
        time_s, freq_hz = self.call.time_s, round(self.call.freq_hz)
        remaining_s = max(0, self.audio.duration_s - time_s)
        half_width_s = min(_BOX_HALF_WIDTH_S[self.call.band], time_s, remaining_s)
        half_height_hz = _BOX_HALF_HEIGHT_HZ[self.call.band]
        return SelectionBox(
            start=f"{time_s - half_width_s:.3f}",
            end=f"{time_s + half_width_s:.3f}",
            low_hz=max(0, freq_hz - half_height_hz),
            high_hz=freq_hz + half_height_hz,
        )


@dataclass(frozen=True)
class TableFormat:
    """The layout of one kind of table."""

    suffix: str  # of the file's name
    separator: str
    columns: tuple[str, ...]  # empty if there is no header
    build_rows: Callable[[TableEntry], Iterator[Cells]]


def get_birdvox_code(call: Call) -> str:
    """Return the code of the call's species or group, or BirdVoxDetect's code for other calls."""
    taxon = get_taxon(call.label)
    if not call.taxon or (taxon and taxon.level in ("family", "order", "class")):
        return _BIRDVOX_OTHER_CODE
    return call.taxon


def format_time_offset(time_s: float) -> str:
    """Format an offset as hh:mm:ss.ss."""
    minutes, centiseconds = divmod(round(100 * time_s), 6000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{centiseconds / 100:05.2f}"


def _build_csv_rows(entry: TableEntry) -> Iterator[Cells]:
    call = entry.call
    yield (
        str(entry.audio.path),
        f"{call.time_s:.3f}",
        entry.utc,
        round(call.confidence, 6),
        round(call.logit, 3),
        call.band,
        round(call.freq_hz),
        call.label,
        entry.taxon_confidence,
        call.english,
        call.scientific,
        round_optional(call.first_confidence, 6),
        call.stages,
        call.rarity,
        call.level_dbfs,
    )


def _build_raven_rows(entry: TableEntry) -> Iterator[Cells]:
    call, box = entry.call, entry.box
    yield (
        entry.number,
        "Spectrogram 1",
        entry.audio.channel,
        box.start,
        box.end,
        box.low_hz,
        box.high_hz,
        call.label,
        round(call.confidence, 4),
        entry.taxon_confidence,
        entry.utc,
        call.english,
        call.scientific,
    )


def _build_audacity_rows(entry: TableEntry) -> Iterator[Cells]:
    call, box = entry.call, entry.box
    text = f"{call.label} ({call.confidence:.2f})"
    if get_taxon(call.label):
        text += " " + ", ".join(filter(None, get_taxon_names(call.label)))
    yield box.start, box.end, text
    yield "\\", box.low_hz, box.high_hz


def _build_birdvox_rows(entry: TableEntry) -> Iterator[Cells]:
    """Fill the taxonomic levels down to the call's own. A group is listed as a species."""
    call = entry.call
    taxon = get_taxon(call.label)
    lineage = filter(None, map(get_taxon, taxon.lineage if taxon else ()))
    code_by_level = {member.level: member.code for member in lineage}
    order, family = code_by_level.get("order", ""), code_by_level.get("family", "")
    species_code = get_birdvox_code(call)
    has_species = species_code != _BIRDVOX_OTHER_CODE
    english, scientific = get_taxon_names(species_code) if has_species else ("other", "")
    yield (
        format_time_offset(call.time_s),
        f"{call.confidence:.2%}",
        order,
        _format_level_confidence(call, is_identified=bool(order)),
        family,
        _format_level_confidence(call, is_identified=bool(family)),
        english,
        scientific,
        species_code,
        _format_level_confidence(call, is_identified=has_species),
    )


def _format_level_confidence(call: Call, is_identified: bool) -> str:
    confidence = call.taxon_confidence if is_identified else None
    return f"{confidence or 0:.2%}"


# By the value of `arud detect --format`.
TABLE_FORMATS = {
    "csv": TableFormat(
        suffix="_calls.csv",
        separator=",",
        columns=(
            "file",
            "time_s",
            "utc",
            "confidence",
            "logit",
            "band",
            "freq_hz",
            "taxon",
            "taxon_confidence",
            "english",
            "scientific",
            "first_confidence",
            "stages",
            "rarity",
            "level_dbfs",
        ),
        build_rows=_build_csv_rows,
    ),
    "raven": TableFormat(
        suffix=".Table.1.selections.txt",
        separator="\t",
        columns=(
            "Selection",
            "View",
            "Channel",
            "Begin Time (s)",
            "End Time (s)",
            "Low Freq (Hz)",
            "High Freq (Hz)",
            "Annotation",
            "Confidence",
            "Taxon Confidence",
            "UTC",
            "English Name",
            "Scientific Name",
        ),
        build_rows=_build_raven_rows,
    ),
    "audacity": TableFormat(
        suffix="_labels.txt", separator="\t", columns=(), build_rows=_build_audacity_rows
    ),
    "birdvox": TableFormat(
        suffix="_checklist.csv",
        separator=",",
        columns=(
            "Time (hh:mm:ss)",
            "Detection confidence (%)",
            "Order",
            "Order confidence (%)",
            "Family",
            "Family confidence (%)",
            "Species (English name)",
            "Species (scientific name)",
            "Species (4-letter code)",
            "Species confidence (%)",
        ),
        build_rows=_build_birdvox_rows,
    ),
}
