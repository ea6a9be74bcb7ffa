"""What an elementwise layer's function in assembly reads and writes, on any instruction set."""

from collections.abc import Mapping, Sequence

from edgegen.graph import Array, Tensor
from edgegen.kernels.arm.assembler import DoesNotFit
from edgegen.kernels.arm.opcodes import LOADS
from edgegen.kernels.common.kernel import Code, Constant, Kernel, Layer
from edgegen.kernels.common.loops import Nest, strides_of


class ElementwiseLoop:
    """The function computes the two innermost loops of the layer, and C loops around its call.

    Each operand and each of `constants` that varies is read through a pointer of its name. `table` is one more.
    """

    def __init__(self, layer: Layer, constants: Mapping[str, Array], table: Constant | None) -> None:
        varying, shape = {role: array for role, array in constants.items() if array.ndim}, layer.result.shape
        tensors = {**{f"x{index}": x for index, x in enumerate(layer.operands)}, "y": layer.result}
        self._constants = {role: layer.constant(role, array) for role, array in varying.items()}
        self._dtypes = {name: x.format.dtype for name, x in tensors.items()}
        self._dtypes |= {role: each.values.dtype.name for role, each in self._constants.items()}
        if not set(self._dtypes.values()) <= set(LOADS):
            raise DoesNotFit
        arrays: dict[str, Tensor | Array] = {**tensors, **varying}
        self._nest = Nest.over(shape, {n: strides_of(a, len(shape)) for n, a in arrays.items()}, by_rows=layer.by_rows)
        self._constants |= {"table": table} if table else {}
        self._pointer_names = [*arrays, "table"] if table else [*arrays]

    @property
    def length_unit(self) -> int:
        """The innermost loop's length is always a multiple of this, however many rows a call gets."""
        nest = self._nest
        return nest.counts[-1] if len(nest.counts) > 1 else nest.counts[-1] // (nest.rows or 1)

    def _kernel_calling(self, function: Code, counts: Sequence[str]) -> Kernel:
        """`function` takes the pointers, and then `counts`."""
        outer, arguments = self._nest.outer().outer(), []
        for name in self._pointer_names:
            array = self._constants[name].name if name in self._constants else name
            arguments.append(array if name == "table" else outer.address(name, called=array))
        call = f"{function.name}({', '.join([*arguments, *counts])});"
        return Kernel(outer.around([call]), (*self._constants.values(), function))
