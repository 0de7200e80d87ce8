"""The default verdict on students of graded quality, on several kinds of image.

    python benchmarks/fidelity.py garments steel streets blood/data.yaml --student RUN_FOLDER

Each argument is a labelled data set: classes, masks or boxes. The teacher is DINOv2-S. A student's
true gain is the mean of its labelled gains on all of a set; on the built-in images it is that on
the first set, which should hold photographs. Each model's results are saved as they come, so a
stopped study resumes.
"""

import argparse
import functools
import math
import pickle
import random
from pathlib import Path
from statistics import fmean, median_low
from unittest import mock

import timm
import torch
import transformers
from degrade import bits, first_blocks, noise
from scipy.stats import kendalltau

from vitcheck.commands.grade import labels
from vitcheck.commands.grade.arguments import model_of, read_models
from vitcheck.commands.grade.lineup import Lineup
from vitcheck.data import built_in, datasets
from vitcheck.files.names import file_name
from vitcheck.results import Card, Score
from vitcheck.runner import Runner, Settings, SharedInputs, plan
from vitcheck.scoring import cards, verdict
from vitcheck.scoring.metric import of_score
from vitcheck.scoring.references import References
from vitcheck.scoring.verdict import POOR, SOUND
from vitcheck.spec.options import ImageEntry

TEACHER, RESNET = "hf:facebook/dinov2-small", "timm:resnet18.a1_in1k"
MOBILENET = "timm:mobilenetv3_small_100.lamb_in1k"
BUILT_IN = "built-in"


def students(extra):
    """Name, model, and what to do to the weights, if anything."""
    vit, resnet = model_of(TEACHER), model_of(RESNET)
    for share in (0.1, 0.2, 0.3, 0.45):
        yield f"{share:.0%} weight noise", vit, noise(share)
    yield "3-bit weights", vit, bits(3)
    for count in (9, 3):
        yield f"first {count} blocks", vit, first_blocks(count)
    yield "ResNet-18", resnet, None
    for share in (0.1, 0.3, 1.0):
        yield f"ResNet-18, {share:.0%} weight noise", resnet, noise(share)
    yield "MobileNetV3", model_of(MOBILENET), None
    yield "MobileNetV3, 50% weight noise", model_of(MOBILENET), noise(0.5)
    for text in extra:
        *_, export = read_models(text)[text].checkpoints.values()
        yield Path(text).name, export, None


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


def images_and_checks(data, void):
    checks = {"teacher": {"model": "teacher"}}
    if data == BUILT_IN:
        return [ImageEntry(path=str(probe.path)) for probe in built_in.probes()], checks
    request = labels.request(data, ignore_index=void if Path(data, "masks").is_dir() else None)
    labelled = {name: own for name, own in labels.checks(request).items() if name != "accuracy"}
    return [labels.image_entry(request)], checks | labelled


def score(data, name, model, spoil, inputs, arguments):
    """One model's card, and the teacher's. As a reference, its features are cached."""
    saved = arguments.out / f"{file_name(f'{kind_of(data)} {name}')}.pickle"
    if not saved.exists():
        images, checks = images_and_checks(data, arguments.ignore_index)
        lineup, shape = Lineup("study", images), (arguments.size, arguments.size)
        lineup.add_reference("teacher", model_of(TEACHER), shape)
        changes = {"untrained": True} if spoil == "untrained" else {}
        if callable(spoil):
            changes["module"] = spoilt(model.source, spoil)
        lineup.add("model", model, shape, checks, reference=True, **changes)
        suite = lineup.suite
        report = Runner([suite], plan(suite), Settings("score", batch_size=16), inputs).run()
        saved.write_bytes(pickle.dumps(report.reference_results))
    results = pickle.loads(saved.read_bytes())
    return [card_of([r for r in results if r.model == who]) for who in ("model", "teacher")]


def card_of(results):
    assert all(result.scores for result in results), [result.message for result in results]
    figures = {name: value for r in results for name, value in r.metrics.items() if value}
    figures.pop("built_in_images", None)
    return Card(model="", scores=cards.scores(results), figures=figures)


def kind_of(data):
    return Path(data).parent.name if Path(data).is_file() else Path(data).name


@datasets.reading_once()
def study(data, arguments):
    """For each student, its card, the teacher's and its untrained network's."""
    inputs, rows = SharedInputs(keep_images=True), {}
    for name, model, spoil in students(arguments.student):
        own, teacher = score(data, name, model, spoil, inputs, arguments)
        twin = f"untrained {model.source}"
        rows[name] = own, teacher, score(data, twin, model, "untrained", inputs, arguments)[0]
    return rows


def labelled(card):
    return [metric for metric in map(of_score, card.scores) if metric.has_gain]


def true_gain(models):
    """Where the teacher is no better than untrained, a student that clearly is counts as sound."""
    own, references = models[0], References(*models[1:])
    gains = (verdict.gain_of(own, references, metric) for metric in labelled(own))
    if values := [found.value for found in gains if found]:
        return fmean(values)
    return 1 if verdict.labels_show_trained(own, references) else math.nan


def on_a_part(models, seed):
    """The labelled scores on two thirds of the images, so that the verdict is not its own truth."""

    def part(score):
        ids = sorted(score.per_image)
        ids = random.Random(seed).sample(ids, len(ids) * 2 // 3)
        values = {image: score.per_image[image] for image in ids}
        return Score(value=fmean(values.values()), per_image=values, chance=score.chance)

    parts = ({each.key: part(card.scores[each.key]) for each in labelled(card)} for card in models)
    return [
        card.model_copy(update={"scores": card.scores | own})
        for card, own in zip(models, parts, strict=True)
    ]


def without_labels(models, **figures):
    return [
        Card(
            model="",
            scores={key: s for key, s in card.scores.items() if of_score(key).check == "teacher"},
            figures=card.figures | figures,
        )
        for card in models
    ]


def outcome(models, limit, value):
    """The status that `vitcheck` gives, with one of its limits set to `value`."""
    with mock.patch.object(verdict, limit, value):
        return verdict.judge(models[0], References(*models[1:])).finding.status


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
    print(f"\n### {title}\n\nNot judged: of the poor, the middling and the sound.")
    print("\n| Images | Poor | Sound | Not judged | Wrong | Fitted | Wrong then |")
    print("|---" * 7 + "|")
    default, grid = getattr(verdict, limit), [step / 50 for step in range(10, 45)]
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
            ", ".join(
                str(sum(outcome(m, limit, default) == "error" for _, t, m in cases if chosen(t)))
                for chosen in (POOR.__gt__, lambda t: POOR <= t <= SOUND, SOUND.__lt__)
            ),
            ", ".join(wrong[kind][default]) or 0,
            fitted,
            ", ".join(wrong[kind][fitted]) or 0,
        )
        print("|", " | ".join(map(str, cells)), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="+")
    parser.add_argument("--student", action="append", default=[], help="a lightly-train run")
    parser.add_argument("--size", type=int, default=112)
    parser.add_argument("--ignore-index", type=int, default=11)
    parser.add_argument("--out", type=Path, default=Path("out/fidelity"))
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    kinds = {kind_of(data): study(data, arguments) for data in (BUILT_IN, *arguments.data)}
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
            fmean(own.scores["image_fidelity"].per_image.values()) for own, *_ in rows.values()
        ]
        tau = kendalltau(
            fidelities, [*truths.get(kind, first).values()], nan_policy="omit"
        ).statistic
        print(f"- {kind}: {tau:.2f}")


if __name__ == "__main__":
    main()
