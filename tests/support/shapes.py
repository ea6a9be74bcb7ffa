"""Convolutions of odd shapes. Every instruction set is tried on all of them, so add any shape that breaks a kernel."""

from support.layers import ConvCase

ODD_SHAPES = [
    ConvCase(3, 16, (9, 20), (3, 3), {"pads": [1] * 4}, "relu"),  # a first layer
    ConvCase(1, 21, (12, 9), (5, 4), {"pads": [2, 1, 2, 1], "strides": [2, 2]}, residual=True),
    ConvCase(1, 7, (90,), (41,), {"pads": [20, 17], "strides": [3]}),  # a window of adjacent rows
    ConvCase(3, 4, (9, 3), (4, 3), {"pads": [1, 0, 2, 0]}, "clip", residual=True),
    ConvCase(30, 30, (4, 40), (3, 3), {"pads": [1] * 4, "group": 30}, residual=True),  # rows are far apart
    ConvCase(2, 70, (3, 31), (1, 3), {"pads": [0, 1, 0, 1]}, residual=True),  # and so are results
    ConvCase(9, 9, (3, 30), (2, 19), {"group": 9}, "relu6"),  # a loop over taps
    ConvCase(333, 71, residual=True),  # several passes and batches
    ConvCase(50, 19),
    ConvCase(2, 2, (4, 4), (1, 1), {"pads": [2] * 4}),  # windows of padding alone
    ConvCase(2, 3, (5,), (2,), {"pads": [4, 4]}),
    ConvCase(2, 4, (2, 2), (2, 2), {"pads": [3] * 4, "dilations": [3, 3]}),  # and windows that straddle the image
    ConvCase(3, 4, (6, 1), (3, 1), {"pads": [1, 0, 1, 1], "strides": [1, 2]}),  # a signal with padding beside it
    ConvCase(6, 6, (7, 5), (7, 5), {"group": 6}),
    ConvCase(3, 12, (5, 9), (3, 3), {"pads": [1] * 4, "group": 3}, residual=True),  # several filters a channel
    ConvCase(12, 22, (4, 11), (3, 3), {"pads": [1] * 4}, "relu", residual=True),
    ConvCase(8, 36, (9,), (3,), {"group": 2}),
    ConvCase(1, 5, (150,), (64,), {"pads": [31, 32]}),  # too many patterns of padding
    ConvCase(3, 4, (20,), (33,), {"pads": [16, 16], "strides": [2]}, residual=True),
    ConvCase(24, 24, (40,), (31,), {"pads": [15, 15], "group": 24}),  # a full mask of rows
    ConvCase(6, 6, (25, 5), (25, 5), {"group": 6}),
    ConvCase(4, 4, (30,), (15,), {"group": 4}, "relu"),  # a loop over taps
    ConvCase(3, 4, (12, 12), (7, 7), {"pads": [3] * 4, "strides": [2, 2]}),  # windows start within a word
    ConvCase(2, 3, (3, 20), (2, 11), {"pads": [1, 5, 0, 5]}),
    ConvCase(48, 48, (4, 45), (3, 3), {"pads": [1] * 4, "group": 48}, residual=True),  # rows are far apart
    ConvCase(1100, 3, (2, 4), (1, 1)),  # and so are pixels
    ConvCase(5000, 7),
    ConvCase(1, 8, (4, 50), (1, 33), {"pads": [0, 16, 0, 16]}, residual=True),  # copies of the windows
    ConvCase(3, 6, (40, 5), (40, 1), {"group": 3}, "relu"),
    ConvCase(16, 16, (45,), (33,), {"pads": [16, 16], "group": 16}),
    ConvCase(2, 3, (5, 60), (3, 25), {"pads": [1, 24, 1, 24], "dilations": [1, 2], "strides": [2, 1]}),
    ConvCase(1, 6, (90,), (40,), {"pads": [20, 19]}),  # its windows at the ends are copied
    ConvCase(2, 8, (3, 40), (1, 33), {"pads": [0, 16, 0, 16]}, residual=True),  # and here all are
    ConvCase(24, 39, (5, 5), (3, 3), {"group": 3}, residual=True),  # panels within a group
    ConvCase(6, 24, (9,), (3,), {"group": 6}),  # and of several groups
    ConvCase(3, 18, (9, 9), (3, 3), {"pads": [1] * 4}),
    ConvCase(3, 85, (9, 8), (3, 3), {"pads": [2, 1, 0, 1], "strides": [1, 2]}, "relu6"),
    ConvCase(8, 70, (9, 9), (1, 1), ending="clip", residual=True),
    ConvCase(22, 67, (5, 3), (3, 3), {"pads": [1] * 4}, "relu", residual=True),
    ConvCase(6, 15, (7, 9), (2, 2), {"group": 3, "dilations": [2, 3], "pads": [3, 0, 1, 4]}),
    ConvCase(5, 1, (13,), (1,)),
    ConvCase(21, 21, (5, 11), (3, 3), {"group": 21, "pads": [1] * 4}, "relu", residual=True),
    ConvCase(5, 5, (12, 22), (11, 12), {"group": 5, "strides": [2, 2], "pads": [2, 2, 2, 2]}, residual=True),
]
