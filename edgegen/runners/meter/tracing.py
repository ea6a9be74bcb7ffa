"""Finds which paths one function takes under QEMU: with a plugin, or more slowly from QEMU's log."""

from __future__ import annotations

import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import dropwhile, pairwise
from pathlib import Path

from edgegen.errors import EdgegenError
from edgegen.runners.emulator import FIRMWARE
from edgegen.runners.host import host_compiler
from edgegen.runners.tools import RunFailed, call

RETURN = 0  # as the target of the edge by which the function returns


@dataclass(frozen=True)
class Function:
    begin: int
    end: int
    back: int  # where it returns to

    def holds(self, address: int) -> bool:
        return self.begin <= address < self.end


@dataclass
class Stretch:
    """What ran from one of the function's calls up to its next. The first stretch is the function's own start."""

    callee: int
    edges: Counter[tuple[int, int, int]] = field(default_factory=Counter)  # by block, its instructions, and next block
    split_accesses: Counter[int] = field(default_factory=Counter)  # by instruction
    code_stalls: int = 0
    data_stalls: int = 0


def plugin_options(function: Function, folder: Path, flash: Mapping[str, int], qemu: str) -> list[str] | None:
    """Builds the plugin in `folder`, and gives QEMU's options for it; or None if it cannot be built or loaded.

    `flash` has the fields of the plugin's `struct part`, and is empty for a bare core.
    """
    arguments = {"begin": function.begin, "end": function.end, "back": function.back, **flash}
    try:
        version = re.search(r"version (\d+)", call([qemu, "--version"], folder, "QEMU does not start"))
        api = 2 if version and int(version[1]) >= 9 else 1  # the oldest that this QEMU accepts
        unresolved = ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
        flags = ["-O2", "-shared", "-fPIC", f"-DPLUGIN_API_VERSION={api}", *unresolved]
        call([*host_compiler(), *flags, FIRMWARE / "plugin.c", "-o", "the-plugin.so"], folder, "No plugin")
        options = [
            "-plugin",
            ",".join(["./the-plugin.so", *(f"{name}={value:d}" for name, value in arguments.items())]),
        ]
        idle = [qemu, "-machine", "none", "-nodefaults", "-display", "none", "-monitor", "stdio", *options]
        call(idle, folder, "QEMU has no plugins", timeout=60, typed="quit\n")
    except EdgegenError:
        return None
    return options


def from_plugin(function: Function, folder: Path) -> list[Stretch]:
    """Reads what runtime_c/emulator/plugin.c wrote."""
    stretches = [Stretch(function.begin)]
    for line in (folder / "trace.txt").read_text(encoding="ascii").splitlines():
        tag, *words = line.split()
        numbers = list(map(int, words))
        if tag == "call":
            stretches.append(Stretch(numbers[0]))
        elif tag == "edge":
            stretches[-1].edges[numbers[0], numbers[1], numbers[2]] += numbers[3]
        elif tag == "stalls":
            stretches[-1].code_stalls, stretches[-1].data_stalls = numbers
        else:
            stretches[-1].split_accesses[numbers[0]] += numbers[1]
    return stretches


def from_log(function: Function, qemu_command: list[str], folder: Path) -> list[Stretch]:
    """The log does not show the addresses of data, so unaligned accesses go unseen."""
    command, stretches = [*qemu_command, "-d", "op,exec,nochain"], [Stretch(function.begin)]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, cwd=folder, stdin=quiet, stdout=quiet, stderr=subprocess.PIPE) as process:
        assert process.stderr
        try:
            blocks = dropwhile(lambda block: block[0] != function.begin, _executed_blocks(process.stderr))
            for (address, length), (target, _) in pairwise(blocks):
                if target == function.back:
                    stretches[-1].edges[address, length, RETURN] += 1
                    return stretches
                if function.holds(address) and not function.holds(target):
                    stretches.append(Stretch(target))
                stretches[-1].edges[address, length, target] += 1
        finally:
            process.kill()
    raise RunFailed("This QEMU neither loads plugins nor logs what it runs. Install another build of it.")


def _executed_blocks(log: Iterable[bytes]) -> Iterator[tuple[int, int]]:
    """Each block's address and instructions. The log lists a block's instructions just before it first runs."""
    known: dict[bytes, tuple[int, int]] = {}
    listed, pending = 0, None
    for line in log:
        if line.startswith(b"Trace"):
            if listed:
                known[line], listed = (int(line.split(b"/")[1], 16), listed), 0
            if pending:
                yield pending
            pending = known[line]
        elif line.startswith(b" ---- "):
            listed += 1
        elif line.startswith(b"Stopped execution"):  # the block just announced did not run after all
            pending = None
