"""Selects the calls whose clips are offered for review, on a unit and for files alike.

It also defines the reasons why a clip was sent, and why a call has no clip.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Literal

from arud.domain.detections import Call

CLIP_DURATION_S = 2  # the call is at the centre
BEST_CLIPS_PER_NIGHT = 3  # for each taxon
SAMPLED_CLIPS_PER_HOUR = 12  # applies where no upload quota sets the rate
_RARE_CALL_COUNT = 10
_RARE_FRACTION = 0.001
_MIN_SAMPLE_SIZE = 1e-6  # avoids a division by zero

ClipReason = Literal["asked", "new", "rare", "best", "sample"]  # in order of upload priority
CLIP_REASON_DESCRIPTIONS: dict[ClipReason, str] = {
    "asked": "someone asked for it",
    "new": "first of the season at this site",
    "rare": "rare at this site this season",
    "best": "among the night's best of its taxon",
    "sample": "part of the fair sample",
}

NoClipReason = Literal[
    "off", "no tagger", "no room", "failed", "speech", "thinned", "gone", "uncounted", "unknown"
]
NO_CLIP_DESCRIPTIONS: dict[NoClipReason, str] = {
    "off": "the unit was set to keep no clips",
    "no tagger": "there was no tagger to screen it for speech",
    "no room": "the unit's card was nearly full",
    "failed": "the unit could not write it to its card",
    "speech": "someone may have been speaking, so it was not kept",
    "thinned": "it came in a rush of the same taxon's calls, of which only some are kept",
    "gone": "it has given way to the quota, or was deleted",
    "uncounted": "it did not count as a call when it was heard",
    "unknown": "the release that heard it did not record why",
}


def is_rare(taxon_call_count: int, total_call_count: int) -> bool:
    """Return whether a taxon is rare, given the counts for one site and one season."""
    return taxon_call_count < max(_RARE_CALL_COUNT, _RARE_FRACTION * total_call_count)


def compute_ranking_score(call: Call) -> float:
    """Return the probability that `call` is both real and correctly named.

    A small multiple of the logit is added to break ties.
    """
    return call.confidence * (call.taxon_confidence or 1) + call.logit / 1000


def rank_by_taxon(calls: Sequence[Call]) -> list[list[int]]:
    """Return a list of indices into `calls` for each label, with the highest score first."""
    ranked = sorted(range(len(calls)), key=lambda index: -compute_ranking_score(calls[index]))
    indices_by_label = defaultdict(list)
    for index in ranked:
        indices_by_label[calls[index].label].append(index)
    return [indices_by_label[label] for label in sorted(indices_by_label)]


def draw_stratified_sample(
    calls: Sequence[Call],
    sample_size: float,
    draw_uniform: Callable[[], float],
    call_weights: Sequence[float] = (),
) -> dict[int, float]:
    """Draw a systematic sample of calls, stratified by taxon.

    Within a taxon every call is equally likely to be drawn, and the sample spans the range of
    ranking scores. Taxa share the sample in proportion to the square roots of their counts, so
    that precision can be estimated for scarce taxa too.

    Args:
        calls: The population.
        sample_size: The approximate number of calls to draw.
        draw_uniform: Returns a random number in [0, 1).
        call_weights: The weight of each call, if `calls` is itself a sample.

    Returns:
        The index of each drawn call, mapped to the number of calls that it represents.
    """
    call_weights = call_weights or [1] * len(calls)
    strata = rank_by_taxon(calls)
    cumulative_weights = [
        list(accumulate(call_weights[index] for index in indices)) for indices in strata
    ]
    sum_of_roots = sum(math.sqrt(cumulative[-1]) for cumulative in cumulative_weights)
    sample_size = max(sample_size, _MIN_SAMPLE_SIZE)

    sample: defaultdict[int, float] = defaultdict(float)
    for indices, cumulative in zip(strata, cumulative_weights, strict=True):
        total_weight = cumulative[-1]
        step = max(1.0, math.sqrt(total_weight) * sum_of_roots / sample_size)
        position = draw_uniform() * step
        while position < total_weight:
            sample[indices[bisect_right(cumulative, position)]] += step
            position += step
    return dict(sample)
