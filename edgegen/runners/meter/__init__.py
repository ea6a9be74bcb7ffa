"""Counts the instructions of a function on an emulated core, and estimates their cycles."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple, dataclass
from functools import cache
from operator import add

from edgegen.errors import EdgegenError
from edgegen.graph import Array
from edgegen.runners.emulator import FLASH_BYTES, Core, EmulatedRunner
from edgegen.runners.harness import Sources
from edgegen.runners.meter import tracing
from edgegen.runners.meter.cycles import CYCLE_MODELS, CycleModel
from edgegen.runners.meter.instructions import Instruction, Kind, disassemble
from edgegen.runners.objects import function_spans
from edgegen.runners.parts import Part


@dataclass(frozen=True)
class Cost:
    instructions: int = 0
    cycles: int = 0  # with the stalls
    code_stalls: int = 0  # the cycles spent waiting for instructions from flash
    data_stalls: int = 0  # and for constants

    def __add__(self, other: Cost) -> Cost:
        return Cost(*map(add, astuple(self), astuple(other)))


class MeteredRunner(EmulatedRunner):
    """Watches NAME_run from outside, so the code that is measured is the code that ships."""

    def __init__(self, sources: Sources, core: Core, flags: Sequence[str] = ("-O2",), part: Part | None = None) -> None:
        super().__init__(sources, core, flags)
        self.cycle_model, self._code = CYCLE_MODELS[core.name], disassemble(self.elf)
        spans = function_spans(self.elf)
        self._names = {span.start: name for name, span in spans.items()}
        run = spans[f"{sources.name}_run"]
        caller = next(each for each in self._code.values() if (each.name, each.operands) == ("bl", f"{run.start:x}"))
        self._run = tracing.Function(run.start, run.stop, caller.end)
        flash = _flash_of(part, core) if part else {}
        self._plugin = tracing.plugin_options(self._run, self.folder, flash, self.qemu_command[0])
        if part and not self.has_plugin:
            raise EdgegenError(
                "Counting a part's stalls takes a QEMU plugin, which cannot be built or loaded here. "
                f"Install a C compiler and a QEMU with plugins, or use --on {core.name}, which has no stalls."
            )

    @property
    def has_plugin(self) -> bool:
        return self._plugin is not None

    def emulate(self, timeout: float, options: Sequence[str] = ()) -> None:
        super().emulate(timeout, [*options, *(self._plugin or ())])

    def measure(self, sample: Sequence[Array]) -> tuple[Array, list[tuple[str, Cost]]]:
        """The probe's words, and each function that NAME_run calls, in order, with the cost up to the next call."""
        (words,) = self.probe(sample)  # this also shows that the run ends, before the log is read with no time limit
        if self.has_plugin:
            stretches = tracing.from_plugin(self._run, self.folder)
        else:
            stretches = tracing.from_log(self._run, self.qemu_command, self.folder)
        costs = priced(stretches, self._code, self.cycle_model)
        return words, [(self._names.get(each.callee, ""), cost) for each, cost in zip(stretches, costs, strict=True)]


def _flash_of(part: Part, core: Core) -> dict[str, int]:
    geometry = {name: value for name, value in asdict(part).items() if name != "core"}
    return {"flash_start": core.flash, "flash_bytes": FLASH_BYTES, **geometry}


def priced(stretches: Sequence[tracing.Stretch], code: Mapping[int, Instruction], model: CycleModel) -> list[Cost]:
    @cache
    def edge_cost(address: int, length: int, target: int) -> Cost:
        """Pays for the next block's first instruction rather than this one's, so each one's predecessor is known."""
        path = [code[address]]
        while len(path) < length:
            path.append(code[path[-1].end])
        last, previous = path[-1], path[0]
        cycles = model.refill(last) if target != last.end or last.name in ("b", "bl") else 0
        paid = path[1:] if target == tracing.RETURN else [*path[1:], code[target]]
        for instruction in paid:
            cycles += model.cycles(instruction, previous)
            previous = previous if instruction.kind is Kind.LOOP_END else instruction
        return Cost(len(paid), cycles)

    def cost(stretch: tracing.Stretch) -> Cost:
        taken = [(edge_cost(*edge), count) for edge, count in stretch.edges.items()]
        splits = stretch.split_accesses.total() * model.splits_unaligned
        cycles = sum(each.cycles * n for each, n in taken) + splits + stretch.code_stalls + stretch.data_stalls
        return Cost(sum(each.instructions * n for each, n in taken), cycles, stretch.code_stalls, stretch.data_stalls)

    first, *rest = map(cost, stretches)
    return [first + Cost(1, model.cycles(code[stretches[0].callee], None)), *rest]
