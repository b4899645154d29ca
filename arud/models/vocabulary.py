"""The taxa that the shipped and the installable models can assign, by the id of their bundle.

A hub has only that id, and the models may not be installed on it. `vocabulary.json` therefore keeps
an entry for every released model, including those that have since been replaced.
"""

import json
from functools import cache
from pathlib import Path

# The last part of the id of a bundle whose second stage assigns no taxa.
UNNAMED_ID_PART = "unnamed"
# Its ids lacked `UNNAMED_ID_PART`, so only a taxa model after it shows that it named calls.
_AMBIGUOUS_ID_PART = "nighthawk-a64ff5da"


def get_nameable_taxa(bundle_id: str) -> frozenset[str]:
    """Return the codes that the bundle is known to assign.

    The result is empty for a user's own model, and for one whose taxa vary by place and date.
    """
    parts = [part for part in bundle_id.split("+")[1:] if part != "sweep"]
    if not parts or UNNAMED_ID_PART in parts or parts == [_AMBIGUOUS_ID_PART]:
        return frozenset()
    # The model after the detector assigns the taxa. A taxa model after it only adjusts logits.
    return _load_vocabularies().get(parts[0], frozenset())


@cache
def _load_vocabularies() -> dict[str, frozenset[str]]:
    codes_by_model = json.loads(Path(__file__).with_suffix(".json").read_text(encoding="utf-8"))
    return {model_id: frozenset(codes) for model_id, codes in codes_by_model.items()}
