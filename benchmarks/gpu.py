"""Is the GPU path right, and how fast is it? `make gpu` runs this.

    python benchmarks/gpu.py [--small]

It downloads nothing: the models are torchvision's with seeded weights, and the JPEGs are drawn.
Without CUDA, or with --small, it takes the same steps on a small model and a few images.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import tomllib
from importlib.metadata import distributions
from pathlib import Path

import torch
from drawn import class_folders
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


def agree(one, other):
    """Whether two scorecards have the same verdicts, and nearly the same scores."""
    same = True
    for a, b in zip(one.scorecard, other.scorecard, strict=True):
        gaps = [
            abs(score.value - b.scores[name].value)
            for name, score in a.scores.items()
            if not name.endswith(("_gain", "_retention"))  # ratios, which enlarge a small change
        ]
        print(f"  {Path(a.model).name}: {a.verdict}, {b.verdict}; scores within {max(gaps):.4f}")
        same &= a.verdict == b.verdict and max(gaps) <= MAX_DIFFERENCE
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


def measure(folder, small):
    import vitcheck

    device = "cuda" if torch.cuda.is_available() else "cpu"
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

    print(f"\n{name} on the CPU, and on {device}:")
    both = [grade(few, "sound", "wrecked", device=each) for each in ("cpu", device)]
    right = agree(*both)
    vitcheck.record(suite(few), device="cpu")
    held = [vitcheck.run(suite(few, role), device=device).ok for role in ("teacher", "wrecked")]
    print(f"  the CPU's goldens pass the same weights: {held[0]}; wrecked ones: {held[1]}")

    fast = {"device": device, "precision": "bf16" if device == "cuda" else "fp32"}
    vitcheck.record(suite(many), device=device)
    module, rates = seeded(name, 0).to(device), {}
    jobs = {
        "plain loop": lambda: plain_loop(module, many, size, device),
        "run": lambda: vitcheck.run(suite(many), **fast),
        "grade, with three networks": lambda: grade(many, "sound", **fast),
    }
    plain_loop(module, few, size, device)  # to warm up
    print(f"\n{count:,} JPEGs at {size} px in {fast['precision']}; the H100's goal is {GOAL:,}:")
    for title, job in jobs.items():
        start = time.perf_counter()
        report = job()
        rates[title] = count / (time.perf_counter() - start)
        right &= report is None or any(result.metrics for result in report.results)
        share = rates[title] / rates["plain loop"]
        print(f"  {title:28} {rates[title]:7.0f} images a second, {share:.2f} of the plain loop")
    return right and held == [True, False]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--small", action="store_true")
    small = parser.parse_args().small or not torch.cuda.is_available()
    with tempfile.TemporaryDirectory() as name:
        use_checkout(folder := Path(name))
        os.environ["VITCHECK_CACHE_MB"] = "0"  # each device must do its own work
        passed = [cuda_tests(), measure(folder, small)]
    print("\nAll agree." if all(passed) else "\nFAILED: see above.")
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
