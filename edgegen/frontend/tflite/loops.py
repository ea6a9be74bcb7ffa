"""WHILE, as an ONNX Scan wherever its trips differ only in values.

A recurrent layer's loop counts its trips, and uses the count only to pick a step of its input and to store a step of
its output:

    while i < 40:  h = cell(xs[i], h);  ys[i] = h;  i += 1          becomes          h, ys = Scan(cell, h, xs)

The count then disappears, the weights are stored once, and the layer can be streamed.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from edgegen.frontend.builder import Unsupported
from edgegen.frontend.limits import MAX_TRIPS, MAX_UNROLLED_TRIPS
from edgegen.frontend.ordering import names_read
from edgegen.frontend.tflite.conversion import RESHAPES, Op, clipped, converts
from edgegen.frontend.tflite.file import FileOperator, FileTensor
from edgegen.frontend.tflite.inference import Tracer
from edgegen.frontend.writer import Operand, declared
from edgegen.graph import Array

# Through these operators, a value that grows evenly from trip to trip gives another such value.
_LINEAR = {"ADD", "CONCATENATION", "NEG", "PACK", "SUB", *RESHAPES}
_ELEMENTWISE = {
    *("ADD", "CAST", "EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"),
    *("LOGICAL_AND", "LOGICAL_NOT", "LOGICAL_OR", "MUL", "NOT_EQUAL", "SUB"),
}
_VARIABLE_TRIPS = "its number of trips depends on the model's input. Export it with a fixed length"


@converts("WHILE", limits="a fixed count; no variable within; unrolled, with a warning, if its shapes change")
def loop(w: Tracer, op: Op) -> list[Operand | None]:
    position = w.position
    try:
        return _CountedLoop(w, op).as_scan()
    except Unsupported:
        w.take_back(position)
        return list(_unrolled(w, op))


def _unrolled(w: Tracer, op: Op) -> list[Operand]:
    values = op.operands
    for trips in range(MAX_UNROLLED_TRIPS + 1):
        (goes_on,) = op.inline(w, "CondSubgraphIndex", values, is_conditional=True)
        if not isinstance(goes_on, np.ndarray):
            raise Unsupported(_VARIABLE_TRIPS)
        if not goes_on.all():
            if trips > 1:
                op.call.context.unrolled[w.label] = trips
            return values
        values = op.inline(w, "BodySubgraphIndex", values, is_conditional=True)
    raise Unsupported(
        f"it makes over {MAX_TRIPS:,} trips, or over {MAX_UNROLLED_TRIPS} that differ in more than their values"
    )


@dataclass(frozen=True)
class _Store:
    """A carried list of which each trip fills one row."""

    row: FileTensor
    positions: Array  # by trip
    has_axis: bool  # the row has the list's first axis already, with a size of 1


class _CountedLoop:
    """Sorts what a loop carries into four kinds, which go by their places among its operands."""

    def __init__(self, w: Tracer, op: Op) -> None:
        self.w, self.op, self.first = w, op, op.operands
        self.body = body = op.subgraph("BodySubgraphIndex")
        pairs = list(enumerate(zip(body.inputs, body.outputs, strict=True)))
        self.fixed = {at for at, (before, after) in pairs if self.body.source(after) is before}
        self.counters = {at: step for at, _ in pairs if at not in self.fixed and (step := self._step(at))}
        changing = [at for at, _ in pairs if at not in self.fixed and at not in self.counters]
        self.varying = body.following(body.inputs[at] for at in changing)
        self.counted = body.following(body.inputs[at] for at in self.counters)
        self.trips = self._trips(changing)
        self.stores = {at: store for at in changing if (store := self._store(at))}
        self.state = [at for at in changing if at not in self.stores]

    def as_scan(self) -> list[Operand | None]:
        w, body, inner = self.w, self.body, self.w.inner()
        inner.label = w.label
        stores = {at: store for at, store in self.stores.items() if self.op.is_read(at)}
        sequences = self._sequences()
        state, scanned = self._needed([store.row for store in stores.values()], sequences)

        values: dict[FileTensor, Operand] = dict(zip(body.inputs, self.first, strict=True))
        shapes = {body.inputs[at]: w.shape(self.first[at]) for at in state}
        shapes |= {x: w.shape(sequences[x])[1:] for x in scanned}
        inputs = [inner.variable(w.names.fresh(x.name), shape, x.dtype) for x, shape in shapes.items()]
        for x, given in zip(shapes, inputs, strict=True):
            values[x] = given.name if x in body.inputs else clipped(inner, given.name, x)
        ends = [*(body.outputs[at] for at in state), *(store.row for store in stores.values())]
        results = self.op.enter(inner, body, values, is_conditional=True).computed(ends)
        for index, (at, store) in enumerate(stores.items(), start=len(state)):
            if store.has_axis:
                results[index] = inner("Reshape", results[index], w.shape(self.first[at])[1:])
        outputs = [declared(inner("Identity", y), x.dtype) for x, y in zip(ends, results, strict=True)]

        starts, read = [self.first[at] for at in state], set[str]().union(*map(names_read, inner.nodes))
        for index, at in enumerate(state):
            shape, dtype, name = inner.shape(results[index]), body.inputs[at].dtype, inputs[index].name
            if name not in read:  # each trip replaces it whole, so its first value may be a mere placeholder
                starts[index], inputs[index] = np.zeros(shape, dtype), declared(name, dtype, shape)
        operands = [*starts, *(sequences[x] for x in scanned)]
        finals = w.several(
            len(ends), "Scan", *operands, body=inner.graph(inputs, outputs), num_scan_inputs=len(scanned)
        )
        w.shape(finals[0])  # which fails if a shape changes from trip to trip

        known: dict[int, Operand] = {at: self.first[at] for at in self.fixed}
        known |= {at: self._counter(at, np.array(self.trips)) for at in self.counters}
        known |= zip(state, finals, strict=False)
        for (at, store), rows in zip(stores.items(), finals[len(state) :], strict=True):
            known[at] = _rows(w, rows, np.argsort(store.positions))
        return [known.get(at) if self.op.is_read(at) else None for at in range(len(self.first))]

    def _producer(self, x: FileTensor | None, *kinds: str) -> FileOperator | None:
        operator = self.body.producers.get(source) if (source := self.body.source(x)) else None
        return operator if operator and operator.kind in kinds else None

    def _step(self, at: int) -> int:
        """What each trip adds to this operand, if it is an integer that only counts. Otherwise 0."""
        start, before = self.first[at], self.body.inputs[at]
        operator = self._producer(self.body.outputs[at], "ADD", "SUB")
        if not operator or not isinstance(start, np.ndarray) or start.size != 1 or start.dtype.kind != "i":
            return 0
        left, right = operator.inputs[:: -1 if operator.kind == "ADD" and operator.inputs[1] is before else 1]
        if left is not before or not right or right.value is None or right.value.size != 1:
            return 0
        return int(right.value.item()) * (1 if operator.kind == "ADD" else -1)

    def _counter(self, at: int, trips: Array) -> Array:
        """Its values after these numbers of trips."""
        start = np.asarray(self.first[at])
        return np.asarray(np.add.outer(trips * self.counters[at], start), start.dtype)

    def _trips(self, changing: list[int]) -> int:
        """Evaluates the condition for all possible trips at once."""
        test, every = self.op.subgraph("CondSubgraphIndex"), np.arange(MAX_TRIPS + 1)
        counted = test.following(test.inputs[at] for at in self.counters)
        if test.outputs[0] in test.following(test.inputs[at] for at in changing):
            raise Unsupported(_VARIABLE_TRIPS)
        if any(test.producers[x].kind not in _ELEMENTWISE for x in counted if x in test.producers):
            raise Unsupported("its condition is no plain comparison")
        values = [self._counter(at, every).ravel() if at in self.counters else x for at, x in enumerate(self.first)]
        with self.w.on_trial():
            (goes_on,) = self.op.inline(self.w, "CondSubgraphIndex", values, is_conditional=True)
        if not isinstance(goes_on, np.ndarray) or goes_on.size != every.size or (trips := int(goes_on.argmin())) < 2:
            raise Unsupported("it is not worth a loop, or never ends")
        return trips

    def _by_trip(self, x: FileTensor | None) -> Array | None:
        """The values of a tensor in all trips, if it is constant or grows evenly with the counters."""
        if x is None or x in self.varying:
            return None
        sources = self.body.leading_to([x]) & self.counted
        if any(self.body.producers[each].kind not in _LINEAR for each in sources if each in self.body.producers):
            return None
        found = []
        for trip in map(np.array, range(2)):
            given = (self._counter(at, trip) if at in self.counters else y for at, y in enumerate(self.first))
            with self.w.on_trial():
                values = dict(zip(self.body.inputs, given, strict=True))
                found += self.op.enter(self.w, self.body, values, is_conditional=True).computed([x])
        first, second = found
        if not isinstance(first, np.ndarray) or not isinstance(second, np.ndarray):
            return None
        return np.asarray(first + np.multiply.outer(np.arange(self.trips), second - first))

    def _sequences(self) -> dict[FileTensor, Operand]:
        """The tensors of the body that are one row a trip of something known beforehand, and those rows."""
        w, body = self.w, self.body
        found: dict[FileTensor, Operand] = {}
        fixed = {body.inputs[at]: self.first[at] for at in self.fixed}
        for operator in body.operators:
            if operator.kind not in ("GATHER", "FlexTensorListGetItem") or any(operator.options.values()):
                continue
            whole, index = self.body.source(operator.inputs[0]), operator.inputs[1]
            if whole in fixed and index in self.counted and (positions := self._by_trip(index)) is not None:
                found[operator.outputs[0]] = _rows(w, fixed[whole], positions)
        return found | {body.inputs[at]: self._counter(at, np.arange(self.trips)) for at in self.counters}

    def _store(self, at: int) -> _Store | None:
        """The converter writes `list[i] = row` in three ways."""
        before, after, shape = self.body.inputs[at], self.body.outputs[at], self.w.shape(self.first[at])
        operator = self._producer(after, "CONCATENATION", "DYNAMIC_UPDATE_SLICE", "FlexTensorListSetItem")
        if not operator or len(operator.inputs) != 3 or shape[:1] != (self.trips,):
            return None
        whole, row, index = operator.inputs
        if operator.kind == "CONCATENATION":
            whole, corners = self._around_a_row(operator)
        elif operator.kind == "DYNAMIC_UPDATE_SLICE":
            corners = self._by_trip(index)
        else:
            corners, row = self._by_trip(row), index
        if self.body.source(whole) is not before or not row or corners is None:
            return None
        positions, *others = corners.reshape(self.trips, -1).T
        reached = self.body.following([before])
        is_read = row in reached or any(x in reached for other, x in enumerate(self.body.outputs) if other != at)
        if is_read or np.any(others) or sorted(positions) != list(range(self.trips)):
            return None
        return _Store(row, positions, has_axis=operator.kind != "FlexTensorListSetItem")

    def _around_a_row(self, joined: FileOperator) -> tuple[FileTensor | None, Array | None]:
        """`list` and each trip's `i`, if `joined` is the concatenation of `list[:i]`, a row and `list[i + 1:]`."""
        head, tail = (self._producer(x, "SLICE") for x in joined.inputs[::2])
        if not head or not tail or joined.options.get("Axis", 0) != 0:
            return None, None
        bounds = [each for x in [*head.inputs[1:], *tail.inputs[1:]] if (each := self._by_trip(x)) is not None]
        if len(bounds) != 4 or self.body.source(head.inputs[0]) is not self.body.source(tail.inputs[0]):
            return None, None
        head_start, head_size, tail_start, tail_size = bounds
        is_rest = (head_size[:, 1:] == -1).all() and (tail_size == -1).all()
        is_next = (tail_start[:, 0] == head_size[:, 0] + 1).all() and not tail_start[:, 1:].any()
        return head.inputs[0], head_size[:, 0] if is_rest and is_next and not head_start.any() else None

    def _needed(self, rows: list[FileTensor], sequences: Iterable[FileTensor]) -> tuple[list[int], list[FileTensor]]:
        """The state and the sequences that the loop's results depend on. A Scan needs one sequence at least."""
        body, sequences = self.body, list(sequences)
        state = [at for at in self.state if self.op.is_read(at)]
        while True:
            read = body.leading_to([*rows, *(body.outputs[at] for at in state)], known=sequences)
            if not (more := [at for at in self.state if body.inputs[at] in read and at not in state]):
                return sorted(state), [x for x in sequences if x in read] or sequences[-1:]
            state += more


def _rows(w: Tracer, x: Operand, positions: Array) -> Operand:
    is_all = np.array_equal(positions, np.arange(w.shape(x)[0]))
    return x if is_all else w("Gather", x, positions.astype(np.int64), axis=0)
