"""Writes one recording's output files: its table, clips, confidence curve and signal faults."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import numpy as np

from arud.arrays import Array
from arud.batch.mel_reader import FaultInterval
from arud.batch.options import BatchOptions
from arud.batch.recordings import Recording
from arud.batch.results_directory import OutputReservation
from arud.detection.candidates import ScoreCallback
from arud.domain.detections import Call
from arud.errors import ArudError
from arud.fileio import open_atomic_text
from arud.formats.detection_tables import (
    TABLE_FORMATS,
    TableEntry,
    format_time_offset,
    get_birdvox_code,
)
from arud.formats.guano import build_clip_metadata, encode_guano_wav
from arud.formats.tables import write_csv
from arud.models.bundle import Bundle
from arud.models.cards import DetectorCard

_CURVE_BUFFER_STEPS = 100
_HDF5_CHUNK_ROWS = 4096
_BIRDVOX_FAULT_COLUMNS = ("Start (hh:mm:ss)", "Stop (hh:mm:ss)", "Fault confidence (%)", "Fault")


class ClipWriter:
    """Writes a WAV file around each call, named as BirdVoxDetect names its clips.

    Attributes:
        names: The file names written so far.
    """

    def __init__(
        self,
        recording: Recording,
        directory: Path,
        duration_s: float,
        model_id: str,
        is_birdvox: bool,
    ) -> None:
        self._recording = recording
        self._directory = directory
        self._duration_s = duration_s
        self._model_id = model_id
        self._is_birdvox = is_birdvox
        self.names: list[str] = []
        directory.mkdir(exist_ok=True)

    def write_clip(self, call: Call) -> None:
        """Write the clip of a call that is timed by its offset in the file."""
        recording = self._recording
        audio = recording.audio
        centred_start_s = call.time_s - self._duration_s / 2
        start_s = max(0, min(centred_start_s, audio.duration_s - self._duration_s))
        samples = next(audio.read_blocks(self._duration_s, start_s), np.zeros(0, np.float32))

        utc_s = recording.to_utc_s(call.time_s)
        offset_s = call.time_s - start_s
        fields = build_clip_metadata(call, offset_s, utc_s, self._model_id, recording.coordinates)
        fields["Original Filename"] = audio.path.name
        name = self._build_name(call)
        (self._directory / name).write_bytes(encode_guano_wav(samples, audio.rate_hz, fields))
        self.names.append(name)

    def _build_name(self, call: Call) -> str:
        prefix = self._directory.name.removesuffix("_clips")
        timestamp = format_time_offset(call.time_s).replace(":", "_").replace(".", "-")
        percent = int(round(100 * call.confidence, 2))
        code = get_birdvox_code(call) if self._is_birdvox else call.label
        stem = f"{prefix}_{timestamp}_{percent}_{code}"
        if f"{stem}.wav" in self.names[-2:]:  # simultaneous calls in both bands
            stem += f"-{call.band}"
        return f"{stem}.wav"


@dataclass(kw_only=True)
class CallWriter:
    """The outputs that are written while a recording is analysed."""

    recording: Recording
    table_format: str
    table: TextIO | None
    clip_writer: ClipWriter | None = None
    on_scores: ScoreCallback | None = None  # writes the confidence curve
    call_count: int = 0

    @property
    def clip_names(self) -> list[str]:
        """The file names of the clips written so far."""
        if self.clip_writer is None:
            return []
        return self.clip_writer.names

    def write_call(self, call: Call) -> None:
        """Write the table row and the clip of a call that is timed by its offset in the file."""
        self.call_count += 1
        if self.table:
            table_format = TABLE_FORMATS[self.table_format]
            utc_s = self.recording.to_utc_s(call.time_s)
            entry = TableEntry(self.call_count, call, self.recording.audio, utc_s)
            write_csv(self.table, (), table_format.build_rows(entry), table_format.separator)
        if self.clip_writer:
            with suppress(ArudError):  # the analysis reports a damaged file
                self.clip_writer.write_clip(call)


@contextmanager
def open_call_writer(
    recording: Recording,
    bundle: Bundle,
    options: BatchOptions,
    reservation: OutputReservation | None,
    stream: TextIO | None,
) -> Iterator[CallWriter]:
    """Open the reserved outputs of a recording. With no reservation, rows go to `stream`."""
    writer = CallWriter(recording=recording, table_format=options.table_format, table=stream)
    if reservation is None:
        yield writer
        return
    suffixes = options.output_suffixes
    with ExitStack() as stack:
        table_path = reservation.get_output_path(suffixes["table"])
        writer.table = stack.enter_context(open_atomic_text(table_path))
        write_table_header(writer.table, options.table_format)
        if options.clip_duration_s:
            writer.clip_writer = ClipWriter(
                recording,
                directory=reservation.get_output_path(suffixes["clips"]),
                duration_s=options.clip_duration_s,
                model_id=bundle.id,
                is_birdvox=options.is_birdvox,
            )
        if options.write_confidence:
            curve_path = reservation.get_output_path(suffixes["confidence"])
            writer.on_scores = stack.enter_context(
                _open_confidence_curve(curve_path, bundle.detector.card, recording.audio.duration_s)
            )
        yield writer


def write_table_header(file: TextIO, table_format: str) -> None:
    """Write the header of a table of calls, if its format has one."""
    write_csv(file, TABLE_FORMATS[table_format].columns, [], TABLE_FORMATS[table_format].separator)


@contextmanager
def _open_confidence_curve(
    path: Path, card: DetectorCard, duration_s: float
) -> Iterator[ScoreCallback]:
    """Return a callback that writes the first stage's logits as calibrated confidences."""
    buffered: list[Array] = []  # each has a column of times, and then one for each output
    open_curve = _open_hdf5_curve if path.suffix == ".hdf5" else _open_csv_curve
    with open_curve(path, card) as write_rows:

        def flush_rows() -> None:
            rows = np.concatenate(buffered)
            rows = rows[(rows[:, 0] >= 0) & (rows[:, 0] <= duration_s)]
            rows[:, 1:] = np.vectorize(card.calibration.to_confidence, "d")(rows[:, 1:])
            write_rows(rows)
            buffered.clear()

        def add_scores(times_s: Array, logits: Array) -> None:
            if len(buffered) == _CURVE_BUFFER_STEPS:
                flush_rows()
            buffered.append(np.column_stack([times_s, logits]))

        yield add_scores
        if buffered:
            flush_rows()


