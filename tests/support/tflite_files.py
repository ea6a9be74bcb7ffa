"""Writes .tflite files, and runs them in LiteRT."""

from dataclasses import dataclass
from importlib.util import find_spec

import flatbuffers
import numpy as np
import tflite
from flatbuffers import flexbuffers

from support.requirements import require


@dataclass(eq=False)
class Stored:
    name: str
    shape: tuple
    type: str = "float32"
    value: np.ndarray | None = None
    scale: object = None
    zero: object = 0
    axis: int = 0
    is_variable: bool = False
    free: tuple = ()  # axes
    sparsity: dict | None = None  # `order`, `blocked`, and `levels` of a size or of segments and indices


class Subgraph:
    """The first is the model, and holds the others. A numpy array as an operand is a constant."""

    def __init__(self):
        self.tensors, self.inputs, self.outputs, self.operators, self.others = [], [], [], [], []
        self.signature = None  # its name, and those of its inputs and of its outputs
        self.random = np.random.default_rng(0)

    def tensor(self, *shape, **fields):
        self.tensors.append(Stored(fields.pop("name", f"t{len(self.tensors)}"), shape, **fields))
        return self.tensors[-1]

    def input(self, *shape, **fields):
        self.inputs.append(self.tensor(*shape, **fields))
        return self.inputs[-1]

    def constant(self, value, **fields):
        return self.tensor(*value.shape, type=value.dtype.name, value=value, **fields)

    def weights(self, *shape):
        return (self.random.standard_normal(shape) / np.prod(shape[1:] or 4) ** 0.5).astype(np.float32)

    def inner(self):
        """A new subgraph, and its number."""
        self.others.append(Subgraph())
        return self.others[-1], len(self.others)

    def op(self, kind, operands, results, table=None, **options):
        """`results` is a shape, a tensor or a list of tensors. `table` is the schema's name for the options."""
        operands = [self.constant(x) if isinstance(x, np.ndarray) else x for x in operands]
        results = self.tensor(*results) if isinstance(results, tuple) else results
        self.operators.append((kind, operands, results if isinstance(results, list) else [results], table, options))
        return results

    def save(self, folder, *outputs):
        self.outputs = list(outputs)
        (folder / "model.tflite").write_bytes(_Packer().model([self, *self.others]))
        return folder / "model.tflite"

    def samples(self, count=12):
        return {x.name: self.random.standard_normal((count, *x.shape)).astype(np.float32) for x in self.inputs}


class _Packer:
    def __init__(self):
        self.builder, self.kinds = flatbuffers.Builder(), []
        self.buffers = [self.table("Buffer")]

    def table(self, name, **fields):
        fields = {field: self.field(value) for field, value in fields.items() if value is not None}
        getattr(tflite, f"{name}Start")(self.builder)
        for field, value in fields.items():
            getattr(tflite, f"{name}Add{field}")(self.builder, value)
        return getattr(tflite, f"{name}End")(self.builder)

    def field(self, value):
        if isinstance(value, str):
            return self.builder.CreateString(value)
        if isinstance(value, np.ndarray):
            self.builder.Prep(16, value.nbytes)
            return self.builder.CreateNumpyVector(value)
        if isinstance(value, list):  # of tables
            self.builder.StartVector(4, len(value), 4)
            for table in reversed(value):
                self.builder.PrependUOffsetTRelative(table)
            return self.builder.EndVector()
        return value

    def tensor(self, x):
        quantization = None
        if x.scale is not None:
            scale = np.array(x.scale, np.float32).ravel()
            zero = np.full(len(scale), x.zero, np.int64)
            quantization = self.table("QuantizationParameters", Scale=scale, ZeroPoint=zero, QuantizedDimension=x.axis)
        if x.value is not None:
            self.buffers.append(self.table("Buffer", Data=np.frombuffer(x.value.tobytes(), np.uint8)))
        return self.table(
            "Tensor",
            ShapeSignature=np.int32([-1 if i in x.free else n for i, n in enumerate(x.shape)]) if x.free else None,
            Sparsity=x.sparsity and self.sparsity(**x.sparsity),
            Name=x.name,
            Shape=np.array(x.shape, np.int32),
            Type=getattr(tflite.TensorType, x.type.upper()),
            Buffer=0 if x.value is None else len(self.buffers) - 1,
            Quantization=quantization,
            IsVariable=x.is_variable,
        )

    def sparsity(self, order, blocked, levels):
        def level(entry):
            if isinstance(entry, int):
                return self.table("DimensionMetadata", DenseSize=entry)
            segments, indices = (self.table("Uint8Vector", Values=np.uint8(each)) for each in entry)
            arrays = {"ArraySegmentsType": 3, "ArraySegments": segments, "ArrayIndicesType": 3, "ArrayIndices": indices}
            return self.table("DimensionMetadata", Format=1, **arrays)

        fields = {"TraversalOrder": np.int32(order), "BlockMap": np.int32(blocked)}
        return self.table("SparsityParameters", DimMetadata=list(map(level, levels)), **fields)

    def signature(self, number, graph):
        def entries(names, tensors):
            pairs = zip(names, tensors, strict=True)
            return [self.table("TensorMap", Name=name, TensorIndex=graph.tensors.index(x)) for name, x in pairs]

        name, inputs, outputs = graph.signature
        ports = {"Inputs": entries(inputs, graph.inputs), "Outputs": entries(outputs, graph.outputs)}
        return self.table("SignatureDef", SignatureKey=name, SubgraphIndex=number, **ports)

    def options(self, kind, table, options):
        if not table:
            return {"CustomOptions": np.frombuffer(flexbuffers.Dumps(options), np.uint8)} if options else {}
        union = "BuiltinOptions2" if kind.startswith(("STABLEHLO", "DILATE")) else "BuiltinOptions"
        number = getattr(getattr(tflite, union), f"{table}Options")
        return {f"{union}Type": number, union: self.table(f"{table}Options", **options)}

    def subgraph(self, graph):
        def indices(tensors):
            return np.array([-1 if x is None else graph.tensors.index(x) for x in tensors], np.int32)

        def operator(kind, operands, results, table, options):
            self.kinds.append(kind)
            return self.table(
                "Operator",
                OpcodeIndex=len(self.kinds) - 1,
                Inputs=indices(operands),
                Outputs=indices(results),
                **self.options(kind, table, options),
            )

        tensors, operators = list(map(self.tensor, graph.tensors)), [operator(*each) for each in graph.operators]
        ports = {"Inputs": indices(graph.inputs), "Outputs": indices(graph.outputs)}
        return self.table("SubGraph", Tensors=tensors, Operators=operators, **ports)

    def code(self, kind):
        code = getattr(tflite.BuiltinOperator, kind, tflite.BuiltinOperator.CUSTOM)
        custom = kind if code == tflite.BuiltinOperator.CUSTOM else None
        codes = {"DeprecatedBuiltinCode": min(code, 127), "BuiltinCode": code, "CustomCode": custom}
        return self.table("OperatorCode", Version=2 if kind == "BROADCAST_TO" else 1, **codes)

    def model(self, graphs):
        signatures = [self.signature(number, graph) for number, graph in enumerate(graphs) if graph.signature]
        graphs = list(map(self.subgraph, graphs))
        codes = list(map(self.code, self.kinds))
        model = self.table(
            "Model", Version=3, Subgraphs=graphs, OperatorCodes=codes, Buffers=self.buffers, SignatureDefs=signatures
        )
        self.builder.Finish(model, b"TFL3")
        return bytes(self.builder.Output())


