"""The rules that select what is counted, and the reasons for excluding time from a rate."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Literal

from arud.domain.bands import Band
from arud.hub.config import CountSettings

RAIN_TAG = "rain"

# Sources in one group are counted together. Different groups are never added up.
SourceGroup = Literal["field", "replay", "test"]
SOURCES_BY_GROUP: dict[SourceGroup, tuple[str, ...]] = {
    "field": ("live", "file"),
    "replay": ("replay",),
    "test": ("test",),
}
GROUP_BY_SOURCE = {
    source: group for group, sources in SOURCES_BY_GROUP.items() for source in sources
}


class ExclusionReason(IntEnum):
    """Why a minute or a call is excluded from rates. If several apply, the lowest is used."""

    NONE = 0
    TAGGED = 1  # has a tag in `CountRules.excluded_tags`; does not count as listened either
    UNTRUSTED = 2
    BAD_NIGHT = 3
    SUNLIT = 4
    FAULTY = 5
    MASKED = 6
    NO_DIGEST = 7  # for calls only: no digest covers the call's minute yet

    @property
    def description(self) -> str:
        """The reason as pages and exports show it."""
        return _DESCRIPTIONS[self]


# The reasons that a minute can have. The index of each is its value.
MINUTE_REASONS = [reason for reason in ExclusionReason if reason != ExclusionReason.NO_DIGEST]

_DESCRIPTIONS = {
    ExclusionReason.NONE: "",
    ExclusionReason.TAGGED: "tagged",
    ExclusionReason.UNTRUSTED: "clock not set",
    ExclusionReason.BAD_NIGHT: "marked as bad",
    ExclusionReason.SUNLIT: "twilight or day",
    ExclusionReason.FAULTY: "faulty signal",
    ExclusionReason.MASKED: "masked by noise",
    ExclusionReason.NO_DIGEST: "hour not yet summed",
}


@dataclass(frozen=True)
class CountRules:
    """The settings and filters of a count. A filter that is empty or None selects everything."""

    settings: CountSettings
    source_group: SourceGroup = "field"
    source: str | None = None  # one source of `source_group`
    recorders: frozenset[str] = frozenset()
    band: Band | None = None
    taxa: frozenset[str] = frozenset()  # values of `StoredCall.label`
    threshold: float | None = None  # minimum confidence
    excluded_tags: frozenset[str] = frozenset()

    @property
    def sources(self) -> tuple[str, ...]:
        """The sources that are counted."""
        if self.source:
            return (self.source,)
        return SOURCES_BY_GROUP[self.source_group]

    @cached_property
    def is_unfiltered_except_tags(self) -> bool:
        """Whether `excluded_tags` is the only filter that may be set."""
        unfiltered = CountRules(self.settings, self.source_group, excluded_tags=self.excluded_tags)
        return self == unfiltered

    @property
    def is_unfiltered(self) -> bool:
        """Whether no filter is set, as in the rules of the stored summaries."""
        return self.is_unfiltered_except_tags and not self.excluded_tags
