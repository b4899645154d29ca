"""Runs checks by name, and classifies their outcomes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from arud.errors import ArudError
from arud.unit.config.settings import Config
from arud.unit.diagnostics import CheckWarningError
from arud.unit.diagnostics.broker import check_broker
from arud.unit.diagnostics.host import (
    check_clock,
    check_disk,
    check_hours,
    check_journal,
    check_power,
)
from arud.unit.diagnostics.microphone import check_microphone
from arud.unit.diagnostics.models import (
    check_detector,
    check_second_stage,
    check_tagger,
    check_taxa,
)

CHECKS: dict[str, Callable[[Config], str]] = {
    "microphone": check_microphone,
    "model": check_detector,
    "second-stage": check_second_stage,
    "taxa": check_taxa,
    "tagger": check_tagger,
    "disk": check_disk,
    "journal": check_journal,
    "clock": check_clock,
    "hours": check_hours,
    "power": check_power,
    "broker": check_broker,
}


@dataclass(frozen=True)
class CheckResult:
    """The outcome of one check."""

    name: str
    outcome: Literal["ok", "warn", "FAIL"]
    detail: str


def run_checks(config: Config, names: list[str]) -> Iterator[CheckResult]:
    """Run the named checks in order, yielding each result as soon as it is known."""
    for name in names:
        try:
            yield CheckResult(name=name, outcome="ok", detail=CHECKS[name](config))
        except CheckWarningError as warning:
            yield CheckResult(name=name, outcome="warn", detail=str(warning))
        except ArudError as error:
            yield CheckResult(name=name, outcome="FAIL", detail=str(error))
