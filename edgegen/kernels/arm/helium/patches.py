"""Convolution over few channels, as in a first layer, where a window's rows would leave most lanes empty.

Each window is copied to scratch as one run of inputs, with zeros for the padding.
"""

from dataclasses import replace

import numpy as np

from edgegen.graph import Format, Window
from edgegen.kernels.arm.assembler import Advance
from edgegen.kernels.arm.blocks import narrow_conv
from edgegen.kernels.arm.helium.assembler import LANES, UNROLLED_INSTRUCTIONS, VECTOR_BYTES
from edgegen.kernels.arm.helium.conv import TILE_PIXELS, Tiles, joins_columns, packed_blocks
from edgegen.kernels.arm.instructions import Instruction
from edgegen.kernels.arm.lines import Line, Routine, by_lines
from edgegen.kernels.arm.operands import WRITEBACK_OFFSETS, Slot, on_stack
from edgegen.kernels.common.blocks import Blocks
from edgegen.kernels.common.kernel import Kernel, Layer
from edgegen.primitives import IntConv

MOST_TERMS = 88
COPY_COST = 2  # of a vector, in dot products
ITEM = 2


def conv_on_patches(layer: Layer) -> Kernel | None:
    if (op := narrow_conv(layer)) is None or not joins_columns(op) or op.terms > MOST_TERMS:
        return None
    rows = op.window.rows.kernel
    in_rows, in_patch = rows * _vectors(op.terms // rows), _vectors(op.terms)
    if (in_rows - in_patch) * op.filters <= in_rows * COPY_COST or layer.result.size == op.filters:
        return None
    weights = np.pad(op.weights.reshape(op.filters, 1, 1, -1), [(0, 0)] * 3 + [(0, -op.terms % LANES)])
    dense = replace(op, weights=weights, window=Window())
    blocks = packed_blocks(layer, dense)
    formats = [x.format for x in [*layer.operands, layer.result]]

    def routines(line: Line) -> list[Routine]:
        return [
            _PatchTiles(op, dense, formats, line, kind).routine(offset)
            for kind, offset in blocks.blocks_in(layer).items()
        ]

    scratch_bytes = TILE_PIXELS * in_patch * VECTOR_BYTES + VECTOR_BYTES  # the last store may run over
    return by_lines(
        layer,
        op.window,
        routines,
        blocks,
        scratch_bytes=scratch_bytes,
        tile_pixels=TILE_PIXELS,
        unpadded_routines=True,
    )


def _vectors(terms: int) -> int:
    return -(-terms // LANES)


class _PatchTiles(Tiles):
    """Here `lead` is the bytes of a patch that come before its first input from the image."""

    inputs_slot = "scratch"

    def __init__(self, op: IntConv, dense: IntConv, formats: list[Format], image: Line, blocks: Blocks) -> None:
        self.image, self.x, self.channels = image, formats[0], op.weights.shape[3]
        self.patch_row, self.patch_bytes = ITEM * self.channels * op.window.cols.kernel, ITEM * dense.terms
        self.column_lead = ITEM * self.channels * image.columns.start
        line = replace(image, columns=range(1), rows=1, x_step=self.patch_bytes, is_padded=False)
        super().__init__(dense, [replace(self.x, dtype="int16"), *formats[1:]], line, blocks)

    def routine(self, offset: int) -> Routine:
        asm, (_, patch) = self.asm, self.registers.inputs
        if isinstance(self.image.rows, Slot) or ITEM * self.channels * len(self.image.columns) < self.patch_row:
            asm("ldr", patch, on_stack("scratch"))
            asm("vmov.i32", "q0", 0)
            with asm.repeat(TILE_PIXELS * self.patch_bytes // VECTOR_BYTES):
                asm.store("q0", patch, "int16", LANES)
        if (tail := self.channels * len(self.image.columns) % LANES) > 1:
            asm.mask(range(tail), LANES)
        return replace(super().routine(offset), row_bytes=self.patch_row, lead=self.column_lead)

    def take_pixels(self, count: int) -> None:
        """A row's last store runs over, with zeros, into places that are padding or are written later."""
        asm, image, (x, patch) = self.asm, self.image, self.registers.inputs
        terms = self.channels * len(image.columns)
        # A single input that is left over goes through a core register, and several through a masked vector.
        full, tail = divmod(terms, LANES)
        vectors = full + 1 if tail > 1 else full
        for pixel in range(count):
            asm("ldr", x, on_stack("x"))
            asm("ldr", patch, on_stack("scratch"))
            asm.advance(x, pixel * image.x_step)
            asm.advance(patch, pixel * self.patch_bytes)
            if isinstance(image.rows, int):
                asm.advance(patch, self.column_lead)
            else:
                asm("ldr", asm.temporary, on_stack("lead"))
                asm("add", patch, patch, asm.temporary)
            for _ in asm.times(image.rows, 2 * _vectors(terms), UNROLLED_INSTRUCTIONS // 8):
                for vector in range(vectors):
                    asm.load("q0", x, self.x.dtype, LANES, masked=vector == full)
                    asm.store("q0", patch, "int16", LANES)
                if tail == 1:
                    load = Instruction("ldrb" if self.x.item_bytes == 1 else "ldrh", asm.temporary)
                    asm.emit(Advance(x, 0, load, WRITEBACK_OFFSETS))
                    asm.emit(Advance(patch, 0, Instruction("strh", asm.temporary), WRITEBACK_OFFSETS))
                copied = LANES * vectors
                asm.advance(x, image.row_step - copied * self.x.item_bytes)
                asm.advance(patch, self.patch_row - copied * ITEM)
        asm.advance_slot("x", count * image.x_step, asm.temporary)

    def leave_pixels(self, count: int) -> None:
        pass
