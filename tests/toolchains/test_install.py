"""Installs the project as a user would, and uses it away from the checkout."""

import os
import subprocess
import sys
import venv

import pytest
from support.command import EXAMPLE
from support.requirements import PROJECT, require, require_tools


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds an empty virtual environment."""
    require_tools("cc")
    folder = tmp_path_factory.mktemp("install") / "d\u00e9j\u00e0 vu"
    venv.create(folder)
    return folder


def run(folder, *command):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_works(folder, source):
    scripts = folder / ("Scripts" if os.name == "nt" else "bin")
    pip = [sys.executable, "-m", "pip", "--python", folder]
    if source == "wheel":
        run(
            folder, sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, PROJECT
        )  # by way of the source archive
        (requirement,) = folder.glob("*.whl")
    else:
        require((PROJECT / ".git").exists(), "this is not a git checkout")
        requirement = f"git+{PROJECT.as_uri()}"
    run(folder, *pip, "uninstall", "--yes", "edgegen")
    run(folder, *pip, "install", "--no-compile", requirement)
    job = [EXAMPLE / "model.onnx", "--calibration", EXAMPLE / "calibration.npz"]
    run(folder, scripts / "edgegen", "build", *job, "-o", source)
    assert "bit-exact    yes" in run(folder, scripts / "edgegen", "verify", *job, "--source", source)
    run(folder, scripts / "edgegen", "report", *job, "-o", f"{source}.html")
    assert "Arena" in (folder / f"{source}.html").read_text(encoding="utf-8")
