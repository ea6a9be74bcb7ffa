"""Outputs that become inputs at the next call: those that `--state` names, and those that look the part."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

from edgegen.errors import EdgegenError, listed, quoted
from edgegen.graph import Model, Port
from edgegen.graph.arrays import shape_text
from edgegen.options import Options

_STATE_WORDS = re.compile(r"state|hidden|cache|memory|past|(?<![a-z])(h|c|hx|cx)(?![a-z])", re.IGNORECASE)


def state_pairs(inputs: Sequence[Port], outputs: Sequence[Port], options: Options) -> list[tuple[Port, Port]]:
    pairs: list[tuple[Port, Port]] = []
    for text in options.state:
        found = [(o, i) for o in outputs for i in inputs if (o.name, i.name) in splits(text)]
        if not found:
            raise EdgegenError(
                f"--state {quoted(text)} is not OUTPUT=INPUT. The model's outputs are "
                f"{listed(port.name for port in outputs)} and its inputs {listed(port.name for port in inputs)}."
            )
        output, carried = found[0]
        if output.shape != carried.shape:
            shapes = f"{shape_text(output.shape)} and {shape_text(carried.shape)}"
            raise EdgegenError(f"--state {quoted(text)} needs one shape on both sides, not {shapes}.")
        if any(carried is taken for _, taken in pairs):
            raise EdgegenError(f"--state gives the input {quoted(carried.name)} twice. Give it once.")
        pairs.append(found[0])
    if len(pairs) == len(inputs) or len({output for output, _ in pairs}) == len(outputs):
        raise EdgegenError("--state must leave the model an input and an output. Carry fewer tensors.")
    return pairs


def state_suggestions(model: Model) -> list[str]:
    """Values for `--state`."""
    return [f"{output.name}={carried.name}" for output, carried in likely_state(model)]


def likely_state(model: Model) -> list[tuple[Port, Port]]:
    """The outputs and inputs that look like state: one shape and type, and names that say so."""

    def likeness(pair: tuple[Port, Port]) -> float:
        return SequenceMatcher(None, pair[0].name, pair[1].name).ratio()

    # The first input is taken to be the signal, unless its name says otherwise.
    inputs = [port for index, port in enumerate(model.inputs) if index or _STATE_WORDS.search(port.name)]
    pairs = [(o, i) for o in model.outputs for i in inputs if (o.shape, o.dtype) == (i.shape, i.dtype)]
    chosen: dict[Port, Port] = {}
    for output, carried in sorted(pairs, key=likeness, reverse=True):
        named_so = _STATE_WORDS.search(carried.name) or likeness((output, carried)) >= 0.5
        room = len(chosen) + 1 < min(len(model.inputs), len(model.outputs))
        if named_so and room and carried not in chosen and output not in chosen.values():
            chosen[carried] = output
    return [(chosen[port], port) for port in inputs if port in chosen]


def splits(text: str) -> Iterator[tuple[str, str]]:
    """Every way to read OUTPUT=INPUT, since a name may itself hold an equals sign."""
    return ((text[:at], text[at + 1 :]) for at, character in enumerate(text) if character == "=")
