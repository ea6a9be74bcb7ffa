"""A model's own text, and its numbers, as C."""

import re
import textwrap

import numpy as np

from edgegen.graph import Array

LONGEST_QUOTE = 200
COLUMNS = 120
_BREAKS = re.compile(r"[(\[]|[)\]]|(?<=[,;]) | (?=(?:&&|\|\||[-+?:]|>>) )|(?<=\)) (?=\w)")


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


def wrapped(code: str) -> str:
    """`code` with its long statements broken. Directives, strings and comments stay as they are."""
    return re.sub(rf"^[^\n]{{{COLUMNS + 1},}}", lambda line: _broken(line[0]), code, flags=re.MULTILINE)


def _broken(line: str) -> str:
    """Each break is in the second half of a line, within as few brackets as it can be."""
    if re.search(r'^\s*\* |/\*|["#\\]', line):
        return line
    indent, lines = " " * (len(line) - len(line.lstrip()) + 4), []
    while len(line) > COLUMNS:
        depth, places = 0, []
        for match in _BREAKS.finditer(line, 0, 2 * COLUMNS):
            depth += (match[0] in "([") - (match[0] in ")]")
            if match[0] == " " and COLUMNS // 2 <= match.start() <= COLUMNS:
                places.append((-depth, match.start()))
        if not places:
            break
        _, at = max(places)
        lines.append(line[:at])
        line = indent + line[at + 1 :]
    return "\n".join([*lines, line])


def float_list(values: Array) -> str:
    """Literals that read back as exactly these float32 values."""
    literals = [f"{np.format_float_scientific(value, trim='0')}f" if value else "0.0f" for value in values.reshape(-1)]
    return "\n    ".join(textwrap.wrap(", ".join(literals), 112))
