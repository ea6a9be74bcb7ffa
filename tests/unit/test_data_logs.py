"""A logger's CSV files, with a row a step, are cut into a model's windows or hops."""

from datetime import datetime, timedelta

import numpy as np
import pytest
from support.command import edgegen, saved
from support.models import Net
from support.samples import load, refusal

STEPS = np.random.default_rng(0).normal(0, 3, (45, 3)).round(3)
WINDOWS = np.float32(STEPS[:40]).reshape(2, 20, 3)
CHANNELS_FIRST, CHANNELS_LAST, FLAT = (1, 3, 20), (1, 20, 3), (1, 60)


def log(header="time,x,y,z,label", row="{i},{x},{y},{z},walk", steps=STEPS):
    lines = (
        row.format(i=i, x=x, y=y, z=z, timer=i * 2000 % 65536, half="up" if i < 30 else "down")
        for i, (x, y, z) in enumerate(steps)
    )
    return "\n".join([header, *lines, ""]).lstrip("\n")


def written(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.mark.parametrize(
    ("shape", "wanted"),
    [
        (CHANNELS_LAST, WINDOWS),
        (CHANNELS_FIRST, WINDOWS.swapaxes(1, 2)),
        ((1, 3, 1, 20), WINDOWS.swapaxes(1, 2)),
        ((1, 20, 3, 1), WINDOWS),
        ((20, 1, 3), WINDOWS),
        (FLAT, WINDOWS),
    ],
)
def test_windows_take_the_layout_of_the_input(tmp_path, shape, wanted):
    samples = load(written(tmp_path / "a.csv", log()), shape)
    np.testing.assert_array_equal(samples.inputs[0], wanted.reshape(2, *shape))
    assert samples.labels.tolist() == ["walk", "walk"]
    assert "the shorter rest was left out" in samples.notes[-1]


LABELLED = {
    "tabs": log().replace(",", "\t"),
    "spaces": log().replace(",", " "),
    "decimal commas": log("Zeit;x;y;z;Tätigkeit").replace(",", ";").replace(".", ",").encode("cp1252"),
    "spaces and decimal commas": log().replace(",", " ").replace(".", ","),
    "numbered channels": log("time,1,2,3,", "{i},{x},{y},{z},walk"),
    "a serial number for a title": "00123456\n" + log(),
    "rows that end in a semicolon": log("", "walk,{i},{x},{y},{z};"),
    "a byte of a note that looks like a bar": log("t,x,y,z,label,note", "{i},{x},{y},{z},walk,ポ").encode("shift_jis"),
    "utf-16": log().replace("\n", "\r\n").encode("utf-16"),
    "settings": log("Board 7\nRange,2,g\nOffsets,3,-1,2\n\ntime,x,y,z,label\ns,g,g,g,"),
    "pandas": log(",t,x,y,z,label", "{i},{i}.5,{x},{y},{z},walk"),
    "label first": log("label,t,x,y,z", "walk,{i},{x},{y},{z}"),
    "time last": log("x,y,z,label,t_ms", "{x},{y},{z},walk,{i}"),
    "two clocks": log("time,seconds_elapsed,x,y,z,label", "17000000{i:02},{i},{x},{y},{z},walk"),
    "dates": log("when,x,y,z,state", "2024-05-01T10:00:{i:02}Z,{x},{y},{z},walk"),
    "no header, and a timer that wraps": log("", "{timer},{x},{y},{z},walk"),
    "other text": log("time,x,y,z,activity,subject", "{i},{x},{y},{z},walk,first"),
    "serial monitor": log("", "10:00:{i:02}.250 -> {x},{y},{z},walk"),
    "switched off": log() + "45,1.2",
    "switched off after a comma": log() + "45,1.2,3.4,",
    "switched off after a sign": log() + "45,1.2,3.4,-",
    "joined in the middle of a row": ".25,3.5\n" + log("", "{x},{y},{z},walk"),
    "PlatformIO": log("", "10:00:{i:02}.250 > {x},{y},{z},walk"),
    "Tera Term": log("", "[2024-05-01 10:00:{i:02}.250] {x},{y},{z},walk"),
    "printed tuples": log("", "({x}, {y}, {z}, walk)").replace("\n", "\r\n"),
    "a tag before the time": log("", "$IMU,{i},{x},{y},{z},walk"),
    "a record's number after the date": log("when,record,x,y,z,label", "2024-05-01,{i},{x},{y},{z},walk"),
    "named values": log("Board 7 is ready", "ms:{i},ax:{x},ay:{y},az:{z},label:walk"),
    "named values, cut at both ends": "y=2 z=3\n" + log("", "x={x} y={y} z={z} label=walk") + "x=1 y",
    "room that was reserved on a card": log() + "\0" * 4000,
    "footer": log() + "End of log\n",
}


@pytest.mark.parametrize("shape", [CHANNELS_LAST, FLAT])
@pytest.mark.parametrize("content", LABELLED.values(), ids=LABELLED)
def test_however_it_is_written_a_log_gives_the_same_windows(tmp_path, content, shape):
    samples = load(written(tmp_path / "a.csv", content), shape)
    np.testing.assert_array_equal(samples.inputs[0], WINDOWS.reshape(2, *shape))
    assert samples.labels.tolist() == ["walk", "walk"]


@pytest.mark.parametrize(
    ("heading", "cell", "labels"),
    [
        ("label", "{half}", ["up", ""]),
        ("activity", "2", [2, 2]),
        ("gesture", "none", ["none", "none"]),
        ("quality", "average", ["average", "average"]),
    ],
)
def test_a_window_has_the_label_that_all_its_steps_have(tmp_path, heading, cell, labels):
    path = written(tmp_path / "a.csv", log(f"time,x,y,z,{heading}", "{i},{x},{y},{z}," + cell))
    assert load(path, FLAT).labels.tolist() == labels


@pytest.mark.parametrize("heading", ["time_of_flight", "activity", "t"])
def test_a_channel_may_be_headed_like_a_time_or_a_label(tmp_path, heading):
    path = written(tmp_path / "a.csv", log(f"time,x,{heading},z", "{i},{x},{y},{z}"))
    np.testing.assert_array_equal(load(path, CHANNELS_LAST).inputs[0][:, 0], WINDOWS)


def test_inputs_share_the_channels_out(tmp_path):
    first, second = load(written(tmp_path / "a.csv", log()), {"a": (1, 2, 20), "b": (1, 20)}).inputs
    np.testing.assert_array_equal(first[:, 0], WINDOWS[..., :2].swapaxes(1, 2))
    np.testing.assert_array_equal(second[:, 0], WINDOWS[..., 2])


def test_a_window_never_spans_two_files(tmp_path):
    for name, steps in (("1", STEPS[:35]), ("2", STEPS[:19]), ("3", STEPS[20:])):
        written(tmp_path / f"{name}.csv", log(steps=steps))
    samples = load(tmp_path, CHANNELS_LAST)
    np.testing.assert_array_equal(samples.inputs[0][:, 0], WINDOWS)
    assert "2.csv': left out, since it has too few steps" in " ".join(samples.notes)


@pytest.mark.parametrize(
    ("content", "shape", "doubt"),
    [
        (log("", "{x},{y},{z}"), CHANNELS_LAST, "If a row is a whole sample, it needs 60 values"),
        (log(), FLAT, "all of a step's channels before the next step's"),
        (log("", "{i},{x},{y},{z}"), (1, 20, 4), "column 1 rises as a time does"),
        (log("time,x,y,z", "{i},{x},{y},{z}"), (1, 4), "taken for one of the model's values"),
        (log("time,x,y,label", "{i},{x},{y},1"), (1, 4), "could be one step of a log"),
    ],
)
def test_a_file_that_could_be_read_in_two_ways_is_told_of(tmp_path, content, shape, doubt):
    assert doubt in " ".join(load(written(tmp_path / "a.csv", content), shape).notes)


def test_a_row_that_has_all_values_of_a_sample_is_one(tmp_path):
    samples = load(written(tmp_path / "a.csv", log(row="{i},{x},{y},{z},{half}")), (1, 3))
    np.testing.assert_array_equal(samples.inputs[0][:, 0], np.float32(STEPS))
    assert samples.labels.tolist() == ["up"] * 30 + ["down"] * 15


@pytest.mark.parametrize(
    ("content", "shape", "cause"),
    [
        (log(), (1, 50, 3), "a log of at least 50 steps"),
        (log(), (1, 20, 4), "have 3 channels: column 2 ('x'), column 3 ('y'), column 4 ('z')"),
        (log(), (1, 20, 2), "have 3 channels"),
        (log(), (1, 3, 3), "on axis 1 or on axis 2"),
        (log("", "x:{x},y:{y},z:{z}").replace("\nx:", "\ny:", 1), CHANNELS_LAST, "on line 2, column 1"),
        (log().replace("\n7,", "\n7,,", 1), CHANNELS_LAST, "line 9"),
        (log().replace("\n7,", "\n7,1.5\n7,", 1), CHANNELS_LAST, "line 9, column 3, which is a missing value"),
    ],
)
def test_a_log_that_does_not_fit_is_refused_with_the_cause(tmp_path, content, shape, cause):
    assert cause in refusal(written(tmp_path / "a.csv", content), shape)


def test_logs_that_fill_a_flat_input_in_different_ways_are_refused(tmp_path):
    written(tmp_path / "1.csv", log())
    written(tmp_path / "2.csv", log("", "{i},{x},{y},walk"))
    assert "differ in their number of channels" in refusal(tmp_path, FLAT)


def timed(times, header="time,x,y,z"):
    return "\n".join([header, *(f"{time},{x},{y},{z}" for time, (x, y, z) in zip(times, STEPS, strict=True))])


def paused(spell):
    """The first 23 rows are 10 ms apart, and so are the others, which come a minute later."""
    return timed(spell(0.01 * i + 60 * (i >= 23)) for i in range(45))


NOON = datetime(2024, 5, 1, 12)
TWO_RECORDINGS = {
    "a repeated header": log(steps=STEPS[:23]) + log(steps=STEPS[23:]),
    "and no times": "".join(log("x,y,z", "{x},{y},{z}", steps) for steps in (STEPS[:23], STEPS[23:])),
    "and titles": "".join(log("Board 7\nx,y,z\ng,g,g", "{x},{y},{z}", steps) for steps in (STEPS[:23], STEPS[23:])),
    "numpy's header": "".join(log("# x y z", "{x} {y} {z}", steps) for steps in (STEPS[:23], STEPS[23:])),
    "seconds": paused(lambda t: f"{t:.2f}"),
    "decimal commas": paused(lambda t: f"{t:.2f}").replace(",", ";").replace(".", ","),
    "units": paused(lambda t: f"{1000 * t:.0f} ms"),
    "thousands": paused(lambda t: f'"{10_000 * t + 900:,.0f}"'),
    "no header": paused(lambda t: round(1000 * t)).partition("\n")[2],
    "ISO dates": paused(lambda t: (NOON + timedelta(seconds=t)).isoformat(timespec="milliseconds") + "Z"),
    "other dates": paused(lambda t: (NOON + timedelta(seconds=t)).strftime("%d/%m/%Y %H:%M:%S.%f")),
    "a timer that starts again": timed(10 * (i % 23) for i in range(45)),
}


@pytest.mark.parametrize("content", TWO_RECORDINGS.values(), ids=TWO_RECORDINGS)
def test_a_window_never_spans_two_recordings_in_one_file(tmp_path, content):
    samples = load(written(tmp_path / "a.csv", content), CHANNELS_LAST)
    np.testing.assert_array_equal(samples.inputs[0][:, 0], np.float32([STEPS[:20], STEPS[23:43]]))
    assert samples.starts == [0, 1] and "a new recording starts" in " ".join(samples.notes)


@pytest.mark.parametrize(
    "times",
    [
        [10 * i + 20 * (i > 7) for i in range(45)],  # two readings were dropped
        [i // 10 for i in range(45)],  # the clock is coarser than the steps
        [(2**32 - 100 + 10 * i) % 2**32 for i in range(45)],
        [f"{(23 + (3590 + i) // 3600) % 24}:{(3590 + i) // 60 % 60:02}:{(50 + i) % 60:02}" for i in range(45)],
    ],
)
def test_a_hiccup_or_a_clock_that_wraps_is_no_gap(tmp_path, times):
    samples = load(written(tmp_path / "a.csv", timed(times)), CHANNELS_LAST)
    np.testing.assert_array_equal(samples.inputs[0][:, 0], WINDOWS)
    assert samples.starts == [0]


def test_a_log_that_runs_backwards_or_keeps_pausing_is_refused(tmp_path):
    assert "oldest row first" in refusal(written(tmp_path / "a.csv", timed(range(45, 0, -1))), CHANNELS_LAST)
    pausing = timed(i + 100 * (i // 15) for i in range(45))
    assert "15 rows of 3 values without a pause" in refusal(written(tmp_path / "a.csv", pausing), CHANNELS_LAST)


def test_rows_are_recordings_only_for_a_model_with_state(tmp_path):
    path = written(tmp_path / "a.csv", TWO_RECORDINGS["seconds"])
    assert load(path, (1, 3)).starts == [0]
    assert load(path, {"x": (1, 3), "h": (1, 3)}, state=["h"]).starts == [0, 23]


@pytest.mark.parametrize(("steps", "starts"), [(4, [0, 4, 8]), (1, [0])])
def test_each_file_is_a_recording_unless_each_is_one_step(tmp_path, steps, starts):
    for number in range(3):
        np.save(tmp_path / f"{number}.npy", STEPS[:steps])
    assert load(tmp_path, {"x": (1, 3), "h": (1, 3)}, state=["h"]).starts == starts


def test_the_channels_of_a_later_log_go_by_their_headings(tmp_path):
    calibration = load(written(tmp_path / "a.csv", log()), FLAT)
    path = written(tmp_path / "b.csv", log("z,temperature,X,time,y", "{z},21.5,{x},{i},{y}"))
    np.testing.assert_array_equal(load(path, FLAT, calibration=calibration).inputs[0], WINDOWS.reshape(2, *FLAT))


def outputs(folder, *arguments):
    edgegen("run", *arguments, "--target=portable", "-o", folder / "out.npz")
    with np.load(folder / "out.npz") as arrays:
        return arrays["y"]


@pytest.mark.parametrize(("shape", "slide"), [(CHANNELS_FIRST, "2:5"), (CHANNELS_LAST, "1:5"), (FLAT, "1:15")])
def test_hops_from_a_log_end_in_its_windows(tmp_path, shape, slide):
    net, path = Net(), written(tmp_path / "a.csv", log())
    model = saved(tmp_path, net, net.Identity(net.dense(net.Flatten(net.input(*shape)), 60, 4), outputs=["y"]))[0]
    job = [model, "--calibration", path, "--data", path]
    np.testing.assert_array_equal(outputs(tmp_path, *job, "--slide", slide)[[3, 7]], outputs(tmp_path, *job))


def test_slide_names_the_axis_of_time_in_a_square_input(tmp_path):
    net, path = Net(), written(tmp_path / "a.csv", log())
    model = saved(tmp_path, net, net.Neg(net.input(1, 3, 3), outputs=["y"]))[0]
    y = outputs(tmp_path, model, "--calibration", path, "--data", path, "--slide", "2:3")
    np.testing.assert_allclose(y, -STEPS.reshape(15, 3, 3).swapaxes(1, 2), atol=0.01)


def test_verify_counts_no_sliding_window_that_spans_two_files_or_two_labels(tmp_path):
    net, logs = Net(), tmp_path / "logs"
    model = saved(tmp_path, net, net.dense(net.Flatten(net.input(*CHANNELS_LAST)), 60, 2))[0]
    written(logs / "1.csv", log(row="{i},{x},{y},{z},down"))
    written(logs / "2.csv", log(row="{i},{x},{y},{z},{half}"))
    result = edgegen("verify", model, "--calibration", logs, "--data", logs, "--slide=1:5", "--on=reference", "--json")
    # Each file has six windows. Of the second file's, three end before the label changes.
    assert (result.json["samples"], result.json["labelled_samples"]) == (18, 9)
    assert result.json["sqnr_db"] > 50


def test_a_stream_takes_the_logs_one_after_another(tmp_path):
    net, logs = Net(), tmp_path / "logs"
    model = saved(tmp_path, net, net.Neg(net.input(*CHANNELS_FIRST), outputs=["y"]))[0]
    written(logs / "1.csv", log(steps=STEPS[:23]))
    written(logs / "2.csv", log(steps=STEPS[20:]))
    y = outputs(tmp_path, model, "--calibration", logs, "--data", logs, "--stream", "2:5", "--input-range=-12:12")
    np.testing.assert_allclose(y, -STEPS.reshape(9, 5, 3).swapaxes(1, 2), atol=0.01)
