"""How often the paired interval of two detectors covers their true change.

    python benchmarks/coverage.py [--trials 800]

Simulated detectors answer a population of images, on which their change is known. Each trial draws
a data set from it. The larger data sets get half of the trials. A model is called worse where its
mAP or its F1 drops by over 0.02, and significantly at a one-sided 0.25%.
"""

import argparse
import copy

import numpy as np
from scipy.special import expit, stdtrit

from vitcheck.data.datasets.sample import Box, Target
from vitcheck.inference.predictions import Objects
from vitcheck.metrics.box_scores import BoxScorer
from vitcheck.scoring.change import FALSE_ALARMS, MAX_DROP

POPULATION, SIDE = 4000, 640
SHARES = {"3 classes": np.array([0.7, 0.2, 0.1]), "20, most rare": np.arange(1, 21) ** -1.5}
MODELS = {"reference": (0, 0), "retrained": (0.3, 0.7), "export": (0.05, 0.15), "equal": (0, 0.7)}
"""How much worse each is than the reference, and how far its luck is its own, from 0 to 1."""
SCORES = ("head_map", "head_f1")
LEVEL = 1 - FALSE_ALARMS / 2
"""mAP and F1 share the false alarms."""


def boxes(random, count):
    sides = np.exp(random.uniform(np.log(16), np.log(240), (count, 1))).repeat(2, 1)
    starts = random.uniform(0, SIDE - sides)
    return np.hstack([starts, starts + sides])


def population(random, shares):
    """Objects come in groups of one class, and are hard or easy by image, class and object."""
    names, shares = [f"class {n}" for n in range(len(shares))], shares / shares.sum()
    scorers = {model: BoxScorer({name: [n] for n, name in enumerate(names)}) for model in MODELS}
    class_ease = random.normal(0, 0.5, len(names))
    for image in range(POPULATION):
        groups = random.choice(len(names), random.poisson(2.5), p=shares)
        classes = groups.repeat(random.geometric(0.6, len(groups)))
        true, count = boxes(random, len(classes)), len(classes)
        labels = (Box(names[c], *(box / SIDE)) for c, box in zip(classes, true, strict=True))
        target = Target(boxes=tuple(labels))
        ease = class_ease[classes] + random.normal(0, 0.6) + random.normal(0, 0.8, count)
        decoys, decoy_classes = boxes(random, 8), random.choice(len(names), 8, p=shares)
        shared = random.normal(size=(count + 8, 6))
        for model, (worse, own) in MODELS.items():
            luck = (1 - own**2) ** 0.5 * shared + own * random.normal(size=shared.shape)
            skill = ease - worse + luck[:count, 0]
            blur = 0.06 * np.exp(-0.3 * skill) * (true[:, 2] - true[:, 0])
            said = np.where(luck[:count, 1] > 1.7 - worse, (classes + 1) % len(names), classes)
            found = Objects(
                np.vstack([true + blur[:, None] * luck[:count, 2:], decoys]),
                expit(np.append(0.5 + 1.3 * skill, 1.3 * luck[count:, 0] - 3 + worse)),
                np.append(said, decoy_classes),
            )
            scorers[model].add(str(image), found, target, (SIDE, SIDE))
    return scorers


def pairs_of(scorers):
    """Each model with its reference. The equal two see each image twice, and trade answers."""
    reference = scorers.pop("reference")
    pairs = {model: (scorer, reference) for model, scorer in scorers.items()}
    halves = [[*each.images.values()][: POPULATION // 2] for each in pairs["equal"]]
    pairs["equal"] = copy.copy(reference), copy.copy(reference)
    for scorer, (first, second) in zip(pairs["equal"], (halves, halves[::-1]), strict=True):
        scorer.images = dict(zip(reference.images, first + second, strict=True))
    return pairs


def changes_on(pairs, images=None):
    estimates = {scorer: scorer.estimates(images) for scorer in set().union(*pairs.values())}
    return {
        (model, name): (estimates[new][name] - estimates[old][name]).score(lowest=-1)
        for model, (new, old) in pairs.items()
        for name in SCORES
    }


def trial(pairs, images, truths):
    """For each model and score: whether the interval covers, its half-width, and a fail."""
    wider = stdtrit(len(images) - 1, LEVEL) / stdtrit(len(images) - 1, 0.975)
    for key, change in changes_on(pairs, images).items():
        half_width = change.high - change.value
        covers = change.low <= truths[key].value <= change.high
        yield covers, half_width, change.value < -max(MAX_DROP, wider * half_width)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=800)
    trials, random = parser.parse_args().trials, np.random.default_rng(0)
    print("| data | images | model | true change: mAP, F1 | covered | half-width | called worse |")
    print("|---" * 7 + "|")
    for data, shares in SHARES.items():
        pairs = pairs_of(population(random, shares))
        truths = changes_on(pairs)
        for count, repeats in ((50, trials), (500, trials // 2)):
            drawn = random.integers(POPULATION, size=(repeats, count)).astype(str).tolist()
            rows = np.array([[*trial(pairs, images, truths)] for images in drawn])
            by_model = rows.reshape(repeats, len(pairs), len(SCORES), 3).transpose(1, 3, 0, 2)
            for model, (covered, half_width, worse) in zip(pairs, by_model, strict=True):
                cells = (
                    ", ".join(f"{truths[model, name].value:+.3f}" for name in SCORES),
                    ", ".join(f"{share:.1%}" for share in covered.mean(0)),
                    ", ".join(f"{width:.3f}" for width in half_width.mean(0)),
                    f"{worse.any(1).mean():.1%}",
                )
                print(f"| {data} | {count} | {model} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
