"""An Arm instruction knows what it reads and writes, and the assemblers rely on that."""

import pytest

from edgegen.kernels.arm.assembler import Advance
from edgegen.kernels.arm.dsp.assembler import DspAssembler
from edgegen.kernels.arm.framed import ThumbAssembler
from edgegen.kernels.arm.instructions import Instruction, if_then, masked
from edgegen.kernels.arm.operands import Address, Advancing, OperandShift, RegisterList
from edgegen.kernels.arm.reordering import reordered

EFFECTS = [
    (Instruction("add", "r0", "r1", 4), "add r0, r1, #4", "r1", "r0"),
    (Instruction("adds", "r0", "r1"), "adds r0, r1", "r0 r1", "r0 flags"),
    (Instruction("mov", "r0", "r1").when("lt"), "movlt r0, r1", "r0 r1 flags", "r0"),
    (Instruction("smlal", "r0", "r1", "r2", "r3"), "smlal r0, r1, r2, r3", "r0 r1 r2 r3", "r0 r1"),
    (Instruction("ldr", "r0", Address("r1", 8, writeback="before")), "ldr r0, [r1, #8]!", "r1 memory", "r0 r1"),
    (Instruction("strh", "r0", Address("r1", 2, writeback="after")), "strh r0, [r1], #2", "r0 r1", "r1 memory"),
    (Instruction("ldm", Advancing("r1"), RegisterList("r4", "r5")), "ldm r1!, {r4, r5}", "r1 memory", "r1 r4 r5"),
    (
        Instruction("vldrh.u32", "q0", Address("r5", "q2", OperandShift("uxtw", 1))),
        "vldrh.u32 q0, [r5, q2, uxtw #1]",
        "r5 q2 memory",
        "q0",
    ),
]


@pytest.mark.parametrize(("instruction", "text", "reads", "writes"), EFFECTS)
def test_an_instruction_knows_its_text_and_its_effects(instruction, text, reads, writes):
    assert (instruction.text({}), instruction.reads, instruction.writes) == (text, {*reads.split()}, {*writes.split()})


def test_a_bundle_has_the_effects_of_all_its_instructions():
    limit = if_then(Instruction("cmp", "r0", "r1"), "gt", Instruction("mov", "r2", "r1"))
    assert limit.writes == {"flags", "r2"}
    assert "p0" in masked(Instruction("vldrh.u16", "q0", Address("r0"))).reads


@pytest.mark.parametrize(
    ("between", "merges"),
    [
        (Instruction("add", "r10", "r11"), True),
        (Instruction("add", "r2", "r1"), False),
        (Advance("r2", 4, Instruction("str", "r1")), False),
    ],
)
def test_two_moves_of_a_pointer_merge_unless_it_is_used_between_them(between, merges):
    asm = ThumbAssembler({"x": "int "})
    asm.advance("r1", 4)
    asm.emit(between)
    asm.advance("r1", 8)
    assert ("add r1, r1, #12" in asm.function("f", "").text) == merges


@pytest.mark.parametrize(("amount", "text"), [(8, "adds r0, #8"), (-1620, "sub r0, r0, #1620")])
def test_a_long_move_of_a_pointer_names_both_registers_as_clang_9_needs(amount, text):
    asm = DspAssembler(None)
    asm.add("r0", amount)
    assert [each.text({}) for each in asm._items] == [text]


def test_reordering_alternates_the_units_and_keeps_dependencies():
    first, second = (Instruction("vldrh.u16", vector, Address("r0")) for vector in ("q0", "q1"))
    of_first, of_second = (Instruction("vmladava.s16", "r2", vector, "q7") for vector in ("q0", "q1"))
    assert list(reordered([first, second, of_first, of_second], "cortex-m55")) == [first, of_first, second, of_second]


def test_on_the_m7_a_load_follows_the_multiply_that_frees_its_register():
    def column(offset):
        loads = [Instruction("ldr", f"r{2 + n}", Address("r0", offset + 4 * n)) for n in range(3)]
        sums = zip(("r8", "r9", "r10"), ("r2", "r3", "r4"), strict=True)
        return [*loads, *(Instruction("smlad", total, x, "r1", total) for total, x in sums)]

    order = [each.name for each in reordered([*column(0), *column(12), *column(24)], "cortex-m7")]
    assert order[3:15] == ["smlad", "ldr"] * 6


def test_nothing_moves_past_a_store_or_a_return():
    code = [
        Instruction("smlad", "r2", "r3", "r3", "r2"),
        Instruction("str", "r2", Address("r0")),
        Instruction("ldr", "r4", Address("r1")),
        Instruction("add", "r0", "r4", 1),
        Instruction("pop", RegisterList("r5", "pc")),
    ]
    assert list(reordered(code, "cortex-m7")) == code
