"""No command loses a file that the user wrote or edited."""

from pathlib import Path

import numpy as np
import pytest
from support.command import edgegen, saved
from support.models import Net

from edgegen.builds.checksums import is_unedited, with_checksum, without_checksum
from edgegen.builds.packages import PACKAGES

SKETCH = Path("build/examples/SelfTest/SelfTest.ino")


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net = Net()
    return [*saved(tmp_path, net, net.dense(net.input(1, 6), 6, 4)), "--target", "portable"]


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda text: text + "int mine;\n", "was edited"),
        (lambda text: text[: len(text) // 2], "cut short"),
        (lambda text: without_checksum(text) + "\n", "older edgegen"),
        (lambda text: "bare words\n", "did not come from"),
    ],
)
@pytest.mark.parametrize("file", ["net.c", "zephyr/Kconfig"])
def test_a_changed_file_is_kept_and_fails_the_check(job, file, change, complaint):
    edgegen(*(command := ["build", *job, "--package", "zephyr"]))
    (path := Path("build", file)).write_text(change(path.read_text()))
    before = contents()
    for said in edgegen(*command, status=2), edgegen(*command, "--check", status=1):
        assert complaint in said.err and path.name in said.err
    assert contents() == before


@pytest.mark.parametrize("package", PACKAGES)
def test_every_file_has_a_checksum_that_outlives_windows_line_endings(job, package):
    command = ["build", *job, "--package", package, "--dump-ir", "--test-firmware", "--test-vectors", "samples.npz"]
    for path in map(Path, edgegen(*command, "--json").json["files"]):
        text = path.read_text()
        assert is_unedited(text), path
        path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert not edgegen(*command, "--weights", "int8").err


def test_an_example_is_written_only_if_absent_but_its_test_firmware_follows_the_build(job):
    edgegen(*(command := ["build", *job, "--package", "arduino"]))
    fresh, firmware = SKETCH.read_text(), Path("build/examples/SerialTest/net_serial.c")
    before = firmware.read_text()
    SKETCH.write_text(mine := fresh.replace("delay(1000)", "delay(5)"))
    edgegen(*command, "--check")
    assert not edgegen(*command, "--weights", "int8").err
    assert SKETCH.read_text() == mine and firmware.read_text() != before
    SKETCH.write_text(with_checksum(without_checksum(mine)))
    assert "an earlier build's example" in edgegen(*command).err
    SKETCH.unlink()
    edgegen(*command)
    assert SKETCH.read_text() == fresh


def test_one_model_does_not_take_over_the_package_of_another(job):
    edgegen("build", *job, "--package", "cmake")
    assert "CMakeLists.txt" in edgegen("build", *job, "--package", "cmake", "--name", "other", status=2).err


@pytest.mark.parametrize("file", ["logs/day1.npz", "main.c", "other.npz", "net.onnx"])
def test_run_and_report_keep_inputs_and_other_files(job, file):
    Path("logs").mkdir()
    for copy in "logs/day1.npz", "other.npz":
        Path(copy).write_bytes(Path("samples.npz").read_bytes())
    Path("main.c").write_text("int main;")
    before = contents()
    for verb in "run", "report":
        assert "would be lost" in edgegen(verb, *job, "--data", "logs", "-o", file, status=2).err
    assert contents() == before


def test_run_replaces_the_outputs_of_an_earlier_run(job, tmp_path):
    edgegen(*(command := ["run", *job, "--data", "samples.npz", "-o", "out.npz"]))
    net = Net()
    saved(tmp_path, net, net.Relu(net.input(1, 6), outputs=["other"]))
    edgegen(*command)
    assert np.load("out.npz").files == ["other"]
