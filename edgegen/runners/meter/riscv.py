"""Counts the instructions of a function on RV32. Its cores differ too much for one estimate of their cycles."""

import re
from collections.abc import Sequence

from edgegen.graph import Array
from edgegen.runners.harness import Sources
from edgegen.runners.meter import tracing
from edgegen.runners.objects import function_spans
from edgegen.runners.riscv import RiscvRunner, riscv_tool
from edgegen.runners.tools import call


class CountedRiscvRunner(RiscvRunner):
    """Watches NAME_run from outside, so the code that is measured is the code that ships."""

    def __init__(self, sources: Sources, flags: Sequence[str] = ("-O2",)) -> None:
        super().__init__(sources, flags)
        spans = function_spans(self.elf)
        self._names = {span.start: name for name, span in spans.items()}
        run = spans[f"{sources.name}_run"]
        self._run = tracing.Function(run.start, run.stop, self._address_after_call(f"{sources.name}_run"))
        self._plugin = tracing.plugin_options(self._run, self.folder, {}, self.qemu_command[0])

    def emulate(self, timeout: float, options: Sequence[str] = ()) -> None:
        super().emulate(timeout, [*options, *(self._plugin or ())])

    def measure(self, sample: Sequence[Array]) -> tuple[Array, list[tuple[str, int]]]:
        """The probe's words, and each function that NAME_run calls, with the instructions up to the next call."""
        (words,) = self.probe(sample)
        if self._plugin:
            stretches = tracing.from_plugin(self._run, self.folder)
        else:
            stretches = tracing.from_log(self._run, self.qemu_command, self.folder)
        counts = (sum(length * count for (_, length, _), count in each.edges.items()) for each in stretches)
        return words, [(self._names.get(each.callee, ""), n) for each, n in zip(stretches, counts, strict=True)]

    def _address_after_call(self, function: str) -> int:
        command = [riscv_tool("objdump"), "--disassemble=harness_step", self.elf.name]
        listing = call(command, self.folder, "The program cannot be disassembled")
        return int(re.findall(rf"<{function}>\n *([0-9a-f]+):", listing)[0], 16)
