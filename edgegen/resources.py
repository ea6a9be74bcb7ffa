"""Finds `templates/` and `runtime_c/`, and renders templates."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import jinja2

_PACKAGE = Path(__file__).parent
# A wheel carries both folders inside the package; a checkout has them beside it.
_ROOT = _PACKAGE if (_PACKAGE / "templates").is_dir() else _PACKAGE.parent
TEMPLATES, RUNTIME = _ROOT / "templates", _ROOT / "runtime_c"
CMAKE_DIRECTORY = _PACKAGE / "cmake"

Function = TypeVar("Function", bound=Callable[..., str])


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        autoescape=jinja2.select_autoescape(["html.j2", "svg.j2"]),
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )


def template_function(function: Function) -> Function:
    """A decorator that lets every template call the function by its name."""
    _environment().globals[function.__name__] = function
    return function


def render(template: str, /, **values: Any) -> str:
    """The text of templates/`template`.j2, without a final line break."""
    return _environment().get_template(f"{template}.j2").render(values).rstrip("\n")
