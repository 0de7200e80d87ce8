"""The values inside an ONNX graph, among which a diagnosis looks for the original's blocks."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any

import onnxruntime
import torch

log = logging.getLogger(__name__)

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


def inner_values(path: Path, feed: dict[str, Any]) -> list[torch.Tensor]:
    """The maps and tokens of the first image in one pass; none if blocks may have been fused."""
    try:
        import onnx

        model = onnx.load(path)
        # Optimisers join the end of one block with the start of the next.
        if any(node.op_type.startswith(("Skip", "Fused", "Embed")) for node in model.graph.node):
            return []
        known = {output.name for output in model.graph.output}
        model.graph.output.extend(
            onnx.ValueInfoProto(name=name)
            for node in model.graph.node
            if node.op_type not in _NEVER_ENDS_A_BLOCK
            for name in node.output
            if name and name not in known
        )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )
        arrays = session.run(None, feed)
    except Exception as error:  # the verdict stands without this, as for a file past 2 GB
        log.info("the values inside %s cannot be read: %s", path, error)
        return []
    count = len(next(iter(feed.values())))
    return [
        torch.from_numpy(array[:1]).float()
        for array in arrays
        if getattr(array, "ndim", 0) in (3, 4) and array.dtype.kind == "f" and len(array) == count
    ]
