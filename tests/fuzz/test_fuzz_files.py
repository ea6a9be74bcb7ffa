"""A damaged model or data file is refused, or is still a good file: never a traceback, a hang or half an output.

EDGEGEN_FUZZ_EXAMPLES sets how many are tried. A failure names its seed; EDGEGEN_FUZZ_SEED starts from one.
CSV files come from hypothesis, which prints the smallest one that fails.
"""

import faulthandler
import io
import os
import sys
import warnings
import zipfile
from contextlib import redirect_stderr, redirect_stdout

import numpy as np
import onnx
import pytest
import soundfile
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support.models import Net
from support.tables import csv_files

from edgegen.builds.checksums import with_checksum
from edgegen.cli import main
from edgegen.data import npz_bytes

EXAMPLES = int(os.environ.get("EDGEGEN_FUZZ_EXAMPLES", 200))
FIRST_SEED = int(os.environ.get("EDGEGEN_FUZZ_SEED", 0))
HANG_SECONDS = 300
REFUSED = 2
ODD_INTEGERS = [0, 1, 2, 3, 7, -1, -2, 100, 1 << 31, -(1 << 31), (1 << 63) - 1]
ODD_FLOATS = [0.0, -1.0, 1e-40, 3e38, np.inf, -np.inf, np.nan]
VALUES = np.random.default_rng(0).integers(0, 256, (3, 1, 4, 6))


def convolutional():
    net = Net()
    x = net.conv(net.input(1, 2, 6, 6), 2, 4, (3, 3), pads=[1] * 4, strides=[1, 1], dilations=[1, 1])
    x = net.Clip(net.BatchNormalization(x, *np.ones((4, 4))), 0.0, 6.0)
    small = net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)
    x = net.Concat(x, net.Resize(small, "", np.array([1.0, 1, 2, 2]), mode="linear"), axis=1)
    x = net.AveragePool(net.Pad(x, np.array([0, 0, 1, 1, 0, 0, 0, 0])), kernel_shape=[3, 3], strides=[3, 3])
    x = net.GlobalAveragePool(net.ConvTranspose(x, net.weights(8, 2, 2, 2), strides=[2, 2]))
    return net.model(net.Softmax(net.dense(net.Flatten(x, axis=1), 2, 3), axis=-1))


def recurrent():
    net = Net()
    x = net.Gather(net.weights(5, 4), net.input(3, 1, dtype=np.int64), axis=0)
    x = net.LSTM(x, net.weights(1, 8, 4), net.weights(1, 8, 2), hidden_size=2, direction="forward")
    x = net.LayerNormalization(net.Reshape(x, np.array([1, -1])), np.ones(6), axis=-1, epsilon=1e-5)
    return net.model(net.ArgMax(x, axis=1, keepdims=0), net.ReduceMean(x, np.array([1])))


def arithmetic():
    net = Net()
    x = net.input(1, 4, 6)
    left, right = net.Split(net.Transpose(x, perm=[0, 2, 1]), np.array([3, 3]), axis=1, outputs=2)
    scores = net.MatMul(net.LeakyRelu(left, alpha=0.1), net.Slice(x, *np.array([[0], [6], [2], [2]])))
    y = net.Where(net.Less(left, right), net.Pow(right, 2.0), net.Div(left, 3.0))
    y = net.Expand(net.Unsqueeze(net.Cast(y, to=onnx.TensorProto.FLOAT), np.array([0])), np.array([2, 1, 3, 4]))
    return net.model(
        net.Sigmoid(scores), net.Reshape(net.Tile(y, np.array([1, 1, 1, 2])), net.Shape(net.Concat(y, y, axis=3)))
    )


def data_files():
    """Good files, by name, for an input of [1, 4, 6]."""

    def written(save):
        save(file := io.BytesIO())
        return file.getvalue()

    image = Image.fromarray(VALUES[0, 0].astype(np.uint8))
    files = {
        "a.npy": written(lambda file: np.save(file, VALUES)),
        "a.npz": npz_bytes({"x": VALUES / 2, "labels": np.arange(3)}),
        "b.npz": written(lambda file: np.savez_compressed(file, x=VALUES)),
        "input_0.pb": onnx.numpy_helper.from_array(VALUES[0], "x").SerializeToString(),
        "a.wav": written(lambda file: soundfile.write(file, VALUES.reshape(-1, 4) / 256, 8000, format="WAV")),
    }
    for kind in ("png", "jpeg", "bmp", "gif", "tiff", "webp", "ppm"):
        files[f"a.{kind}"] = written(lambda file, kind=kind: image.save(file, kind))
    return files


def damaged_bytes(content, random):
    """As a bad disk, a broken download or a transfer in text mode leaves a file."""
    content = bytearray(content)
    at, length = int(random.integers(len(content))), int(random.choice([1, 2, 4, 16]))
    match random.integers(8):
        case 0:
            del content[at:]
        case 1:
            del content[at : at + length]
        case 2:
            content[at:at] = content[max(0, at - length) : at]
        case 3:
            content[at : at + length] = bytes([random.choice([0, 0x7F, 0xFF])]) * length
        case 4:
            content[at : at + length] = random.bytes(length)
        case 5:
            content = content.replace(b"\n", b"\r\n") + random.bytes(length)
        case _:
            content[at] ^= 1 << int(random.integers(8))
    return bytes(content)


def damaged_member(content, random):
    """An archive whose checksums are right, around an array that is not."""
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(file := io.BytesIO(), "w") as new:
        for name in old.namelist():
            new.writestr(name, damaged_bytes(old.read(name), random))
    return file.getvalue()


