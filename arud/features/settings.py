"""Front-end settings, as stored in a model card."""

from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator


class CardSection(BaseModel):
    """Base class of every part of a model card. Field names are the card's JSON keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class MelSettings(CardSection):
    """A Hann-windowed power spectrogram on HTK-spaced, area-normalised mel bands."""

    rate_hz: int = Field(ge=8000, le=96000)
    window_samples: int = Field(ge=16, le=8192)
    hop_samples: int = Field(ge=8, le=8192)
    fft_samples: int = Field(ge=16, le=8192)
    bands: int = Field(ge=32, le=256, multiple_of=32)
    low_hz: float = Field(ge=0)
    high_hz: float = Field(gt=0)
    full_scale: float = Field(default=1.0, gt=0, le=2**31)

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if not self.hop_samples <= self.window_samples <= self.fft_samples:
            raise ValueError(
                "expected hop_samples <= window_samples <= fft_samples, not "
                f"{self.hop_samples}, {self.window_samples} and {self.fft_samples}"
            )
        if not self.low_hz < self.high_hz <= self.rate_hz / 2:
            raise ValueError(
                "expected low_hz < high_hz <= half of rate_hz, not "
                f"{self.low_hz:g}, {self.high_hz:g} and {self.rate_hz / 2:g}"
            )
        return self

    @property
    def frames_per_s(self) -> float:
        """The frame rate."""
        return self.rate_hz / self.hop_samples

    def count_samples(self, frame_count: int) -> int:
        """Return the number of samples that `frame_count` consecutive frames span."""
        return (frame_count - 1) * self.hop_samples + self.window_samples

    def compute_noise_energy(self, level_dbfs: float) -> float:
        """Return the mean energy in any one band of white noise at `level_dbfs`."""
        hann_energy = 3 / 8 * self.window_samples
        bins_per_hz = self.fft_samples / self.rate_hz
        return 10 ** (level_dbfs / 10) * self.full_scale**2 * hann_energy * bins_per_hz


class PcenSettings(CardSection):
    """The parameters of (E / (eps + smoothed E) ** gain + bias) ** 0.25 - bias ** 0.25.

    With `on_magnitude`, E is the square root of the mel energy, so that a loud call suppresses
    the frames after it for a shorter time.
    """

    time_constant_s: float = Field(gt=0)
    gain: float = Field(gt=0, le=1)
    bias: float = Field(ge=0)
    eps: float = Field(gt=0)
    on_magnitude: bool


class FrontEnd(CardSection):
    """The transform from samples to a detector's input features."""

    mel: MelSettings
    pcen: PcenSettings | None  # None selects log-mel compression
    step_frames: int = Field(ge=32, le=4096)  # all arithmetic runs on steps of this size
