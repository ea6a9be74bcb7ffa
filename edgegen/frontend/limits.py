"""What a model may be at most. Beyond that it is refused before anything is allocated. All lie well above real use."""

OLDEST_OPSET, NEWEST_OPSET = 7, 29
MAX_TENSOR_ELEMENTS = 1 << 27
MAX_NODES = 100_000  # with local functions inlined
MAX_NESTING = 16  # of subgraphs, and of local functions
MAX_TRIPS = 100_000
MAX_UNROLLED_TRIPS = 512
