"""Results as short, aligned text."""

import json
from collections.abc import Callable, Iterator
from typing import Any

import click

from edgegen.errors import printable, quoted
from edgegen.graph.arrays import shape_text

Result = dict[str, Any]
Rows = Iterator[tuple[str, str]]


def show(result: Result, rows: Callable[[Result], Rows], as_json: bool) -> None:
    """Warnings and failures go to stderr, so that they are seen even when the result is piped."""
    if as_json:
        click.echo(json.dumps(result, indent=2))
    else:
        table = list(rows(result))
        width = max(len(label) for label, _ in table)
        click.echo("\n".join(f"{label:<{width}}  {text}" for label, text in table))
    for kind, key in (("warning", "warnings"), ("FAILED", "failures")):
        for message in result.get(key, []):
            click.echo(f"{kind}: {message}", err=True)


def build_rows(result: Result) -> Rows:
    yield "model", f"{result['name']} for {result['target']}: {len(result['layers'])} layers, {result['macs']:,} MACs"
    for port in result["inputs"]:
        yield "input", _port(port)
    for port in result["outputs"]:
        yield "output", f"{_port(port)}; {_closeness(port)}"
    excess = result["arena_bytes"] / result["arena_floor_bytes"] - 1
    yield "arena", f"{result['arena_bytes']:,} B, " + (f"{excess:.1%} above its floor" if excess else "at its floor")
    if result["state_bytes"]:
        yield "state", f"{result['state_bytes']:,} B"
    yield "constants", f"{result['weight_bytes']:,} B"
    yield "wrote", printable(", ".join(result["files"]))


def verify_rows(result: Result) -> Rows:
    yield "model", f"{result['name']} for {result['target']}, on {result['on']}, {result['samples']:,} samples"
    if result["bit_exact"] is not None:
        yield "bit-exact", "yes" if result["bit_exact"] else "NO"
    for port in result["outputs"]:
        yield "output", f"{quoted(port['name'])}: {_closeness(port)}, against {result['compared_with']}"
    if result["accuracy"] is not None:
        yield "accuracy", f"{result['accuracy']:.2%} (float: {result['float_accuracy']:.2%})"
    most = "".join(f", most in {quoted(tensor['name'])}" for tensor in result["saturated_tensors"][:1])
    yield "saturations", f"{result['saturations']:,}{most}"


def _port(port: Result) -> str:
    low, high = port["range"]
    return f"{quoted(port['name'])} {shape_text(port['shape'])} {port['type']}, range {low:.4g}:{high:.4g}"


def _closeness(output: Result) -> str:
    if output["sqnr_db"] is None:
        return f"{output['agreement']:.1%} equal"
    top1 = "" if output["agreement"] is None else f", top-1 agreement {output['agreement']:.1%}"
    return f"SQNR {output['sqnr_db']:.1f} dB{top1}"
