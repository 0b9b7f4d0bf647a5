"""Which field a column's name means, or may have been meant for."""

import re
from collections.abc import Sequence

from expunge_api.batch_file.rows import FIELDS, BadFile, shown

# What else people call the columns that narrow or disarm a job, and the words that they put around those names.
_ALIASES = {
    "kind": ("kind",),
    "user_id": ("user",),
    "agent_id": ("agent", "assistant", "bot"),
    "graph_id": ("graph", "namespace"),
    "edge_id": ("edge", "fact"),
    "node_id": ("node",),
    "episode_id": ("episode",),
    "dry_run": ("dry", "dryrun", "simulate", "testrun"),
}
_FILLER = re.compile(r"\b(ids?|uuid|identifier|name|key|slug|ai|memory|target|job|is|only|mode|flag|optional|y|n)\b")
_ORDINARY = {"username", "userip", "noteid", "codeid", "modeid"}


def key_of(name: str) -> str:
    return "".join(name.casefold().replace("_", "").replace("-", "").split())


def mappings(columns: Sequence[str]) -> dict[str, tuple[str, str]]:
    """The field and the header of each mapping, by the header's key."""
    mapped: dict[str, tuple[str, str]] = {}
    for column in columns:
        field, _, name = (part.strip() for part in column.partition(":"))
        if field not in (*FIELDS, "ignore") or not key_of(name):
            choices = ", ".join(FIELDS)
            raise BadFile(f"column mapping {shown(column)}: write <field>:<header>, with one of {choices} or ignore")
        if mapped.setdefault(key_of(name), (field, name))[0] != field:
            raise BadFile(f"column mapping {shown(column)}: that header is already mapped to another field")
    return mapped


def near_miss(name: str, given: dict[str, str]) -> str | None:
    """The field that an unused header may have been meant for."""
    words = " ".join(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name[:100]).casefold()))
    letters, core = key_of(words), key_of(_FILLER.sub("", words))
    if letters in _ORDINARY:
        return None
    for field, aliases in _ALIASES.items():
        if letters == key_of(field):
            return field
        if field in given:  # `Agent name` beside `Agent ID` only describes it
            continue
        spaced = field.replace("_", " ?")
        named = core.removesuffix("s") in aliases or ("_" in field and re.search(rf"\b{spaced}s?\b", words))
        # One slip away from a four-letter word lie too many real ones, such as `Note`.
        if named or _one_slip(letters, key_of(field)) or any(len(a) > 4 and _one_slip(core, a) for a in aliases):
            return field
    return None


def _one_slip(one: str, other: str) -> bool:
    """Whether a letter added, dropped, changed or moved makes the two words the same."""

    def shortened(word: str) -> set[str]:
        return {word[:index] + word[index + 1 :] for index in range(len(word) + 1)}

    return abs(len(one) - len(other)) <= 1 and not shortened(one).isdisjoint(shortened(other))
