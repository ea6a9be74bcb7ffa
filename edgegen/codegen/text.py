"""A model's own text, and its numbers, as C."""

import re
import textwrap

import numpy as np

from edgegen.graph import Array

LONGEST_QUOTE = 200


def commented(text: str) -> str:
    """`text` as printable ASCII that cannot end a comment, open one, continue a line or form a trigraph."""
    plain = re.sub(r"[^ -~]|\\", "_", text if len(text) <= LONGEST_QUOTE else f"{text[:LONGEST_QUOTE]}...")
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", plain)


def string_literal(text: str) -> str:
    """`text` in UTF-8. Octal escapes stand for all that could end the string, form a trigraph or upset an editor."""
    plain = range(ord(" "), ord("~") + 1)
    return '"' + "".join(chr(c) if c in plain and c not in b'"\\?' else f"\\{c:03o}" for c in text.encode()) + '"'


def comment(*paragraphs: str) -> str:
    lines = [line for text in paragraphs for line in textwrap.wrap(text, 112, break_on_hyphens=False)]
    return "/* " + "\n * ".join(lines) + " */"


def float_list(values: Array) -> str:
    """Literals that read back as exactly these float32 values."""
    literals = [f"{np.format_float_scientific(value, trim='0')}f" if value else "0.0f" for value in values.reshape(-1)]
    return "\n    ".join(textwrap.wrap(", ".join(literals), 112))
