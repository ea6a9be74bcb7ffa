"""Results as tables with a row for each layer. The terminal, the CSV and the report share the columns."""

import csv
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from edgegen.analysis.text import Result
from edgegen.errors import printable
from edgegen.graph.arrays import shape_text
from edgegen.quantize.accuracy import EXACT_DB


@dataclass(frozen=True)
class Column:
    """`key` heads it in a CSV file. A column of numbers has their format as its `spec`."""

    key: str
    heading: str
    spec: str | None = None
    compute: Callable[[Result], Any] | None = None
    elastic: bool = False  # may be cut to fit a terminal

    def value(self, row: Result) -> Any:
        value = self.compute(row) if self.compute else row.get(self.key)
        return printable(value) if isinstance(value, str) else value

    def text(self, row: Result) -> str:
        if (value := self.value(row)) is None:
            return ""
        return "exact" if self.key.endswith("_db") and value == EXACT_DB else format(value, self.spec or "")


@dataclass(frozen=True)
class TextTable:
    columns: Sequence[Column]
    rows: Sequence[Result]

    def csv(self) -> str:
        writer = csv.writer(text := io.StringIO(), lineterminator="\n")
        writer.writerow(column.key for column in self.columns)
        writer.writerows([_no_formula(column.value(row)) for column in self.columns] for row in self.rows)
        return text.getvalue()


def _no_formula(value: Any) -> Any:
    """A spreadsheet would evaluate a name that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


INDEX = Column("index", "#", "d")
TYPE = Column("type", "type")
OPERATION = Column("operation", "layer", elastic=True)
SHAPE = Column(
    "output_shape", "output", compute=lambda row: shape_text(row["output_shape"]) if "output_shape" in row else None
)
NAMES = Column("onnx_names", "ONNX", compute=lambda row: ", ".join(row["onnx_names"]), elastic=True)
MACS = Column("macs", "MACs", ",")
PARAMETERS = Column("parameters", "parameters", ",")
WEIGHTS = Column("weight_bytes", "weights B", ",")
ARENA = Column("arena_bytes", "arena B", ",")
MEMORY = [
    WEIGHTS,
    Column("output_bytes", "output B", ","),
    Column("scratch_bytes", "scratch B", ","),
    Column("staging_bytes", "staging B", ","),
    ARENA,
]
OWN_SQNR, SQNR = Column("own_sqnr_db", "own dB", ".1f"), Column("sqnr_db", "so far dB", ".1f")
ACCURACY = [
    Column("format", "format"),
    Column("range_used", "range used", ".0%"),
    Column("saturations", "saturated", ","),
    OWN_SQNR,
    SQNR,
]
INSTRUCTIONS = Column("instructions", "instructions", ",")
CYCLES = Column("cycles", "est. cycles", ",")
COUNTED_CYCLES = Column("cycles", "cycles", ",")
STALLS = Column("stalls", "stalls", ",")
MILLISECONDS = Column("milliseconds", "ms", ",.3f", lambda row: row["seconds"] and row["seconds"] * 1e3)
MICROSECONDS = Column("microseconds", "us", ",.1f", lambda row: row["seconds"] * 1e6)


def cost_key(profile: Result) -> str:
    """The best measure of time that the profile has."""
    return "seconds" if profile["cycles"] is None else "cycles"


def cost_columns(profile: Result) -> list[Column]:
    key = cost_key(profile)
    share = Column("share", "share", ".1%", lambda row: row[key] and row[key] / profile[key])

    def a_mac(scale: float) -> Callable[[Result], float | None]:
        return lambda row: row[key] and row[key] * scale / row["macs"] if row["macs"] else None

    if key == "seconds":
        return [MICROSECONDS, share, Column("nanoseconds_a_mac", "ns/MAC", ".3f", a_mac(1e9))]
    counts = [COUNTED_CYCLES] if profile["cycle_counter"] else [INSTRUCTIONS, CYCLES]
    if profile["flash_model"]:
        counts.append(STALLS)
    if profile["mhz"]:
        counts.append(MILLISECONDS)
    return [*counts, share, Column("cycles_a_mac", "/MAC", ".2f", a_mac(1))]


def inspect_table(summary: Result) -> TextTable:
    return TextTable([INDEX, OPERATION, SHAPE, MACS, PARAMETERS, WEIGHTS, ARENA, NAMES], summary["layers"])


def onnx_table(listing: Result) -> TextTable:
    mark = Column("supported", "", compute=lambda row: "" if row["supported"] else "UNSUPPORTED")
    return TextTable([INDEX, TYPE, SHAPE, MACS, PARAMETERS, mark, NAMES], listing["layers"])


def profile_table(profile: Result) -> TextTable:
    rows = list(profile["layers"])
    if profile["copies"]:
        rows.append(profile["copies"] | {"onnx_names": ()})
    return TextTable([INDEX, TYPE, SHAPE, MACS, *cost_columns(profile), *MEMORY, NAMES], rows)


def types_table(profile: Result) -> TextTable:
    return TextTable(
        [TYPE, Column("layers", "layers", ","), MACS, *cost_columns(profile), WEIGHTS], profile["layer_types"]
    )


def accuracy_table(verified: Result) -> TextTable:
    inputs = [
        port | {"operation": "input", "output_shape": port["shape"], "onnx_names": [port["name"]]}
        for port in verified["inputs"]
    ]
    return TextTable([INDEX, OPERATION, SHAPE, *ACCURACY, NAMES], [*inputs, *verified["layers"]])
