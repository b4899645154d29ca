"""The calibration of an installed Nighthawk: which taxa it names, and how the stages are fused.

It is packaged with arud and applied when the model is loaded, so a change needs no new install.
"""

import csv
import hashlib
import math
from functools import cache
from pathlib import Path

from arud.models.cards import Fusion, SecondStageCard, SecondStageOutput

_TAXA_PATH = Path(__file__).with_name("taxa.csv")
_FUSION_PATH = Path(__file__).with_name("fusion.json")


@cache
def load_min_logits() -> dict[str, float]:
    """Return the logit that each taxon needs to name a call, by code.

    It is infinite for a taxon that is only suggested to reviewers. Species that Nighthawk's
    authors switched off are omitted.
    """
    rows = csv.DictReader(_TAXA_PATH.read_text(encoding="utf-8").splitlines())
    return {row["taxon"]: float(row["min_logit"] or math.inf) for row in rows}


@cache
def load_fusion() -> Fusion:
    """Return the weights that combine both stages."""
    return Fusion.model_validate_json(_FUSION_PATH.read_bytes())


def describe_output(code: str | None) -> SecondStageOutput:
    """Return the card's entry for the output of the taxon `code`."""
    min_logit = load_min_logits().get(code or "", math.inf)
    return SecondStageOutput(taxon=code, is_reliable=math.isfinite(min_logit))


def apply_calibration(card: SecondStageCard) -> SecondStageCard:
    """Return the card of a verified network, with the packaged calibration.

    Its `sha256` then covers the calibration too, so that the model id changes with the results.
    """
    identity = repr((card.sha256, load_min_logits(), load_fusion().model_dump()))
    return card.model_copy(
        update={
            "sha256": hashlib.sha256(identity.encode()).hexdigest(),
            "outputs": tuple(describe_output(output.taxon) for output in card.outputs),
            "fusion": load_fusion(),
        }
    )
