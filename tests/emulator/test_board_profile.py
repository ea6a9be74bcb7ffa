import subprocess
from collections import Counter

import pytest
from support.checks import STRICT, compiled, sources_of
from support.command import EXAMPLE
from support.requirements import PROJECT, require_emulator

from edgegen.memory.timeline import executions
from edgegen.runners.emulator import CORES, FIRMWARE, qemu_command

BOARD = PROJECT / "examples" / "board_profile"
# QEMU has no cycle counter. This one wraps, and makes every call take 1,000 cycles.
STAND_IN = "static unsigned now = -2500u;\n#define CYCLES_NOW() (now += 1000)\n"


@pytest.mark.parametrize(("counter", "cycles_a_call"), [("", 0), (STAND_IN, 1000)], ids=["dwt", "stand-in"])
def test_the_example_adds_up_every_call_of_a_layer(tmp_path, counter, cycles_a_call):
    require_emulator()
    compilation, core = compiled(EXAMPLE / "model.onnx", EXAMPLE / "calibration.npz"), CORES["cortex-m4"]
    sources = sources_of(compilation, "fashion")
    timer = f'{counter}#include "layer_timer.c"\n'
    for name, text in {"fashion.c": sources.source, "fashion.h": sources.header, "timer.c": timer}.items():
        (tmp_path / name).write_text(text)
    gcc = ["arm-none-eabi-gcc", *core.compiler_flags, "-O1", "-I.", f"-I{BOARD}", "-DFASHION_PROFILE"]
    subprocess.run([*gcc, *STRICT, "-c", "timer.c", BOARD / "main.c"], cwd=tmp_path, check=True)
    files = ["fashion.c", "timer.o", "main.o", FIRMWARE / "startup.c"]
    subprocess.run([*gcc, *files, *core.linker_flags, "-o", "firmware.elf"], cwd=tmp_path, check=True)
    said = subprocess.run(qemu_command(core), cwd=tmp_path, capture_output=True, text=True, check=True, timeout=60)
    calls = Counter(execution.call.layer.index for execution in executions(compilation.program.plan.steps))
    rows = [tuple(map(int, line.split())) for line in said.stdout.splitlines()[1:]]
    assert rows == [(layer, count, count * cycles_a_call) for layer, count in sorted(calls.items())]
