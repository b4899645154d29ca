"""Interprets the labels in annotation tables and in the names of directories of clips."""

import re

from arud.domain.taxonomy import OTHER_LABEL, find_taxon, get_taxon, sanitize_label

# These sets contain results of `normalize_label`.
NOISE_DIRECTORY_NAMES = {
    *("noise", "false", "false alarm", "false alarms", "negative", "negatives", "background"),
    *("no call", "no calls", "nocall"),
}
_NOISE_LABELS = NOISE_DIRECTORY_NAMES | {
    *("n", "bg"),  # from Nighthawk
    *("no", "none", "not a call", "non call", "no bird", "false positive", "fp", "silence"),
    *("rain", "wind", "insect", "insects", "cricket", "crickets", "frog", "frogs", "speech"),
    # From BirdNET.
    *("dog", "engine", "environmental", "fireworks", "gun", "siren", "power tools"),
    *("human", "human vocal", "human non vocal", "human whistle"),
}
_DOUBTFUL_LABELS = {"faint", "doubtful", "uncertain", "unsure", "maybe"}
_GENERIC_LABELS = {
    *("call", "calls", "nfc", "flight call", "bird", "unknown", "unsorted", "clear"),
    *("na", "n a", "low", "high", "c", "y", "yes", "true"),
}
_NAME_SEPARATOR = re.compile(r"[_,.]")  # as in "Catharus ustulatus_Swainson's Thrush" or Call.SWTH


def normalize_label(label: str) -> str:
    """Return the lower-case words of `label`, without any score or comment in parentheses."""
    return " ".join(re.findall(r"[^\W_]+", _strip_parentheses(label).lower()))


def is_noise_label(label: str) -> bool:
    """Return whether `label` marks a sound as not a call."""
    # BirdNET repeats the name, as in "Human vocal_Human vocal".
    parts = set(map(normalize_label, re.split("[_,]", label)))
    return normalize_label(label) in _NOISE_LABELS or parts <= _NOISE_LABELS


def is_doubtful_label(label: str) -> bool:
    """Return whether `label` expresses doubt, by a word or by a final question mark."""
    has_question_mark = _strip_parentheses(label).rstrip().endswith("?")
    return has_question_mark or normalize_label(label) in _DOUBTFUL_LABELS


def parse_taxon_label(label: str) -> str:
    """Return the code of the taxon that `label` names.

    An unknown name is returned in upper case. The result is empty if `label` names no taxon.
    """
    words = normalize_label(label)
    if words in _GENERIC_LABELS or words in _DOUBTFUL_LABELS or not any(map(str.isalpha, words)):
        return ""
    name = _strip_parentheses(label)
    if taxon := find_taxon(name):
        return taxon.code
    if (taxon := get_taxon(name)) and taxon.family:  # a code such as Turdus_obscurus
        return taxon.code
    matches = map(find_taxon, _NAME_SEPARATOR.split(name))
    codes = {taxon.code for taxon in matches if taxon}
    if len(codes) == 1:
        return codes.pop()
    if words == OTHER_LABEL:
        return OTHER_LABEL
    return sanitize_label(name).upper()


def _strip_parentheses(label: str) -> str:
    return label.partition("(")[0]
