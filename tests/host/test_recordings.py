"""Each recording starts from a fresh state, and no window spans two."""

import tracemalloc

import numpy as np
import pytest
from support.command import edgegen, saved
from support.models import Net

from edgegen import compile

STEPS = np.random.default_rng(0).normal(0, 1, (96, 2)).round(3)
RECORDINGS = [STEPS[:40], STEPS[40:44], STEPS[44:]]  # the second is shorter than a window


def with_state(net):
    total = net.Add(net.Mul(net.input(1, 2, name="h"), 0.9), net.input(1, 2), outputs=["next"])
    return [net.Neg(total, outputs=["y"]), total], ["--state", "next=h"]


def sliding(net):
    y = net.dense(net.Flatten(net.conv(net.input(1, 2, 16), 2, 3, (3,))), 42, 2)
    return [net.Neg(y, outputs=["y"])], ["--slide", "2:4"]


def streamed(net):
    y = net.conv(net.input(1, 2, 16), 2, 3, (7,), pads=[3, 3])
    return [net.Neg(y, outputs=["y"])], ["--stream", "2:2"]


def log(steps):
    return "a,b\n" + "".join(f"{a},{b}\n" for a, b in steps)


@pytest.mark.parametrize("make", [with_state, sliding, streamed])
def test_recordings_give_together_what_each_gives_alone(tmp_path, make):
    outputs, options = make(net := Net())
    (tmp_path / "logs").mkdir()
    for number, steps in enumerate(RECORDINGS):
        (tmp_path / f"logs/{number}.csv").write_text(log(steps))
    (tmp_path / "joined.csv").write_text("".join(map(log, RECORDINGS)))
    job = [saved(tmp_path, net, *outputs)[0], "--calibration", tmp_path / "logs", *options, "--target", "portable"]

    def run(data, on="reference"):
        edgegen("run", *job, "--data", tmp_path / data, "--on", on, "-o", tmp_path / "out.npz")
        return np.load(tmp_path / "out.npz")["y"]

    alone = np.concatenate([run(f"logs/{number}.csv") for number in range(3)])
    np.testing.assert_array_equal(run("joined.csv"), alone)
    np.testing.assert_array_equal(run("logs", "host"), alone)
    data = ["--data", tmp_path / "logs", "--layers", "--json"]
    result = edgegen("verify", *job, *data).json
    assert result["bit_exact"] and result["sqnr_db"] > 60
    assert edgegen("verify", *job, *data, "--on", "reference", "--expected", tmp_path / "out.npz").json["sqnr_db"] > 120


def test_verify_refuses_recordings_that_are_all_shorter_than_a_window(tmp_path):
    outputs, options = sliding(net := Net())
    (tmp_path / "short.csv").write_text(log(STEPS[:12]) * 5)
    said = edgegen("verify", *saved(tmp_path, net, *outputs), *options, "--data", tmp_path / "short.csv", status=2)
    assert "longest recording has 3 hops" in said.err


def test_calibration_starts_each_recording_from_a_fresh_state(tmp_path):
    outputs, _ = with_state(net := Net())
    (tmp_path / "a.csv").write_text("".join(map(log, RECORDINGS)))
    network = compile(net.model(*outputs), calibration=tmp_path / "a.csv", state="next=h")
    (state,) = network._build.compilation.chosen.calibrated.recording.state
    assert np.flatnonzero(~state.any(axis=(1, 2))).tolist() == [0, 40, 44]


def test_verify_never_holds_all_windows_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr("edgegen.signals.wholes.VALUES_PER_BATCH", 1 << 16)
    net = Net()
    job = saved(tmp_path, net, net.ReduceMax(net.input(1, 1, 16_000)))
    np.save(tmp_path / "signal.npy", np.random.default_rng(0).normal(0, 1, (1, 1, 32_000)))
    tracemalloc.start()
    edgegen("verify", *job, "--slide", "2:16", "--data", tmp_path / "signal.npy", "--on", "reference")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1000 * 16_000 * 4 / 2  # half of what the 1,000 windows take
