"""Runs the manual's commands on the example, and follows its links."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import click
import pytest
from support.command import EXAMPLE, edgegen
from support.requirements import PROJECT, require_emulator, require_tools

from edgegen.cli import VERBS, verbs
from edgegen.options import Options

PAGES = [
    path for pattern in ("*.md", "docs/*.md", "*/README.md", "examples/*/README.md") for path in PROJECT.glob(pattern)
]
PAGES = sorted({page for page in PAGES if not page.parent.name.startswith(".")})
each_page = pytest.mark.parametrize("page", PAGES, ids=[page.relative_to(PROJECT).as_posix() for page in PAGES])


def blocks(page):
    """Each fenced block's language and text."""
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def commands(page, program):
    for language, text in blocks(page):
        if language in ("", "sh", "bash", "console"):
            lines = re.findall(rf"^(?:\$ )?(?:\.venv/bin/)?{program} (.*)", text.replace("\\\n", ""), re.MULTILINE)
            yield from (shlex.split(re.split(r" [>|] ", line)[0], comments=True) for line in lines)


def parameters(words):
    """Raises if the verb does not take these words."""
    values = getattr(verbs, words[0]).make_context("edgegen", words[1:]).params
    flags = Options.__annotations__.keys() - {"features"}  # which names a file
    Options.parse(**{name: value for name, value in values.items() if name in flags})
    return values


@each_page
@pytest.mark.filterwarnings("ignore:With no calibration")
def test_commands_work(page, tmp_path, monkeypatch):
    """One that reads a file other than the example's only has its flags checked."""
    shutil.copytree(PROJECT / "examples", tmp_path / "examples")
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    for words in commands(page, "edgegen"):
        if words[0].startswith("-") or "--help" in words:
            edgegen(*words)
            continue
        values = parameters(words)
        if all(Path(values.get(name) or ".").exists() for name in ("model", "calibration", "data", "source")):
            if words[0] == "profile" or values.get("on") not in (None, "host", "reference"):
                require_emulator()
            require_tools("cc")
            edgegen(*words)
    for language, text in blocks(page):
        if language == "python" and 'model.onnx"' in text:
            require_tools("cc")
            exec(text, {})


@each_page
def test_make_targets_exist_and_links_resolve(page):
    for words in commands(page, "make"):
        require_tools("make")
        subprocess.run(["make", "--dry-run", *words], cwd=PROJECT, check=True, capture_output=True)
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"


def test_every_flag_is_in_the_manual():
    manual = (PROJECT / "docs" / "command-line.md").read_text(encoding="utf-8")
    options = [each for verb in VERBS for each in getattr(verbs, verb).params if isinstance(each, click.Option)]
    assert [flag for each in options for flag in each.opts if not re.search(rf"`{flag}[ `]", manual)] == []
