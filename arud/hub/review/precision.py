"""Estimates the models' precision at a site from the random sample of its live calls.

Reviewers prefer rare and clear calls, so the calls that they choose are not representative. The
sample is therefore stratified by model, taxon and night. Each stratum has a fixed random order,
and only the prefix of that order in which every clip has a verdict is used.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import NamedTuple

from sqlalchemy import Connection, select

from arud.domain.bands import BANDS
from arud.domain.taxonomy import get_taxon
from arud.hub.counts.periods import get_night_period
from arud.hub.counts.records import IS_COUNTED_ORIGIN
from arud.hub.counts.verdicts import (
    DISPUTED,
    IS_CALL,
    REJECTED,
    UNSURE,
    get_effective_verdict,
    match_verdicts,
    read_verdicts,
)
from arud.hub.db.sites import Site, read_location_keys
from arud.hub.db.tables import calls, clips, origins
from arud.hub.review.clips import read_clips

MIN_REVIEWED_PER_STRATUM = 5  # or all of a smaller stratum
_MIN_COVERED_FRACTION = 0.9
_Z_95 = 1.96


class Estimate(NamedTuple):
    """A proportion with its 95 % confidence interval."""

    proportion: float
    lower: float
    upper: float


@dataclass(frozen=True)
class SampledCall:
    """A call whose clip is in the random sample.

    Attributes:
        verdict: The effective verdict, or None if the call has not been reviewed.
        weight: The number of calls that it represents, as the unit reported.
        adjusted_weight: Its weight in the estimate, which includes a share of the weight of the
            unused clips in its stratum. It is 0 for an unused clip.
    """

    call_id: str
    night: int
    model: str
    detected_as: str
    verdict: str | None
    weight: float
    adjusted_weight: float = 0

    @property
    def is_call(self) -> bool | None:
        """Whether it is a flight call, or None if the verdict does not say."""
        if self.verdict in (None, UNSURE, DISPUTED):
            return None
        return self.verdict != REJECTED

    @property
    def is_taxon_correct(self) -> bool | None:
        """Whether `detected_as` is the verdict's taxon or contains it, or None if unknown."""
        if not self.is_call or self.detected_as in BANDS:
            return self.is_call
        if self.verdict == IS_CALL:
            return None
        reviewed_taxon = get_taxon(self.verdict or "")
        if reviewed_taxon is None:
            return self.detected_as == self.verdict
        return self.detected_as in reviewed_taxon.lineage


@dataclass
class PrecisionSample:
    """The sampled calls of one or more strata, and the precision that they indicate."""

    calls: list[SampledCall] = field(default_factory=list)

    @property
    def used_calls(self) -> list[SampledCall]:
        """The calls in the reviewed prefixes of their strata."""
        return [call for call in self.calls if call.adjusted_weight]

    @property
    def total_weight(self) -> float:
        """The number of calls that the whole sample represents."""
        return sum(call.weight for call in self.calls)

    @property
    def detection_precision(self) -> Estimate | None:
        """The proportion of detections that are flight calls, or None if unknown."""
        if not self._is_representative():
            return None
        return compute_wilson_interval(
            (call.adjusted_weight, call.is_call) for call in self.used_calls
        )

    @property
    def taxon_precision(self) -> Estimate | None:
        """The proportion of detections that have the correct taxon, or None if unknown."""
        if not self._is_representative():
            return None
        return compute_wilson_interval(
            (call.adjusted_weight, call.is_taxon_correct) for call in self.used_calls
        )

    def _is_representative(self) -> bool:
        """Return whether the taxa with used calls account for most of the total weight."""
        reviewed_taxa = {call.detected_as for call in self.used_calls}
        covered = sum(call.weight for call in self.calls if call.detected_as in reviewed_taxa)
        return covered >= _MIN_COVERED_FRACTION * self.total_weight


def read_precision_samples(
    db: Connection, site: Site, nights: range
) -> dict[str, dict[str | None, PrecisionSample]]:
    """Return the samples by model, and then by detected taxon in descending order of weight.

    The taxon key None holds all of a model's taxa together.
    """
    strata: dict[tuple[str, str, int], list[SampledCall]] = defaultdict(list)
    for call in _read_sampled_calls(db, site, nights):
        strata[call.model, call.detected_as, call.night].append(call)
    samples_by_model: dict[str, dict[str | None, PrecisionSample]] = {}
    for (model, taxon, _), stratum in sorted(strata.items()):
        weighted_calls = _adjust_weights(stratum)
        samples = samples_by_model.setdefault(model, {})
        for key in (None, taxon):
            samples.setdefault(key, PrecisionSample()).calls.extend(weighted_calls)
    return {
        model: dict(sorted(samples.items(), key=lambda item: -item[1].total_weight))
        for model, samples in samples_by_model.items()
    }


