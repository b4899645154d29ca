"""Builds the report of `arud evaluate`, formats it as text, and writes its curve to files."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from arud.audio.timestamps import parse_filename_timestamp
from arud.datasets.corpus import UNPOOLED_KINDS
from arud.datasets.separation import separate_clip
from arud.datasets.sources import Sources
from arud.domain.bands import get_band
from arud.errors import ArudError
from arud.evaluation.metrics import Matches, compute_rate_interval
from arud.evaluation.scoring import Scorer, Scores
from arud.formats.tables import write_csv

Report = dict[str, Any]  # a JSON object, whose keys are the output of `arud evaluate --json`

_UNKNOWN = "unknown"
_COLUMN_GAP = 2


class _Hour(NamedTuple):
    sort_key: int  # clock hours from noon, then hours of a recording, then unknown
    label: str


class _ScoredCall(NamedTuple):
    band: str
    hour: _Hour
    score: float


_UNKNOWN_HOUR = _Hour(sort_key=99, label=_UNKNOWN)


def build_detection_report(scores: Scores, scorer: Scorer, min_precision: float) -> Report:
    """Return the metrics at the scorer's threshold, and a threshold that gives `min_precision`.

    A metric that the data cannot provide is NaN or omitted.
    """
    threshold = scorer.threshold
    report: Report = {"detector": scorer.name, "threshold": scorer.to_display_scale(threshold)}
    if scores.recording_matches.call_count:
        metrics = _compute_metrics(scores.recording_matches, threshold)
        report["recordings"] = {"hours": scores.hours} | metrics
    if scores.clips:
        matches = scores.clip_matches
        report["clips"] = _compute_metrics(matches, threshold) | {
            "false_triggers": len(matches.false_scores),
            "auc": matches.compute_auc(),
        }
    if scores.hours:
        report["false_alarms"] = _build_false_alarm_table(scores, threshold)

    calls = list(_iterate_scored_calls(scores))
    by_band = [(call.band, call.score) for call in sorted(calls, key=lambda call: call.band)]
    by_hour = [(call.hour.label, call.score) for call in sorted(calls, key=lambda call: call.hour)]
    report["recall_by_band"] = _build_recall_table(by_band, threshold)
    report["recall_by_hour"] = _build_recall_table(by_hour, threshold)
    if scores.primary_matches.call_count:
        report["suggestion"] = _suggest_threshold(scores.primary_matches, scorer, min_precision)
    return report


def build_fold_report(
    sources: Sources,
    score_without_sensor: Callable[[str], tuple[Scorer, Scores]],
    min_precision: float,
) -> Report:
    """Cross-validate by leaving out one sensor at a time.

    Each sensor is evaluated at the threshold that gives `min_precision` on the other sensors.

    Args:
        sources: The data set. Its groups are the sensors.
        score_without_sensor: Scores all sensors with a detector not trained on the given one.
        min_precision: The precision for which each threshold is chosen.

    Raises:
        ArudError: If there are fewer than two sensors.
    """
    sensors = {clip.group for clip in sources.clips}
    sensors |= {recording.group for recording in sources.recordings}
    if len(sensors) < 2:
        raise ArudError(
            f"folds need two sensors or more, not {len(sensors)}: give each its own directory"
        )

    report: Report = {}
    for sensor in sorted(sensors):
        scorer, scores = score_without_sensor(sensor)
        other_matches = scores.select_groups(scores.groups - {sensor}).primary_matches
        threshold = other_matches.find_threshold(min_precision)
        if threshold is None:
            threshold = scorer.threshold
        metrics = _compute_metrics(scores.select_groups({sensor}).primary_matches, threshold)
        report[sensor] = {"threshold": scorer.to_display_scale(threshold)} | metrics
    return report


def replace_non_finite(report: Report) -> Report:
    """Return a copy of `report` with None for each NaN or infinity, which JSON cannot encode."""
    result: Report = {}
    for key, value in report.items():
        if isinstance(value, dict):
            result[key] = replace_non_finite(value)
        elif isinstance(value, float) and not math.isfinite(value):
            result[key] = None
        else:
            result[key] = value
    return result


def format_report(report: Report) -> str:
    """Return `report` as text, with a line for each scalar and a table for each section."""
    lines = []
    for key, value in replace_non_finite(report).items():
        title = key.replace("_", " ")
        if not isinstance(value, dict):
            lines.append(f"{title}: {_format_value(value)}")
        elif value:
            lines.append("")
            lines.extend(_format_table(title, value))
    return "\n".join(lines)


def write_curve(matches: Matches, scorer: Scorer, output_directory: Path) -> None:
    """Write `precision-recall.csv` and `precision-recall.png`."""
    from matplotlib.figure import Figure

    thresholds, precision, recall = matches.compute_curve()
    csv_path = output_directory / "precision-recall.csv"
    with csv_path.open("w", encoding="utf-8", newline="") as file:
        rows = zip(map(scorer.to_display_scale, thresholds), precision, recall, strict=True)
        write_csv(file, ("threshold", "precision", "recall"), rows)

    figure = Figure(figsize=(5, 5), layout="constrained")
    axes = figure.subplots()
    initial_precision = precision[:1].max(initial=0)
    axes.step(np.append(0, recall), np.append(initial_precision, precision), where="pre")
    axes.plot(
        matches.compute_recall(scorer.threshold),
        matches.compute_precision(scorer.threshold),
        "o",
        label=f"threshold {scorer.to_display_scale(scorer.threshold):.3g}",
    )
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1.02), ylim=(0, 1.02))
    axes.set_title(f"{scorer.name}: AUPRC {matches.compute_auprc():.3f}", parse_math=False)
    axes.legend(loc="lower left")
    axes.grid(alpha=0.3)
    figure.savefig(output_directory / "precision-recall.png", dpi=120)


def _compute_metrics(matches: Matches, threshold: float) -> Report:
    return {
        "calls": matches.call_count,
        "found": matches.count_hits(threshold),
        "false_alarms": matches.count_false_alarms(threshold),
        "recall": matches.compute_recall(threshold),
        "precision": matches.compute_precision(threshold),
        "f1": matches.compute_f1(threshold),
        "auprc": matches.compute_auprc(),
    }


def _suggest_threshold(matches: Matches, scorer: Scorer, min_precision: float) -> Report:
    suggestion: Report = {"wanted_precision": min_precision}
    threshold = matches.find_threshold(min_precision)
    if threshold is None:
        suggestion["threshold"] = "none reaches it"
    else:
        # Rounded down, so that the call with exactly this score still passes.
        suggestion["threshold"] = math.floor(scorer.to_display_scale(threshold) * 1e4) / 1e4
        suggestion["recall"] = matches.compute_recall(threshold)
    return suggestion


def _build_false_alarm_table(scores: Scores, threshold: float) -> Report:
    """Return a row for each kind of recording, and one that pools those with no birds."""
    kinds = {recording.group for recording, _ in scores.recordings}
    pooled_kinds = kinds - set(UNPOOLED_KINDS)
    kinds_by_row = {kind: {kind} for kind in sorted(pooled_kinds)}
    kinds_by_row["pooled"] = pooled_kinds
    for kind in sorted(kinds - pooled_kinds):
        kinds_by_row[f"{kind} (not pooled)"] = {kind}

    table: Report = {}
    for name, row_kinds in kinds_by_row.items():
        row_scores = scores.select_groups(row_kinds)
        hours = row_scores.hours
        if not hours:
            continue
        count = row_scores.recording_matches.count_false_alarms(threshold)
        low, high = compute_rate_interval(count, hours)
        table[name] = {
            "count": count,
            "minutes": round(60 * hours, 1),
            "per_hour": round(count / hours, 1),
            "low_95": round(float(low), 1),
            "high_95": round(float(high), 1),
        }
    return table


def _iterate_scored_calls(scores: Scores) -> Iterator[_ScoredCall]:
    for clip, score in scores.clips:
        if not clip.is_call:
            continue
        start_time = clip.start_time or parse_filename_timestamp(clip.path)
        hour = _get_clock_hour(start_time) if start_time else _UNKNOWN_HOUR
        yield _ScoredCall(band=get_band(separate_clip(clip).event.freq_hz), hour=hour, score=score)

    for recording, matches in scores.recordings:
        start_time = parse_filename_timestamp(recording.audio.path)
        certain_calls = [call for call in recording.calls if not call.is_doubtful]
        for call, score in zip(certain_calls, matches.call_scores, strict=True):
            if start_time:
                hour = _get_clock_hour(start_time + timedelta(seconds=call.time_s))
            else:
                index = int(call.time_s // 3600)
                hour = _Hour(sort_key=24 + index, label=f"hour {index + 1} of the recording")
            band = get_band(call.freq_hz) if call.freq_hz else _UNKNOWN
            yield _ScoredCall(band=band, hour=hour, score=score)


def _get_clock_hour(timestamp: datetime) -> _Hour:
    label = f"{timestamp:%H}:00 {timestamp:%Z}".strip()
    return _Hour(sort_key=(timestamp.hour - 12) % 24, label=label)


def _build_recall_table(labelled_scores: list[tuple[str, float]], threshold: float) -> Report:
    """Return a row for each label, in order of first appearance."""
    scores_by_label = defaultdict(list)
    for label, score in labelled_scores:
        scores_by_label[label].append(score)
    table: Report = {}
    for label, call_scores in scores_by_label.items():
        matches = Matches(call_scores=np.array(call_scores), false_scores=np.zeros(0))
        table[label] = {"calls": matches.call_count, "recall": matches.compute_recall(threshold)}
    return table


def _format_table(title: str, section: Report) -> Iterator[str]:
    """Yield the lines for a `section` that is one row of values, or a dictionary of rows."""
    rows = section
    if not isinstance(next(iter(section.values())), dict):
        rows = {"": section}
    column_names = list(next(iter(rows.values())))
    table = [[title, *column_names]]
    for name, row in rows.items():
        table.append([f"  {name}", *map(_format_value, row.values())])

    columns = zip(*table, strict=True)
    name_width, *widths = [max(map(len, column)) + _COLUMN_GAP for column in columns]
    for name, *cells in table:
        padded_cells = [cell.rjust(width) for cell, width in zip(cells, widths, strict=True)]
        yield name.ljust(name_width) + "".join(padded_cells)


def _format_value(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.4g}"
    return str(value)
