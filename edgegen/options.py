"""The options that every verb and `edgegen.compile` share, from their text or from Python values."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from edgegen.errors import EdgegenError, listed, quoted
from edgegen.features import AUDIO, Recipe, read_recipe
from edgegen.graph import Array, Port, Shape
from edgegen.graph.arrays import compact, resized, shape_text

T = TypeVar("T")
Ranges = tuple[tuple[float, float], ...]  # one, or one for each channel
Range = tuple[Array, Array]  # the lowest and the highest real values, which broadcast over an input
FULL_SCALE = ((-1.0, 1.0),)
MOST_DB = 140  # the float32 that it is measured against holds no more
# Values by input name. The key None stands for a value that was given without a name.
ByInput = dict[str | None, T]


@dataclass(frozen=True)
class Options:
    target: str = "cortex-m"
    input_range: ByInput[Ranges] = field(default_factory=dict)
    input_shape: ByInput[Shape] = field(default_factory=dict)
    input_type: ByInput[str] = field(default_factory=dict)
    input_layout: ByInput[str] = field(default_factory=dict)
    output: tuple[str, ...] = ()
    state: tuple[str, ...] = ()  # OUTPUT=INPUT, split once the model's names are known
    slide: ByInput[tuple[int, int]] = field(default_factory=dict)  # the axis and the hop
    stream: ByInput[tuple[int, int]] = field(default_factory=dict)
    features: Recipe | None = None
    accuracy: float | None = None
    ram: int | None = None
    weight_budget: int | None = None
    weights: str = "int16"
    bgr: bool = False
    feed_rows: bool = False

    @staticmethod
    def parse(**given: Any) -> Options:
        """Takes each option as the command line spells it, or as the Python value that it stands for."""
        if unknown := given.keys() - _PARSERS.keys():
            raise EdgegenError(f"There is no option {listed(sorted(unknown))}. The options are {listed(_PARSERS)}.")
        values = {}
        for name, value in given.items():
            parser, expected = _PARSERS[name]
            try:
                if value is not None:
                    values[name] = parser(value)
            except (TypeError, ValueError, OverflowError) as error:
                shown = listed(_texts(value)) if _is_text(value) else quoted(value)
                raise EdgegenError(f"{flag(name)} cannot take {shown}. It expects {expected}.") from error
        return Options(**values)

    def arguments(self) -> list[str]:
        """The command-line words that give these options."""
        words = ["--target", self.target]
        spellings: dict[str, Callable[[Any], str]] = {
            "input_range": lambda ranges: ",".join(f"{low!r}:{high!r}" for low, high in ranges),
            "input_shape": lambda shape: ",".join(map(str, shape)),
            "input_type": str,
            "input_layout": str,
            "slide": lambda pair: f"{pair[0]}:{pair[1]}",
            "stream": lambda pair: f"{pair[0]}:{pair[1]}",
        }
        for option, spell in spellings.items():
            for name, value in sorted(getattr(self, option).items(), key=str):
                words += [flag(option), spell(value) if name is None else f"{name}={spell(value)}"]
        for option in ("output", "state"):
            words += [word for value in getattr(self, option) for word in (flag(option), value)]
        if self.features:
            words += ["--features", self.features.file_name]
        for option in ("accuracy", "ram", "weight_budget", "weights"):
            if (value := getattr(self, option)) != getattr(Options, option):
                words += [flag(option), str(value)]
        return words + [flag(option) for option in ("bgr", "feed_rows") if getattr(self, option)]

    def by_input(self, option: str, names: Sequence[str]) -> dict[str, Any]:
        """The values of `option` for the inputs called `names`."""
        values = dict(getattr(self, option))
        if None in values:
            if len(names) != 1:
                raise EdgegenError(f"The model has the inputs {listed(names)}. Say which: {flag(option)} NAME=VALUE.")
            values.setdefault(names[0], values[None])
            del values[None]
        if unknown := [name for name in values if name not in names]:
            raise EdgegenError(f"{flag(option)} names {listed(unknown)}, but the model's inputs are {listed(names)}.")
        return values

    def ranges(self, inputs: Sequence[Port]) -> dict[str, Range]:
        """The ranges of `--input-range` by input name, in ONNX's layout."""
        ports = {port.name: port for port in inputs}
        given = self.by_input("input_range", list(ports))
        if self.features and AUDIO in ports:
            is_retyped = AUDIO in self.by_input("input_type", list(ports))
            if given.setdefault(AUDIO, FULL_SCALE) != FULL_SCALE or is_retyped:
                raise EdgegenError(
                    "With --features the audio is 16-bit PCM in -1:1, so leave out its --input-range and --input-type. "
                    "If training scaled the samples, set sample_scale in the file."
                )
        return {name: _spread(pairs, ports[name]) for name, pairs in given.items()}


