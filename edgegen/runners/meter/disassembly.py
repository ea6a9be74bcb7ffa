"""Reads a program's instructions with objdump."""

import re
from pathlib import Path

from edgegen.runners.emulator import arm_tool
from edgegen.runners.tools import call
from edgegen.targets.timing import Disassembled


def disassemble(elf: Path) -> dict[int, Disassembled]:
    """The program's instructions by address."""
    command = [arm_tool("objdump"), "-dz", "-marmv8.1-m.main", "-j.text", elf.name]
    listing = call(command, elf.parent, "The program cannot be disassembled")
    lines = re.findall(r"^ *([0-9a-f]+):\t([0-9a-f ]+)\t(\S+)\t?([^@;<\n]*)", listing, re.MULTILINE)
    return {
        int(address, 16): Disassembled(int(address, 16), len(code.replace(" ", "")) // 2, mnemonic, operands.strip())
        for address, code, mnemonic, operands in lines
    }
