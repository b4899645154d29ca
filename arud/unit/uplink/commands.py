"""Parses and executes the hub's commands. Every command that has an id gets a reply."""

import logging
import re
from collections.abc import Callable

from pydantic import ValidationError

from arud.domain.fields import FrozenModel
from arud.errors import ArudError
from arud.protocol.messages import (
    Command,
    Id,
    Reply,
    ResendClipsRequest,
    ResendRequest,
    SendClipRequest,
    TuneRequest,
)
from arud.unit.uplink.clip_upload import ClipUnavailableError, ClipUploader
from arud.unit.uplink.outbox import Outbox

logger = logging.getLogger(__name__)

MAX_COMMAND_BYTES = 10_000
_MAX_DETAIL_LENGTH = 1000
_ID_PATTERN = re.compile(rb'"id"\s*:\s*"([\w-]{1,80})"')

type ReplyCallback = Callable[[bool, str], None]  # takes the reply's `ok` and `detail`


class _CommandHeader(FrozenModel):
    id: Id


class CommandHandler:
    """Runs in the publisher's thread.

    Args:
        unit: The unit's name.
        clip_uploader: Serves requests for clips.
        request_tune: Passes a `tune` command to the main loop, which sends the reply.
    """

    def __init__(
        self,
        unit: str,
        clip_uploader: ClipUploader,
        request_tune: Callable[[str, TuneRequest, ReplyCallback], None],
    ) -> None:
        self._unit = unit
        self._clip_uploader = clip_uploader
        self._request_tune = request_tune

    def handle_command(
        self,
        payload: bytes,
        outbox: Outbox,
        trusted_utc_s: float | None,
        send_reply: Callable[[Reply], None],
    ) -> None:
        """Execute one command. No payload can make this raise.

        Args:
            payload: The command as received.
            outbox: The current connection's outbox, for resends.
            trusted_utc_s: The current time. If it is None, no command is treated as expired.
            send_reply: Called once, possibly later and from the main loop's thread.
        """
        command_id = _extract_command_id(payload)
        if not command_id:
            logger.warning("ignored a command that has no id")
            return
        common_fields: dict[str, object] = {}

        def report_result(ok: bool, detail: str = "", **fields: object) -> None:
            message = Reply(unit=self._unit, id=command_id, ok=ok)
            fields = {"detail": detail[:_MAX_DETAIL_LENGTH], **common_fields, **fields}
            send_reply(message.model_copy(update=fields))

        try:
            command = _parse_command(payload)
            match command.request:
                # Resends change nothing, so they are executed even after they expire.
                case ResendRequest(journal=journal_id, ranges=ranges):
                    missing_ranges = outbox.request_resend(journal_id, ranges)
                    report_result(True, journal=journal_id, gone=missing_ranges)
                case ResendClipsRequest(journal=journal_id, ranges=ranges):
                    missing_ranges = self._clip_uploader.request_resend(journal_id, ranges)
                    report_result(True, journal=journal_id, gone_clips=missing_ranges)
                case _ if trusted_utc_s and trusted_utc_s > command.expires.timestamp():
                    raise ArudError("it had expired")
                case SendClipRequest(call=call_id):
                    common_fields["call"] = call_id  # a refusal names the call too
                    report_result(True, self._clip_uploader.request_clip(call_id))
                case TuneRequest() as request:
                    self._request_tune(command.id, request, report_result)
        except ClipUnavailableError as error:
            report_result(False, str(error), no_clip=error.reason)
        except ArudError as error:
            report_result(False, str(error))
        except Exception as error:  # otherwise every retry of the command would drop the link
            logger.exception("command %s failed", command_id)
            report_result(False, f"it failed on the unit: {error!r}")


def _extract_command_id(payload: bytes) -> str | None:
    """Return the command's id, even if the JSON is truncated or too deeply nested to parse."""
    try:
        return _CommandHeader.model_validate_json(payload).id
    except ValidationError:
        match = _ID_PATTERN.search(payload)
        return match[1].decode() if match else None


def _parse_command(payload: bytes) -> Command:
    if len(payload) > MAX_COMMAND_BYTES:
        raise ArudError(f"it is over {MAX_COMMAND_BYTES:,} bytes")
    try:
        return Command.model_validate_json(payload)
    except ValidationError as error:
        first_error = error.errors()[0]
        field_path = ".".join(map(str, first_error["loc"]))
        raise ArudError(
            "this unit does not understand it, and may need upgrading "
            f"({field_path}: {first_error['msg']})"
        ) from None
