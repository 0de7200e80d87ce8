"""What vitcheck's defaults catch on six models, beside the tests that people write today.

    python benchmarks/faults.py PHOTOS [--count 4]

Each model's rows are saved in --out as it ends, and a later run only adds what is lacking. The
tables that it prints stand in docs/evidence.md. The student comes from
`python examples/distill.py PHOTOS --student dinov3/vits16 --out out/dinov3`.
"""

import argparse
import json
import sys
from collections import Counter, defaultdict
from pathlib import Path

import torch
from skimage.metrics import structural_similarity

import vitcheck
from vitcheck.commands.audit.changes import CHANGES, choose
from vitcheck.data import probes

MODELS = {
    "DINOv2-S": {"source": "hf:facebook/dinov2-small"},
    "DINOv2-S-reg": {"source": "hf:facebook/dinov2-with-registers-small"},
    "DINOv2-B": {"source": "hf:facebook/dinov2-base"},
    "ViT-B": {"source": "hf:google/vit-base-patch16-224"},
    "ResNet-18": {"source": "timm:resnet18.a1_in1k"},
    "student": {"source": "lightly:dinov3/vits16", "checkpoint": "out/dinov3/run"},
}
TUNED_ON_EVERY = 79
"""benchmarks/tolerances.py sets the defaults on these photos, so they cannot confirm them."""


def notebook_map(features, seed):
    """The usual picture: randomised PCA, scaled by percentiles, enlarged to the input's size."""
    torch.manual_seed(seed)
    patches = features.flatten(0, 1)
    patches = patches - patches.mean(0)
    scores = patches @ torch.pca_lowrank(patches, q=3)[2]
    low, high = scores.quantile(torch.tensor([0.01, 0.99]), dim=0)
    colours = ((scores - low) / (high - low).clamp_min(1e-12)).clamp(0, 1)
    small = colours.T.reshape(1, 3, *features.shape[:2])
    return torch.nn.functional.interpolate(small, 224, mode="bilinear")[0].numpy()


def notebook_fails(old, new, seeds):
    if not new["features"].isfinite().all():
        return True
    with torch.random.fork_rng([]):
        maps = notebook_map(old["features"], seeds[0]), notebook_map(new["features"], seeds[1])
    return bool(structural_similarity(*maps, channel_axis=0, data_range=1) < 0.95)


def top5_fails(old, new):
    if "logits" not in old:
        return None
    return not torch.equal(old["logits"].topk(5).indices, new["logits"].topk(5).indices)


def assert_close_fails(old, new, **tolerances):
    try:
        torch.testing.assert_close(new["features"], old["features"], **tolerances)
    except AssertionError:
        return True
    return False


BASELINES = {
    # Two runs of a notebook draw different random numbers, unless its author thought of a seed.
    "notebook SSIM 0.95": lambda old, new: notebook_fails(old, new, (0, 1)),
    "notebook SSIM 0.95, seeded": lambda old, new: notebook_fails(old, new, (0, 0)),
    "top-5 labels": top5_fails,
    "assert_close 1e-3": lambda old, new: assert_close_fails(old, new, rtol=1e-3, atol=1e-4),
    "assert_close 0.1": lambda old, new: assert_close_fails(old, new, rtol=0.1, atol=0.1),
}


def measure(name, photos, changes):
    """Rows by change. A baseline fails a change if it fails on any image, as a check does."""
    fails = defaultdict(dict)

    def witness(change, old, new):
        for baseline, test in BASELINES.items():
            if (failed := test(old, new)) is not None:
                fails[change][baseline] = failed or fails[change].get(baseline, False)

    suite = vitcheck.make_suite({"images": photos, "models": {name: MODELS[name]}})
    (model,) = vitcheck.audit(suite, changes=changes, device="cpu", witness=witness).models
    for check in model.baseline:
        if check.status != "pass":
            print(f"{name}: {check.check} {check.status}: {check.message}", file=sys.stderr)
    return {row.change: row.model_dump() | {"baselines": fails[row.change]} for row in model.rows}


def table(header, rows):
    for cells in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, cells)), "|")
    print()


def verdicts(row):
    """Whether each method fails a change, if it is one that is judged."""
    if row["outcome"] not in ("caught", "missed", "passed", "false alarm"):
        return {}
    return {"vitcheck": row["outcome"] in ("caught", "false alarm"), **row["baselines"]}


def share(rows, method):
    said = [verdicts(row)[method] for row in rows if method in verdicts(row)]
    return f"{sum(said)}/{len(said)}" if said else ""


def report(results):
    methods = ["vitcheck", *BASELINES]
    rows = [row for model in results.values() for row in model.values()]
    faults = [row for row in rows if row["kind"] != "harmless"]
    harmless = [row for row in rows if row["kind"] == "harmless"]
    table(
        ["Method", "Faults caught", "False alarms"],
        [[method, share(faults, method), share(harmless, method)] for method in methods],
    )
    outcomes = ["caught", "missed", "same output", "passed", "false alarm", "not applicable"]
    counts = {name: Counter(r["outcome"] for r in own.values()) for name, own in results.items()}
    table(
        ["Model", *outcomes, "error"],
        [[name, *(own[key] for key in (*outcomes, "error"))] for name, own in counts.items()],
    )
    lines = []
    for change in CHANGES:
        own = [row for row in rows if row["change"] == change.name and verdicts(row)]
        if effects := [row["effect"] for row in own]:
            span = " to ".join(dict.fromkeys(f"{pick(effects):.2g}" for pick in (min, max)))
            lines.append([f"`{change.name}`", span, *(share(own, method) for method in methods)])
    table(["Change", "Effect", *methods], lines)
    for name, model in results.items():
        for row in model.values():
            if row["outcome"] in ("missed", "false alarm", "error", "same output"):
                findings = [cell["finding"] for cell in row["checks"].values() if cell["finding"]]
                print(name, row["change"], row["outcome"], row["effect"], row["reason"], *findings)
    return not any(row["outcome"] in ("missed", "false alarm", "error") for row in rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", help="a folder of photos")
    parser.add_argument("--count", type=int, default=4, help="how many of them")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--changes", nargs="+", default=[], help="only these: names, globs, kinds")
    parser.add_argument("--again", action="store_true", help="measure saved changes anew")
    parser.add_argument("--out", type=Path, default=Path("out/faults"))
    arguments = parser.parse_args()
    found = probes.find(arguments.photos, Path.cwd())
    fresh = [path for index, path in enumerate(found) if index % TUNED_ON_EVERY]
    if not 0 < arguments.count <= len(fresh):
        parser.error(f"--count must be from 1 to {len(fresh)}")
    step = len(fresh) // arguments.count
    photos = [str(path) for path in fresh[step // 2 :: step][: arguments.count]]
    wanted = [change.name for change in choose(arguments.changes, ())]
    arguments.out.mkdir(parents=True, exist_ok=True)
    results = {}
    for name in arguments.models:
        file = arguments.out / f"{name}.json"
        saved = json.loads(file.read_text()) if file.exists() else {}
        rows = saved["rows"] if saved.get("photos") == photos else {}
        if lacking := [change for change in wanted if arguments.again or change not in rows]:
            print(f"{name}: {len(lacking)} changes", file=sys.stderr)
            rows |= measure(name, photos, lacking)
            partial = file.with_suffix(".partial")
            partial.write_text(json.dumps({"photos": photos, "rows": rows}, indent=1))
            partial.replace(file)
        results[name] = {change: rows[change] for change in wanted if change in rows}
    return 0 if report(results) and all(results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
