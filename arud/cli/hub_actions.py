"""Types and table formatting shared by the subcommands of `arud hub`."""

import argparse
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from arud.hub.config import HubConfig

type Subparsers = argparse._SubParsersAction[argparse.ArgumentParser]
type ActionHandler = Callable[[HubConfig, argparse.Namespace], int | None]


class ActionRegistrar(Protocol):
    """Adds a subcommand to `arud hub`, or to `subparsers`, and returns its parser."""

    def __call__(
        self, name: str, summary: str, handler: ActionHandler, subparsers: Subparsers = ..., /
    ) -> argparse.ArgumentParser: ...


def format_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], empty_message: str
) -> str:
    """Return `header` and `rows` in left-aligned columns, or `empty_message` if there are none."""
    body = [[str(value) for value in row] for row in rows]
    if not body:
        return empty_message
    all_rows = [header, *body]
    widths = [max(map(len, column)) for column in zip(*all_rows, strict=True)]
    lines = []
    for row in all_rows:
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        lines.append("  ".join(cells).rstrip())
    return "\n".join(lines)