def compute_wilson_interval(outcomes: Iterable[tuple[float, bool | None]]) -> Estimate | None:
    """Return the weighted proportion of successes, with Wilson's interval on Kish's sample size.

    Args:
        outcomes: Pairs of a weight and a result. Those with the result None are ignored.

    Returns:
        The estimate, or None if no outcome has a result.
    """
    known_outcomes = [(weight, result) for weight, result in outcomes if result is not None]
    if not known_outcomes:
        return None
    total_weight = sum(weight for weight, _ in known_outcomes)
    success_weight = sum(weight for weight, result in known_outcomes if result)
    proportion = min(1, success_weight / total_weight)
    sample_size = total_weight**2 / sum(weight**2 for weight, _ in known_outcomes)

    denominator = 1 + _Z_95**2 / sample_size
    centre = (proportion + _Z_95**2 / (2 * sample_size)) / denominator
    variance = proportion * (1 - proportion) / sample_size + (_Z_95 / sample_size / 2) ** 2
    half_width = _Z_95 * math.sqrt(variance) / denominator
    return Estimate(
        proportion=proportion, lower=max(0, centre - half_width), upper=min(1, centre + half_width)
    )


def _adjust_weights(stratum: list[SampledCall]) -> list[SampledCall]:
    """Distribute the weight of `stratum` over its reviewed prefix, if that is long enough."""
    reviewed_calls = list(takewhile(lambda call: call.verdict, stratum))
    if len(reviewed_calls) < min(MIN_REVIEWED_PER_STRATUM, len(stratum)):
        return stratum
    scale = sum(call.weight for call in stratum) / sum(call.weight for call in reviewed_calls)
    used_calls = [replace(call, adjusted_weight=scale * call.weight) for call in reviewed_calls]
    return used_calls + stratum[len(used_calls) :]


def _read_sampled_calls(db: Connection, site: Site, nights: range) -> list[SampledCall]:
    """Return the random sample of the live calls at `site`, in its fixed random order."""
    start_s, end_s = get_night_period(site, nights[0], nights[-1])
    start_ms, end_ms = round(1000 * start_s), round(1000 * end_s)
    location_keys = read_location_keys(db, [site.key])
    is_live = origins.c.place.in_(location_keys) & (origins.c.source == "live") & IS_COUNTED_ORIGIN
    recorders = set(db.scalars(select(origins.c.recorder).where(is_live).distinct()))
    is_sampled = (
        (clips.c.source == "live")
        & (clips.c.weight > 0)
        & clips.c.recorder.in_(recorders)
        & clips.c.utc_ms.between(start_ms, end_ms - 1)
    )

    # The join of clips and calls is done here, since SQLite would scan all clips for every call.
    call_query = (
        select(calls.c.id, calls.c.utc_ms, calls.c.band, calls.c.taxon)
        .add_columns(origins.c.recorder, origins.c.model)
        .join_from(calls, origins, origins.c.key == calls.c.origin)
        .where(is_live, calls.c.place.in_(location_keys))
        .where(calls.c.utc_ms.in_(select(clips.c.utc_ms).where(is_sampled)))
    )
    call_rows = {(row.recorder, row.utc_ms, row.band): row for row in db.execute(call_query)}
    sampled_clips = [
        clip
        for clip in read_clips(db, is_sampled)
        if (clip.recorder, clip.utc_ms, clip.band) in call_rows
    ]
    if not sampled_clips:
        return []

    history = read_verdicts(db, recorders, start_ms, end_ms)
    verdicts_by_index = match_verdicts(sampled_clips, history)
    sampled_calls = []
    for index, clip in sorted(enumerate(sampled_clips), key=lambda item: item[1].shuffle_key):
        row = call_rows[clip.recorder, clip.utc_ms, clip.band]
        sampled_calls.append(
            SampledCall(
                call_id=row.id,
                night=site.get_night(clip.utc_ms / 1000),
                model=row.model,
                detected_as=row.taxon or clip.band,
                verdict=get_effective_verdict(verdicts_by_index.get(index, ())),
                weight=clip.weight,
            )
        )
    return sampled_calls
