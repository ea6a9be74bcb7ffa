"""Runs cppcheck's MISRA C:2012 addon."""

import json
import re
from typing import NamedTuple

from support.firmware import run

# cppcheck reads no system header, and the C stops at an #error without these two of limits.h.
OPTIONS = ["--std=c99", "--platform=unix32", "-DCHAR_BIT=8", "-DINT_MAX=2147483647"]


class Finding(NamedTuple):
    rule: str
    file: str
    text: str  # of the line


def findings(source, *options):
    folder = source.parent
    # Of a line's findings that have the same words, cppcheck reports one alone. So each rule gets words of its own.
    rules = (f"{section}.{number}" for section in range(1, 23) for number in range(1, 23))
    texts = "".join(f"Rule {rule}\nBreaks rule {rule}\n" for rule in rules)
    (folder / "rules.txt").write_text(f"Appendix A Summary of guidelines\n{texts}")
    (folder / "addon.json").write_text(json.dumps({"script": "misra", "args": ["--rule-texts=rules.txt"]}))
    command = ["cppcheck", "--quiet", "--addon=addon.json", "--template={file}:{line}:{id}", *OPTIONS, *options]
    said = run(*command, source.name, folder=folder)
    lines = {path.name: path.read_text().splitlines() for path in folder.glob("*.[ch]")}
    assert re.fullmatch(r"(\w+\.[ch]:\d+:\S+\n)*", said), said
    places = (each.split(":") for each in said.split())
    return [
        Finding(id.removeprefix("misra-c2012-"), file, lines[file][int(line) - 1].strip()) for file, line, id in places
    ]
