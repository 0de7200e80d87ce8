"""Export a distilled student to ONNX, with an int8 copy, and a suite that holds both to PyTorch.

    python examples/export_onnx.py

It reads the student of
`python examples/distill.py PHOTOS --student dinov3/vits16 --out out/dinov3`, and writes:

    out/export/student.onnx         the export
    out/export/student-int8.onnx    the same with int8 matrix products
    out/export/exports.yaml         the suite

It needs `pip install onnx onnxscript onnxruntime`.
"""

from __future__ import annotations

import argparse
import json
import os
import shlex
from pathlib import Path

SUITE = """\
size: {size}
images: [sample:astronaut, sample:camera, sample:chelsea, sample:coffee, sample:rocket]
checks: [pca, features]

models:
  student:
    source: lightly:{student}
    checkpoint: {run}
  onnx:
    source: onnx:student.onnx
    golden_of: student
  int8:
    source: onnx:student-int8.onnx
    golden_of: student
    tolerance: quantized
"""


def export(student: str, weights: Path, size: int, target: Path) -> None:
    os.environ.setdefault("LIGHTLY_TRAIN_EVENTS_DISABLED", "1")
    import torch
    from lightly_train._models.package_helpers import get_wrapped_model

    class Backbone(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.wrapped = get_wrapped_model(student, num_input_channels=3, load_weights=False)
            self.wrapped.get_model().load_state_dict(torch.load(weights, map_location="cpu"))

        def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
            outputs = self.wrapped.forward_features(images)
            return outputs["features"], outputs["cls_token"]

    torch.onnx.export(
        Backbone().eval(),
        (torch.zeros(1, 3, size, size),),
        target,
        input_names=["images"],
        output_names=["features", "cls_token"],  # vitcheck knows the outputs by these names
        external_data=False,
        verbose=False,
    )


def quantise(source: Path, target: Path) -> None:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    model = onnx.load(source)
    del model.graph.value_info[:]  # the quantiser infers shapes anew, and trips over torch's
    # Without reduce_range, the products saturate on an x86 CPU that lacks VNNI.
    quantize_dynamic(
        model, target, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--run", type=Path, default=Path("out/dinov3/run"), help="default: %(default)s")
    add("--student", default="dinov3/vits16", help="default: %(default)s")
    add("--size", type=int, default=224, help="default: %(default)s")
    add("--out", type=Path, default=Path("out/export"), help="default: %(default)s")
    args = parser.parse_args()
    weights = args.run / "exported_models" / "exported_last.pt"
    if not weights.is_file():
        parser.error(f"{weights} is not there: run examples/distill.py, or name a --run")

    args.out.mkdir(parents=True, exist_ok=True)
    export(args.student, weights, args.size, args.out / "student.onnx")
    quantise(args.out / "student.onnx", args.out / "student-int8.onnx")
    suite = args.out / "exports.yaml"
    run = json.dumps(Path(os.path.relpath(args.run, args.out)).as_posix())  # JSON quotes for YAML
    suite.write_text(SUITE.format(size=args.size, student=args.student, run=run))
    print(f"Wrote {suite}. Next:")
    for command in ("record", "run"):
        print(f"  vitcheck {command} {shlex.quote(suite.as_posix())}")


if __name__ == "__main__":
    main()
