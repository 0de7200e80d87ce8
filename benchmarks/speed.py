"""vitcheck's time and memory, as ratios to a baseline in the same run.

    python benchmarks/speed.py PHOTOS [CASE...] [--runs 3]

PHOTOS holds photos in class folders. Commands run in turn as whole processes, and each
figure is the median. The cases of `overhead.py` run within one process. The weights must be cached,
so run it twice on a new machine.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from vitcheck.data import images, probes

ROOT = Path(__file__).resolve().parents[1]
VITCHECK = [sys.executable, "-m", "vitcheck"]
SMALL = "facebook/dinov2-small@ed25f3a31f01632728cabb09d1542f84ab7b0056"
VIT = "google/vit-base-patch16-224@3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3"
BASE = "facebook/dinov2-base@f9e44c814b77203eaa57a6bdbbd535f21ede1415"
COLD = ["sh", "-c", 'rm -rf "$VITCHECK_CACHE" && exec "$@"', "-"]
TWO_STUDENTS = """
import timm, torch
state = timm.create_model("resnet18.a1_in1k", pretrained=True).state_dict()
for index in range(2):
    state["conv1.weight"] += 0.001 * torch.randn_like(state["conv1.weight"])
    torch.save(state, f"{index}.pt")
"""


def entry(name):
    repo, _, revision = name.partition("@")
    return {"source": f"hf:{repo}", "revision": revision}


def baseline(kind, size, models, paths):
    return [
        sys.executable,
        ROOT / "benchmarks/baselines.py",
        kind,
        str(size),
        ",".join(models),
        *paths,
    ]


class Bench:
    def __init__(self, photos, folder, runs):
        self.photos, self.folder, self.runs = photos, folder, runs

    def once(self, command, allowed=(0,)):
        """Wall seconds, peak megabytes and CPU seconds."""
        environment = os.environ | {"VITCHECK_CACHE": str(self.folder / "cache")}
        with (self.folder / "log").open("w+") as log:
            start = time.perf_counter()
            child = subprocess.Popen(
                command, stdout=log, stderr=log, cwd=self.folder, env=environment
            )
            _, status, usage = os.wait4(child.pid, 0)
            child.returncode = os.waitstatus_to_exitcode(status)
            if child.returncode not in allowed:
                log.seek(0)
                raise SystemExit(f"{command[:5]} failed:\n{log.read()[-3000:]}")
        return time.perf_counter() - start, usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime

    def race(self, title, commands, runs=None, allowed=(0,), cpu=False):
        """Each command against the first."""
        rounds = [
            [self.once(command, allowed) for command in commands.values()]
            for _ in range(runs or self.runs)
        ]
        rounds = [[(each[2 if cpu else 0], each[1]) for each in one] for one in rounds]
        print(f"\n{title} ({len(rounds)} runs{', CPU time' if cpu else ''})")
        for index, name in enumerate(commands):
            seconds, memory = (
                statistics.median(each[index][part] for each in rounds) for part in (0, 1)
            )
            line = f"  {name:24} {seconds:7.2f} s {memory:6.0f} MB"
            if index:
                times = sorted(each[index][0] / each[0][0] for each in rounds)
                peak = statistics.median(each[index][1] / each[0][1] for each in rounds)
                line += (
                    f"   this / first: time {statistics.median(times):.3f} ({times[0]:.2f} to "
                    f"{times[-1]:.2f}), memory {peak:.2f}"
                )
            print(line, flush=True)

    def suite(self, name, paths, models, checks=("pca", "features"), size=224, record=True):
        """The `run` command of a new suite."""
        (self.folder / name).mkdir()
        for index, path in enumerate(paths):
            shutil.copy(path, self.folder / name / f"{index:04}{path.suffix}")
        file = self.folder / f"{name}.yaml"
        file.write_text(
            json.dumps({"size": size, "images": name, "checks": checks, "models": models})
        )
        if record:
            self.once([*VITCHECK, "record", file])
        return [*VITCHECK, "run", file]

    def against_baselines(self, title, run, size, models, paths):
        others = {kind: baseline(kind, size, models, paths) for kind in ("bare", "notebook")}
        self.race(title, {**others, "vitcheck": run})


def quickstart(bench):
    paths = [images.sample_path(name) for name in images.PHOTOS]
    bench.against_baselines(
        "quickstart", [*VITCHECK, "run", ROOT / "suites/quickstart.yaml"], 224, [SMALL, VIT], paths
    )


def golden(bench, count=64, size=224):
    paths = bench.photos[:count]
    run = bench.suite("golden", paths, {"small": entry(SMALL)}, size=size)
    bench.against_baselines(f"{count} images at {size} px", run, size, [SMALL], paths)


def large(bench):
    golden(bench, 8, 756)


def bf16(bench):
    import vitcheck
    from vitcheck.inference import devices

    if devices.is_slow(devices.choose("auto"), "bf16"):
        print("\nbf16: not measured; it needs a GPU, or a CPU with bf16 instructions")
        return
    for count, size in ((64, 224), (8, 756)):
        paths = bench.photos[:count]
        file = bench.suite(f"bf16-{size}", paths, {"small": entry(SMALL)}, size=size)[-1]
        vitcheck.run(file, precision="bf16")  # pays for the imports; loading the weights is timed
        ours, theirs = [], []
        for _ in range(bench.runs):
            ours.append(vitcheck.run(file, precision="bf16").seconds)
            printed = subprocess.check_output(baseline("notebook", size, [SMALL], paths))
            theirs.append(json.loads(printed)["seconds_without_start_up"])
        gains = sorted(b / a for a, b in zip(ours, theirs, strict=True))
        print(
            f"\nbf16, {count} images at {size} px, without start-up: "
            f"{statistics.median(ours):.2f} s; notebook {statistics.median(theirs):.2f} s; "
            f"{statistics.median(gains):.2f} times faster ({gains[0]:.2f} to {gains[-1]:.2f})",
            flush=True,
        )


def teacher(bench):
    # Untrained weights cost the same; the student then fails, which changes no timing.
    models = {
        "student": {"source": "lightly:dinov3/vitt16-notpretrained"},
        "teacher": entry(BASE) | {"reference": True},
    }
    run = bench.suite(
        "taught", bench.photos[:200], models, {"teacher": {"model": "teacher"}}, record=False
    )
    bench.race(
        "a ViT-T student and a ViT-B teacher, 200 images",
        {"no cache": [*COLD, *run], "cached": run},
        allowed=(1,),
    )


def grade(bench):
    """Each round has an empty cache, then a new student's file. The photos are in class folders."""
    subprocess.run([sys.executable, "-c", TWO_STUDENTS], cwd=bench.folder, check=True)
    folder = os.path.commonpath(bench.photos)
    common = "--teacher", f"hf:{SMALL.partition('@')[0]}", "--images", folder, "--size", "112"
    script = [sys.executable, ROOT / "benchmarks/grade_script.py", folder, "0.pt", "112"]
    commands = {"script": script}
    # timm's crops otherwise than the teacher, which costs a second pass; torchvision's does not.
    for library in ("torchvision", "timm"):
        first, second = (
            [*VITCHECK, "grade", f"{library}:resnet18={n}.pt", *common] for n in (0, 1)
        )
        commands |= {f"{library}, first": [*COLD, *first], f"{library}, second": second}
    title = f"ResNet-18 and DINOv2-S at 112 px, {len(bench.photos)} images"
    bench.race(title, commands, allowed=(0, 1), cpu=True)


