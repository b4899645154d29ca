"""Effort: usable time, weighted by the probability that a call in it is detected."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from arud.domain.bands import BANDS
from arud.domain.taxonomy import get_taxon

# The bands in which time must be usable: one, or both for a taxon that called in each.
BandScope = Literal["low", "high", "both"]
BAND_SCOPES: tuple[BandScope, ...] = (*BANDS, "both")

# The relative standard deviation of a probability p, from the probes' differences to real calls,
# is this times -ln p. It has the same sign in every hour.
_SYSTEMATIC_ERROR = 0.2
_MIN_EFFORT_S = 0.005  # anything less is a residue of floating-point subtraction


class Effort(NamedTuple):
    """The time in which a taxon or band could be counted. Every field is additive.

    Attributes:
        usable_s: The unweighted seconds.
        effective_s: The sum of those seconds times their detection probability.
        variance: The variance of `effective_s` due to the limited number of probes, in s².
        systematic_error_s: The standard deviation of `effective_s` that more probes do not reduce.
    """

    usable_s: float = 0
    effective_s: float = 0
    variance: float = 0
    systematic_error_s: float = 0

    @property
    def probability(self) -> float | None:
        """The mean detection probability, or None without usable time."""
        if not self.usable_s:
            return None
        return self.effective_s / self.usable_s

    def add_effort(self, other: Effort, sign: int = 1) -> Effort:
        """Return the sum of both efforts, or with a `sign` of -1 their difference."""
        if other is NO_EFFORT:
            return self
        if self is NO_EFFORT and sign == 1:
            return other
        return Effort(
            self.usable_s + sign * other.usable_s,
            self.effective_s + sign * other.effective_s,
            self.variance + sign * other.variance,
            self.systematic_error_s + sign * other.systematic_error_s,
        )


NO_EFFORT = Effort()


@dataclass(frozen=True, slots=True)
class ModelEffort:
    """The time that one bundle of models analysed, and the labels that it can give to a call."""

    labels: frozenset[str]
    by_scope: dict[BandScope, Effort]

    def add_model_effort(self, other: ModelEffort) -> ModelEffort:
        """Return the sum of two efforts of the same models."""
        by_scope = {
            scope: effort.add_effort(other.by_scope[scope])
            for scope, effort in self.by_scope.items()
        }
        return ModelEffort(self.labels, by_scope)


@lru_cache(maxsize=10_000)
def get_default_scope(label: str) -> BandScope:
    """Return the scope of a taxon or band that has no calls to show which band it uses."""
    taxon = get_taxon(label)
    for band in BANDS:
        if band == label or (taxon and band == taxon.band):
            return band
    return "both"


def sum_scope_effort(models: Iterable[ModelEffort], scope: BandScope) -> Effort:
    """Return the effort of all `models` in `scope`."""
    effort = NO_EFFORT
    for model in models:
        effort = effort.add_effort(model.by_scope[scope])
    return effort


def sum_taxon_effort(
    models: Iterable[ModelEffort], label: str, extra_effort: Effort = NO_EFFORT
) -> Effort:
    """Return the effort of those `models` that can name `label`, in its default scope.

    Args:
        extra_effort: The difference that the taxon's own scope and probabilities make to it.
    """
    scope = get_default_scope(label)
    effort = extra_effort
    for model in models:
        if label in model.labels:
            effort = effort.add_effort(model.by_scope[scope])
    if effort.effective_s < _MIN_EFFORT_S:
        return NO_EFFORT
    return effort


def compute_effort(
    usable_s: NDArray[np.float64],
    probabilities: NDArray[np.float64],
    errors: NDArray[np.float64],
    reference_errors: NDArray[np.float64],
) -> Effort:
    """Return the effort of some minutes.

    Args:
        usable_s: The seconds that count, with shape (hour, minute).
        probabilities: Their detection probabilities, with the same shape.
        errors: The relative standard error of each hour's probabilities, with shape (hour,),
            that is independent between hours.
        reference_errors: The same for the error that the hours share.
    """
    effective_s = usable_s * probabilities
    hourly_effective_s = effective_s.sum(axis=1)
    hourly_errors_s = hourly_effective_s * errors
    log_probabilities = np.log(probabilities, where=effective_s > 0, out=np.zeros_like(effective_s))
    systematic_error_s = math.hypot(
        _SYSTEMATIC_ERROR * np.vdot(effective_s, log_probabilities),
        hourly_effective_s @ reference_errors,
    )
    return Effort(
        usable_s=round(float(usable_s.sum()), 2),
        effective_s=round(float(effective_s.sum()), 2),
        variance=float(hourly_errors_s @ hourly_errors_s),
        systematic_error_s=systematic_error_s,
    )
