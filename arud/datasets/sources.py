"""Descriptions of the clips and recordings for training or evaluation. They hold no samples."""

from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from arud.audio.reader import AudioFile
from arud.domain.detections import Annotation

DEFAULT_SEARCH_HZ = (2000.0, 10_500.0)


@dataclass(frozen=True)
class LabelledClip:
    """A short file that contains one event: a call, or a false trigger.

    Attributes:
        event_s: The approximate time of the event in the file, or None to search for it.
        search_hz: The frequency range that contains the event.
        group: The clip's station or directory.
        label: The clip's class, as its source spells it.
        start_time: When the clip was recorded, if that is known.
        taxon: A code, "GROUP/SPECIES" or "other". It is empty if the taxon is unknown.
        is_model_labelled: A model, not a person, assigned `taxon`.
        is_doubted: The teacher model doubts the label, so the clip is excluded from training.
    """

    path: Path
    is_call: bool
    event_s: float | None
    search_hz: tuple[float, float] = DEFAULT_SEARCH_HZ
    group: str = ""
    label: str = ""
    start_time: datetime | None = field(default=None, repr=False)
    taxon: str = ""
    is_model_labelled: bool = False
    is_doubted: bool = False
    channel: int = 1


@dataclass(frozen=True)
class AnnotatedRecording:
    """Continuous audio in which every call is annotated. A background has no calls.

    Attributes:
        group: The recording's kind of sound, or its sensor.
        suspected_s: Times at which the teacher model detects calls. They are excluded from
            training, but not from evaluation.
    """

    audio: AudioFile
    calls: tuple[Annotation, ...] = ()
    group: str = ""
    suspected_s: tuple[float, ...] = ()


@dataclass(frozen=True)
class Sources:
    """A data set.

    Attributes:
        clips: Single events.
        backgrounds: Audio with no calls, which training mixes into synthetic scenes.
        recordings: Annotated audio, which is used unmodified.
    """

    clips: list[LabelledClip] = field(default_factory=list)
    backgrounds: list[AnnotatedRecording] = field(default_factory=list)
    recordings: list[AnnotatedRecording] = field(default_factory=list)

    def exclude_group(self, group: str) -> Sources:
        """Return a copy without the clips and recordings of `group`."""
        return Sources(
            clips=[clip for clip in self.clips if clip.group != group],
            backgrounds=[recording for recording in self.backgrounds if recording.group != group],
            recordings=[recording for recording in self.recordings if recording.group != group],
        )

    def extend(self, other: Sources) -> None:
        """Append all items of `other`."""
        self.clips.extend(other.clips)
        self.backgrounds.extend(other.backgrounds)
        self.recordings.extend(other.recordings)

    def __add__(self, other: Sources) -> Sources:
        return Sources(
            clips=self.clips + other.clips,
            backgrounds=self.backgrounds + other.backgrounds,
            recordings=self.recordings + other.recordings,
        )


def collect_taxon_clips(sources: Sources) -> list[LabelledClip]:
    """Return the false triggers, and the clips and annotated calls that have a taxon, as clips."""
    clips = list(sources.clips)
    for recording in sources.recordings:
        for call in recording.calls:
            if call.is_doubtful:
                continue
            clip = LabelledClip(
                path=recording.audio.path,
                is_call=True,
                event_s=call.time_s,
                group=recording.group,
                taxon=call.taxon,
                channel=recording.audio.channel,
            )
            clips.append(clip)
    return [clip for clip in clips if clip.taxon or not clip.is_call]
