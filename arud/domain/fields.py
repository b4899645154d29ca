"""Pydantic field types, and the base class of the models that are stored or sent as JSON."""

from datetime import datetime
from typing import Annotated

from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field, PlainSerializer

from arud.domain.taxonomy import MAX_LABEL_LENGTH
from arud.domain.time import format_utc


def _validate_year(timestamp: datetime) -> datetime:
    if not 1900 < timestamp.year < 3000:
        raise ValueError("expected a year from 1901 to 2999")
    return timestamp


def _serialize_timestamp(timestamp: datetime) -> str:
    return format_utc(timestamp.timestamp())


Timestamp = Annotated[AwareDatetime, AfterValidator(_validate_year)]
# Always serialized in UTC, with milliseconds.
UtcTimestamp = Annotated[Timestamp, PlainSerializer(_serialize_timestamp, when_used="json")]
Count = Annotated[int, Field(ge=0, lt=2**31)]
Seconds = Annotated[float, Field(ge=0, le=1e6)]
# The code of a taxon or a tag.
Label = Annotated[str, Field(pattern=r"^\w[\w-]*$", max_length=MAX_LABEL_LENGTH)]


class FrozenModel(BaseModel):
    """An immutable model with finite numbers. Its validator is built on first use."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    def encode(self) -> bytes:
        """Serialize the model as UTF-8 JSON."""
        return self.model_dump_json().encode()