def fields(message):
    for field, value in message.ListFields():
        yield message, field
        if field.type == FieldDescriptor.TYPE_MESSAGE:
            for child in [value] if isinstance(value, Message) else value:
                yield from fields(child)


def damaged_field(content, random):
    """A model that still parses, as a faulty exporter or an edit by hand leaves it."""

    def pick(choices):
        return choices[random.integers(len(choices))]

    model = onnx.load_model_from_string(content)
    del model.graph.value_info[:]
    message, field = pick(list(fields(model)))
    value = getattr(message, field.name)
    is_list = not isinstance(value, Message | str | bytes | int | float)
    old = pick(value) if is_list else value
    if field.name == "raw_data":
        array = onnx.numpy_helper.to_array(message).copy()
        array.flat[random.integers(array.size)] = pick(ODD_FLOATS if array.dtype.kind == "f" else ODD_INTEGERS)
        message.raw_data = array.tobytes()
    elif isinstance(old, Message) or field.type == FieldDescriptor.TYPE_ENUM or random.random() < 0.2:
        if is_list:
            pick([value.remove, value.append])(old)
        else:
            message.ClearField(field.name)
    else:
        names = [getattr(node, "op_type" if field.name == "op_type" else "name") for node in model.graph.node]
        integers = ODD_INTEGERS[:8] if field.type == FieldDescriptor.TYPE_INT32 else ODD_INTEGERS
        texts = names if field.name == "op_type" else ["", "x", "c0", *(f"{name}:0" for name in names)]
        new = pick({int: integers, float: ODD_FLOATS, str: texts, bytes: [b"", b"\xff"]}[type(old)])
        if is_list:
            value[random.integers(len(value))] = new
        else:
            setattr(message, field.name, new)
    return model.SerializeToString()


EARLIER = with_checksum("/* Generated by edgegen 0.0. */")


def fault_of(folder, *arguments):
    """What is wrong with the way in which a build ended, if anything."""
    outputs = [folder / "net.c", folder / "net.h"]
    for path in outputs:
        path.write_text(EARLIER)
    before = set(folder.iterdir())
    faulthandler.dump_traceback_later(HANG_SECONDS, exit=True, file=sys.__stderr__)
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as said, warnings.catch_warnings():
            warnings.simplefilter("error", RuntimeWarning)
            main(["build", *map(str, arguments), "--name", "net", "--target", "portable", "-o", str(folder)])
    except SystemExit as end:
        kept = [path.read_text() == EARLIER for path in outputs]
        if end.code not in (0, REFUSED) or "own checks failed" in said.getvalue() or "ran out" in said.getvalue():
            return said.getvalue()
        return None if kept == [end.code == REFUSED] * 2 and set(folder.iterdir()) == before else "half an output"
    except Exception as error:
        place = pytest.ExceptionInfo.from_exception(error).traceback.filter(lambda entry: "edgegen" in entry.path.parts)
        return f"{error!r:.200} in {place[-1].path.name}:{place[-1].lineno + 1}"
    finally:
        faulthandler.cancel_dump_traceback_later()


def assert_no_faults(try_one):
    seeds = range(FIRST_SEED, FIRST_SEED + EXAMPLES // 2)
    faults = [f"seed {seed}: {fault}" for seed in seeds if (fault := try_one(np.random.default_rng(seed)))]
    assert not faults, "\n".join(faults)


def test_damaged_models(tmp_path):
    models, path = [make().SerializeToString() for make in (convolutional, recurrent, arithmetic)], tmp_path / "m.onnx"
    for content in models:
        path.write_bytes(content)
        assert fault_of(tmp_path, path) is None
        assert "net_run" in (tmp_path / "net.c").read_text()

    def try_one(random):
        damage = damaged_bytes if random.random() < 0.4 else damaged_field
        path.write_bytes(damage(models[random.integers(len(models))], random))
        return fault_of(tmp_path, path)

    assert_no_faults(try_one)


def test_damaged_data(tmp_path):
    net, files = Net(), data_files()
    onnx.save(net.model(net.Relu(net.input(1, 4, 6))), model := tmp_path / "m.onnx")

    def fault_with(name, content):
        (tmp_path / name).write_bytes(content)
        return fault_of(tmp_path, model, "--calibration", tmp_path / name, "--input-range", "0:255")

    for name, content in files.items():
        assert fault_with(name, content) is None
        assert "net_run" in (tmp_path / "net.c").read_text(), name

    def try_one(random):
        name = random.choice(list(files))
        damage = damaged_member if name.endswith(".npz") and random.random() < 0.5 else damaged_bytes
        return (fault := fault_with(name, damage(files[name], random))) and f"{name}: {fault}"

    assert_no_faults(try_one)


@given(file=csv_files(), data=st.data())
def test_damaged_csv_files(tmp_path_factory, file, data):
    content = bytearray(file.content())
    insertions = st.binary(max_size=4) | st.text('0123456789.,;|e-#" \t\r\n', max_size=4).map(str.encode)
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(0, len(content)))
        removed = data.draw(st.sampled_from([0, 1, 2, 16, len(content)]))
        content[at : at + removed] = data.draw(insertions)
    folder, net = tmp_path_factory.mktemp("csv"), Net()
    onnx.save(net.model(net.Relu(net.input(1, file.width))), folder / "m.onnx")
    (folder / "a.csv").write_bytes(content)
    assert fault_of(folder, folder / "m.onnx", "--calibration", folder / "a.csv") is None
