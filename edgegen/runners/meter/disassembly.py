"""Reads a program's instructions with objdump."""

import re

from edgegen.runners.emulator import EmulatedRunner, FirmwareRunner
from edgegen.runners.tools import call
from edgegen.targets.timing import Disassembled


def disassemble(runner: FirmwareRunner) -> dict[int, Disassembled]:
    """The program's instructions by address."""
    with_helium = ["-marmv8.1-m.main"] if isinstance(runner, EmulatedRunner) else []
    command = [runner.tool("objdump"), "-dz", *with_helium, "-j.text", runner.elf.name]
    listing = call(command, runner.folder, "The program cannot be disassembled")
    lines = re.findall(r"^ *([0-9a-f]+):\t([0-9a-f ]+)\t(\S+)\t?([^@;<\n]*)", listing, re.MULTILINE)
    return {
        int(address, 16): Disassembled(int(address, 16), len(code.replace(" ", "")) // 2, mnemonic, operands.strip())
        for address, code, mnemonic, operands in lines
    }
