"""The errors that users see, and how a model's own text is shown in them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

MOST_LISTED = 8


class EdgegenError(Exception):
    """A refusal. The message names the cause and the remedy."""


class InternalError(Exception):
    """One of edgegen's own checks failed, so the result would not have been trustworthy."""


def printable(text: str) -> str:
    """`text` on one line, with everything that a terminal might act on spelled out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def quoted(text: object) -> str:
    return f"'{printable(str(text))}'"


def shell_word(text: str) -> str:
    """Quoted so that it can be pasted into a command."""
    return quoted(text.replace("'", "'\\''"))


def listed(names: Iterable[Any], text: Callable[[Any], str] = quoted) -> str:
    return ", ".join(map(text, names)) or "none"


def some_of(names: Sequence[Any], text: Callable[[Any], str] = quoted) -> str:
    """The first few, where a message could otherwise run to pages."""
    more = f" and {len(names) - MOST_LISTED:,} more" if len(names) > MOST_LISTED else ""
    return listed(names[:MOST_LISTED], text) + more


def bullets(heading: str, problems: Iterable[str]) -> str:
    return "\n  - ".join([heading, *problems])
