"""Loads YAML configuration into pydantic models, with error messages that name the key.

Scalars are loaded as strings and are typed by the model, so `07:55`, `no` and `007` are not
misread as a number or a boolean.
"""

import difflib
import re
import typing
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from arud.errors import ArudError

MAX_FILE_BYTES = 100_000
MAX_DEPTH = 10
MAX_VALUES = 5000
_QUOTING_HINT = "a value that begins with one of ! & * # % @ ` | > must be put in single quotes"
_INDICATOR_ERROR = re.compile(r"\b(alias|anchor|tag|block scalar|cannot start any token)\b")
_ATTACHED_COMMENT = re.compile(r"[ \t]+#[^\s\0]")


class ConfigSection(BaseModel):
    """The base class of configuration models. Unknown keys are errors."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, hide_input_in_errors=True
    )


class _DocumentTooLargeError(Exception):
    """The document exceeds `MAX_DEPTH` or `MAX_VALUES`."""


class _NodeConverter:
    """Converts the nodes of one YAML document to dicts, lists and strings."""

    def __init__(self, source_name: str) -> None:
        self._source_name = source_name
        self._value_count = 0  # limited, since aliases can expand a small file exponentially

    def convert_node(self, node: yaml.Node | None, depth: int = 0) -> Any:
        """Return the Python value of `node`, which is nested `depth` levels deep."""
        self._value_count += 1
        if self._value_count > MAX_VALUES or depth > MAX_DEPTH:
            raise _DocumentTooLargeError
        if node is None or node.tag.endswith(":null"):
            return None
        if isinstance(node, yaml.SequenceNode):
            return [self.convert_node(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.ScalarNode):
            return node.value
        return self._convert_mapping(node, depth)

    def _convert_mapping(self, node: yaml.Node, depth: int) -> dict[str, Any]:
        values = {}
        for key_node, value_node in node.value:
            key = str(self.convert_node(key_node, depth + 1)).lower()
            location = f"{self._source_name}, line {key_node.start_mark.line + 1}"
            if key in values:
                raise ArudError(f"{location}: {key} is set twice")
            if value_node.start_mark.index == value_node.end_mark.index == key_node.end_mark.index:
                raise ArudError(f"{location}: expected `key: value`, with a space after the colon")
            if key == "password" and _precedes_attached_comment(value_node):
                raise ArudError(f"{location}: {_QUOTING_HINT}")
            values[key] = self.convert_node(value_node, depth + 1)
        # A key without a value, such as a section that has only comments, keeps its default.
        return {key: value for key, value in values.items() if value is not None}


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a configuration file whose top level is a mapping. Raise ArudError if it is invalid."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ArudError(f"{path}: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise ArudError(f"{path}: is over {MAX_FILE_BYTES:,} bytes, too large for settings")
    values = parse_yaml(content, str(path)) or {}
    if not isinstance(values, dict):
        raise ArudError(f"{path}: expected lines of `key: value`")
    return values


def parse_yaml(text: str | bytes, source_name: str) -> Any:
    """Parse YAML into dicts with lower-case keys, lists and strings.

    Args:
        text: One YAML document.
        source_name: The file or option that `text` came from, for error messages.

    Raises:
        ArudError: If the document is invalid, or exceeds `MAX_DEPTH` or `MAX_VALUES`.
    """
    try:
        values = _NodeConverter(source_name).convert_node(yaml.compose(text, yaml.SafeLoader))
        _check_scalar_properties(list(yaml.parse(text, yaml.SafeLoader)), source_name)
        return values
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = _describe_yaml_error(error)
        raise ArudError(f"{source_name}, line {line}: not valid YAML: {problem}") from None
    except yaml.YAMLError:
        raise ArudError(f"{source_name}: is not text; save it as UTF-8") from None
    except _DocumentTooLargeError, RecursionError:
        message = f"{source_name}: has over {MAX_DEPTH} levels or {MAX_VALUES} values"
        raise ArudError(message) from None


def _describe_yaml_error(error: yaml.MarkedYAMLError) -> str:
    """Describe the error without the text that the parser quotes, which may be a password."""
    problem = str(error.problem)
    if "\\t" in problem:
        return "found a tab; indent with spaces, not tabs"
    if _INDICATOR_ERROR.search(f"{error.context} {problem}"):
        return _QUOTING_HINT
    return problem


def _check_scalar_properties(events: list[yaml.Event], source_name: str) -> None:
    """Reject an unquoted `!abc` or `&abc`, which YAML reads as a tag or an anchor."""
    aliases = {event.anchor for event in events if isinstance(event, yaml.AliasEvent)}
    for event in events:
        if not isinstance(event, yaml.ScalarEvent):
            continue
        has_unknown_tag = event.tag and event.tag not in yaml.SafeLoader.yaml_constructors
        has_unused_anchor = event.anchor and event.anchor not in aliases
        if has_unknown_tag or has_unused_anchor:
            line = event.start_mark.line + 1 if event.start_mark else 1
            raise ArudError(f"{source_name}, line {line}: {_QUOTING_HINT}")


def _precedes_attached_comment(node: yaml.Node) -> bool:
    """Return whether `node` is empty and followed by `#text`, with no space after the `#`."""
    start = node.start_mark
    return bool(_ATTACHED_COMMENT.match(start.buffer or "", start.pointer or 0))


def merge_config(values: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of `values` with `overrides` merged into it recursively."""
    merged = dict(values)
    for key, override in overrides.items():
        if isinstance(override, dict) and isinstance(merged.get(key), dict):
            merged[key] = merge_config(merged[key], override)
        else:
            merged[key] = override
    return merged