def labelled(bench):
    """Each run has an empty cache."""
    import drawn

    def command(count, classes):
        folder = drawn.class_folders(bench.folder / f"{count}-{classes}", count, classes)
        models = [f"python:{ROOT}/benchmarks/overhead.py:{name}" for name in ("student", "teacher")]
        flags = "--images", folder, "--max-images", str(count), "--size", "224"
        return [*COLD, *VITCHECK, "grade", models[0], "--teacher", models[1], *flags]

    sizes = (500, 10), (5000, 10), (1000, 100)
    commands = {
        f"{count} in {classes} classes": command(count, classes) for count, classes in sizes
    }
    bench.race("grade of a nearly free model", commands, allowed=(0, 1, 2), cpu=True)


def probes_alone(bench):
    import overhead

    overhead.probes(bench.photos, bench.runs, SMALL.partition("@")[0])


def per_image(bench):
    import overhead

    overhead.per_image(bench.folder, bench.photos[:300], bench.runs)


def large_photos(bench):
    import overhead

    overhead.large_photos(bench.folder, bench.photos[:24], bench.runs)


def evaluator(bench):
    import overhead

    overhead.evaluator(bench.folder, bench.photos[:48], bench.runs, entry(SMALL))


def plugin(bench):
    (bench.folder / "test_plain.py").write_text("def test_sum():\n    assert 1 + 1 == 2\n")
    pytest = [sys.executable, "-m", "pytest", "-q", "test_plain.py"]
    bench.race(
        "pytest with one test and no suite",
        {"no plugin": [*pytest, "-p", "no:vitcheck"], "plugin": pytest},
        runs=50 * bench.runs,
    )


def scale(bench):
    paths = (bench.photos * 10)[:2000]
    runs = {
        f"{count} images": bench.suite(f"scale{count}", paths[:count], {"small": entry(SMALL)})
        for count in (200, 2000)
    }
    bench.race("DINOv2-S at 224 px", runs, runs=1)


def models(bench):
    six = {f"m{index}": entry(name) for index, name in enumerate([BASE, VIT, SMALL] * 2)}
    run = bench.suite("six", bench.photos[:4], six)
    bench.race(
        "six models and the largest alone",
        {"DINOv2-B alone": [*run, "-k", "m0"], "six": run},
        runs=1,
    )


def main():
    whole = (quickstart, golden, large, bf16, teacher, grade, labelled, plugin, scale, models)
    within = (per_image, probes_alone, large_photos, evaluator)
    cases = {case.__name__: case for case in (*whole, *within)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(cases))
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    photos = probes.find(arguments.photos, Path.cwd())
    for name in arguments.cases or cases:
        # A child's peak memory starts at its parent's, so no case may leave torch in this process.
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as pool:
            pool.submit(cases[name], Bench(photos, Path(folder), arguments.runs)).result()


if __name__ == "__main__":
    main()
