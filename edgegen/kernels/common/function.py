"""The C function around a kernel's body."""

from edgegen.graph import Tensor
from edgegen.kernels.common.kernel import Code, Layer, Packing
from edgegen.kernels.common.runtime import identifiers
from edgegen.kernels.common.syntax import element_type
from edgegen.resources import render


def pointers_of(layer: Layer) -> dict[str, Tensor]:
    """The tensors that a layer's function takes, by the names of its parameters."""
    return {**{f"x{index}": x for index, x in enumerate(layer.operands) if x.value is None}, "y": layer.result}


def layer_function(layer: Layer, body: str, has_scratch: bool, packing: Packing | None = None) -> Code:
    """With `packing`, the function takes a pointer to the like of each of its arrays."""
    named = identifiers(body)
    unused = [name for name in _parameters(layer, has_scratch, packing) if name not in named]
    signature = layer_signature(layer, has_scratch, packing)
    return Code(layer.name, render("kernels/layer.c", signature=signature, unused=unused, body=body))


def layer_signature(layer: Layer, has_scratch: bool, packing: Packing | None = None) -> str:
    parameters = (c_type + name for name, c_type in _parameters(layer, has_scratch, packing).items())
    return f"static {'ALWAYS_INLINE' if layer.panel else 'LAYER_CODE'} void {layer.name}({', '.join(parameters)})"


def _parameters(layer: Layer, has_scratch: bool, packing: Packing | None) -> dict[str, str]:
    """The C type of each."""
    types = {name: f"const {element_type(x.format)} *" for name, x in pointers_of(layer).items()}
    if layer.node.access.asks_for_rows:
        types = {"read": "row_reader *", "context": "void *"}
    types["y"] = f"{element_type(layer.result.format)} *"
    if has_scratch:
        types["scratch"] = "int16_t *"
    if packing:
        arrays = [("weights", packing.weights), *packing.by_filter]
        types |= {name: f"const {array.values.dtype}_t *" for name, array in arrays}
    if layer.staging_bytes:
        types["staging"] = "void *"
    if layer.counts_visits:
        types["visit"] = "int "
    if layer.by_rows:
        types |= {"first": "int ", "last": "int "}
    return types