@contextmanager
def _open_csv_curve(path: Path, card: DetectorCard) -> Iterator[Callable[[Array], None]]:
    outputs = card.geometry.outputs
    row_format = ",".join(["%.3f"] + ["%.4f"] * len(outputs)) + "\n"
    with open_atomic_text(path) as file:

        def write_rows(rows: Array) -> None:
            file.writelines(row_format % tuple(row) for row in rows.tolist())

        write_csv(file, ("time_s", *outputs), [])
        yield write_rows


@contextmanager
def _open_hdf5_curve(path: Path, _card: DetectorCard) -> Iterator[Callable[[Array], None]]:
    """Use BirdVoxDetect's layout: `time`, and one `confidence` from 0 to 100."""
    import h5py

    with h5py.File(path, "w") as file:

        def write_rows(rows: Array) -> None:
            start = len(file["time"])
            columns = {"time": rows[:, 0], "confidence": 100 * rows[:, 1:].max(axis=1)}
            for name, values in columns.items():
                file[name].resize((start + len(values),))
                file[name][start:] = values

        for name in ("time", "confidence"):
            file.create_dataset(name, (0,), "float32", maxshape=(None,), chunks=(_HDF5_CHUNK_ROWS,))
        yield write_rows


def write_faults_table(path: Path, intervals: list[FaultInterval], is_birdvox: bool) -> None:
    """Write the faulty intervals; in BirdVoxDetect's format, the healthy ones too."""
    rows: list[tuple[object, ...]] = []
    for start_s, end_s, faults in intervals:
        names = " ".join(faults)
        if is_birdvox:
            confidence_percent = 100 * bool(faults)
            rows.append(
                (format_time_offset(start_s), format_time_offset(end_s), confidence_percent, names)
            )
        elif faults:
            rows.append((round(start_s, 3) or 0, round(end_s, 3), names))  # "0", not "0.0"
    columns = _BIRDVOX_FAULT_COLUMNS if is_birdvox else ("start_s", "end_s", "fault")
    with open_atomic_text(path) as file:
        write_csv(file, columns, rows)
