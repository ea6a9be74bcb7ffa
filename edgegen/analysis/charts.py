"""The geometry of the report's pictures, in pixels. The templates only draw it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice, product
from math import ceil, floor, inf, log10

from edgegen.analysis.tables import NAMES, Column
from edgegen.analysis.text import Result
from edgegen.errors import printable
from edgegen.memory import Call, Plan
from edgegen.memory.lifetimes import layer_at_each_time
from edgegen.memory.plan import flattened
from edgegen.resources import render

WIDTH = 1040
LEFT, TOP, RIGHT, BOTTOM = 84, 24, 16, 40
ARENA_HEIGHT, BARS_HEIGHT = 340, 150
NARROWEST_ARENA_COLUMN = 24
LETTER_WIDTH, LINE_HEIGHT = 6.7, 13


@dataclass(frozen=True)
class Axes:
    """Axes with a column for each layer, and values from `low` up to `high`."""

    layers: Sequence[int]
    low: float
    high: float
    height: int
    column: float

    @staticmethod
    def around(layers: Sequence[int], values: Sequence[float], height: int, narrowest: float = 0) -> Axes:
        column = max(narrowest, (WIDTH - LEFT - RIGHT) / max(len(layers), 1))
        return Axes(layers, min([0, *values]), max([0, *values]) or 1, height, column)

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
    kind: str = ""
    tooltip: str = ""

    def meets(self, other: Box) -> bool:
        across = self.x < other.x + other.width and other.x < self.x + self.width
        return across and self.y < other.y + other.height and other.y < self.y + self.height


@dataclass(frozen=True)
class Caption:
    lines: Sequence[str]
    upright: bool  # whether it runs upwards
    room: Box


def _round_step(least: float) -> float:
    power = 10.0 ** floor(log10(least))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)


def bar_chart(layers: Sequence[Result], unit: str, *series: Column, ceiling: float = inf) -> str:
    """The first series is drawn in front. A bar ends at `ceiling`, though its tooltip has the whole value."""
    values = [[min(column.value(layer) or 0, ceiling) for layer in layers] for column in series]
    frame = Axes.around([layer["index"] for layer in layers], [v for each in values for v in each], BARS_HEIGHT)
    width = round(min(frame.column * 0.8, 48), 2)

    def bar(at: int, value: float, kind: str) -> Box:
        top, bottom = sorted([frame.y(value), frame.y(0)])
        return Box(round(frame.x(at + 0.5) - width / 2, 2), top, width, round(bottom - top, 1), kind)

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
    frame = Axes.around(order, [plan.arena_bytes, plan.floor_bytes], ARENA_HEIGHT, NARROWEST_ARENA_COLUMN)
    calls = [step for step in flattened(plan.steps) if isinstance(step, Call)]
    writers = {call.result.buffer: f"#{call.layer.index}" for call in reversed(calls)}
    kinds = {place.buffer: "scratch" for call in calls for place in (call.scratch, call.staging) if place}
    kinds |= dict.fromkeys(writers, "tensor")
    kinds |= {place.buffer: "output" for place in plan.outputs} | {place.buffer: "input" for place in plan.inputs}
    boxes: list[Box] = []
    labels: list[Caption] = []
    for buffer, (first, last) in spans.items():
        name, size, top = printable(buffer.name), f"{buffer.size:,} B", frame.y(buffer.end)
        width, height = round(frame.x(last) - frame.x(first), 1), max(round(frame.y(buffer.offset) - top, 1), 1)
        tooltip = f"{name}\n{size} at {buffer.offset:,}"
        boxes.append(box := Box(frame.x(first), top, width, height, kinds.get(buffer, "tensor"), tooltip))
        near = [label.room for label in labels if label.room.meets(box)]
        choices = _labels(box, name, writers.get(buffer, name), size)
        labels += islice((label for label in choices if not any(map(label.room.meets, near))), 1)
    return render("report/arena.svg", frame=frame, boxes=boxes, labels=labels, floor=plan.floor_bytes)


def _labels(box: Box, name: str, short_name: str, size: str) -> Iterator[Caption]:
    """The labels that fit within `box`, the best first. Boxes may overlap, so the middle is not always free."""
    # A name keeps its end, which is what tells it from its neighbours.
    cut = (f"\u2026{name[-letters:]}" for letters in (32, 24, 16) if letters + 1 < len(name))
    span = min(box.width, WIDTH)  # the start of a box that is too long to see at once
    for first, second, upright in product([name, *cut, short_name], [[size], []], [False, True]):
        lines = [first, *second]
        extent = max(map(len, lines)) * LETTER_WIDTH + 4, len(lines) * LINE_HEIGHT
        width, height = extent[::-1] if upright else extent
        if width <= span and height <= box.height:
            for across, down in product([0.5, 1, 0], repeat=2):
                x, y = box.x + across * (span - width), box.y + down * (box.height - height)
                yield Caption(lines, upright, Box(x, y, width, height))
