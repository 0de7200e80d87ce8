"""What an ONNX graph's nodes say, and the values that pass between them."""

from __future__ import annotations

import copy
import functools
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch

log = logging.getLogger(__name__)

Feed = dict[str, Any]
_NEVER_ENDS_A_BLOCK = {
    "Constant",
    "Shape",
    "Softmax",
    "Erf",
    "Pow",
    "Sqrt",
    "MatMulInteger",
    "Cast",
}
_KEEPS_VALUES = {
    "Cast",
    "DequantizeLinear",
    "Flatten",
    "Identity",
    "QuantizeLinear",
    "Reshape",
    "Squeeze",
    "Unsqueeze",
}


def session_options(path: Path) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # its errors arrive as exceptions too
    folder = "session.model_external_initializers_file_folder_path"
    options.add_session_config_entry(folder, str(path.parent))
    return options


class OnnxGraph:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model = onnx.load(path, format="protobuf", load_external_data=False)
        self.nodes = list(self.model.graph.node)
        self.operators = {node.op_type for node in self.nodes}
        self._makers = {name: node for node in self.nodes for name in node.output}
        self._stored = {tensor.name: tensor for tensor in self.model.graph.initializer}

    def weight_files(self) -> list[Path]:
        """Those beside it that hold its weights."""
        entries = (entry for tensor in self._stored.values() for entry in tensor.external_data)
        return sorted({self.path.parent / each.value for each in entries if each.key == "location"})

    def origin(self, name: str) -> str:
        """The value that `name` is, but for its type and shape."""
        while name in self._makers and self._makers[name].op_type in _KEEPS_VALUES:
            name = self._makers[name].input[0]
        return name

    def operator(self, name: str) -> str | None:
        """What computed a value, as in `Softmax`."""
        maker = self._makers.get(self.origin(name))
        return None if maker is None else maker.op_type

    def constant(self, name: str) -> Any:
        """An array; None for a value that is computed, or stored in another file."""
        name = self.origin(name)
        tensor = self._stored.get(name)
        if self.operator(name) == "Constant":
            tensor = onnx.helper.get_attribute_value(self._makers[name].attribute[0])
        if not isinstance(tensor, onnx.TensorProto):
            return None if tensor is None else np.asarray(tensor)
        return None if tensor.external_data else onnx.numpy_helper.to_array(tensor)

    def table(self, name: str) -> list[int] | None:
        """The integers that a value is looked up in, if that is how it is computed."""
        if self.operator(name) not in ("Gather", "GatherND"):
            return None
        name = self.origin(self._makers[self.origin(name)].input[0])
        values = self.constant(name)
        if name in self._stored:  # perhaps in another file
            values = onnx.numpy_helper.to_array(
                copy.copy(self._stored[name]), str(self.path.parent)
            )
        is_table = values is not None and values.ndim == 1 and values.dtype.kind == "i"
        return values.tolist() if is_table else None

    def shares(self, operator: str, position: int) -> Iterator[tuple[str, float]]:
        """Each such node's output, where that input of it is one number between 0 and 1."""
        for node in self.nodes:
            if node.op_type == operator and len(node.input) > position:
                value = self.constant(node.input[position])
                if value is not None and value.size == 1 and 0 < value.item() < 1:
                    yield node.output[0], round(value.item(), 4)

    @functools.cached_property
    def threshold(self) -> float:
        """The confidence below which it drops detections, before suppression or in it."""
        selects = (node for node in self.nodes if node.op_type in ("NonZero", "Compress"))
        flags = {self.origin(node.input[-1]) for node in selects}
        compared = [*self.shares("Greater", 1), *self.shares("GreaterOrEqual", 1)]
        limits = [limit for name, limit in compared if name in flags][:1]
        return max([0, *limits, *(limit for _, limit in self.shares("NonMaxSuppression", 4))])

    def last_transposed_join(self) -> str | None:
        """The last value that is concatenated and then transposed."""
        turned = (node.input[0] for node in reversed(self.nodes) if node.op_type == "Transpose")
        return next((name for name in turned if self.operator(name) == "Concat"), None)

    def with_outputs(self, names: Iterable[str]) -> bytes:
        """The model, with these values as further outputs."""
        outputs = self.model.graph.output
        known = {output.name for output in outputs}
        outputs.extend(onnx.ValueInfoProto(name=n) for n in names if n and n not in known)
        content: bytes = self.model.SerializeToString()
        del outputs[len(known) :]
        return content

    def _values(self, nodes: Iterable[Any], feeds: Iterable[Feed]) -> Iterator[dict[str, Any]]:
        """For each feed, the outputs of the graph and of `nodes`, by name."""
        options = session_options(self.path)
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        content = self.with_outputs(name for node in nodes for name in node.output)
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        names = [output.name for output in session.get_outputs()]
        for feed in feeds:
            yield dict(zip(names, session.run(None, feed), strict=True))

    def inner_values(self, feed: Feed) -> list[torch.Tensor]:
        """The maps and tokens of the first image; none if blocks may have been fused."""
        # Optimisers join the end of one block with the start of the next.
        if any(operator.startswith(("Skip", "Fused", "Embed")) for operator in self.operators):
            return []
        try:
            nodes = [node for node in self.nodes if node.op_type not in _NEVER_ENDS_A_BLOCK]
            arrays = next(self._values(nodes, [feed])).values()
        except Exception as error:  # the verdict stands without this
            log.info("the values inside %s cannot be read: %s", self.path, error)
            return []
        count = len(next(iter(feed.values())))
        return [
            torch.from_numpy(array[:1]).float()
            for array in arrays
            if getattr(array, "ndim", 0) in (3, 4) and _is_float(array) and len(array) == count
        ]

    def _downstream(self, name: str) -> Iterator[Any]:
        """The nodes whose values depend on that input's, and not on its shape alone."""
        reached = {name}
        for node in self.nodes:
            if node.op_type not in ("Shape", "Size") and reached.intersection(node.input):
                reached.update(node.output)
                yield node

    def overflow(self, image: str, feeds: Iterable[Feed]) -> str | None:
        """The CPU provider computes in fp32, but rounds to fp16 each value that is asked for."""
        types = [tensor.data_type for tensor in self._stored.values()]
        types += [value.type.tensor_type.elem_type for value in self.model.graph.input]
        types += [to.i for node in self.nodes for to in node.attribute if to.name == "to"]
        if onnx.TensorProto.FLOAT16 not in types:
            return None
        for values in self._values(self.nodes, feeds):
            for node in self._downstream(image):
                given = (values[n] if n in values else self.constant(n) for n in node.input)
                own = values.get(node.output[0])
                if _overflowed(node.op_type, own) and all(map(_is_finite, given)):
                    return (
                        f"The node {_named(node)} gives values past 65,504, which fp16 cannot "
                        "hold, so it goes wrong on a device that computes in fp16. Keep that node "
                        "and those that read it in fp32, or export in fp32."
                    )
        return None

    def first_nan(self, image: str, feeds: Iterable[Feed]) -> str | None:
        """The first node that gives NaN, which a later threshold may hide."""
        for values in self._values(self.nodes, feeds):
            for node in self._downstream(image):
                if _is_float(own := values[node.output[0]]) and np.isnan(own).any():
                    return _named(node)
        return None


def _named(node: Any) -> str:
    return f"{node.name or node.output[0]} ({node.op_type})"


def _is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def _is_finite(value: Any) -> bool:
    return not _is_float(value) or bool(np.isfinite(value).all())


def _overflowed(operator: str, value: Any) -> bool:
    """Minus infinity is meant where a mask is added to attention, and is the logarithm of 0."""
    if not _is_float(value) or value.dtype != np.float16:
        return False
    return bool((np.isposinf if operator in ("Add", "Log") else np.isinf)(value).any())
