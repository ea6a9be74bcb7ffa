"""What the readers of all formats share."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from edgegen.data.headings import Headings
from edgegen.errors import EdgegenError, printable, quoted
from edgegen.graph import Array, Port
from edgegen.options import Options, Range

LABELS = "labels"
STARTS = "\0starts"  # for each sample, whether a recording starts with it. No input can have this name.
MAX_VALUES = 1 << 28
LONGEST_REASON = 200

Arrays = dict[str, Array]  # by input name, and perhaps LABELS and STARTS


class TooShort(EdgegenError):
    """A log has fewer steps than one sample takes."""


@dataclass
class Precedents:
    """What the files that were read so far have settled. Later files must agree, those of `--data` too."""

    # For each sample rate, the first recording that has it
    sample_rates: dict[int, Path] = field(default_factory=dict)
    # For the inputs that a CSV file fills, the headings of the first file of each form: a log, or a table of samples
    headings: dict[tuple[str, ...], list[Headings]] = field(default_factory=dict)
    # For the inputs that a log fills, the first log's number of channels, and that log
    channels: dict[tuple[str, ...], tuple[int, str]] = field(default_factory=dict)


@dataclass
class Request:
    """The inputs that samples are wanted for, and what had to be changed or left out to get them."""

    inputs: Sequence[Port]
    state: Sequence[Port]  # which the data may hold as well
    options: Options
    ranges: dict[str, Range]
    # For each kind of change, the files that it was made to
    changes: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    precedents: Precedents = field(default_factory=Precedents)
    folder_class: str | None = None  # the name of the subfolder that the file is in, which may be its class

    @property
    def names(self) -> list[str]:
        return [*(port.name for port in [*self.inputs, *self.state]), *self.aliases, LABELS]

    @property
    def aliases(self) -> dict[str, str]:
        """The name that each alias stands for."""
        return {port.alias: port.name for port in [*self.inputs, *self.state] if port.alias}

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(port.name for port in self.inputs)

    @property
    def are_samples_steps(self) -> bool:
        """Whether a run depends on the runs before it."""
        return bool(self.options.state or self.state or any(port.time for port in self.inputs))

    @property
    def allows_missing(self) -> bool:
        return any(port.takes_missing for port in self.inputs)

    def note(self, where: str, change: str) -> None:
        self.changes[change].append(where)

    @property
    def notes(self) -> tuple[str, ...]:
        """One sentence for each kind of change, however many files it was made to."""
        return tuple(
            f"{first}{f' and {len(others):,} more' if others else ''}: {change}."
            for change, (first, *others) in self.changes.items()
        )


def check_count(values: int, where: str) -> None:
    if values > MAX_VALUES:
        raise EdgegenError(f"{where} holds more than {MAX_VALUES:,} values. Give fewer samples: hundreds are enough.")


@contextmanager
def decoding(path: Path, kind: str) -> Iterator[None]:
    """Turns whatever a decoder raises on a damaged file into a refusal. None of them lists what that may be."""
    try:
        yield
    except EdgegenError:
        raise
    except Exception as error:
        if isinstance(error, FileNotFoundError | PermissionError):
            raise EdgegenError(f"Cannot read {quoted(path)}: {error.strerror}.") from error
        reason = printable(str(error)[:LONGEST_REASON]) or type(error).__name__
        raise EdgegenError(f"{quoted(path)} is damaged, or is not {kind} ({reason}). Save it again.") from error
