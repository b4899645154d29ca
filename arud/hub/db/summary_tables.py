"""The stored summaries of each night, by the default counting rules.

They are derived data: `counts/summary_store.py` writes them, and they are valid only while their
row of `nights` is not stale. Deleting that row deletes them.

Every table is keyed by site, source group (`pool`), night and `rain`. A night without rain has one
summary, whose `rain` is "none". A night with rain has two: "included" and "excluded".
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKeyConstraint,
    Index,
    Integer,
    PrimaryKeyConstraint,
    Table,
    Text,
)

from arud.hub.db.columns import define_optional, define_required
from arud.hub.db.tables import metadata, nights

_KEY_NAMES = ("site", "pool", "night", "rain")
_EFFORT_NAMES = ("usable_s", "effective_s", "variance", "systematic_error_s")  # `Effort._fields`
TAXON_SUMMED_NAMES = (  # the columns of `taxon_summaries` that pages add up
    "calls",
    "confirmed",
    "rated_calls",
    *(f"extra_{name}" for name in _EFFORT_NAMES),
    "low_error_squared",
    "high_error_squared",
)


def _define_key_columns() -> list[Column[Any]]:
    return [
        define_required("site", BigInteger),
        define_required("pool", Text),
        define_required("night", Integer),
        define_required("rain", Text),
    ]


def _define_summary_reference() -> ForeignKeyConstraint:
    targets = [f"night_summaries.{name}" for name in _KEY_NAMES]
    return ForeignKeyConstraint(_KEY_NAMES, targets, ondelete="CASCADE")


def _define_seconds_columns(scope: str) -> list[Column[Any]]:
    """Return the columns for the usable and the excluded seconds of one band scope."""
    kinds = ("usable", "tagged", "untrusted", "bad_night", "sunlit", "faulty", "masked")
    return [define_required(f"{scope}_{kind}_s", Double) for kind in kinds]


def _define_effort_columns(prefix: str) -> list[Column[Any]]:
    return [define_required(f"{prefix}_{name}", Double) for name in _EFFORT_NAMES]


night_summaries = Table(
    "night_summaries",
    metadata,
    *_define_key_columns(),
    define_required("has_digest", Boolean),
    define_required("listened_s", Double),
    define_required("probability_sources", Text),  # separated by spaces
    *_define_seconds_columns("low"),
    *_define_seconds_columns("high"),
    *_define_seconds_columns("both"),
    define_optional("deaf_s", Double),  # null if there was no such gap
    define_required("low_calls", Integer),
    define_required("high_calls", Integer),
    define_required("low_usable_calls", Integer),
    define_required("high_usable_calls", Integer),
    define_required("updated_s", Double),
    PrimaryKeyConstraint(*_KEY_NAMES),
    ForeignKeyConstraint(["site", "pool", "night"], list(nights.primary_key), ondelete="CASCADE"),
    Index("night_summaries_by_night", "pool", "night"),
)

model_summaries = Table(  # the effort of each bundle of models
    "model_summaries",
    metadata,
    *_define_key_columns(),
    define_required("model", Text),
    *_define_effort_columns("low"),
    *_define_effort_columns("high"),
    *_define_effort_columns("both"),
    PrimaryKeyConstraint(*_KEY_NAMES, "model"),
    _define_summary_reference(),
    Index("model_summaries_by_night", "pool", "night", "model"),
    sqlite_with_rowid=False,
)

taxon_summaries = Table(  # a row for each label that has calls or an effort of its own
    "taxon_summaries",
    metadata,
    *_define_key_columns(),
    define_required("taxon", Text),
    # The fields of `TaxonCount`.
    define_required("scope", Text),
    define_required("calls", Integer),
    define_required("usable_calls", Integer),
    define_required("rejected", Integer),
    define_required("interval_low", Double),
    define_required("interval_high", Double),
    define_required("detected", Integer),
    define_required("confirmed", Integer),
    define_required("unsure", Integer),
    define_required("disputed", Integer),
    # The other terms of `TaxonTotals`, so that adding them up needs no join. The extra effort
    # depends on the taxon's band in `taxa.csv`, so a change there must mark the nights stale.
    define_required("rated_calls", Integer),
    *_define_effort_columns("extra"),
    define_required("low_error_squared", Double),
    define_required("high_error_squared", Double),
    # Both orders group a season by night and taxon without sorting: the key for one site, and the
    # index, which covers that query, for many.
    PrimaryKeyConstraint("site", "pool", "night", "taxon", "rain"),
    _define_summary_reference(),
    Index(
        "taxon_summaries_by_night", "pool", "night", "taxon", "site", "rain", *TAXON_SUMMED_NAMES
    ),
    sqlite_with_rowid=False,
)

recorder_summaries = Table(
    "recorder_summaries",
    metadata,
    *_define_key_columns(),
    define_required("recorder", Text),
    define_required("listened_s", Double),
    define_required("low_usable_s", Double),
    define_required("high_usable_s", Double),
    define_required("low_effective_s", Double),
    define_required("high_effective_s", Double),
    define_required("low_usable_calls", Integer),
    define_required("high_usable_calls", Integer),
    PrimaryKeyConstraint(*_KEY_NAMES, "recorder"),
    _define_summary_reference(),
    sqlite_with_rowid=False,
)

summary_labels = Table(
    "summary_labels",
    metadata,
    *_define_key_columns(),
    define_required("kind", Text),  # source, settings or tag
    define_required("label", Text),
    PrimaryKeyConstraint(*_KEY_NAMES, "kind", "label"),
    _define_summary_reference(),
    sqlite_with_rowid=False,
)
