"""Runs the C on 32-bit RISC-V under QEMU."""

from collections.abc import Sequence
from pathlib import Path

from edgegen.errors import EdgegenError
from edgegen.runners.emulator import FIRMWARE_OPTIONS, FirmwareRunner, Machine
from edgegen.runners.harness import Sources
from edgegen.runners.tools import call, find_tool

RV32 = "rv32"
PURPOSE = "Running on RV32"
LIBRARY = "picolibc.specs"
# picolibc is built for RV32IMAC. The model has no use for the atomic instructions, so its code is RV32IMC.
COMPILER_FLAGS = ("-march=rv32imac", "-mabi=ilp32", f"--specs={LIBRARY}")
MEMORY_MIB = 16  # of flash, and of RAM
LAYOUT = {
    "flash": 0x8000_0000,
    "flash_size": MEMORY_MIB << 20,
    "ram": 0x8000_0000 + (MEMORY_MIB << 20),
    "ram_size": MEMORY_MIB << 20,
    "stack_size": 64 << 10,
}


def riscv_tool(name: str) -> str:
    remedy = "Install the RISC-V GNU toolchain (on Debian: apt-get install gcc-riscv64-unknown-elf)."
    return find_tool([f"riscv64-unknown-elf-{name}"], PURPOSE, remedy)


def _compiler() -> str:
    gcc = riscv_tool("gcc")
    if call([gcc, f"-print-file-name={LIBRARY}"], Path(gcc).parent, "gcc does not start").strip() == LIBRARY:
        raise EdgegenError(
            f"{PURPOSE} needs picolibc, which riscv64-unknown-elf-gcc does not find. "
            "Install it (on Debian: apt-get install picolibc-riscv64-unknown-elf)."
        )
    return gcc


def machine() -> Machine:
    compiler = [_compiler(), *COMPILER_FLAGS]
    qemu = find_tool(["qemu-system-riscv32"], PURPOSE, "Install QEMU (on Debian: apt-get install qemu-system-misc).")
    layout = [f"-Wl,--defsym=__{name}={value}" for name, value in LAYOUT.items()]
    linking = ["--oslib=semihost", "--crt0=semihost", *layout]
    command = [qemu, "-machine", "virt", "-bios", "none", *FIRMWARE_OPTIONS]
    return Machine(RV32, compiler, riscv_tool, linking, command, MEMORY_MIB)


class RiscvRunner(FirmwareRunner):
    def __init__(self, sources: Sources, flags: Sequence[str] = ("-O2",)) -> None:
        super().__init__(sources, machine(), flags)
