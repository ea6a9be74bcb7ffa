"""A model's own text, and its numbers, as C."""

import re
import textwrap

import numpy as np

from edgegen.graph import Array
from edgegen.kernels import Constant, Definition
from edgegen.kernels.syntax import literal

LONGEST_QUOTE = 200
VALUES_A_LINE = 16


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
    words = list(map(literal if values.itemsize > 2 else str, values.tolist()))
    lines = (", ".join(words[start : start + VALUES_A_LINE]) for start in range(0, len(words), VALUES_A_LINE))
    head = f"static const {values.dtype}_t {definition.name}[{len(words)}] LAYER_CONSTANTS"
    return f"{head} = {{\n    " + ",\n    ".join(lines) + "\n};"
