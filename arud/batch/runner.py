"""Runs tasks in this process or in a process pool, and yields their reports in order."""

import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TextIO

from arud.batch.analysis import FileReport, TaskAnalyzer
from arud.batch.options import SettingsResolver
from arud.batch.planner import Task
from arud.domain.time import HOUR_S

if TYPE_CHECKING:
    from multiprocessing.sharedctypes import Synchronized

# Batching saves overhead with short files, but must leave enough batches to balance the load.
_MAX_TASKS_PER_BATCH = 50
_MIN_BATCHES_PER_WORKER = 20
_PROGRESS_FORMAT = "{l_bar}{bar}| {n:.1f} of {total:.1f} hours, {remaining} left"
_PROGRESS_DELAY_S = 0.5
_PROGRESS_REFRESH_S = 0.2

_worker_analyzer: TaskAnalyzer  # set in each worker process


def run_tasks(
    tasks: list[Task], resolver: SettingsResolver, job_count: int, stream: TextIO | None
) -> Iterator[FileReport]:
    """Analyse the tasks, and yield a report for each recording.

    Args:
        tasks: The result of `plan_tasks`.
        resolver: The options, and the models for each recording.
        job_count: The number of cores to use.
        stream: Receives the table rows, in the order of the tasks; None if they are not printed.

    Raises:
        ChildProcessError: If a worker process is killed.
    """
    tasks = _allocate_cores(tasks, job_count)
    worker_count = min(job_count, len(tasks))
    if worker_count > 1:
        return _run_in_pool(tasks, resolver, worker_count, stream)
    return _run_sequentially(tasks, resolver, stream)


def _allocate_cores(tasks: list[Task], job_count: int) -> list[Task]:
    """Give each task cores in proportion to its share of the audio."""
    total_s = max(1, sum(task.pending_duration_s for task in tasks))
    return [
        replace(task, core_count=max(1, round(job_count * task.pending_duration_s / total_s)))
        for task in tasks
    ]


def _run_sequentially(
    tasks: list[Task], resolver: SettingsResolver, stream: TextIO | None
) -> Iterator[FileReport]:
    progress_s = 0.0

    def add_progress(duration_s: float) -> None:
        nonlocal progress_s
        progress_s += duration_s

    analyzer = TaskAnalyzer(resolver, add_progress)
    with _show_progress(tasks, lambda: progress_s):
        for task in tasks:
            yield from analyzer.analyze_task(task, stream)


def _run_in_pool(
    tasks: list[Task], resolver: SettingsResolver, worker_count: int, stream: TextIO | None
) -> Iterator[FileReport]:
    from arud.batch.processes import PROCESS_CONTEXT, open_process_pool

    batch_size = len(tasks) // (_MIN_BATCHES_PER_WORKER * worker_count)
    batch_size = max(1, min(_MAX_TASKS_PER_BATCH, batch_size))
    batches = list(batched(tasks, batch_size, strict=False))
    progress_s = PROCESS_CONTEXT.Value("d", 0.0)
    with (
        tempfile.TemporaryDirectory() as spool_directory,
        open_process_pool(worker_count, partial(_create_analyzer, resolver, progress_s)) as pool,
    ):
        # Each batch's rows wait in a file, so that they are printed in order.
        spool_paths: list[Path | None] = [None] * len(batches)
        if stream:
            spool_paths = [Path(spool_directory, str(index)) for index in range(len(batches))]
        batch_reports = pool.map(_analyze_batch, batches, spool_paths)
        with _show_progress(tasks, lambda: progress_s.value):
            for reports, spool_path in zip(batch_reports, spool_paths, strict=True):
                if stream and spool_path:
                    with _open_spool(spool_path, "r") as spool:
                        shutil.copyfileobj(spool, stream)
                    spool_path.unlink()
                yield from reports


def _create_analyzer(resolver: SettingsResolver, progress_s: Synchronized[float]) -> None:
    """Initialize a worker process."""

    def add_progress(duration_s: float) -> None:
        with progress_s.get_lock():
            progress_s.value += duration_s

    global _worker_analyzer
    _worker_analyzer = TaskAnalyzer(resolver, add_progress)


def _analyze_batch(tasks: tuple[Task, ...], spool_path: Path | None) -> list[FileReport]:
    """Analyse tasks in a worker process."""
    reports: list[FileReport] = []
    with ExitStack() as stack:
        spool = None
        if spool_path:
            spool = stack.enter_context(_open_spool(spool_path, "w"))
        for task in tasks:
            reports += _worker_analyzer.analyze_task(task, spool)
    return reports


def _open_spool(path: Path, mode: Literal["r", "w"]) -> TextIO:
    return path.open(mode, encoding="utf-8", errors="surrogateescape", newline="")


@contextmanager
def _show_progress(tasks: list[Task], get_progress_s: Callable[[], float]) -> Iterator[None]:
    """Show a progress bar during the block, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    from tqdm import tqdm

    total_s = sum(task.pending_duration_s for task in tasks)
    finished = threading.Event()
    with tqdm(
        total=max(total_s, 1) / HOUR_S,
        bar_format=_PROGRESS_FORMAT,
        delay=_PROGRESS_DELAY_S,
        leave=False,
    ) as bar:

        def refresh_bar() -> None:
            while not finished.wait(_PROGRESS_REFRESH_S):
                bar.update(min(total_s, get_progress_s()) / HOUR_S - bar.n)

        thread = threading.Thread(target=refresh_bar, daemon=True)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()
