"""A dense layer on a single vector of inputs, where no weight is used twice and so loads set the pace.

The inputs are taken in passes, as many as the vector registers hold, and nothing but weights is loaded during one.
Between passes, the sums of a batch of filters wait on the stack.
"""

from itertools import pairwise

from edgegen.graph import Array, Format
from edgegen.kernels.arm.blocks import bias_bytes, epilogue_bytes, narrow_conv
from edgegen.kernels.arm.helium.assembler import LANES, VECTOR_BYTES, HeliumAssembler
from edgegen.kernels.arm.helium.sums import LONG, SHORT, VectorSums
from edgegen.kernels.arm.operands import WORD, Address, on_stack
from edgegen.kernels.common.blocks import Blocks, as_bytes, as_words, pack_blocks, padding
from edgegen.kernels.common.kernel import Code, Kernel, Layer
from edgegen.kernels.common.syntax import affine, element_type
from edgegen.primitives import IntConv

HELD = ("q1", "q2", "q3", "q4", "q5", "q6", "q7")
PASS_TERMS = LANES * len(HELD)
WAITING_WORDS = 32
FEWEST_FILTERS = 16  # that repay the loading of the inputs


def dense(layer: Layer) -> Kernel | None:
    if (op := narrow_conv(layer)) is None or layer.operands[0].size != op.terms or layer.result.size != op.filters:
        return None
    if not op.window.is_pointwise or op.filters < FEWEST_FILTERS or op.encoding.is_coded:
        return None
    sum_words = 1 if op.part is None else 2
    batch = op.filters - op.filters % 2 if op.terms <= PASS_TERMS else WAITING_WORDS // sum_words
    batches, rest = divmod(op.filters, batch)
    kinds = [
        Blocks(0, batch, batches),
        Blocks(batch * batches, rest - rest % 2, 1),
        Blocks(op.filters - 1, rest % 2, 1),
    ]
    kinds = [kind for kind in kinds if kind.width and kind.count]
    blocks = pack_blocks(layer, op, "passes", "int16", kinds, _packed, VECTOR_BYTES if op.terms % LANES else 0)
    weights, offsets = blocks.constant, blocks.blocks_in(layer)
    formats = [x.format for x in [*layer.operands, layer.result]]
    functions, calls = [_Batches(op, formats, kind).function() for kind in kinds], []
    for kind, function in zip(kinds, functions, strict=True):
        y, *residual = (affine([(name, 1)], kind.first) for name in ("y", "x1")[: len(layer.operands)])
        arguments = ["x0", y, affine([(weights.name, 1)], offsets[kind] // weights.values.itemsize), *residual]
        calls.append(f"{function.name}({', '.join(arguments)});")
    return Kernel("\n".join(calls), (weights, *functions))


def _passes(terms: int) -> list[range]:
    return [range(start, stop) for start, stop in pairwise([*range(0, terms, PASS_TERMS), terms])]


def _packed(op: IntConv, batches: Array) -> Array:
    """In each pass, pair after pair of filters. The first adds their biases, and the last what the epilogue needs."""
    pieces, weights = [], op.weights.reshape(op.filters, -1)
    for terms in _passes(op.terms):
        for first in range(0, batches.shape[1], 2):
            pairs = batches[:, first : first + 2]
            if terms.start == 0:
                pieces.append(bias_bytes(op, op.bias[pairs]))
            pieces.append(as_bytes(weights[pairs, terms.start : terms.stop], op.encoding.dtype))
            if terms.stop == op.terms:
                pieces += epilogue_bytes(op, pairs)
    return as_words(*pieces)


class _Batches:
    def __init__(self, op: IntConv, formats: list[Format], batches: Blocks) -> None:
        self.op, self.x, self.batches = op, formats[0], batches
        self.registers = registers = SHORT if op.part is None else LONG
        x, *residual = (f"const {element_type(format)} *" for format in formats[:-1])
        parameters = {"x": x, "y": f"{element_type(formats[-1])} *", "weights": "const void *"}
        parameters |= {"residual": residual[0]} if residual else {}
        self.asm = HeliumAssembler(parameters, registers.temporary, registers.counters)
        self.sums = VectorSums(self.asm, registers, op, formats, 1, min(batches.width, 2))
        self.waiting = registers.sums[-1][0]  # points at the sums on the stack

    def function(self) -> Code:
        asm, registers, (first, *later) = self.asm, self.registers, _passes(self.op.terms)
        asm("ldr", registers.y, on_stack("y"))
        asm("ldr", registers.weights, on_stack("weights"))
        if self.op.terms % LANES:
            asm.mask(range(self.op.terms % LANES), LANES)
        with asm.repeat(self.batches.count):
            asm("ldr", registers.inputs[0], on_stack("x"))
            self._pass(first)
            if len(later) > 1:
                with asm.repeat(len(later) - 1):
                    self._pass(later[0])
            if later:
                self._pass(later[-1])
        filters = self.batches.width * self.batches.count
        return asm.function(f"dense_1x{self.batches.width}", f"{filters} filters over {self.op.terms} inputs.")

    def _pass(self, terms: range) -> None:
        asm, sums, weights, item = self.asm, self.sums, self.registers.weights, self.op.encoding.item_bytes
        is_first, is_last = terms.start == 0, terms.stop == self.op.terms
        held = {vector: min(LANES, terms.stop - start) for vector, start in zip(HELD, terms[::LANES], strict=False)}
        for vector, size in held.items():
            asm.load(vector, self.registers.inputs[0], self.x.dtype, LANES, masked=size < LANES)
        if not (is_first and is_last):
            asm("add", self.waiting, "sp", asm.local("waiting", WAITING_WORDS))
        loads, stores = sums.transfers(0, "ldr"), sums.transfers(0, "str")
        with asm.repeat(self.batches.width // sums.width):
            if is_first:
                sums.start()
            else:
                asm.emit(*(load.at(Address(self.waiting, offset)) for offset, load in loads.items()))
            for filter in range(sums.width):
                for vector, size in held.items():
                    asm.load("q0", weights, self.op.encoding.dtype, LANES)
                    asm.advance(weights, (size - LANES) * item)
                    asm.emit(sums.product(0, filter, vector, "q0"))
            asm.advance(weights, padding(sums.width * len(terms) * item))
            if is_last:
                sums.finish()
                asm.advance(self.waiting, 0 if is_first else 2 * WORD * len(loads))
            else:
                asm.emit(*(store.at(Address(self.waiting, 2 * WORD, writeback="after")) for store in stores.values()))
