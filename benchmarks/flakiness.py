"""Runs one unchanged suite many times, over seeds, thread counts and batch sizes.

    python benchmarks/flakiness.py [--runs 300]

Each run loads its models anew. A line for each is saved in --out, and a later call goes on from
there, against the same goldens. The figures stand in docs/evidence.md.
"""

import argparse
import itertools
import json
import random
import sys
from pathlib import Path

import numpy as np
import torch

import vitcheck

SUITE = {
    "size": 112,
    "images": ["sample:astronaut", "sample:camera", "sample:chelsea", "sample:rocket"],
    "models": {
        "dinov2-small": {"source": "hf:facebook/dinov2-small"},
        "resnet18": {"source": "timm:resnet18.a1_in1k"},
    },
}
SETTINGS = list(itertools.product((1, 2, 3), (1, 2, 3, 4)))
"""Threads and batch size."""


def run_once(suite, seed):
    threads, batch_size = SETTINGS[seed % len(SETTINGS)]
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    torch.set_num_threads(threads)
    report = vitcheck.run(suite, device="cpu", batch_size=batch_size)
    limited = [
        (f"{result.check}.{name}", result.metrics[name[4:]], limit)
        for result in report.results
        if result.kind == "golden"
        for name, limit in result.thresholds.items()
    ]
    return {
        "seed": seed,
        "threads": threads,
        "batch_size": batch_size,
        "ok": report.ok,
        "results": len(report.results),
        "failures": [
            f"{result.id}: {result.message}" for result in report.results if not result.ok
        ],
        "limited": limited,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--out", type=Path, default=Path("out/flakiness"))
    arguments = parser.parse_args()
    suite = vitcheck.make_suite(SUITE, base=arguments.out)
    log = arguments.out / "runs.jsonl"
    if not log.exists():
        recorded = vitcheck.record(suite, device="cpu")
        if not recorded.ok:
            sys.exit("\n".join(f"{r.id}: {r.message}" for r in recorded.results if not r.ok))
        log.touch()
    runs = [json.loads(line) for line in log.read_text().splitlines()]
    for seed in range(len(runs), arguments.runs):
        runs.append(run_once(suite, seed))
        with log.open("a") as file:
            file.write(json.dumps(runs[-1]) + "\n")

    failed = [run for run in runs if not run["ok"]]
    print(f"{len(runs)} runs, {sum(run['results'] for run in runs)} results, {len(failed)} failed")
    for run in failed:
        print(f"seed {run['seed']}:", *run["failures"], sep="\n  ")
    values = {}
    for name, value, limit in (entry for run in runs for entry in run["limited"]):
        values.setdefault((name, limit), []).append(float("nan") if value is None else value)
    for (name, limit), found in values.items():
        worst = f"{np.min(found):.7f}" if ".min_" in name else f"{np.max(found):.2g}"
        print(f"{name}: worst {worst}, limit {limit:g}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
