"""Formats counts and durations for pages and messages."""

from arud.domain.time import HOUR_S, MINUTE_S


def format_count(count: int, noun: str) -> str:
    """Return `count` with a singular or plural noun, such as "1 call" or "1,200 calls"."""
    suffix = "" if count == 1 else "s"
    return f"{count:,} {noun}{suffix}"


def format_duration(seconds: float) -> str:
    """Return a duration in seconds, minutes or hours, whichever suits its size."""
    if seconds < 1.5 * MINUTE_S:
        return f"{seconds:.0f} s"
    if seconds < 1.5 * HOUR_S:
        return f"{seconds / MINUTE_S:.0f} minutes"
    if seconds >= 100 * HOUR_S:
        return f"{seconds / HOUR_S:,.0f} hours"
    return f"{seconds / HOUR_S:,.1f} hours"


def round_optional(value: float | None, decimals: int) -> float | None:
    """Return `value` rounded to `decimals` decimal places, or None if it is None."""
    return None if value is None else round(value, decimals)
