"""The default verdict on students of graded quality, on several kinds of image.

    python benchmarks/fidelity.py garments steel streets --student RUN_FOLDER

Each folder holds class folders, or `images/` and `masks/`. The teacher is DINOv2-S. A student's
true gain is the mean of its labelled gains on all of a folder; on the built-in images it is that on
the first folder, which should hold photographs. Each model's results are saved as they come, so a
stopped study resumes.
"""

import argparse
import functools
import pickle
import random
from dataclasses import replace
from pathlib import Path
from statistics import fmean, median_low

import timm
import torch
import transformers
from degrade import bits, first_blocks, noise
from scipy.stats import kendalltau

from vitcheck.commands.grade.arguments import read_models
from vitcheck.data import built_in
from vitcheck.files.names import file_name
from vitcheck.runner import Runner, Settings, SharedInputs, plan
from vitcheck.scoring import gain, verdict
from vitcheck.scoring.cards import score_of
from vitcheck.suite import make_suite

TEACHER, RESNET = "hf:facebook/dinov2-small", "timm:resnet18.a1_in1k"
MOBILENET = "timm:mobilenetv3_small_100.lamb_in1k"
BUILT_IN = "built-in"
POOR, SOUND = 0.25, 0.75
"""A student under the first gain must not pass, and one over the second must not fail."""
LABELLED = {"knn": "accuracy", "linear": "accuracy", "segmentation": "miou"}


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


def gain_of(models, check):
    return gain.gain(*(score_of([results[check]], LABELLED[check]) for results in models))


def true_gain(models):
    gains = (gain_of(models, check) for check in LABELLED if check in models[0])
    return fmean(found.value for found in gains if found)


def on_a_part(models, seed):
    """The labelled scores on two thirds of the images, so that the verdict is not its own truth."""
    models = [dict(results) for results in models]
    for check in LABELLED.keys() & models[0].keys():
        name = LABELLED[check]
        ids = sorted(models[0][check].per_image[name])
        ids = random.Random(seed).sample(ids, len(ids) * 2 // 3)
        for results in models:
            values = {image: results[check].per_image[name][image] for image in ids}
            update = {"per_image": {name: values}, "metrics": {name: fmean(values.values())}}
            results[check] = results[check].model_copy(update=update)
        if found := gain_of(models, check):
            models[0][check].metrics["gain"] = found.value
    return models


def without_labels(models, **metrics):
    own, _, untrained = models
    taught = own["teacher"].model_copy(update={"metrics": own["teacher"].metrics | metrics})
    return {"teacher": taught}, {}, {"teacher": untrained["teacher"]}


def outcome(models, limit, value):
    """The status that `vitcheck` gives, with one of its limits set to `value`."""
    own, teacher, untrained = models
    own = {c: r.model_copy(update={"status": "pass"}) for c, r in own.items()}  # but for the gate
    default = getattr(verdict, limit)
    setattr(verdict, limit, value)
    statuses = {
        r.status for r in verdict.judge(own, verdict.References(teacher, untrained), ()).values()
    }
    setattr(verdict, limit, default)
    return min(statuses)  # error, fail, pass


def mistakes(cases, limit, value):
    """Each poor student that passed, and each sound one that failed."""
    return [
        f"{name} (gain {truth:.2f})"
        for name, truth, models in cases
        if (truth < POOR and outcome(models, limit, value) == "pass")
        or (truth > SOUND and outcome(models, limit, value) == "fail")
    ]


def report(title, kinds, limit):
    """With the default limit, and with one that is fitted on the other kinds alone."""
    print(f"\n### {title}\n\n| Images | Poor | Sound | Not judged | Wrong | Fitted | Wrong then |")
    print("|---" * 7 + "|")
    default, grid = getattr(verdict, limit), [step / 50 for step in range(50)]
    wrong = {
        kind: {v: mistakes(cases, limit, v) for v in (default, *grid)}
        for kind, cases in kinds.items()
    }
    for kind, cases in kinds.items():
        others = [other for other in kinds if other != kind] or [kind]
        errors = {v: sum(len(wrong[other][v]) for other in others) for v in grid}
        fitted = median_low(v for v in grid if errors[v] == min(errors.values()))
        cells = (
            kind,
            sum(truth < POOR for _, truth, _ in cases),
            sum(truth > SOUND for _, truth, _ in cases),
            sum(outcome(models, limit, default) == "error" for *_, models in cases),
            ", ".join(wrong[kind][default]) or 0,
            fitted,
            ", ".join(wrong[kind][fitted]) or 0,
        )
        print("|", " | ".join(map(str, cells)), "|")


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
    built = kinds.pop(BUILT_IN)
    truths = {
        kind: {n: true_gain(each) for n, each in rows.items()} for kind, rows in kinds.items()
    }

    def cases(*forms):
        return {
            kind: [(n, truths[kind][n], form(each)) for n, each in rows.items() for form in forms]
            for kind, rows in kinds.items()
        }

    draws = [functools.partial(on_a_part, seed=seed) for seed in range(3)]
    report("With labels, three draws", cases(*draws), "MIN_GAIN")
    report("Without labels", cases(without_labels), "MIN_IMAGE_FIDELITY")
    first = truths[next(iter(kinds))]
    tiles = [(n, first[n], without_labels(each, built_in_images=1)) for n, each in built.items()]
    report("On the built-in images", {BUILT_IN: tiles}, "MIN_BUILT_IN_FIDELITY")
    print("\nKendall's tau of image fidelity with the true gain:")
    for kind, rows in (kinds | {BUILT_IN: built}).items():
        fidelities = [
            fmean(own["teacher"].per_image["image_fidelity"].values()) for own, *_ in rows.values()
        ]
        tau = kendalltau(fidelities, [*truths.get(kind, first).values()]).statistic
        print(f"- {kind}: {tau:.2f}")


if __name__ == "__main__":
    main()
