"""The `notifications` section of the hub's configuration.

A recipient's URL contains secrets, so no error message here quotes its input.
"""

import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from pydantic import BeforeValidator, Field, SecretStr, field_validator, model_validator

from arud.config import ConfigSection
from arud.domain.taxonomy import find_candidates
from arud.hub.taxonomy import suggest_names

Topic = Literal["report", "trouble", "watch", "heavy"]
TOPICS: tuple[Topic, ...] = get_args(Topic)


def _to_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _split_topics(value: object) -> list[str]:
    """Accept a list of topics, or text that separates them by spaces, commas or semicolons."""
    topics = []
    for item in _to_list(value):
        topics += re.findall(r"[^\s,;]+", str(item).lower())
    return topics


class Recipient(ConfigSection):
    """One item of `notifications.to`: an Apprise URL, and the topics to send to it."""

    name: str = Field(pattern=r"^\w[\w .'-]*$", max_length=60)
    url: SecretStr | None = None
    url_file: Path | None = None
    send: Annotated[list[Topic], BeforeValidator(_split_topics)] = Field(
        default=list(TOPICS), min_length=1
    )

    @model_validator(mode="after")
    def _require_one_url(self) -> Self:
        if (self.url is None) == (self.url_file is None):
            raise ValueError("expected a url or a url_file, and not both")
        return self


class NotificationSettings(ConfigSection):
    """Who is notified, of what, and how often.

    Attributes:
        hub_url: The base of the links in messages.
        watch: The codes of the watched taxa.
        gather_s: A message is sent once no new notification has joined it for this long.
        apart_s: The minimum interval between messages on one topic to one recipient.
        heavy_percentile: Migration is heavy above this percentile of a site's nightly rates.
        heavy_least_per_hour: The minimum rate of heavy migration, at any site.
    """

    to: list[Recipient] = Field(default=[], max_length=100)
    hub_url: str | None = None
    watch: list[str] = Field(default=[], max_length=500)
    gather_s: float = Field(default=60, ge=0, le=3600)
    apart_s: float = Field(default=900, ge=0, le=86_400)
    heavy_percentile: float = Field(default=90, ge=50, le=100)
    heavy_least_per_hour: float = Field(default=20, gt=0)

    @field_validator("to", mode="before")
    @classmethod
    def _expand_recipients(cls, value: object) -> list[dict[str, object]]:
        """Accept a bare URL as a recipient, and name an unnamed recipient by its position."""
        recipients = []
        for position, item in enumerate(_to_list(value), start=1):
            fields = item if isinstance(item, dict) else {"url": item}
            # YAML can read an unquoted URL as a key, which an unknown-key error would reveal.
            if not all(key.isidentifier() for key in fields):
                raise ValueError("expected addresses in quotes, or `name:` and `url:` for each")
            recipients.append({"name": f"address {position}", **fields})
        return recipients

    @field_validator("to")
    @classmethod
    def _require_unique_names(cls, recipients: list[Recipient]) -> list[Recipient]:
        for name, count in Counter(recipient.name for recipient in recipients).items():
            if count > 1:
                raise ValueError(f"two recipients are called {name}")
        return recipients

    @field_validator("hub_url")
    @classmethod
    def _validate_hub_url(cls, url: str) -> str:
        if not re.fullmatch(r"https?://[^\s@?#]+", url, re.IGNORECASE):
            raise ValueError(
                "expected an address such as https://hub.example.org, with no password"
            )
        return url.rstrip("/")

    @field_validator("watch", mode="before")
    @classmethod
    def _resolve_watched_taxa(cls, value: object) -> list[str]:
        """Convert names to codes. An item that is not itself a name may list several."""
        names = []
        for item in map(str, _to_list(value)):
            if find_candidates(item):
                names.append(item)
            else:
                names += re.split("[,;]", item)
        return [code for name in names if name.strip() for code in _find_codes(name.strip())]


def _find_codes(name: str) -> list[str]:
    """Return the code of each taxon that `name` can mean."""
    if taxa := find_candidates(name):
        return [taxon.code for taxon in taxa]
    raise ValueError(f"no bird is called {name}; {suggest_names(name)}")