def expand_dotted_key(dotted_key: str, value: Any) -> dict[str, Any]:
    """Return nested dicts for one setting: ("a.b", 1) gives {"a": {"b": 1}}."""
    section, separator, remainder = dotted_key.partition(".")
    if separator:
        return {section: expand_dotted_key(remainder, value)}
    return {section: value}


def parse_assignment(assignment: str) -> tuple[str, Any]:
    """Parse `section.key=value` into the dotted key and the YAML value."""
    key, separator, text = assignment.partition("=")
    if not separator:
        raise ArudError(f"{assignment}: expected key=value")
    return key.strip().lower(), parse_yaml(text, key)


def parse_assignments(assignments: list[str]) -> dict[str, Any]:
    """Parse several `section.key=value` strings into nested dicts. The last value wins."""
    values: dict[str, Any] = {}
    for assignment in assignments:
        dotted_key, value = parse_assignment(assignment)
        values = merge_config(values, expand_dotted_key(dotted_key, value))
    return values


def resolve_relative_paths(section: object, keys: Iterable[str], config_path: Path) -> None:
    """Make the paths under `keys` absolute, in place, relative to the directory of `config_path`.

    `section` has not been validated yet, so anything but a dict of strings is left unchanged.
    """
    if not isinstance(section, dict):
        return
    for key in keys:
        if not isinstance(section.get(key), str):
            continue
        try:
            section[key] = str(config_path.absolute().parent / Path(section[key]).expanduser())
        except RuntimeError, ValueError:
            message = f"{config_path}: {key}: no such user's home; give a full path"
            raise ArudError(message) from None


def validate_config[Schema: ConfigSection](
    schema: type[Schema], values: Mapping[str, Any], source_name: str | Path
) -> Schema:
    """Build `schema` from `values`.

    Raises:
        ArudError: With one line for each invalid key, prefixed with `source_name`.
    """
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        lines = [
            f"{source_name}: {_describe_validation_error(schema, details)}"
            for details in error.errors()
        ]
        raise ArudError("\n".join(lines)) from None


def _describe_validation_error(schema: type[ConfigSection], details: Mapping[str, Any]) -> str:
    location = details["loc"]
    key = ".".join(map(str, location))
    match details["type"]:
        case "extra_forbidden":
            known_keys = _list_keys(schema, location[:-1])
            close_matches = difflib.get_close_matches(location[-1], known_keys, n=1)
            suggestion = f" (did you mean {close_matches[0]}?)" if close_matches else ""
            return f"{key}: unknown key{suggestion}; expected one of {', '.join(known_keys)}"
        case "model_type":
            known_keys = _list_keys(schema, location)
            return f"{key}: expected a section with the keys {', '.join(known_keys)}"
        case "missing":
            return f"{key}: is missing"
        case "string_pattern_mismatch":
            return f"{key}: expected a short name of letters, digits, _ and -"
    message = details["msg"].removeprefix("Value error, ").split(", unable to")[0]
    message = message.replace("Input should be", "expected")
    return f"{key}: {message}" if key else message


def _list_keys(schema: type[ConfigSection], location: tuple[str | int, ...]) -> list[str]:
    """Return the keys of the nested section at `location`, in which integers index lists."""
    for key in location:
        if isinstance(key, str):
            annotation = schema.model_fields[key].annotation
            candidates: Any = (annotation, *typing.get_args(annotation))
            schema = next(model for model in candidates if hasattr(model, "model_fields"))
    return list(schema.model_fields)
