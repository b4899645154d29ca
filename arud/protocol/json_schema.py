"""Keeps the published JSON schemas independent of Python class names and docstrings.

Pydantic derives a schema's titles, `$defs` keys and descriptions from those. The schemas in
docs/schemas and at /api/schemas are a public interface, so the published text is listed here.
"""

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core.core_schema import ModelSchema

# By class name. A class that is not listed is published under its own name.
_PUBLISHED_NAMES = {
    "ClipMessage": "Clip",
    "DetectionsMessage": "Detections",
    "DigestMessage": "SealedDigest",
    "LossCounts": "Lost",
    "ResendClipsRequest": "ResendClips",
    "ResendRequest": "Resend",
    "SendClipRequest": "SendClip",
    "SequenceState": "Holdings",
    "StatusMessage": "Status",
    "TuneRequest": "Tune",
}

# By class name. A class that is not listed is published without a description.
_PUBLISHED_DESCRIPTIONS = {
    "LossCounts": "What a unit's card has lost for good.",
    "Minutes": "Sixty values in each list.",
    "PeakCounts": "Peaks at or above each confidence, whatever the threshold was.",
    "Provenance": "What made a record. `settings` is a short hash of all the rest.",
    "SequenceState": (
        "A journal holds messages from `oldest_seq`; the broker has had all up to `sent_through`."
    ),
}


class PublishedSchemaGenerator(GenerateJsonSchema):
    """Generates JSON schemas with the published names and descriptions."""

    def normalize_name(self, name: str) -> str:
        """Return the key in `$defs` for the class called `name`."""
        return super().normalize_name(_PUBLISHED_NAMES.get(name, name))

    def model_schema(self, schema: ModelSchema) -> JsonSchemaValue:
        """Return the JSON schema of one model."""
        json_schema = super().model_schema(schema)
        class_name = schema["cls"].__name__
        json_schema["title"] = _PUBLISHED_NAMES.get(class_name, class_name)
        json_schema.pop("description", None)
        if class_name in _PUBLISHED_DESCRIPTIONS:
            json_schema["description"] = _PUBLISHED_DESCRIPTIONS[class_name]
        return json_schema
