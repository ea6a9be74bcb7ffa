"""The geometry of the report's pictures, in pixels. The templates only draw it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import ceil, floor, inf, log10

from edgegen.analysis.tables import NAMES, Column
from edgegen.analysis.text import Result
from edgegen.analysis.timeline import layer_at_each_time
from edgegen.errors import printable
from edgegen.memory import Buffer, Call, Plan
from edgegen.memory.plan import flattened
from edgegen.resources import render

WIDTH = 1040
LEFT, TOP, RIGHT, BOTTOM = 84, 24, 16, 40
ARENA_HEIGHT, BARS_HEIGHT = 340, 150
NARROWEST_ARENA_COLUMN = 24
LETTER_WIDTH, LINE_HEIGHT = 6.7, 13


@dataclass(frozen=True)
class Frame:
    """Axes with a column for each layer, and values from `low` up to `high`."""

    layers: Sequence[int]
    low: float
    high: float
    height: int
    column: float

    @staticmethod
    def around(layers: Sequence[int], values: Sequence[float], height: int, narrowest: float = 0) -> Frame:
        column = max(narrowest, (WIDTH - LEFT - RIGHT) / max(len(layers), 1))
        return Frame(layers, min([0, *values]), max([0, *values]) or 1, height, column)

    def x(self, column: float) -> float:
        return round(LEFT + column * self.column, 1)

    def y(self, value: float) -> float:
        return round(TOP + self.height * (self.high - value) / (self.high - self.low), 1)

    @property
    def size(self) -> tuple[int, int]:
        return ceil(self.x(max(len(self.layers), 1))) + RIGHT, TOP + self.height + BOTTOM

    @property
    def value_ticks(self) -> list[tuple[float, str]]:
        step = _round_step((self.high - self.low) / 5)
        values = (n * step for n in range(ceil(self.low / step), floor(self.high / step) + 1))
        return [(self.y(value), f"{value:,.12g}") for value in values]

    @property
    def layer_ticks(self) -> list[tuple[float, int]]:
        step = int(_round_step(max(1, LETTER_WIDTH * (len(str(len(self.layers))) + 1) / self.column)))
        return [(self.x(at + 0.5), layer) for at, layer in enumerate(self.layers) if at % step == 0]


@dataclass(frozen=True)
class Box:
    x: float
    y: float
    width: float
    height: float
    kind: str
    tooltip: str
    label: Sequence[str] = ()  # its lines
    upright: bool = False  # whether the label runs upwards

    @property
    def label_at(self) -> tuple[float, float]:
        """The middle, or near the start of a box that is too long to see at once."""
        return round(self.x + min(self.width, WIDTH) / 2, 1), round(self.y + self.height / 2, 1)


def _round_step(least: float) -> float:
    power = 10.0 ** floor(log10(least))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)


def bar_chart(layers: Sequence[Result], unit: str, *series: Column, ceiling: float = inf) -> str:
    """The first series is drawn in front. A bar ends at `ceiling`, though its tooltip has the whole value."""
    values = [[min(column.value(layer) or 0, ceiling) for layer in layers] for column in series]
    frame = Frame.around([layer["index"] for layer in layers], [v for each in values for v in each], BARS_HEIGHT)
    width = round(min(frame.column * 0.8, 48), 2)

    def bar(at: int, value: float, kind: str) -> Box:
        top, bottom = sorted([frame.y(value), frame.y(0)])
        return Box(round(frame.x(at + 0.5) - width / 2, 2), top, width, round(bottom - top, 1), kind, "")

    def tooltip(layer: Result) -> str:
        figures = ", ".join(f"{column.heading}: {column.text(layer)}" for column in series)
        return f"layer {layer['index']}, {printable(layer['operation'])}\n{figures}\n{NAMES.text(layer)}"

    columns = [
        (layer["index"], tooltip(layer), [bar(at, each[at], f"series{n}") for n, each in enumerate(values)][::-1])
        for at, layer in enumerate(layers)
    ]
    return render("report/bars.svg", frame=frame, columns=columns, unit=unit)


def arena_picture(plan: Plan) -> str:
    """A whole SVG file: layers across, addresses up, and a rectangle for each buffer."""
    at_time = layer_at_each_time(plan)
    order = list(dict.fromkeys(layer for layer in at_time if layer is not None))
    position = {layer: at for at, layer in enumerate(order)}
    # A copy is drawn with the layer before it.
    columns = list(accumulate(at_time[1:], lambda last, layer: last if layer is None else position[layer], initial=0))
    spans = {each: (min(used := columns[each.born : each.dies + 1]), max(used) + 1) for each in plan.buffers}
    frame = Frame.around(order, [plan.arena_bytes, plan.floor_bytes], ARENA_HEIGHT, NARROWEST_ARENA_COLUMN)
    kinds = _kinds(plan)

    def box(buffer: Buffer) -> Box:
        (first, last), name = spans[buffer], printable(buffer.name)
        width, height = frame.x(last) - frame.x(first), frame.y(buffer.offset) - frame.y(buffer.end)
        # The half column at either end is left to the labels of the buffers that this one may overlap.
        room = width - frame.column * (last - first > 1)
        upright = height > room < LETTER_WIDTH * 12
        label = _fitted([name, f"{buffer.size:,} B"], *((height, room) if upright else (room, height)))
        tooltip = f"{name}\n{buffer.size:,} B at {buffer.offset:,}"
        size = round(width, 1), max(round(height, 1), 1)
        return Box(frame.x(first), frame.y(buffer.end), *size, kinds.get(buffer, "tensor"), tooltip, label, upright)

    return render("report/arena.svg", frame=frame, boxes=list(map(box, plan.buffers)), floor=plan.floor_bytes)


def _kinds(plan: Plan) -> dict[Buffer, str]:
    calls = [step for step in flattened(plan.steps) if isinstance(step, Call)]
    kinds = {call.scratch.buffer: "scratch" for call in calls if call.scratch}
    kinds |= {call.result.buffer: "tensor" for call in calls}
    return kinds | {place.buffer: "output" for place in plan.outputs} | {place.buffer: "input" for place in plan.inputs}


def _fitted(lines: Sequence[str], length: float, thickness: float) -> list[str]:
    """As much of `lines` as fits. A name keeps its end, which is what tells it from its neighbours."""
    letters = int((length - 4) / LETTER_WIDTH)
    kept = lines[: int(thickness / LINE_HEIGHT)] if letters >= 4 else []
    kept = [*kept[:1], *(line for line in kept[1:] if len(line) <= letters)]
    return [line if len(line) <= letters else f"\u2026{line[1 - letters :]}" for line in kept]
