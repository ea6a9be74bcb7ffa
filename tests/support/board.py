"""Builds test firmware, and plays a board with it on a pseudo-terminal."""

import os
import select
import subprocess
import threading
from contextlib import contextmanager

import pytest

from edgegen.runners import RV32, riscv
from edgegen.runners.emulator import CORES, FIRMWARE, qemu_command
from support.checks import STRICT
from support.firmware import C_FILES, run
from support.requirements import require_emulator, require_rv32

HOOKS = "-DNET_PROFILE"


def firmware(folder, machine="host", *flags):
    """The command that runs what `edgegen build --test-firmware` wrote to `folder`, with its UART on stdio."""
    if machine in CORES:
        require_emulator()
        core = CORES[machine]
        gcc, linking = ["arm-none-eabi-gcc", *core.compiler_flags, "-O2"], [FIRMWARE / "startup.c", *core.linker_flags]
        command = [*qemu_command(core), "-serial", "stdio", "-icount", "shift=6"]
    elif machine == RV32:
        require_rv32()
        rv32 = riscv.machine()
        gcc, linking = [*rv32.compiler, "-O2"], rv32.linking
        command = [*rv32.qemu_command, "-serial", "stdio", "-icount", "shift=0"]
    elif machine == "powerpc":
        gcc, linking, command = ["powerpc-linux-gnu-gcc"], ["-static"], ["qemu-ppc", "./firmware.elf"]
    else:
        gcc, linking, command = ["gcc"], [], ["./firmware.elf"]
    run(*gcc, *flags, "-std=c99", *STRICT, "-I.", "-c", "net.c", "net_serial.c", C_FILES / "board.c", folder=folder)
    run(*gcc, *flags, "net.o", "net_serial.o", "board.o", *linking, "-o", "firmware.elf", folder=folder)
    return command


class Cable:
    """Carries whole lines between a pseudo-terminal and the board's process. A subclass may spoil them."""

    def __init__(self, command, folder):
        self._command, self._folder = command, folder
        self.start_board()

    def to_board(self, line):
        return line

    def to_host(self, line):
        return line

    def start_board(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self._board = subprocess.Popen(self._command, cwd=self._folder, bufsize=0, **pipes)

    def stop_board(self):
        with self._board:
            self._board.kill()

    def carry(self, terminal, is_over):
        from_host = from_board = b""
        while not is_over.is_set():
            ready, _, _ = select.select([terminal, self._board.stdout], [], [], 0.05)
            if terminal in ready:
                *lines, from_host = (from_host + terminal.read(4096)).split(b"\n")
                for line in [self.to_board(line + b"\n") for line in lines]:
                    self._board.stdin.write(line)
            elif ready:
                *lines, from_board = (from_board + self._board.stdout.read(4096)).split(b"\n")
                terminal.write(b"".join(self.to_host(line + b"\n") for line in lines))


@contextmanager
def pseudo_terminal():
    """The board's end as a file, and the `--on` of the other end."""
    tty = pytest.importorskip("tty")
    board_end, host_end = os.openpty()
    tty.setraw(host_end)
    with os.fdopen(board_end, "r+b", buffering=0) as terminal, os.fdopen(host_end):
        yield terminal, f"serial:{os.ttyname(host_end)}"


@contextmanager
def plugged_in(command, folder, cable_type=Cable):
    """Gives the board's `--on`."""
    with pseudo_terminal() as (terminal, where):
        cable, is_over = cable_type(command, folder), threading.Event()

        def carry():
            try:
                cable.carry(terminal, is_over)
            except ConnectionAbortedError:  # the cable was pulled
                terminal.close()

        (thread := threading.Thread(target=carry)).start()
        try:
            yield where
        finally:
            is_over.set()
            thread.join()
            cable.stop_board()
