"""A model's own text, and its numbers, as C."""

import re
import string
import textwrap

import numpy as np

from edgegen.graph import Array
from edgegen.kernels import Constant, Definition
from edgegen.kernels.syntax import literal
from edgegen.kernels.vector.packing import BULK_BYTES
from edgegen.resources import render

LONGEST_QUOTE = 200
VALUES_A_LINE = 16
BYTES_A_LINE = 1000  # keeps a line of a string within the 4,095 characters that C99 promises


def commented(text: str) -> str:
    """`text` as printable ASCII that cannot end a comment, open one, continue a line or form a trigraph."""
    plain = re.sub(r"[^ -~]|\\", "_", text if len(text) <= LONGEST_QUOTE else f"{text[:LONGEST_QUOTE]}...")
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", plain)


def comment(*paragraphs: str) -> str:
    lines = [line for text in paragraphs for line in textwrap.wrap(text, 112, break_on_hyphens=False)]
    return "/* " + "\n * ".join(lines) + " */"


def float_list(values: Array) -> str:
    """Literals that read back as exactly these float32 values."""
    literals = [f"{np.format_float_scientific(value, trim='0')}f" if value else "0.0f" for value in values.reshape(-1)]
    return "\n    ".join(textwrap.wrap(", ".join(literals), 112))


def definition_text(definition: Definition) -> str:
    if not isinstance(definition, Constant):
        return definition.text
    values = definition.values
    if values.itemsize == 1 and values.nbytes >= BULK_BYTES:
        return render("bulk.c", constant=definition, lines=_string_lines(values.view(np.uint8)))
    words = list(map(literal if values.itemsize > 2 else str, values.tolist()))
    lines = (", ".join(words[start : start + VALUES_A_LINE]) for start in range(0, len(words), VALUES_A_LINE))
    head = f"static const {values.dtype}_t {definition.name}[{len(words)}] LAYER_CONSTANTS"
    return f"{head} = {{\n    " + ",\n    ".join(lines) + "\n};"


def _string_lines(data: Array) -> str:
    """String literals that hold `data`. Digits are escaped, so that none continues the escape before it."""
    plain = set(string.ascii_letters + string.punctuation) - set('"\\?/')
    spellings = np.array([chr(byte) if chr(byte) in plain else f"\\{byte:o}" for byte in range(256)], "S4")
    lines = (spellings[data[start : start + BYTES_A_LINE]].tobytes() for start in range(0, len(data), BYTES_A_LINE))
    return "\n".join(f'"{line.translate(None, bytes(1)).decode()}"' for line in lines)
