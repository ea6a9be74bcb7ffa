"""What `--slide` or `--stream` has made of a model."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from edgegen.graph import Tensor
from edgegen.quantize import Quantized


@dataclass(frozen=True)
class HopMisfit:
    """The hop is no multiple of a layer's stride, so from that layer on a slide computes the whole window again."""

    hop: int
    onnx_names: tuple[str, ...]
    better_hops: str  # such as "8 or 12"


@dataclass(frozen=True)
class Signal:
    quantized: Quantized  # takes one hop at each run
    # For each layer's result, which holds a few steps: the tensor with all steps, in the model of a window or a clip
    originals: Mapping[Tensor, Tensor]
    # For the results that are wholly or partly computed again at each run: how many steps, and why
    repeated: Mapping[Tensor, str] = field(default_factory=dict)
    misfit: HopMisfit | None = None
