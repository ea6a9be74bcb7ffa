"""Softmax of int16 values along the last axis."""

from collections.abc import Callable

from edgegen.kernels.arm.framed import ThumbAssembler
from edgegen.kernels.arm.operands import Address, OperandShift, Register, on_stack, shifted_right
from edgegen.kernels.arm.softmax import invert, kernel_of, rows_of
from edgegen.kernels.common.kernel import Kernel, Layer
from edgegen.primitives import IntSoftmax
from edgegen.primitives.softmax import CUBIC, FRACTION_BITS

X, Y, TOTAL, FRACTION, POWER, LARGEST, MULTIPLIER = "r0", "r1", "r2", "r3", "r6", "r7", "r8"
VALUES = ("r4", "r5", "r6", "r7")  # the terms take only the first two
COEFFICIENTS = ("r9", "r10", "r11", "r12")
COUNTER = "lr"
TRIP_ELEMENTS = 8


class _Assembler(ThumbAssembler):
    instruction_set = "dsp"


def softmax(layer: Layer) -> Kernel | None:
    op = layer.node.op
    if not isinstance(op, IntSoftmax) or layer.operands[0].format.dtype != "int16" or not (sizes := rows_of(layer, op)):
        return None
    asm, (rows, length) = _Assembler({"x": "const int16_t *", "y": "int16_t *"}), sizes
    for register, value in zip((MULTIPLIER, *COEFFICIENTS), (op.multiplier, *CUBIC), strict=True):
        asm.constant(register, value)
    with asm.repeat(rows):
        _largest(asm, length)
        _terms(asm, op, length)
        invert(asm, op, TOTAL, FRACTION)
        _shares(asm, length)
    return kernel_of(asm, rows, length)


def _over_row(asm: ThumbAssembler, length: int, pointers: tuple[Register, ...], body: Callable[[int], None]) -> None:
    """`body` takes so many elements from where the pointers stand, which end just past the row."""

    def stretch(count: int) -> None:
        body(count)
        for pointer in pointers:
            asm.advance(pointer, 2 * count)

    trips, rest = divmod(length, TRIP_ELEMENTS)
    if trips > 1:
        asm.constant(COUNTER, trips)
        again = asm.label_here()
        stretch(TRIP_ELEMENTS)
        asm("subs", COUNTER, 1)
        asm("bne", again.behind)
    elif trips:
        stretch(TRIP_ELEMENTS)
    if rest:
        stretch(rest)


def _largest(asm: ThumbAssembler, length: int) -> None:
    """Each half of TOTAL keeps the largest of its own values. A last value without a partner fills both halves."""

    def keep_larger(pair: Register) -> None:
        asm("ssub16", FRACTION, pair, TOTAL)
        asm("sel", TOTAL, pair, TOTAL)

    def body(count: int) -> None:
        pairs = dict(zip(range(0, count, 2), VALUES, strict=False))
        for at, pair in pairs.items():
            asm("ldr" if at + 1 < count else "ldrh", pair, Address(X, 2 * at))
        for at, pair in pairs.items():
            if at + 1 == count:
                asm("pkhbt", pair, pair, pair, OperandShift("lsl", 16))
            keep_larger(pair)

    asm("ldr", X, on_stack("x"))
    asm.constant(TOTAL, 0x80008000)
    _over_row(asm, length, (X,), body)
    asm("asr", VALUES[0], TOTAL, 16)
    keep_larger(VALUES[0])
    asm("sxth", LARGEST, TOTAL)


def _terms(asm: ThumbAssembler, op: IntSoftmax, length: int) -> None:
    """No distance needs a limit: its product fits 31 bits, and a term is zero long before the shift's limit."""

    def term(t: Register, at: int) -> None:
        asm("mls", t, t, MULTIPLIER, LARGEST)
        asm("ubfx", FRACTION, t, op.point - FRACTION_BITS, FRACTION_BITS)
        asm("usat", t, 5, *shifted_right(t, op.point))
        for factor, coefficient in zip((COEFFICIENTS[0], POWER, POWER), COEFFICIENTS[1:], strict=True):
            asm("smlawb", POWER, factor, FRACTION, coefficient)
        # The last bit shifted out rounds. A shift by zero keeps the carry, which the last addition has cleared.
        asm("lsrs", POWER, t)
        asm("adc", POWER, POWER, 0)
        asm("adds", TOTAL, POWER)
        asm("strh", POWER, Address(Y, 2 * at))

    def body(count: int) -> None:
        asm("cmn", TOTAL, 0)  # clears the carry
        for first in range(0, count, 2):
            values = dict(zip(range(first, count), VALUES[:2], strict=False))
            for at, value in values.items():
                asm("ldrsh", value, Address(X, 2 * at))
            for at, value in values.items():
                term(value, at)

    asm("ldr", X, on_stack("x"))
    asm("ldr", Y, on_stack("y"))
    asm("mul", LARGEST, LARGEST, MULTIPLIER)
    asm("movs", TOTAL, 0)
    _over_row(asm, length, (X, Y), body)
    asm("str", X, on_stack("x"))


def _shares(asm: ThumbAssembler, length: int) -> None:
    half = X

    def body(count: int) -> None:
        for first in range(0, count, len(VALUES)):
            terms = dict(zip(range(first, count), VALUES, strict=False))
            for at, term in terms.items():
                asm("ldrh", term, Address(Y, 2 * at))
            for term in terms.values():
                asm("mla", term, term, TOTAL, half)
            for at in list(terms)[::2]:
                asm("lsrs", terms[at], terms[at], 16)
                if at + 1 in terms:
                    asm("pkhbt", terms[at], terms[at], terms[at + 1])
                asm("str" if at + 1 in terms else "strh", terms[at], Address(Y, 2 * at))

    asm("ldr", Y, on_stack("y"))
    asm.constant(half, 1 << 15)
    _over_row(asm, length, (Y,), body)
    asm("str", Y, on_stack("y"))
