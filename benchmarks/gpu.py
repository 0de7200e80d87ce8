"""Is the GPU path right, and how fast is it? `make gpu` runs this.

    python benchmarks/gpu.py [--small]

It downloads nothing: the JPEGs are drawn, the backbones are torchvision's with seeded weights, and
the detector is a YOLO of a few layers that it trains in seconds.
Without CUDA, or with --small, it takes the same steps on a small model and a few images.
"""

import argparse
import copy
import os
import subprocess
import sys
import tempfile
import time
import tomllib
from functools import partial
from importlib.metadata import distributions
from pathlib import Path

import numpy as np
import torch
from drawn import COLOURS, box_folders, class_folders, rectangles
from torchvision import datasets, models, transforms

ROOT = Path(__file__).resolve().parents[1]
GOAL = 2000
"""Images a second from files on an H100, for a ViT-B at 224 px in bf16."""
MAX_DIFFERENCE = 0.03
"""Between the devices' scores. One of the 48 images may change class."""


def use_checkout(folder):
    """A GPU machine may have no way to install the package, and vitcheck reads its own version."""
    if not any(distributions(name="vitcheck")):
        version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
        (info := folder / f"vitcheck-{version}.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: vitcheck\nVersion: {version}\n")
    sys.path[:0] = paths = [str(ROOT), str(folder)]
    os.environ["PYTHONPATH"] = os.pathsep.join([*paths, os.environ.get("PYTHONPATH", "")])


@torch.no_grad()
def seeded(name, noise):
    """Each matrix gets a low-rank part, since `health` knows independent entries for untrained."""
    torch.manual_seed(0)
    module = models.get_model(name)
    matrices = [weight for weight in module.parameters() if weight.ndim > 1]
    for weight in matrices:
        spread = float(weight.std()) or 0.02
        low_rank = torch.randn(len(weight), 32) @ torch.randn(32, weight[0].numel()) / 32**0.5
        weight.copy_(spread * (0.8 * torch.randn_like(weight) + 0.6 * low_rank.view_as(weight)))
    for weight in matrices:
        weight += noise * weight.std() * torch.randn_like(weight)
    return module.eval()


def cuda_tests():
    """Only the files that hold them, as the others import packages that these do not need."""
    files = [path for path in ROOT.glob("tests/*/test_*.py") if "mark.cuda" in path.read_text()]
    command = [sys.executable, "-m", "pytest", "-q", "-m", "cuda and not hub", *files]
    return subprocess.run(command, cwd=ROOT).returncode == 0


def agree(one, other, precision):
    """Whether two scorecards have the same verdicts, and nearly the same scores.

    Under bf16 a score may move as far as its own interval: near chance, any rounding flips answers.
    """
    same = True
    for a, b in zip(one.scorecard, other.scorecard, strict=True):
        gaps = []
        for name, score in a.scores.items():
            if not name.endswith(("_gain", "_retention")):  # ratios, which enlarge a small change
                value = b.scores[name].value
                gaps.append(abs(score.value - value))
                wider = precision == "bf16" and score.low is not None
                inside = wider and score.low <= value <= score.high
                same &= inside or gaps[-1] <= MAX_DIFFERENCE
        verdicts = f"{a.verdict}, {b.verdict}; " if a.verdict or b.verdict else ""
        print(f"  {Path(a.model).name}: {verdicts}scores within {max(gaps):.4f}")
        same &= a.verdict == b.verdict
    return same