def _spread(pairs: Ranges, port: Port) -> Range:
    rank = len(port.shape)
    if len(pairs) > 1 and len(port.sample_shape) == 1 and port.shape[-1] % len(pairs) == 0:
        pairs *= port.shape[-1] // len(pairs)  # a flat window has the channels of one step after another
    axes = [axis for axis in (1, rank - 1, 0) if 0 <= axis < rank and port.shape[axis] == len(pairs)]
    if len(pairs) > 1 and not axes:
        raise EdgegenError(
            f"--input-range gives {len(pairs)} ranges for {quoted(port.name)}, "
            f"whose shape is {shape_text(port.shape)}. Give one range, or one for each channel."
        )
    low, high = (compact(end.reshape(resized((1,) * rank, axes[0], -1)) if axes else end) for end in np.array(pairs).T)
    return low, high


def flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def _is_text(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, Sequence) and all(isinstance(v, str) for v in value))


def _texts(value: Any) -> tuple[str, ...]:
    if not _is_text(value):
        raise TypeError
    return (value,) if isinstance(value, str) else tuple(value)


def _named(parse: Callable[[Any], T]) -> Callable[[Any], ByInput[T]]:
    def parse_all(value: Any) -> ByInput[T]:
        if isinstance(value, Mapping):
            return {name: parse(item) for name, item in value.items()}
        if not _is_text(value):
            return {None: parse(value)}
        values: ByInput[T] = {}
        for name, equals, item in (text.rpartition("=") for text in _texts(value)):
            if values.setdefault(name if equals else None, parsed := parse(item)) != parsed:
                raise ValueError  # as when each channel's range comes in an option of its own
        return values

    return parse_all


def _ranges(value: Any) -> Ranges:
    pairs = np.array(
        [pair.split(":") for pair in value.split(",")] if isinstance(value, str) else value, float, ndmin=2
    )
    if pairs.shape[1:] != (2,) or not (np.abs(pairs) < 1e30).all() or (pairs[:, 0] >= pairs[:, 1]).any():
        raise ValueError
    return tuple((float(low), float(high)) for low, high in pairs)


def _shape(value: Any) -> Shape:
    shape = tuple(int(str(size)) for size in (re.split("[,x]", value) if isinstance(value, str) else value))
    if min(shape) < 1:
        raise ValueError
    return shape


def _axis_and_hop(value: Any) -> tuple[int, int]:
    axis, hop = (int(str(number)) for number in (value.split(":") if isinstance(value, str) else value))
    if hop < 1:
        raise ValueError
    return axis, hop


def _byte_count(value: Any) -> int:
    if not (match := re.fullmatch(r"(\d[\d_]*)([km]?)", str(value).lower())):
        raise ValueError
    return int(match[1]) << {"": 0, "k": 10, "m": 20}[match[2]]


def _decibels(value: Any) -> float:
    if not 0 < (db := float(str(value).lower().removesuffix("db"))) <= MOST_DB:
        raise ValueError
    return db


def _one_of(*choices: T) -> Callable[[Any], T]:
    return lambda value: choices[choices.index(value)]


def _state(value: Any) -> tuple[str, ...]:
    pairs = tuple(f"{output}={name}" for output, name in value.items()) if isinstance(value, Mapping) else _texts(value)
    if not all("=" in pair for pair in pairs):
        raise ValueError
    return pairs


_BYTES = "a number of bytes, such as 48000 or 48k"
_HOPS = "[NAME=]AXIS:HOP, such as 2:16, once an input"
_PARSERS: dict[str, tuple[Callable[[Any], Any], str]] = {
    "target": (str, "a target's name"),
    "input_range": (
        _named(_ranges),
        "[NAME=]LO:HI with LO below HI, once an input; or one LO:HI a channel with commas between",
    ),
    "input_shape": (_named(_shape), "[NAME=] and positive sizes, such as 1,3,96,96, once an input"),
    "input_type": (_named(_one_of("uint8", "int8", "int16")), "[NAME=] and uint8, int8 or int16, once an input"),
    "input_layout": (_named(_one_of("channels-last")), "[NAME=]channels-last"),
    "output": (_texts, "the names of tensors"),
    "state": (_state, "OUTPUT=INPUT"),
    "slide": (_named(_axis_and_hop), _HOPS),
    "stream": (_named(_axis_and_hop), _HOPS),
    "features": (lambda path: read_recipe(Path(path)), "the path of a TOML file"),
    "accuracy": (_decibels, f"an SQNR in dB, above 0 and at most {MOST_DB}, such as 60"),
    "ram": (_byte_count, _BYTES),
    "weight_budget": (_byte_count, _BYTES),
    "weights": (_one_of("int16", "int8"), "int16 or int8"),
    "feed_rows": (_one_of(False, True), "True or False"),
    "bgr": (_one_of(False, True), "True or False"),
}
