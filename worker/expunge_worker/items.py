"""Nodes and relationships as the queries return them: ids and flags, never an embedding."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple


class Role(IntEnum):
    """What a label or a type stands for. The numbers are those of cypher/fragments.toml."""

    OTHER = 0
    ENTITY = 1
    EPISODE = 2
    COMMUNITY = 3
    SAGA = 4
    FACT = 5
    MENTION = 6
    HAS_MEMBER = 7
    HAS_EPISODE = 8


class Node(NamedTuple):
    element: str
    group: str | None
    id: str | None
    role: int
    degree: int


class Rel(NamedTuple):
    element: str
    group: str | None
    id: str | None
    role: int
    start: str
    end: str
    text: str | None


class Neighbour(NamedTuple):
    """A node that may hold a copy of what is being removed."""

    node: Node
    summary: str
    facts: list[str]  # those that may go into its new summary, oldest first
    communities: list[str]  # elements of those that it is a member of


@dataclass(slots=True)
class Selection:
    """What one job covers in one transaction."""

    nodes: list[Node] = field(default_factory=list)
    rels: list[Rel] = field(default_factory=list)
    last: bool = True  # the job covers nothing beyond this
    protected: bool = False
    groups: list[str] = field(default_factory=list)  # of a clear or an erase_user
    doubtful: bool = False
    targets: list[Node] = field(default_factory=list)  # the node or episode that the job names
    removed_later: set[str] = field(default_factory=set)  # neighbours that a later slice removes
    touched_later: set[str] = field(default_factory=set)  # neighbours that a later slice touches again
    suspects: dict[str, set[str]] = field(default_factory=dict)  # of a replay: summaries with removed facts' lines
