"""Reads an ONNX or .tflite file, and says what a file is when it is neither."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError, Message

from edgegen.errors import EdgegenError, printable, quoted, shell_word
from edgegen.frontend.limits import MAX_NESTING, MAX_NODES
from edgegen.frontend.ordering import subgraphs
from edgegen.frontend.quantized_ranges import with_stated_ranges
from edgegen.frontend.source import Source
from edgegen.frontend.tflite import DamagedFile, is_tflite, translate
from edgegen.options import Options

# What other files hold at a given offset, and what to do about them.
_LOOKALIKES = [
    (0, b"version https://git-lfs", "a Git LFS pointer. Fetch the model itself with `git lfs pull`"),
    (0, b"\x89HDF", "a Keras HDF5 model. Convert it with tf2onnx"),
    (0, b"PK\x03\x04", "a zip archive, such as a PyTorch or Keras checkpoint. Export the model to ONNX"),
    (4, b"ORTM", "in onnxruntime's own .ort format. Give the .onnx file that it was converted from"),
    (0, b"<!DOCTYPE", "a web page. Download the raw file"),
]
# The start of an array of bytes in C, as `xxd -i` writes it, and a program that turns that back into the bytes
_C_ARRAY = re.compile(rb"=\s*\{(\s*(0[xX][0-9a-fA-F]{1,2}|\d{1,3})\s*,){8}")
_FROM_C_ARRAY = (
    "import re, sys; text = re.sub('//.*|/[*].*?[*]/', '', open(sys.argv[1], errors='ignore').read()); "
    "numbers = max(re.findall('{([^{}]*)}', text), key=len).replace(',', ' ').split(); "
    "open(sys.argv[2], 'xb').write(bytes(int(n, 0) for n in numbers))"
)
LONGEST_PREAMBLE = 1 << 14  # bytes before the array, such as a licence


def load_model(given: Path | onnx.ModelProto, options: Options | None = None) -> Source:
    """The model with its external data read and its local functions inlined.

    Of a .tflite file, `options` choose the signature and fix the free axes.
    """
    options = options or Options()
    if isinstance(given, Path):
        if is_tflite(content := _content(given)):
            try:
                return translate(content, options)
            except DamagedFile as error:
                raise _damaged(given, "TensorFlow Lite (tflite)") from error
        given = _parsed(content, given)
    if options.signature is not None:
        raise EdgegenError("--signature is for .tflite files, and this model is ONNX. Leave it out.")
    return with_stated_ranges(_inlined(given))


def _inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    if (count := _inlined_node_count(model)) > MAX_NODES:
        raise EdgegenError(f"The model has {count:,} nodes. The limit is {MAX_NODES:,}. Export a smaller one.")
    if not model.functions:
        return model
    try:
        return onnx.inliner.inline_local_functions(model, convert_version=True)
    except (RuntimeError, onnx.checker.ValidationError) as error:
        raise EdgegenError(f"The model's local functions are not valid: {printable(str(error))}") from error


def _inlined_node_count(model: onnx.ModelProto) -> int:
    functions = {(function.domain, function.name, function.overload): function for function in model.functions}

    def count(nodes: Iterable[onnx.NodeProto], depth: int) -> int:
        if depth > MAX_NESTING:
            raise EdgegenError(
                f"The model's subgraphs and functions are recursive, or nested more than {MAX_NESTING} deep. "
                "Export it with fewer levels."
            )
        return sum(
            called((node.domain, node.op_type, node.overload), depth + 1)
            + sum(count(graph.node, depth + 1) for graph in subgraphs(node))
            for node in nodes
        )

    @cache
    def called(key: tuple[str, str, str], depth: int) -> int:
        return count(functions[key].node, depth) if key in functions else 1

    return count(model.graph.node, 0)


def _is_text(message: Message) -> bool:
    """Whether every name is UTF-8. Where one is not, protobuf gives bytes."""
    for field in message.DESCRIPTOR.fields:
        if field.type in (field.TYPE_STRING, field.TYPE_MESSAGE) and field.name not in ("doc_string", "metadata_props"):
            value = getattr(message, field.name)
            if isinstance(value, Message):
                value = [value] * message.HasField(field.name)
            for each in [value] if isinstance(value, str | bytes) else value:
                if isinstance(each, bytes) or (isinstance(each, Message) and not _is_text(each)):
                    return False
    return True


def _damaged(path: Path, kind: str) -> EdgegenError:
    return EdgegenError(
        f"{quoted(path)} is not a valid {kind} model: it is truncated or damaged. Export or download it again."
    )


def _content(path: Path) -> bytes:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise EdgegenError(
            f"Cannot read {quoted(path)}: {error.strerror}. Give the path of an .onnx or .tflite file."
        ) from error
    if not content:
        raise EdgegenError(f"{quoted(path)} is empty. Export or download the model again.")
    for offset, magic, explanation in _LOOKALIKES:
        if content.startswith(magic, offset):
            raise EdgegenError(f"{quoted(path)} is not ONNX but {explanation}.")
    if b"\0" not in (start := content[:LONGEST_PREAMBLE]) and _C_ARRAY.search(start):
        raise EdgegenError(
            f"{quoted(path)} is C source, which holds the model as an array of bytes. Turn it back into a file with:\n"
            f'python -c "{_FROM_C_ARRAY}" {shell_word(str(path))} from_array.tflite'
        )
    return content


def _parsed(content: bytes, path: Path) -> onnx.ModelProto:
    damaged = _damaged(path, "TensorFlow Lite (tflite)" if path.suffix.lower() == ".tflite" else "ONNX")
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError as error:
        raise damaged from error
    if not model.graph.output or not model.opset_import or not _is_text(model):
        raise damaged
    try:
        # onnx itself refuses a location outside this folder.
        onnx.load_external_data_for_model(model, str(path.absolute().parent))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise EdgegenError(
            f"Cannot read the external data of {quoted(path)}: {printable(str(error))} "
            "Keep the weights' file in the model's own folder."
        ) from error
    return model
