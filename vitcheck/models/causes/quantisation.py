"""Finds the node at which a quantised ONNX graph loses its original's answers.

It runs the graph with only its first activations quantised, and bisects on their number. That
needs the QDQ form, which ONNX Runtime and TensorRT write by default.
"""

from __future__ import annotations

import bisect
import functools
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from vitcheck.data.probes import resolve
from vitcheck.metrics.causes import explains
from vitcheck.models.causes.trials import Trials
from vitcheck.models.loading import open_model

_COARSE = 0.05
"""A step between quantised values that is too wide for confidences."""
_LARGEST_FILE = 2**31 - 1
"""Protobuf's limit."""


def causes(trials: Trials, before: float) -> list[str]:
    copy = trials.copy
    if not copy.spec.target.endswith(".onnx"):
        return []
    graph = _Graph(resolve(copy.spec.target, copy.spec.base))
    count = len(graph.quantisers)
    if not count or graph.bytes > _LARGEST_FILE // 2:
        return []

    @functools.cache
    def score(quantised: int) -> float:
        if quantised == count:
            return before
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "trial.onnx")
            file.write_bytes(graph.quantised_up_to(quantised))
            spec = replace(copy.spec, source=f"{copy.spec.prefix}:{file}", checkpoint=None)
            with open_model(spec, copy.device, copy.precision, copy.recipe) as model:
                model.original_shapes = copy.original_shapes
                return trials.score(trials.answers(model))

    if not explains(before, score(0)):
        return []
    lost = score(0) - before
    first = bisect.bisect(range(count), False, key=lambda k: score(k + 1) < before + lost / 2)
    if score(first) - score(first + 1) < lost / 2:
        return [
            "Its quantised activations cause the loss, a little at each of many nodes. Calibrate "
            "it on your own images, prepared as they are in use, or give its activations 16 bits."
        ]
    return [graph.blame(graph.quantisers[first])]


class _Graph:
    def __init__(self, path: Path) -> None:
        import onnx

        self.model = onnx.load(path)
        graph = self.model.graph
        self.bytes = sum(len(each.raw_data) for each in graph.initializer)
        self.producers = {name: node for node in graph.node for name in node.output}
        self.constants = {each.name: each for each in graph.initializer} | {
            node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"
        }
        readers: dict[str, set[str]] = {}
        for node in graph.node:
            for name in node.input:
                readers.setdefault(name, set()).add(node.op_type)
        self.quantisers = [
            node
            for node in graph.node
            if node.op_type == "QuantizeLinear"
            and readers.get(node.output[0]) == {"DequantizeLinear"}
            and all(name in self.constants for name in node.input[1:])
        ]

    def _grid(self, quantiser: Any) -> tuple[float, float, float]:
        """The step between its values, the lowest and the highest."""
        from onnx.numpy_helper import to_array

        scale, *rest = (to_array(self.constants[name]) for name in quantiser.input[1:])
        zero, step = rest[0] if rest else np.zeros(1, np.uint8), float(scale.max())
        if zero.dtype.kind not in "iu":
            return step, -np.inf, np.inf
        ends = np.iinfo(zero.dtype)
        return step, step * (ends.min - int(zero.max())), step * (ends.max - int(zero.min()))

    def quantised_up_to(self, count: int) -> bytes:
        """The file, with the activations after the first `count` left in float."""
        import onnx

        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        skipped = {node.output[0]: node for node in self.quantisers[count:]}
        del model.graph.node[:]
        for node in self.model.graph.node:
            if node.op_type == "DequantizeLinear" and node.input[0] in skipped:
                model.graph.node.extend(self._in_float(skipped[node.input[0]], node.output[0]))
            elif node.output[0] not in skipped:
                model.graph.node.append(node)
        return bytes(model.SerializeToString())

    def _in_float(self, quantiser: Any, output: str) -> Iterator[Any]:
        """ONNX Runtime deletes a ReLU or ReLU6 whose work the quantiser's range does."""
        from onnx.helper import make_node

        _, lowest, highest = self._grid(quantiser)
        source = quantiser.input[0]
        if lowest == 0 and abs(highest - 6) < 1e-3:
            yield make_node("Constant", [], [f"{output}/six"], value_float=6.0)
            yield make_node("Min", [source, f"{output}/six"], [source := f"{output}/clipped"])
        yield make_node("Relu" if lowest == 0 else "Identity", [source], [output])

    def _source(self, value: str) -> Any:
        """The node that computes a value, whatever rounds or reshapes it on the way."""
        node = self.producers.get(value)
        passes_on = node and node.op_type.endswith(("uantizeLinear", "Reshape", "Transpose"))
        return self._source(node.input[0]) if node and passes_on else node

    def blame(self, quantiser: Any) -> str:
        node, (step, lowest, highest) = self._source(quantiser.input[0]), self._grid(quantiser)
        name = (node and node.name) or quantiser.input[0]
        if node and node.op_type == "Concat" and step > _COARSE:
            joined = {getattr(self._source(value), "op_type", "") for value in node.input}
            if joined & {"Sigmoid", "Softmax"}:
                return (
                    f"Boxes and confidences share one int8 scale in {name}, with steps of "
                    f"{step:.2g}. Leave the decoding in float."
                )
        return (
            f"It departs from the original at {name}, which it holds from {lowest:.3g} to "
            f"{highest:.3g} in steps of {step:.2g}. Leave that node in float, or calibrate it on "
            "your own images, prepared as they are in use."
        )
