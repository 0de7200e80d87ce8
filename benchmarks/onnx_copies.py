"""Ways to make a copy of an ONNX export, sound or broken. Each writes `target` from `source`."""

import numpy as np
import onnx
from onnx import numpy_helper
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

WEIGHTED = ["Conv", "MatMul", "Gemm"]


def half(source, target):
    onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), target)


def static_int8(feeds, **options):
    def make(source, target):
        class Calibration(quantization.CalibrationDataReader):
            left = iter(feeds)

            def get_next(self):
                return next(self.left, None)

        quantization.quantize_static(source, target, Calibration(), **options)

    return make


def dynamic_int8(source, target):
    quantization.quantize_dynamic(source, target, weight_type=quantization.QuantType.QUInt8)


def _with_weights(change):
    """`change(operator, array)` gives each weight and bias of the weighted layers anew."""

    def make(source, target):
        model = onnx.load(source)
        readers = {
            name: node.op_type
            for node in model.graph.node
            if node.op_type in [*WEIGHTED, "Add"] and "/dfl/" not in node.name  # YOLO's fixed bins
            for name in node.input
        }
        for weight in model.graph.initializer:
            if weight.name in readers and weight.data_type == onnx.TensorProto.FLOAT:
                array = change(readers[weight.name], numpy_helper.to_array(weight))
                weight.CopyFrom(numpy_helper.from_array(array.astype(np.float32), weight.name))
        onnx.save(model, target)

    return make


def noise(share, seed):
    """In proportion to each output channel's weights, since a norm may be folded into them."""
    random = np.random.default_rng(seed)

    def change(operator, array):
        if array.ndim < 2 or operator == "Add":
            return array
        inputs = 0 if operator == "MatMul" else tuple(range(1, array.ndim))
        spread = array.std(inputs, keepdims=True)
        return array + share * spread * random.standard_normal(array.shape, np.float32)

    return _with_weights(change)


def reordered(order):
    def change(operator, array):
        axis = -1 if operator in ("MatMul", "Add") else 0
        return array.take(order, axis) if array.ndim and array.shape[axis] == len(order) else array

    return _with_weights(change)


def _with_confidences(*steps):
    """For a YOLO, whose output has a column for each anchor or a row for each object."""

    def make(source, target):
        model = onnx.load(source)
        graph, (output,) = model.graph, model.graph.output
        _, rows, columns = (side.dim_value for side in output.type.tensor_type.shape.dim)
        is_confidence = np.arange(6) == 4 if columns == 6 else np.arange(rows)[:, None] >= 4
        graph.initializer.append(numpy_helper.from_array(is_confidence, "is_confidence"))
        next(node for node in graph.node if output.name in node.output).output[0] = "step0"
        for n, (operator, *values) in enumerate(steps):
            constants = [numpy_helper.from_array(np.float32([x]), f"value{n}") for x in values]
            graph.initializer.extend(constants)
            inputs = [f"step{n}", *(each.name for each in constants)]
            graph.node.append(onnx.helper.make_node(operator, inputs, [f"step{n + 1}"]))
        inputs = ["is_confidence", f"step{len(steps)}", "step0"]
        graph.node.append(onnx.helper.make_node("Where", inputs, [output.name]))
        onnx.save(model, target)

    return make


def dimmed(factor):
    return _with_confidences(("Mul", factor))


def rounded(step):
    return _with_confidences(("Div", step), ("Round",), ("Mul", step))
