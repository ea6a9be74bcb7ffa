"""Rolls a long list of calls on strips back into loops, so that the code does not grow with an image's height."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from edgegen.memory.plan import Call, Copy, Index, Repeat, Step

COUNTER = "strip"
LONGEST_PERIOD = 400
FEWEST_TRIPS = 3  # any two runs of like steps make a loop of two trips, which may hide a longer loop


def rolled(steps: Sequence[Call | Copy]) -> list[Step]:
    kinds, numbers = list(map(_kind, steps)), list(map(_numbers, steps))

    def change(at: int, period: int) -> list[int] | None:
        if at + period >= len(steps) or kinds[at] != kinds[at + period]:
            return None
        return [after - before for before, after in zip(numbers[at], numbers[at + period], strict=True)]

    def trips(start: int, period: int) -> int:
        at = start
        while (step := change(at, period)) is not None and (at < start + period or step == change(at - period, period)):
            at += 1
        return (at - start) // period + 1

    result: list[Step] = []
    start = 0
    while start < len(steps):
        periods = [p for p in range(1, min(LONGEST_PERIOD, len(steps) - start)) if kinds[start] == kinds[start + p]]
        loops = [(count, period) for period in periods if (count := trips(start, period)) >= FEWEST_TRIPS]
        if not loops:
            result.append(steps[start])
            start += 1
        else:
            count, period = max(loops, key=lambda loop: (loop[0] - 1) * loop[1])
            body = [_advancing(steps[at], change(at, period) or []) for at in range(start, start + period)]
            result.append(Repeat(COUNTER, count, body))
            start += count * period
    return result


def _kind(step: Call | Copy) -> Hashable:
    return step.layer if isinstance(step, Call) else step.size, *(place.buffer for place in step.places)


def _numbers(step: Call | Copy) -> list[int]:
    rows = step.rows or () if isinstance(step, Call) else ()
    return [index.constant for index in (*(place.offset for place in step.places), *rows)]


def _advancing(step: Call | Copy, changes: Sequence[int]) -> Call | Copy:
    """The step with each of its numbers moving by its change at every trip."""
    moves = iter(Index(0, ((COUNTER, by),)) for by in changes)
    if isinstance(step, Copy):
        return replace(step, source=step.source + next(moves), target=step.target + next(moves))
    return replace(
        step,
        operands=tuple(place + next(moves) for place in step.operands),
        result=step.result + next(moves),
        scratch=step.scratch and step.scratch + next(moves),
        rows=step.rows and (step.rows[0] + next(moves), step.rows[1] + next(moves)),
    )
