"""The layers' constants and functions, with an #if around whatever differs between instruction sets."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile

from edgegen.codegen.text import comment, commented, definition_text
from edgegen.graph import Node
from edgegen.graph.arrays import shape_text
from edgegen.graph.printer import operation_text
from edgegen.kernels import Constant, Definition, InstructionSet, Lowered

Sets = tuple[InstructionSet, ...]


def layer_sections(layers: Sequence[Lowered], sets: Sets) -> Iterator[str]:
    written: dict[InstructionSet, set[Definition]] = {each: set() for each in sets}
    for layer in layers:
        fresh = {each: [d for d in layer.definitions(each) if d not in written[each]] for each in sets}
        for each in sets:
            written[each].update(fresh[each])
        blocks = (_guarded(users, sets, definitions) for users, definitions in _by_users(fresh).items())
        yield "\n".join([_heading(layer.index, layer.layer.node), "\n\n".join(blocks)])


def _heading(index: int, node: Node) -> str:
    shapes = ", ".join(shape_text(tensor.shape) for tensor in node.inputs)
    return comment(
        f"Layer {index}: {commented(operation_text(node))}, {shapes} -> {shape_text(node.output.shape)}",
        f"Result: {node.output.format}",
        f"ONNX: {', '.join(map(commented, node.origins))}",
    )


def _by_users(fresh: dict[InstructionSet, list[Definition]]) -> dict[Sets, list[Definition]]:
    """The definitions grouped by the instruction sets that use them, in an order that suits each."""
    groups: dict[Sets, list[Definition]] = defaultdict(list)
    code = {each: [d for d in definitions if not isinstance(d, Constant)] for each, definitions in fresh.items()}
    for constant in dict.fromkeys(d for definitions in fresh.values() for d in definitions if isinstance(d, Constant)):
        groups[tuple(each for each in fresh if constant in fresh[each])].append(constant)
    groups = defaultdict(list, sorted(groups.items(), key=lambda group: -len(group[0])))
    same_everywhere = all(len(users) == len(fresh) for users in groups)
    common = list(takewhile(lambda row: same_everywhere and len(set(row)) == 1, zip(*code.values(), strict=False)))
    groups[tuple(fresh)] += [row[0] for row in common]
    for rest in dict.fromkeys(tuple(definitions[len(common) :]) for definitions in code.values()):
        users = tuple(each for each in fresh if tuple(code[each][len(common) :]) == rest)
        groups[users] = [*groups.pop(users, []), *rest]
    return {users: definitions for users, definitions in groups.items() if definitions}


def _guarded(users: Sets, sets: Sets, definitions: Sequence[Definition]) -> str:
    text = "\n\n".join(map(definition_text, definitions))
    condition = " || ".join(f"KERNELS == KERNELS_{each.name}" for each in users)
    return text if users == sets else f"#if {condition}\n{text}\n#endif"
