"""Sizes beyond which a model is refused before anything is allocated. All lie well above real use."""

MAX_TENSOR_ELEMENTS = 1 << 27
MAX_NODES = 100_000
MAX_NESTING = 16
