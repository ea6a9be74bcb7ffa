"""The helpers in `runtime_c/`. Each header defines the one name that it is called after."""

import re
from functools import cache

from edgegen.kernels.common.kernel import Code
from edgegen.resources import RUNTIME

_SCAFFOLDING = re.compile(r"^#(pragma once|include .*)\n", re.MULTILINE)
_COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)


@cache
def _helpers() -> dict[str, Code]:
    texts = {path.stem: path.read_text(encoding="utf-8") for path in RUNTIME.rglob("*.h")}
    return {name: Code(name, _SCAFFOLDING.sub("", text).strip()) for name, text in texts.items()}


def identifiers(text: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"[A-Za-z_]\w*", _COMMENT.sub("", text))))


def helpers_used_by(text: str, within: str = "") -> list[Code]:
    """Each helper that `text` names, after those that it needs itself."""
    direct = [_helpers()[name] for name in identifiers(text) if name in _helpers() and name != within]
    return list(dict.fromkeys(each for code in direct for each in [*helpers_used_by(code.text, code.name), code]))
