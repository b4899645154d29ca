"""Writes and reads the summary tables, so that pages and exports need not read every call."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Engine,
    RowMapping,
    Table,
    case,
    false,
    func,
    select,
)

from arud.domain.bands import BANDS
from arud.hub.config import CountSettings
from arud.hub.counts.effort import BAND_SCOPES, BandScope, Effort, ModelEffort, get_default_scope
from arud.hub.counts.model_taxa import read_model_labels
from arud.hub.counts.periods import batch_nights
from arud.hub.counts.references import find_unmeasured_nights, refresh_references
from arud.hub.counts.rules import MINUTE_REASONS, RAIN_TAG, CountRules, ExclusionReason, SourceGroup
from arud.hub.counts.summaries import (
    CountSummary,
    RecorderCount,
    TaxonCount,
    build_zero_count,
    compute_night_summaries,
)
from arud.hub.counts.totals import TaxonTotals
from arud.hub.db.engine import open_snapshot
from arud.hub.db.sites import Site
from arud.hub.db.summary_tables import (
    model_summaries,
    night_summaries,
    recorder_summaries,
    summary_labels,
    taxon_summaries,
)
from arud.hub.db.tables import nights, sites

_SUMMARY_TABLES = (
    night_summaries,
    model_summaries,
    taxon_summaries,
    recorder_summaries,
    summary_labels,
)
# The columns that hold the fields of an `Effort`, for each scope and for a taxon's extra effort.
EFFORT_COLUMN_NAMES = {
    prefix: [f"{prefix}_{name}" for name in Effort._fields] for prefix in (*BAND_SCOPES, "extra")
}
_COUNT_FIELD_COUNT = len(TaxonCount._fields)
_TAXON_COLUMNS = taxon_summaries.c[
    "site", "night", "taxon", *TaxonCount._fields, *EFFORT_COLUMN_NAMES["extra"]
]


def get_seconds_column_name(scope: BandScope, reason: ExclusionReason) -> str:
    """Return the column of `night_summaries` that holds the seconds for `scope` and `reason`."""
    if reason == ExclusionReason.NONE:
        return f"{scope}_usable_s"
    return f"{scope}_{reason.name.lower()}_s"


_SECONDS_COLUMN_NAMES = {
    scope: [get_seconds_column_name(scope, reason) for reason in MINUTE_REASONS]
    for scope in BAND_SCOPES
}


def build_reusable_condition(rules: CountRules) -> ColumnElement[bool]:
    """Return the condition on `nights` under which the stored summary is correct for `rules`."""
    if not rules.is_unfiltered_except_tags:
        return false()
    condition = ~nights.c.is_stale & (nights.c.rules == rules.settings.summary_key)
    other_tags = rules.excluded_tags - {RAIN_TAG}
    if other_tags:
        tags_of_night = select(summary_labels.c.label).where(
            summary_labels.c.site == nights.c.site,
            summary_labels.c.pool == nights.c.pool,
            summary_labels.c.night == nights.c.night,
            summary_labels.c.kind == "tag",
            summary_labels.c.label.in_(other_tags),
        )
        condition &= ~tags_of_night.exists()
    return condition


def build_variant_condition(table: Any, rules: CountRules) -> ColumnElement[bool]:
    """Return the condition on a summary table, or its alias, for the variant that `rules` need."""
    other_variant = "included" if RAIN_TAG in rules.excluded_tags else "excluded"
    condition: ColumnElement[bool] = table.c.pool == rules.source_group
    return condition & (table.c.rain != other_variant)


def load_stored_summaries(
    db: Connection, site_keys: Collection[int], night_numbers: Collection[int], rules: CountRules
) -> dict[tuple[int, int], CountSummary]:
    """Return the stored summaries, stale or not, by site key and night."""
    if not site_keys or not night_numbers:
        return {}

    def build_condition(table: Table) -> ColumnElement[bool]:
        is_selected = table.c.site.in_(site_keys) & table.c.night.in_(night_numbers)
        return is_selected & build_variant_condition(table, rules)

    def read_rows(table: Table) -> Sequence[RowMapping]:
        return db.execute(select(table).where(build_condition(table))).mappings().all()

    # Outside a snapshot, a later statement can return rows of a summary that was just written.
    summaries: dict[tuple[int, int], CountSummary] = defaultdict(CountSummary)
    for row in read_rows(night_summaries):
        summaries[row["site"], row["night"]] = _decode_summary(row)
    model_rows = read_rows(model_summaries)
    for row, model in zip(model_rows, decode_model_efforts(db, model_rows), strict=True):
        summaries[row["site"], row["night"]].models[row["model"]] = model
    taxon_query = select(*_TAXON_COLUMNS).where(build_condition(taxon_summaries))
    for site_key, night, label, *fields in db.execute(taxon_query).all():
        summary = summaries[site_key, night]
        count = TaxonCount._make(fields[:_COUNT_FIELD_COUNT])
        if count.calls or count.rejected or count.detected:  # else the row has only an effort
            summary.taxa[label] = count
        if any(effort_fields := fields[_COUNT_FIELD_COUNT:]):
            summary.extra_efforts[label] = Effort._make(effort_fields)
    for row in read_rows(recorder_summaries):
        summaries[row["site"], row["night"]].recorders[row["recorder"]] = _decode_recorder(row)
    for row in read_rows(summary_labels):
        _get_label_sets(summaries[row["site"], row["night"]])[row["kind"]].add(row["label"])
    for summary in summaries.values():
        summary.taxa = dict(sorted(summary.taxa.items()))
    return dict(summaries)


def decode_model_efforts(db: Connection, rows: Sequence[RowMapping]) -> list[ModelEffort]:
    """Return the effort in each of `rows`, which have the columns of `model_summaries`."""
    labels_by_model = read_model_labels(db, {row["model"] for row in rows})
    return [
        ModelEffort(
            labels=labels_by_model[row["model"]],
            by_scope={scope: decode_effort(row, scope) for scope in BAND_SCOPES},
        )
        for row in rows
    ]


def decode_effort(row: RowMapping, prefix: str) -> Effort:
    """Return the effort in the columns `EFFORT_COLUMN_NAMES[prefix]` of `row`."""
    return Effort._make([row[name] for name in EFFORT_COLUMN_NAMES[prefix]])


def count_stale_nights(db: Connection) -> int:
    """Return the number of summaries that wait to be recomputed."""
    return db.scalar(select(func.count()).where(nights.c.is_stale)) or 0


def recompute_stale_nights(engine: Engine, settings: CountSettings) -> Iterator[int]:
    """Recompute and store the stale summaries, starting at the site that has waited longest.

    Yields:
        The number of nights in each batch, once it is committed. The caller may stop at any batch.
    """
    stale_groups = (
        select(nights.c.site, nights.c.pool)
        .filter_by(is_stale=True)
        .group_by(nights.c.site, nights.c.pool)
        .order_by(func.min(nights.c.changed_ns))
    )
    with open_snapshot(engine) as db:
        groups = db.execute(stale_groups).all()
    for site_key, source_group in groups:
        yield from _recompute_site(engine, site_key, CountRules(settings, source_group))


def _recompute_site(engine: Engine, site_key: int, rules: CountRules) -> Iterator[int]:
    stale_nights = select(nights.c.night, nights.c.changed_ns).filter_by(
        site=site_key, pool=rules.source_group, is_stale=True
    )
    with open_snapshot(engine) as db:
        site_row = db.execute(select(sites).filter_by(key=site_key)).first()
    if site_row is None:
        return
    site = Site.from_row(site_row)
    for _ in refresh_references(engine, site, rules):
        yield 0
    with open_snapshot(engine) as db:
        changed_ns = {row.night: row.changed_ns for row in db.execute(stale_nights)}

    dry_rules = replace(rules, excluded_tags=frozenset([RAIN_TAG]))
    for batch in batch_nights(changed_ns):
        with open_snapshot(engine) as db:
            if find_unmeasured_nights(db, site, rules):  # the stored references may be outdated
                return
            summaries = compute_night_summaries(db, site, batch, rules)
            rainy_nights = [night for night in batch if RAIN_TAG in summaries[night].tags]
            dry_summaries = compute_night_summaries(db, site, rainy_nights, dry_rules)
        with engine.begin() as db:
            batch_changed_ns = {night: changed_ns[night] for night in batch}
            locked_nights = _clear_stale_flags(db, site_key, rules, batch_changed_ns)
            summaries = {night: summaries[night] for night in locked_nights}
            _replace_summaries(db, site_key, rules.source_group, summaries, dry_summaries)
        yield len(batch)


def _clear_stale_flags(
    db: Connection, site_key: int, rules: CountRules, changed_ns: dict[int, int]
) -> list[int]:
    """Lock the rows of `nights`, and return the nights that still exist.

    A night stays stale if it has changed again since its value in `changed_ns` was read.
    """
    has_changed = nights.c.changed_ns != case(changed_ns, value=nights.c.night)
    statement = (
        nights.update()
        .filter_by(site=site_key, pool=rules.source_group)
        .where(nights.c.night.in_(changed_ns))
        .values(is_stale=has_changed, rules=rules.settings.summary_key)
        .returning(nights.c.night)
    )
    return list(db.scalars(statement))


def _replace_summaries(
    db: Connection,
    site_key: int,
    source_group: SourceGroup,
    summaries: Mapping[int, CountSummary],
    dry_summaries: Mapping[int, CountSummary],
) -> None:
    rows_by_table: dict[Table, list[dict[str, Any]]] = {table: [] for table in _SUMMARY_TABLES}
    for night, summary in summaries.items():
        variants = {"none": summary}
        if night in dry_summaries:
            variants = {"included": summary, "excluded": dry_summaries[night]}
        for rain, variant in variants.items():
            key = {"site": site_key, "pool": source_group, "night": night, "rain": rain}
            for table, values in _encode_rows(variant):
                rows_by_table[table].append(key | values)

    db.execute(
        night_summaries.delete()
        .filter_by(site=site_key, pool=source_group)
        .where(night_summaries.c.night.in_(summaries))
    )
    for table, rows in rows_by_table.items():
        if rows:
            db.execute(table.insert(), rows)


def _encode_rows(summary: CountSummary) -> Iterator[tuple[Table, dict[str, Any]]]:
    """Yield each row of `summary`, without its key, and the table that it belongs to.

    `unknown_bands` is not stored, since it is empty unless the rules have a threshold.
    """
    yield night_summaries, _encode_summary(summary)
    for model_id, model in summary.models.items():
        values: dict[str, Any] = {"model": model_id}
        for scope, effort in model.by_scope.items():
            values |= _encode_effort(effort, scope)
        yield model_summaries, values
    for label in summary.taxa | summary.extra_efforts:
        yield taxon_summaries, _encode_taxon_count(summary, label)
    for name, recorder in summary.recorders.items():
        yield recorder_summaries, _encode_recorder(name, recorder)
    for kind, labels in _get_label_sets(summary).items():
        for label in labels:
            yield summary_labels, {"kind": kind, "label": label}


def _get_label_sets(summary: CountSummary) -> dict[str, set[str]]:
    """Return the sets of `summary` that `summary_labels` stores, by kind."""
    return {
        "source": summary.sources,
        "settings": summary.settings,
        "tag": summary.tags,
    }


def _encode_summary(summary: CountSummary) -> dict[str, Any]:
    values: dict[str, Any] = {
        "has_digest": bool(summary.seconds_by_scope),
        "listened_s": summary.listened_s,
        "probability_sources": " ".join(sorted(summary.probability_sources)),
        "deaf_s": summary.deaf_s if summary.has_deaf_gap else None,
        "updated_s": summary.updated_s,
    }
    for scope, column_names in _SECONDS_COLUMN_NAMES.items():
        for reason, column_name in zip(MINUTE_REASONS, column_names, strict=True):
            values[column_name] = summary.get_seconds(scope, reason)
    for band in BANDS:
        values[f"{band}_calls"] = summary.calls_by_band[band]
        values[f"{band}_usable_calls"] = summary.usable_calls[band]
    return values


def _decode_summary(row: RowMapping) -> CountSummary:
    summary = CountSummary(
        calls_by_band={"low": row["low_calls"], "high": row["high_calls"]},
        usable_calls={"low": row["low_usable_calls"], "high": row["high_usable_calls"]},
        updated_s=row["updated_s"],
    )
    if row["deaf_s"] is not None:
        summary.deaf_s = row["deaf_s"]
        summary.has_deaf_gap = True
    if row["has_digest"]:
        summary.listened_s = row["listened_s"]
        summary.probability_sources = set(row["probability_sources"].split())
        for scope, column_names in _SECONDS_COLUMN_NAMES.items():
            summary.seconds_by_scope[scope] = [row[name] for name in column_names]
    return summary


def _encode_effort(effort: Effort, prefix: str) -> dict[str, float]:
    return dict(zip(EFFORT_COLUMN_NAMES[prefix], effort, strict=True))


def _encode_taxon_count(summary: CountSummary, label: str) -> dict[str, Any]:
    count = summary.taxa.get(label) or build_zero_count(get_default_scope(label))
    totals = TaxonTotals.from_summary(summary, label)
    return {
        "taxon": label,
        **count._asdict(),
        "rated_calls": totals.rated_calls,
        **_encode_effort(totals.extra_effort, "extra"),
        "low_error_squared": totals.low_error_squared,
        "high_error_squared": totals.high_error_squared,
    }


def _encode_recorder(name: str, recorder: RecorderCount) -> dict[str, Any]:
    return {
        "recorder": name,
        "listened_s": recorder.listened_s,
        "low_usable_s": recorder.usable_s["low"],
        "high_usable_s": recorder.usable_s["high"],
        "low_effective_s": recorder.effective_s["low"],
        "high_effective_s": recorder.effective_s["high"],
        "low_usable_calls": recorder.usable_calls["low"],
        "high_usable_calls": recorder.usable_calls["high"],
    }


def _decode_recorder(row: RowMapping) -> RecorderCount:
    return RecorderCount(
        listened_s=row["listened_s"],
        usable_s={"low": row["low_usable_s"], "high": row["high_usable_s"]},
        effective_s={"low": row["low_effective_s"], "high": row["high_effective_s"]},
        usable_calls={"low": row["low_usable_calls"], "high": row["high_usable_calls"]},
    )
