"""Plots each recorder's nights: the call rate over time, and spectrograms of the best calls."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, timedelta, timezone
from pathlib import Path
from textwrap import shorten
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from arud.arrays import Array
from arud.audio.reader import open_audio, read_audio
from arud.batch.hour_table import ResultsLoader
from arud.batch.recordings import compute_local_offset_s, get_local_night
from arud.domain.bands import BANDS
from arud.domain.detections import Call
from arud.domain.digests import build_digest
from arud.domain.taxonomy import get_taxon_names, sanitize_label
from arud.domain.time import DAY_S, HOUR_S, night_to_date
from arud.errors import ArudError
from arud.features.mel import MelSpectrogram, compute_band_edges_hz
from arud.features.settings import MelSettings
from arud.formats.detection_tables import format_time_offset
from arud.formats.results.records import (
    AnalyzedRecording,
    RecordingResults,
    Timebase,
    group_by_hour,
)

_SPECTROGRAM_COLUMNS = 6
_BEST_CALL_COUNT = 2 * _SPECTROGRAM_COLUMNS
_SPECTROGRAM_DURATION_S = 0.5
_MIN_SPECTROGRAM_RANGE_DB = 15
_MAX_TITLE_LENGTH = 26  # characters that fit above a spectrogram
_SPECTROGRAM_MEL = MelSettings(
    rate_hz=24_000,
    window_samples=160,
    hop_samples=40,
    fft_samples=512,
    bands=128,
    low_hz=1500,
    high_hz=11_000,
)
_BIN_WIDTHS_MIN = (1, 2, 5, 10, 15, 30, 60)
_MAX_BIN_COUNT = 80
_MAX_TICK_COUNT = 12
_MINUTES_PER_DAY = 1440
_BAND_COLOURS = {"low": "#d9730d", "high": "#1f6fb2"}
_BAND_LABELS = {"low": "thrushes (low)", "high": "warblers, sparrows (high)"}


class _RecordedCall(NamedTuple):
    call: Call
    recording: AnalyzedRecording


class _NightKey(NamedTuple):
    """The recordings that share a plot. The field order is the order of drawing."""

    recorder: str
    site: str
    timebase: Timebase
    night: int


@dataclass(kw_only=True)
class _RecorderNight:
    """The data of one plot."""

    name: str
    evening: date | None  # None for a directory's undated files, which are concatenated
    axis_label: str
    local_offset_s: float
    # For each minute of local time: "listened_s", and the call count of each band.
    minute_totals: dict[int, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    best_calls: list[_RecordedCall] = field(default_factory=list)


def plot_nights(
    recordings: list[AnalyzedRecording], load_results: ResultsLoader, output_directory: Path
) -> None:
    """Write a PNG file for each recorder and night."""
    stem_counts: Counter[str] = Counter()
    for night in _collect_nights(recordings, load_results):
        stem = f"night_{sanitize_label(night.name)}"
        if night.evening:
            stem += f"_{night.evening}"
        stem_counts[stem.casefold()] += 1
        occurrence = stem_counts[stem.casefold()]
        if occurrence > 1:
            stem += f"-{occurrence}"
        _draw_night(night).savefig(output_directory / f"{stem}.png", dpi=110)


def _collect_nights(
    recordings: list[AnalyzedRecording], load_results: ResultsLoader
) -> Iterator[_RecorderNight]:
    groups = defaultdict(list)
    for recording in recordings:
        recorder = recording.recorder
        if recording.clock == "elapsed":
            recorder = str(Path(recording.path).parent)
        first_night = _get_night(recording, recording.start_s)
        for night in range(first_night, _get_night(recording, recording.end_s) + 1):
            key = _NightKey(
                recorder=recorder, site=recording.site or "", timebase=recording.clock, night=night
            )
            groups[key].append(recording)
    for key in sorted(groups):
        recorder_night = _summarize_night(key, groups[key], load_results)
        if recorder_night.minute_totals:
            yield recorder_night


def _summarize_night(
    key: _NightKey, recordings: list[AnalyzedRecording], load_results: ResultsLoader
) -> _RecorderNight:
    is_undated = key.timebase == "elapsed"
    name_parts = dict.fromkeys(filter(None, (key.site, Path(key.recorder).name)))
    local_offset_s = _get_local_offset_s(recordings[0])
    night = _RecorderNight(
        name=" ".join(name_parts),
        evening=None if is_undated else night_to_date(key.night),
        axis_label=_format_axis_label(key.timebase, local_offset_s),
        local_offset_s=local_offset_s,
    )

    shift_s = local_offset_s
    for recording in sorted(recordings, key=lambda recording: (recording.start_s, recording.path)):
        results = load_results(recording)
        for minute_s, totals in _get_minute_totals(results):
            if _get_night(recording, max(recording.start_s, minute_s)) == key.night:
                night.minute_totals[int(minute_s + shift_s) // 60].update(totals)
        for peak in results.peaks:
            if peak.status == "counted" and _get_night(recording, peak.call.time_s) == key.night:
                night.best_calls.append(_RecordedCall(call=peak.call, recording=recording))
        night.best_calls = heapq.nlargest(
            _BEST_CALL_COUNT, night.best_calls, key=lambda recorded: recorded.call.confidence
        )
        if is_undated:
            shift_s += recording.duration_s
    return night


def _get_minute_totals(results: RecordingResults) -> Iterator[tuple[int, dict[str, float]]]:
    """Yield the start and the totals of each minute that has audio."""
    for hour_s, (spans, peaks) in group_by_hour([results]).items():
        minutes = build_digest(hour_s, spans, peaks).minutes
        for index in {int(span.start_s + span.duration_s / 2 - hour_s) // 60 for span in spans}:
            totals = {
                "listened_s": minutes.listened_s[index],
                "low": minutes.low[index],
                "high": minutes.high[index],
            }
            yield hour_s + 60 * index, totals


def _get_night(recording: AnalyzedRecording, clock_s: float) -> int:
    if recording.clock == "elapsed":
        return 0
    local_offset_s = _get_local_offset_s(recording)
    return get_local_night(clock_s, recording.clock, recording.coordinates, local_offset_s)


def _get_local_offset_s(recording: AnalyzedRecording) -> float:
    return compute_local_offset_s(
        recording.zone, recording.clock, recording.start_s, recording.utc_offset_s
    )


def _format_axis_label(timebase: Timebase, local_offset_s: float) -> str:
    if timebase == "elapsed":
        return "time in the files"
    if timebase == "recorder":
        return "the recorder's clock"
    return str(timezone(timedelta(seconds=local_offset_s))).removesuffix(":00")


def _draw_night(night: _RecorderNight) -> Figure:
    figure = Figure(figsize=(11, 7.5))
    grid = figure.add_gridspec(3, _SPECTROGRAM_COLUMNS, height_ratios=(2, 1, 1))
    grid.update(left=0.07, right=0.98, top=0.94, bottom=0.04, hspace=0.75, wspace=0.1)
    _draw_rates(figure.add_subplot(grid[0, :]), night)
    for index, (call, recording) in enumerate(night.best_calls):
        row, column = divmod(index, _SPECTROGRAM_COLUMNS)
        axes = figure.add_subplot(grid[1 + row, column])
        _set_call_title(axes, call, night.local_offset_s)
        with suppress(ArudError):  # the audio of an earlier run may be gone
            _draw_spectrogram(axes, call, recording)
        axes.tick_params(labelleft=column == 0, labelsize=8)
        axes.set_xticks([])
        if column == 0:
            axes.set_ylabel("kHz")
    return figure


class _Histogram(NamedTuple):
    bin_width_min: int
    bin_starts_min: Array
    totals: dict[str, Array]  # "listened_s", and the call counts of each band


def _build_histogram(minute_totals: dict[int, Counter[str]]) -> _Histogram:
    first_minute, last_minute = min(minute_totals), max(minute_totals)
    minute_count = last_minute - first_minute + 1
    fitting_widths = [width for width in _BIN_WIDTHS_MIN if minute_count <= width * _MAX_BIN_COUNT]
    width = min(fitting_widths, default=minute_count // _MAX_BIN_COUNT)
    first_minute -= first_minute % width
    bin_count = (last_minute - first_minute) // width + 1

    totals = {name: np.zeros(bin_count) for name in (*BANDS, "listened_s")}
    for minute, amounts in minute_totals.items():
        for name, bins in totals.items():
            bins[(minute - first_minute) // width] += amounts[name]
    starts = first_minute + width * np.arange(bin_count)
    return _Histogram(bin_width_min=width, bin_starts_min=starts, totals=totals)


def _draw_rates(axes: Axes, night: _RecorderNight) -> None:
    width, starts, totals = _build_histogram(night.minute_totals)
    listened_s = totals["listened_s"]
    stacked_rates = np.zeros(len(starts))
    for band in BANDS:
        rates = totals[band] / np.where(listened_s, listened_s, np.inf) * HOUR_S
        axes.bar(
            starts,
            rates,
            width=0.92 * width,
            bottom=stacked_rates,
            align="edge",
            color=_BAND_COLOURS[band],
            label=_BAND_LABELS[band],
        )
        stacked_rates += rates
    max_rate = max(10, 1.25 * stacked_rates.max())  # leaves room for the legend
    if not listened_s.all():
        axes.bar(
            starts[listened_s == 0],
            max_rate,
            width=width,
            align="edge",
            color="#eee",
            edgecolor="#bbb",
            hatch="//",
            linewidth=0,
            label="not listened",
        )

    ticks = starts[:: math.ceil(len(starts) / _MAX_TICK_COUNT)]
    tick_minutes = ticks % _MINUTES_PER_DAY if night.evening else ticks
    axes.set_xticks(
        ticks, [format_time_offset(60 * minute)[:5] for minute in tick_minutes.tolist()]
    )
    axes.set(
        xlim=(starts[0], starts[-1] + width),
        ylim=(0, max_rate),
        xlabel=night.axis_label,
        ylabel="calls per hour listened",
    )
    axes.set_title(_format_night_title(night, totals), parse_math=False)
    axes.legend(loc="upper center", ncols=3, frameon=False)


def _format_night_title(night: _RecorderNight, totals: dict[str, Array]) -> str:
    title = "".join(character if character.isprintable() else "?" for character in night.name)
    if night.evening:
        title += f", the night of {night.evening}"
    call_count = sum(totals[band].sum() for band in BANDS)
    hours = totals["listened_s"].sum() / HOUR_S
    return f"{title}: {call_count:,.0f} calls in {hours:.2f} hours listened"


def _set_call_title(axes: Axes, call: Call, local_offset_s: float) -> None:
    names = filter(None, get_taxon_names(call.label))
    lines = [shorten(name, _MAX_TITLE_LENGTH, placeholder="…") for name in names]
    local_time = format_time_offset((call.time_s + local_offset_s) % DAY_S)[:8]
    lines.append(f"{call.confidence:.2f}  {local_time}")
    axes.set_title("\n".join(lines), size=8)


def _draw_spectrogram(axes: Axes, call: Call, recording: AnalyzedRecording) -> None:
    mel = _SPECTROGRAM_MEL
    audio = open_audio(Path(recording.path), recording.channel)
    elapsed_s = call.time_s - recording.start_s
    # A triggered recorder omits time from its file.
    omitted_s = sum(
        gap.duration_s for gap in audio.gaps if audio.get_elapsed_s(gap.offset_s) <= elapsed_s
    )
    start_s = max(0, elapsed_s - omitted_s - _SPECTROGRAM_DURATION_S / 2)
    samples = read_audio(audio.path, mel.rate_hz, start_s, _SPECTROGRAM_DURATION_S, audio.channel)

    energy = MelSpectrogram(mel).push(np.pad(samples, (0, mel.window_samples)))
    level_db = 10 * np.log10(energy + 1e-20)
    level_db -= np.median(level_db, axis=0)
    axes.pcolormesh(
        np.arange(len(level_db)),
        compute_band_edges_hz(mel)[1:-1] / 1000,
        level_db.T,
        cmap="Greys",
        vmin=0,
        vmax=max(_MIN_SPECTROGRAM_RANGE_DB, level_db.max()),
    )