def plain_loop(module, folder, size, device):
    prepare = transforms.Compose(
        [
            transforms.Resize(size * 8 // 7),
            transforms.CenterCrop(size),
            transforms.ToTensor(),
            transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )
    cuda = device == "cuda"
    workers = min(16, os.cpu_count()) if cuda else 0
    loader = torch.utils.data.DataLoader(
        datasets.ImageFolder(folder, prepare), 64, num_workers=workers, pin_memory=cuda
    )
    with torch.inference_mode(), torch.autocast(device, torch.bfloat16, enabled=cuda):
        torch.cat([module(batch.to(device, non_blocking=True)) for batch, _ in loader]).cpu()


def agree_everywhere(title, score, device, precisions):
    """The CPU's report in fp32, and whether the device's agree with it in each precision."""
    expected, same = score(device="cpu"), True
    for precision in precisions:
        print(f"\n{title} on the CPU, and on {device} in {precision}:")
        same &= agree(expected, score(device=device, precision=precision), precision)
    return expected, same


def timed(title, count, job):
    start = time.perf_counter()
    found = job()
    print(f"  {title:28} {count / (time.perf_counter() - start):7.0f} images a second")
    return found


def backbones(folder, small, device, precisions):
    import vitcheck

    name, size, count = ("resnet18", 64, 48) if small else ("vit_b_16", 224, 5000)
    few, many = class_folders(folder / "few", 48, 4), class_folders(folder / "many", count, 4)
    sources = {}
    for role, noise in (("teacher", 0), ("sound", 0.02), ("wrecked", 3)):
        torch.save(seeded(name, noise).state_dict(), folder / f"{role}.pt")
        sources[role] = f"torchvision:{name}={folder / role}.pt"

    def grade(images, *roles, **conditions):
        students = [sources[role] for role in roles]
        keys = {"teacher": sources["teacher"], "size": size, "max_images": count}
        return vitcheck.grade(students, images=images, **keys, **conditions)

    def suite(images, role="teacher"):
        model = {"source": f"torchvision:{name}", "checkpoint": str(folder / f"{role}.pt")}
        keys = {"images": str(images), "golden": f"{images}-golden", "models": {"model": model}}
        return vitcheck.make_suite(keys | {"size": size, "checks": ["topk", "pca", "features"]})

    _, right = agree_everywhere(name, partial(grade, few, "sound", "wrecked"), device, precisions)
    vitcheck.record(suite(few), device="cpu")
    print("\nThe CPU's goldens pass:")
    for precision in precisions:
        same, wrecked = (
            vitcheck.run(suite(few, role), device=device, precision=precision).ok
            for role in ("teacher", "wrecked")
        )
        print(f"  in {precision}, the same weights: {same}; wrecked ones: {wrecked}")
        right &= same and not wrecked

    fast = {"device": device, "precision": "bf16" if device == "cuda" else "fp32"}
    vitcheck.record(suite(many), device=device)
    module = seeded(name, 0).to(device)
    plain_loop(module, few, size, device)  # to warm up
    print(f"\n{count:,} JPEGs at {size} px in {fast['precision']}; the H100's goal is {GOAL:,}:")
    timed("plain loop", count, lambda: plain_loop(module, many, size, device))
    right &= timed("run", count, lambda: vitcheck.run(suite(many), **fast)).ok
    graded = timed("grade, with three networks", count, lambda: grade(many, "sound", **fast))
    return right and any(result.metrics for result in graded.results)


def trained_yolo(ultralytics):
    """On small pictures. It has only convolutions, so it finds the same shapes in large ones."""
    torch.manual_seed(0)
    layers = [[-1, 1, "Conv", [16, 3, stride]] for stride in (2, 2, 2, 1)]
    config = {"nc": 3, "reg_max": 4, "backbone": layers, "head": [[[3], 1, "Detect", ["nc"]]]}
    module = ultralytics.nn.tasks.DetectionModel(config, verbose=False).train()
    module.args, module.names = ultralytics.cfg.get_cfg(), dict(enumerate(COLOURS))
    optimiser, random = torch.optim.Adam(module.parameters()), np.random.default_rng(0)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.02, total_steps=300)
    for _ in range(schedule.total_steps):
        pixels, rows = zip(*(rectangles(random, 96, 2) for _ in range(8)), strict=True)
        rows = torch.tensor(np.concatenate(rows), dtype=torch.float32)
        batch = {
            "img": torch.from_numpy(np.stack(pixels)).permute(0, 3, 1, 2) / 255,
            "batch_idx": torch.arange(8).repeat_interleave(2),
            "cls": rows[:, :1],
            "bboxes": rows[:, 1:],
        }
        optimiser.zero_grad()
        module(batch)[0].sum().backward()
        optimiser.step()
        schedule.step()
    del module.criterion, module.args
    return module.eval()


def detectors(folder, small, device, precisions):
    """The network is nearly free, so the rate is that of reading, suppressing and matching."""
    import vitcheck
    from vitcheck.errors import ModelError
    from vitcheck.models.ultralytics_library import library

    try:
        module = trained_yolo(library())
    except ModelError as error:
        print(f"\nThe detector was not checked: {error}")
        return False
    size, count = (320, 48) if small else (640, 2000)
    files = {role: folder / f"{role}-yolo.pt" for role in ("reference", "sound", "wrecked")}
    for role, file in files.items():
        own = copy.deepcopy(module)
        first = next(own.parameters()).data
        if role != "reference":  # the wrecked one takes red for blue
            first.copy_(first.flip(1) if role == "wrecked" else first.bfloat16())
        torch.save({"model": own, "train_args": {"imgsz": size, "task": "detect"}}, file)
    few, many = (box_folders(folder / f"boxes{n}", c, size) for n, c in enumerate((48, count)))

    compare = partial(vitcheck.compare, *files.values(), images=few)
    report, right = agree_everywhere("A YOLO", compare, device, precisions)
    reference, *others = report.scorecard
    found = reference.scores["head_map50"].value
    print(f"  the reference's mAP50 is {found:.2f}")
    right &= found > 0.5 and [card.verdict for card in others] == ["pass", "fail"]

    precision = "bf16" if device == "cuda" else "fp32"
    print(f"\n{count:,} JPEGs at {size} px in {precision}:")
    compare = partial(vitcheck.compare, files["reference"], files["sound"], images=many)
    job = partial(compare, device=device, precision=precision)
    return timed("compare, for each model", 2 * count, job).ok and right


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--small", action="store_true")
    small = parser.parse_args().small or not torch.cuda.is_available()
    with tempfile.TemporaryDirectory() as name:
        use_checkout(folder := Path(name))
        os.environ["VITCHECK_CACHE_MB"] = "0"  # each device must do its own work
        from vitcheck.inference.devices import is_slow

        device, precisions = "cuda" if torch.cuda.is_available() else "cpu", ["fp32", "bf16"]
        if is_slow(torch.device(device), "bf16"):
            print(f"This CPU would emulate {precisions.pop()}, so that is not checked.")
        passed = [cuda_tests()]
        passed += [each(folder, small, device, precisions) for each in (backbones, detectors)]
    print("\nAll agree." if all(passed) else "\nFAILED: see above.")
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
