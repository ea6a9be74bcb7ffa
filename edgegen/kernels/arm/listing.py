"""Lays assembly out as the lines of a C string. A line has a few instructions, and mostly starts with their loads."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from edgegen.kernels.arm.instructions import Bundle, Instruction
from edgegen.kernels.arm.operands import Label, Slot

LABEL_COLUMNS = 4
WIDTH = 104  # for the instructions: with the indent, the label and the quotes, a line has 120 columns
SEPARATOR = "; "


@dataclass(frozen=True)
class Comment:
    text: str


Item = Instruction | Bundle | Label | Comment


def listing_lines(items: Sequence[Item], slots: Mapping[Slot, int]) -> list[str]:
    """A label or a comment starts a line, and a branch ends one."""
    lines: list[str] = []
    label, block = "", list[Instruction]()

    def end_block() -> None:
        nonlocal label
        for text in _filled(block, slots) or ([""] if label else []):
            lines.append(f'"{(label.ljust(LABEL_COLUMNS) + text).rstrip()}\\n"')
            label = ""
        block.clear()

    for item in items:
        if isinstance(item, Comment):
            if block:
                end_block()
            lines.append(f"/* {item.text} */")
        elif isinstance(item, Label):
            end_block()
            label = f"{item.number}:"
        else:
            block += item.instructions if isinstance(item, Bundle) else [item]
            if block[-1].opcode.branches:
                end_block()
    end_block()
    return lines


def _filled(block: Sequence[Instruction], slots: Mapping[Slot, int]) -> list[str]:
    """A phrase starts a new line, unless all of it fits on the last one."""
    lines: list[str] = []
    for phrase in _phrases(block):
        texts = [each.text(slots) for each in phrase]
        if not lines or len(SEPARATOR.join([lines[-1], *texts])) > WIDTH:
            lines.append(texts.pop(0))
        for text in texts:
            if len(lines[-1] + SEPARATOR + text) > WIDTH:
                lines.append(text)
            else:
                lines[-1] += SEPARATOR + text
    return lines


def _phrases(block: Sequence[Instruction]) -> Iterator[Sequence[Instruction]]:
    """Each has some loads, then some arithmetic, and then some stores."""
    phases = [{"load": 0, None: 1, "store": 2}[each.opcode.memory] for each in block]
    starts = [at for at in range(len(block)) if at == 0 or phases[at] < phases[at - 1]]
    return (block[start:stop] for start, stop in zip(starts, [*starts[1:], len(block)], strict=False))
