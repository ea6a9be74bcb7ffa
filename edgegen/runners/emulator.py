"""Runs the C as firmware under QEMU, and knows the Cortex-M cores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from edgegen.graph import Array
from edgegen.resources import RUNTIME
from edgegen.runners.harness import Runner, Sources
from edgegen.runners.tools import call, find_tool
from edgegen.targets.flashes import PARTS

FIRMWARE = RUNTIME / "emulator"
MEMORY_BYTES = 4 << 20  # of flash, and of RAM
VECTOR_BYTES = 1 << 10
FLASH_BYTES = MEMORY_BYTES - VECTOR_BYTES
# Far slower than any machine emulates, so that only a program that hangs runs out of time.
SLOWEST_MACS_A_SECOND = 200_000
SHORTEST_TIMEOUT = 60
# With these QEMU runs firmware.elf, with the working folder's files behind its stdio.
FIRMWARE_OPTIONS = (
    *("-nodefaults", "-nic", "none", "-display", "none"),
    *("-semihosting-config", "enable=on,target=native", "-kernel", "firmware.elf"),
)


@dataclass(frozen=True)
class Core:
    """A processor, the QEMU board that has it, and that board's memory."""

    name: str
    board: str
    float_flags: tuple[str, ...] = ("-mfloat-abi=soft",)
    vectors: int = 0
    flash: int = VECTOR_BYTES
    ram: int = 0x2000_0000
    qemu_options: tuple[str, ...] = ()

    @property
    def compiler_flags(self) -> list[str]:
        return [f"-mcpu={self.name}", "-mthumb", *self.float_flags]

    @property
    def linker_flags(self) -> list[str]:
        layout = {"VECTORS": self.vectors, "FLASH": self.flash, "RAM": self.ram}
        layout |= {"FLASH_BYTES": FLASH_BYTES, "RAM_BYTES": MEMORY_BYTES}
        symbols = [f"-Wl,--defsym=BOARD_{name}={value}" for name, value in layout.items()]
        return [*symbols, "-nostartfiles", "--specs=rdimon.specs", "-T", str(FIRMWARE / "link.ld"), "-Wl,--gc-sections"]


_HARD = "-mfloat-abi=hard"
_ROOMY_NRF51 = tuple(
    word for part in ("flash", "sram") for word in ("-global", f"nrf51-soc.{part}-size={MEMORY_BYTES}")
)
CORES = {
    core.name: core
    for core in [
        Core("cortex-m0", "microbit", qemu_options=_ROOMY_NRF51),
        Core("cortex-m3", "mps2-an385"),
        Core("cortex-m4", "mps2-an386", (_HARD, "-mfpu=fpv4-sp-d16")),
        Core("cortex-m7", "mps2-an500", (_HARD, "-mfpu=fpv5-d16")),
        Core("cortex-m33", "mps2-an505", (_HARD, "-mfpu=fpv5-sp-d16"), 0x1000_0000, 0x1000_0400, 0x3800_0000),
        Core("cortex-m55", "mps3-an547", (_HARD,), flash=0x6100_0000, ram=0x6000_0000),
    ]
}


def core_of(place: str) -> Core:
    """The core of that name, or the one in the part of that name."""
    return CORES[PARTS[place].core if place in PARTS else place]


def arm_tool(name: str) -> str:
    remedy = "Install the Arm GNU toolchain (on Debian: apt-get install gcc-arm-none-eabi libnewlib-arm-none-eabi)."
    return find_tool([f"arm-none-eabi-{name}"], "Running on a Cortex-M core", remedy)


def cross_compiler() -> str:
    return arm_tool("gcc")


def qemu() -> str:
    remedy = "Install QEMU (on Debian: apt-get install qemu-system-arm)."
    return find_tool(["qemu-system-arm"], "Running on a Cortex-M core", remedy)


def qemu_command(core: Core) -> list[str]:
    return [qemu(), "-machine", core.board, *core.qemu_options, *FIRMWARE_OPTIONS]


@dataclass(frozen=True)
class Machine:
    """The commands that build firmware for a processor, and run it."""

    name: str
    compiler: list[str]
    tool: Callable[[str], str]  # finds a program of its toolchain, such as "objdump"
    linking: list[str]  # the further files and flags that make a program
    qemu_command: list[str]
    memory_mib: int  # of flash, and of RAM


class FirmwareRunner(Runner):
    def __init__(self, sources: Sources, machine: Machine, flags: Sequence[str]) -> None:
        super().__init__(sources)
        self.name, self.object, self.elf = machine.name, self.folder / "model.o", self.folder / "firmware.elf"
        self.qemu_command, self.tool = list(machine.qemu_command), machine.tool
        compiler = [*machine.compiler, "-ffunction-sections", "-fdata-sections", *flags]
        model, harness = self.c_files
        call([*compiler, "-c", model, "-o", self.object.name], self.folder, f"The C does not compile for {self.name}")
        sizes = [f"-DINPUT_VALUES={sum(self.input_sizes)}", f"-DOUTPUT_VALUES={sum(self.output_sizes)}"]
        files = [self.object.name, harness, str(FIRMWARE / "main.c")]
        failure = (
            f"The C does not build for {self.name}, whose emulated flash and RAM hold {machine.memory_mib} MiB each"
        )
        call([*compiler, *sizes, *files, *machine.linking, "-o", self.elf.name], self.folder, failure)

    def run_rows(self, rows: Array) -> Array:
        rows.astype("<f4").tofile(self.folder / "inputs.bin")
        work = len(rows) * sum(node.macs + node.outputs[0].size for node in self.model.graph.nodes)
        timeout = SHORTEST_TIMEOUT + work / SLOWEST_MACS_A_SECOND
        call(self.qemu_command, self.folder, f"The C failed on {self.name}", timeout)
        return np.fromfile(self.folder / "outputs.bin", "<f4").reshape(len(rows), -1)


class EmulatedRunner(FirmwareRunner):
    def __init__(self, sources: Sources, core: Core, flags: Sequence[str] = ("-O2",)) -> None:
        compiler, linking = [cross_compiler(), *core.compiler_flags], [str(FIRMWARE / "startup.c"), *core.linker_flags]
        machine = Machine(core.name, compiler, arm_tool, linking, qemu_command(core), MEMORY_BYTES >> 20)
        super().__init__(sources, machine, flags)
        self.core = core
