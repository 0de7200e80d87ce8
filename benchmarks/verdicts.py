"""How often the two rules give a wrong verdict, on simulated cards whose truth is known.

    python benchmarks/verdicts.py

Each image is a hit or a miss. Models agree on it in part, as real ones do: an image has a
difficulty that all share, and each model adds as much noise of its own.
"""

import argparse
from collections import Counter

import numpy as np
from scipy.special import ndtri

from vitcheck.results import Card, Score
from vitcheck.scoring.references import References
from vitcheck.scoring.verdict import judge

COUNTS = 50, 200, 1000
TASKS = {"easy": (0.9, 0.2, 0.1), "hard": (0.6, 0.3, 0.1), "lopsided": (0.98, 0.8, 0.85)}
"""The true accuracy of the teacher, of the untrained network, and of chance."""


def cards(random, key, accuracies, count, chance, shared=0.5):
    difficulty = np.sqrt(shared) * random.normal(size=count)
    ids = [str(index) for index in range(count)]
    for accuracy in accuracies:
        hits = difficulty + np.sqrt(1 - shared) * random.normal(size=count) < ndtri(accuracy)
        per_image = dict(zip(ids, hits.astype(float).tolist(), strict=True))
        score = Score(value=hits.mean(), per_image=per_image, chance=chance)
        yield Card(model="model", scores={key: score})


def student(random, gain, count, task):
    teacher, untrained, chance = task
    zero = max(untrained, chance)
    accuracies = zero + gain * (teacher - zero), teacher, untrained
    own, *references = cards(random, "knn_accuracy", accuracies, count, chance)
    return judge(own, References(*references)).finding.status


def release(random, drop, count, shared):
    new, old = cards(random, "head_accuracy", (0.8 - drop, 0.8), count, 0.1, shared)
    return judge(new, References(original=old)).finding.status


def table(title, rows, trials):
    """Each cell is the share that passed, failed and got no verdict."""
    print(f"\n| {title} | {' | '.join(f'{count} images' for count in COUNTS)} |\n{'|---' * 4}|")
    for name, draw in rows.items():
        counts = (Counter(draw(count) for _ in range(trials)) for count in COUNTS)
        cells = (
            ", ".join(f"{c[s] / trials:.1%}" for s in ("pass", "fail", "error")) for c in counts
        )
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=1000)
    trials, random = parser.parse_args().trials, np.random.default_rng(0)
    students = {
        f"{gain:.0%}, {name} task": lambda n, g=gain, t=task: student(random, g, n, t)
        for gain in (0.25, 0.75)
        for name, task in TASKS.items()
    }
    table("True gain: pass, fail, error", students, trials)
    releases = {
        f"{drop:g}, correlation {shared}": lambda n, d=drop, s=shared: release(random, d, n, s)
        for drop in (0, 0.05, 0.2)
        for shared in (0.5, 0.95)
    }
    table("True drop: pass, fail, error", releases, 2 * trials)


if __name__ == "__main__":
    main()
