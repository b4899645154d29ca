"""Tags complete audio files, and evaluates the tags against labels."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from arud.arrays import Array, retain_freed_memory
from arud.audio.discovery import find_audio_files
from arud.audio.reader import open_audio
from arud.domain.taxonomy import sanitize_label
from arud.errors import ArudError
from arud.formats.dcase import ClipLabel, get_clip_key, read_clip_labels
from arud.tagging.tagger import SEGMENT_S, Tagger, get_top_labels

_MAX_THREADS = 16  # one thread reads the audio, and cannot supply more
_PREFETCHED_SEGMENTS_PER_THREAD = 2


class _EndOfFile(NamedTuple):
    error: ArudError | None = None


type _Task = Future[list[Array]] | _EndOfFile


def score_files(
    tagger: Tagger, paths: list[Path], channel: int | None = None, thread_count: int = 1
) -> Iterator[dict[str, float] | ArudError]:
    """Yield, for each path in order, its mean score by label or the error from reading it.

    The result does not depend on `thread_count`.
    """
    retain_freed_memory()
    thread_count = min(thread_count, _MAX_THREADS)
    with ThreadPoolExecutor(thread_count) as executor:
        tasks = _prefetch_tasks(
            _submit_segments(tagger, paths, channel, executor),
            _PREFETCHED_SEGMENTS_PER_THREAD * thread_count,
        )
        for path in paths:
            try:
                scores = tagger.average_scores(_collect_window_scores(tasks))
            except ArudError as error:
                yield error
            else:
                yield scores or ArudError(f"{path}: holds no samples")


def _submit_segments(
    tagger: Tagger, paths: list[Path], channel: int | None, executor: Executor
) -> Iterator[_Task]:
    """Yield a future for each segment of each file, and an end marker after each file."""
    for path in paths:
        try:
            audio = open_audio(path, channel)
            for segment in audio.read_blocks(SEGMENT_S):
                yield executor.submit(tagger.score_segment, segment, audio.rate_hz)
        except ArudError as error:
            yield _EndOfFile(error)
        else:
            yield _EndOfFile()


def _prefetch_tasks(tasks: Iterator[_Task], count: int) -> Iterator[_Task]:
    queue = deque(islice(tasks, count))
    while queue:
        queue.extend(islice(tasks, 1))
        yield queue.popleft()


def _collect_window_scores(tasks: Iterator[_Task]) -> Iterator[Array]:
    """Consume the tasks of one file, and raise its error if it has one."""
    for task in tasks:
        if isinstance(task, _EndOfFile):
            if task.error:
                raise task.error
            return
        yield from task.result()


def find_labelled_files(roots: list[Path], labels_path: Path | None) -> dict[Path, ClipLabel]:
    """Return the audio files under `roots` that have a label.

    Args:
        roots: Files or directories.
        labels_path: A table of labels by file name, or None to use each file's directory name.

    Raises:
        ArudError: If the table matches no file, or one row matches two files.
    """
    paths = list(find_audio_files(roots))
    if labels_path is None:
        return {
            path: ClipLabel(sanitize_label(path.resolve().parent.name) or "none") for path in paths
        }

    labels = read_clip_labels(labels_path)
    path_by_key: dict[str, Path] = {}
    for path in paths:
        key = get_clip_key(path.name)
        if key not in labels:
            continue
        first_path = path_by_key.setdefault(key, path)
        if first_path != path:
            raise ArudError(f"{labels_path} cannot distinguish {first_path} from {path}")
    if not path_by_key:
        raise ArudError(f"{labels_path} has a label for none of these files")
    return {path: labels[key] for key, path in path_by_key.items()}


def predict_labelled_files(
    tagger: Tagger, files: dict[Path, ClipLabel]
) -> list[tuple[str, list[str]]]:
    """Return each file's true label and the tagger's top three labels.

    Raises:
        ArudError: If the tagger lacks a true label, or a file cannot be read.
    """
    true_labels = [clip_label.label for clip_label in files.values()]
    tagger_labels = {label.lower() for label in tagger.labels}
    unknown_labels = {label for label in true_labels if label.lower() not in tagger_labels}
    if unknown_labels:
        raise ArudError(f"{tagger.id} has no output for {', '.join(sorted(unknown_labels))}")

    results = []
    for true_label, scores in zip(true_labels, score_files(tagger, list(files)), strict=True):
        if isinstance(scores, ArudError):
            raise scores
        results.append((true_label, get_top_labels(scores)))
    return results


def compute_map_at_3(results: Iterable[tuple[str, list[str]]]) -> float:
    """Return the mean average precision at 3, for pairs of a true label and ranked predictions.

    A clip scores 1, 1/2 or 1/3 by the rank of its true label, and otherwise 0.
    """
    precisions = []
    for true_label, predictions in results:
        top_labels = [label.lower() for label in predictions[:3]]
        precision = 0.0
        if true_label.lower() in top_labels:
            precision = 1 / (top_labels.index(true_label.lower()) + 1)
        precisions.append(precision)
    return sum(precisions) / len(precisions)
