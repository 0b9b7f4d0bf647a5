"""Errors that a caller or an operator is meant to read."""

from pydantic import ValidationError


class Explained(Exception):
    """An error whose message is all that its reader needs."""


class Refused(Explained):
    """A request that was not carried out. Its fields are those of an HTTP error answer."""

    def __init__(self, status: int, code: str, message: str, *loc: str | int) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.loc = loc


class BadSetup(Explained):
    """A setting, the layout or Redis's configuration is unusable. The message names the remedy."""


def causes(error: ValidationError) -> list[tuple[str, str]]:
    """Each problem as its place and its message, without the offending value, which may be a secret."""
    return [(".".join(map(str, item["loc"])), item["msg"].removeprefix("Value error, ")) for item in error.errors()]


def explain(error: ValidationError) -> str:
    return "; ".join(f"{place}: {message}" if place else message for place, message in causes(error))
