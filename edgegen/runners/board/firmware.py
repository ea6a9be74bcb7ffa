"""Writes the test firmware."""

from edgegen.codegen import Program
from edgegen.codegen.files import shared_values
from edgegen.resources import render
from edgegen.runners.board import protocol


def firmware_files(program: Program, name: str) -> dict[str, str]:
    """The text of NAME_serial.c and NAME_serial.h, by those names."""
    values = shared_values(program, name)
    values |= {
        "version": protocol.VERSION,
        "requests": protocol.Command,
        "replies": protocol.Reply,
        "blocks": [block.name for block in protocol.MemoryBlock],
        "counters": [counter.name for counter in protocol.Counter],
        "frame_bytes": protocol.FRAME_BYTES,
        "multiplier": protocol.HASH_MULTIPLIER,
    }
    return {f"{name}_serial.{kind}": render(f"serial/firmware.{kind}", **values) + "\n" for kind in "ch"}
