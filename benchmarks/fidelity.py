"""The default verdict on students of graded quality, on several kinds of image.

    python benchmarks/fidelity.py garments steel streets --student RUN_FOLDER

Each folder holds class folders, or `images/` and `masks/`. The teacher is DINOv2-S. A student's
true gain is the mean of its labelled gains. Each model's results are saved as they come, so a
stopped study resumes.
"""

import argparse
import pickle
from dataclasses import replace
from pathlib import Path

import timm
import torch
import transformers
from degrade import bits, first_blocks, noise

from vitcheck.commands.grade.arguments import read_models
from vitcheck.core.names import file_name
from vitcheck.data import built_in
from vitcheck.runner import Runner, Settings, SharedInputs, plan
from vitcheck.suite import make_suite

TEACHER, RESNET = "hf:facebook/dinov2-small", "timm:resnet18.a1_in1k"
MOBILENET = "timm:mobilenetv3_small_100.lamb_in1k"
BUILT_IN = "built-in"


def students(extra):
    """Name, a suite's keys, and what to do to the weights, if anything."""
    vit, resnet = {"source": TEACHER}, {"source": RESNET}
    for share in (0.1, 0.2, 0.3, 0.45):
        yield f"{share:.0%} weight noise", vit, noise(share)
    yield "3-bit weights", vit, bits(3)
    for count in (9, 3):
        yield f"first {count} blocks", vit, first_blocks(count)
    yield "ResNet-18", resnet, None
    for share in (0.1, 0.3, 1.0):
        yield f"ResNet-18, {share:.0%} weight noise", resnet, noise(share)
    yield "MobileNetV3", {"source": MOBILENET}, None
    yield "MobileNetV3, 50% weight noise", {"source": MOBILENET}, noise(0.5)
    for text in extra:
        entries = list(read_models(text)[text].entries.values())
        yield f"{Path(text).name}, first checkpoint", entries[0], None
        yield f"{Path(text).name}, export", entries[-1], None


def spoilt(source, spoil):
    prefix, _, name = source.partition(":")
    torch.manual_seed(0)
    if prefix == "hf":
        module = transformers.AutoModel.from_pretrained(name)
    else:
        module = timm.create_model(name, pretrained=True)
    with torch.no_grad():
        spoil(module)
    return module


def keys_of(folder, void):
    checks = {"teacher": {"model": "teacher"}}
    if folder == BUILT_IN:
        return {"images": [str(probe.path) for probe in built_in.probes()], "checks": checks}
    if Path(folder, "masks").is_dir():
        checks["segmentation"] = {"folder": folder, "ignore_index": void}
        return {"images": f"{folder}/images", "checks": checks}
    return {
        "images": folder,
        "checks": checks | {task: {"folder": folder} for task in ("knn", "linear")},
    }


def score(folder, name, entry, spoil, inputs, arguments):
    """One model's results, and the teacher's. As a reference, its features are cached."""
    saved = arguments.out / f"{file_name(f'{Path(folder).name} {name}')}.pickle"
    if not saved.exists():
        models = {"teacher": {"source": TEACHER, "reference": True}, "model": entry}
        data = keys_of(folder, arguments.ignore_index) | {"size": arguments.size, "models": models}
        suite = make_suite(data)
        changes = {"untrained": True} if spoil == "untrained" else {}
        if callable(spoil):
            changes["module"] = spoilt(entry["source"], spoil)
        model = replace(suite.models["model"], reference=True, **changes)
        suite = replace(suite, models={**suite.models, "model": model})
        report = Runner([suite], plan(suite), Settings("score", batch_size=16), inputs).run()
        saved.write_bytes(pickle.dumps(report.reference_results))
    results = pickle.loads(saved.read_bytes())
    return [{r.check: r for r in results if r.model == who} for who in ("model", "teacher")]


def study(folder, arguments):
    """For each student, its results, the teacher's and its untrained network's."""
    inputs, rows = SharedInputs(keep_images=True), {}
    for name, entry, spoil in students(arguments.student):
        own, teacher = score(folder, name, entry, spoil, inputs, arguments)
        twin = f"untrained {entry['source']}"
        rows[name] = own, teacher, score(folder, twin, entry, "untrained", inputs, arguments)[0]
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="+")
    parser.add_argument("--student", action="append", default=[], help="a lightly-train run")
    parser.add_argument("--size", type=int, default=112)
    parser.add_argument("--ignore-index", type=int, default=11)
    parser.add_argument("--out", type=Path, default=Path("out/fidelity"))
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    kinds = {
        Path(folder).name: study(folder, arguments) for folder in (BUILT_IN, *arguments.folders)
    }
    pickle.dump(kinds, open(arguments.out / "all.pk", "wb"))


if __name__ == "__main__":
    main()