def run_litert(path, inputs):
    """The outputs for consecutive samples. Both sides are the file's own numbers, quantized or not."""
    require(find_spec("ai_edge_litert"), "ai-edge-litert is not installed")
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    interpreter = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
    interpreter.allocate_tensors()
    rows = []
    for sample in zip(*inputs, strict=True):
        for port, value in zip(interpreter.get_input_details(), sample, strict=True):
            interpreter.set_tensor(port["index"], value.astype(port["dtype"]))
        interpreter.invoke()
        rows.append([interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()])
    return [np.stack(column) for column in zip(*rows, strict=True)]


# For each type of activation: the steps of the input and of the others, the zero point, and the type of a bias
FLAVOURS = {"int8": (0.02, 0.04, -7, "int32"), "uint8": (0.02, 0.04, 99, "int32"), "int16": (1e-4, 2e-4, 0, "int64")}


def quantized_net(type, *, float_input=False):
    """A convolution, a pooling and a dense layer, and the integers of their weights."""
    g, (input_step, step, zero, bias_type), levels = Subgraph(), FLAVOURS[type], []

    def layer(kind, x, shape, result, table, **options):
        levels.append(g.random.integers(-120, 121, shape))
        scale = g.random.uniform(0.5, 1, 1 if type == "uint8" else shape[0]) / 60 / levels[-1][0].size ** 0.5
        stored = (levels[-1] + 125).astype(np.uint8) if type == "uint8" else levels[-1].astype(np.int8)
        weights = g.constant(stored, scale=scale, zero=125 if type == "uint8" else 0)
        bias = g.constant((g.weights(shape[0]) / scale / x.scale).astype(bias_type), scale=scale * x.scale)
        return g.op(kind, [x, weights, bias], g.tensor(*result, type=type, scale=step, zero=zero), table, **options)

    grid = {"type": type, "scale": input_step, "zero": zero}
    x = g.input(1, 8, 6, 3, name="image", **({} if float_input else grid))
    x = g.op("QUANTIZE", [x], g.tensor(*x.shape, **grid)) if float_input else x
    x = layer("CONV_2D", x, (8, 3, 3, 3), (1, 8, 6, 8), "Conv2D", StrideH=1, StrideW=1, FusedActivationFunction=1)
    window = {"StrideH": 2, "StrideW": 2, "FilterHeight": 2, "FilterWidth": 2}
    x = g.op("MAX_POOL_2D", [x], g.tensor(1, 4, 3, 8, type=type, scale=step, zero=zero), "Pool2D", **window)
    return g, layer("FULLY_CONNECTED", x, (5, 96), (1, 5), "FullyConnected"), levels
