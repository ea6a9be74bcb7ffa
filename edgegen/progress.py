"""Says what is taking long, to whoever has asked to be told. By default nobody has."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


@dataclass(eq=False)
class Task:
    description: str
    total: int | None = None
    done: int = 0


# What is under way, outermost first. The terminal reads it from a thread of its own.
TASKS: list[Task] = []


@contextmanager
def working(description: str, total: int | None = None) -> Iterator[Task]:
    TASKS.append(task := Task(description, total))
    try:
        yield task
    finally:
        TASKS.remove(task)


def tracked(items: Sequence[T]) -> Iterator[T]:
    """Counts off `items`, as a part of the work that is under way."""
    with working("", len(items)) as task:
        for item in items:
            yield item
            task.done += 1
