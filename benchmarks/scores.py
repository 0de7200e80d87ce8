"""Every label-free score on models of graded quality, and how well each tracks k-NN accuracy.

    python benchmarks/scores.py CLASSES [--distilled out/dinov3] [--barely out/barely]

CLASSES is a folder of class folders. The two runs come from examples/distill.py, with the students
dinov3/vits16 and dinov3/vitt16. Each model's scores are saved as they come, so a stopped study
resumes.
"""

import argparse
import json
from pathlib import Path

import torch
import transformers
from degrade import bits, first_blocks, noise
from scipy.stats import spearmanr

import vitcheck
from vitcheck.api import execute
from vitcheck.data import probes
from vitcheck.files.names import file_name
from vitcheck.runner import Settings

SMALL = "facebook/dinov2-small"
TEACHER = "hf:facebook/dinov2-with-registers-small"
ITSELF = "DINOv2-S with registers"
"""The teacher agrees with itself whatever its quality, so its row is in no correlation."""


def random_from(block):
    def spoil(model):
        fresh = transformers.AutoModel.from_config(model.config)
        for index in range(block, len(model.encoder.layer)):
            model.encoder.layer[index] = fresh.encoder.layer[index]
        if block == 0:
            model.load_state_dict(fresh.state_dict())

    return spoil


def candidates(distilled, barely):
    """Name, suite entry, and what to do to DINOv2-S's weights, if anything."""
    small = {"source": f"hf:{SMALL}"}
    yield "DINOv2-S, all random", small, random_from(0)
    yield (
        "student, 3 steps from scratch",
        {"source": "lightly:dinov3/vitt16", "checkpoint": f"{barely}/run"},
        None,
    )
    for path in sorted(Path(distilled, "epochs").glob("*.pt"), reverse=True):
        yield (
            f"student, {path.stem}",
            {"source": "lightly:dinov3/vits16", "checkpoint": str(path)},
            None,
        )
    yield "DINOv2-S, last 6 blocks random", small, random_from(6)
    yield "ResNet-18", {"source": "timm:resnet18.a1_in1k"}, None
    yield "DINOv2-S", small, None
    yield ITSELF, {"source": TEACHER}, None
    yield "ViT-B classifier", {"source": "hf:google/vit-base-patch16-224"}, None
    yield "DINOv2-B", {"source": "hf:facebook/dinov2-base"}, None
    for share in (0.1, 0.2, 0.3, 0.45):
        yield f"DINOv2-S, {share:.0%} weight noise", small, noise(share)
    for count in (4, 3):
        yield f"DINOv2-S, {count}-bit weights", small, bits(count)
    for count in (10, 7):
        yield f"DINOv2-S, first {count} blocks", small, first_blocks(count)


def score(entry, spoil, photos, checks):
    modules = {}
    if spoil:
        torch.manual_seed(0)
        modules["model"] = transformers.AutoModel.from_pretrained(SMALL)
        with torch.no_grad():
            spoil(modules["model"])
    models = {"model": entry, "teacher": {"source": TEACHER, "reference": True}}
    report = execute(
        vitcheck.make_suite({"images": photos, "checks": checks, "models": models}),
        Settings("score"),
        modules=modules,
    )
    if report.counts["error"]:
        raise SystemExit("\n".join(result.message for result in report.results if not result.ok))
    scores = {
        f"{r.check}.{name}": value for r in report.results for name, value in r.metrics.items()
    }
    return scores | {f"{r.check}.status": r.status for r in report.results}


def print_table(rows, check):
    names = [
        name
        for name in dict.fromkeys(name for row in rows.values() for name in row)
        if name.startswith(check)
    ]
    print("\n| model | k-NN |", " | ".join(names), "|")
    for model, row in sorted(rows.items(), key=lambda pair: -pair[1]["knn.accuracy"]):
        cells = [row.get(name, "") for name in ("knn.accuracy", *names)]
        print(
            "|", " | ".join([model, *(c if isinstance(c, str) else f"{c:.2f}" for c in cells)]), "|"
        )
    cells = []
    for name in names:
        pairs = [
            (row[name], row["knn.accuracy"])
            for model, row in rows.items()
            if model != ITSELF and isinstance(row.get(name), float)
        ]
        varied = len(pairs) >= 15 and len({value for value, _ in pairs}) > 1
        cells.append(f"{spearmanr(*zip(*pairs, strict=True)).statistic:.2f}" if varied else "")
    print("| Spearman with k-NN | |", " | ".join(cells), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("classes")
    parser.add_argument("--distilled", default="out/dinov3")
    parser.add_argument("--barely", default="out/barely")
    parser.add_argument("--out", type=Path, default=Path("out/scores"))
    arguments = parser.parse_args()
    photos = [str(path) for path in probes.find(f"{arguments.distilled}/holdout", Path.cwd())[::2]]
    arguments.out.mkdir(parents=True, exist_ok=True)
    parts = {
        "free": {"health": {}, "teacher": {"model": "teacher"}, "quality": {}},
        "knn": {"knn": {"folder": arguments.classes}},
    }
    rows = {}
    for name, entry, spoil in candidates(arguments.distilled, arguments.barely):
        rows[name] = {}
        for part, checks in parts.items():
            saved = arguments.out / f"{file_name(name)}.{part}.json"
            if not saved.exists():
                saved.write_text(json.dumps(score(entry, spoil, photos, checks)))
            rows[name] |= json.loads(saved.read_text())
    for check in ("health", "teacher", "quality"):
        print_table(rows, check)


if __name__ == "__main__":
    main()
