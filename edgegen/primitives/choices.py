"""The ways in which one layer can be more precise than plain 16-bit arithmetic."""

from enum import Flag, auto


class Choice(Flag):
    NONE = 0

    WIDE_RESULT = auto()  # an int32
    WIDE_OPERANDS = auto()  # a sum of products reads int32, which takes several times as long
    CUT_SUM = auto()  # it is added in parts, so that its factors need not share 31 bits
    WIDE_WEIGHTS = auto()  # int32
    FINER_TABLE = auto()
    FINEST_TABLE = auto()
    HEADROOM = auto()  # MORE_HEADROOM times the range, and steps that much coarser
    ROOM = auto()  # its range takes in all challenge samples: see quantize/challenges.py
    TIGHT_RANGE = auto()  # an int32 gives its spare headroom to its smallest values
    TWO_RANGES = auto()  # a function's argument is computed twice: see quantize/two_ranges.py

    # These change what the header says of an input or an output.
    WIDE_PORT = auto()
    OUTPUT_OFFSET = auto()
    OUTPUT_SCALES = auto()  # one for each channel


MORE_HEADROOM = 4
PORT_CHOICES = Choice.WIDE_PORT | Choice.OUTPUT_OFFSET | Choice.OUTPUT_SCALES
