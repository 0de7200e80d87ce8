"""How far harmless changes move each golden metric, and how resizers differ in their pixels.

    python benchmarks/tolerances.py PHOTOS [--count 12]

The default limits in docs/evidence.md must lie above these values.
"""

import argparse
import copy
import tempfile
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.nn.attention import SDPBackend, sdpa_kernel

import vitcheck
from vitcheck.api import execute
from vitcheck.checks.diagnosis import inputs
from vitcheck.data import images, probes
from vitcheck.models.loading import open_model
from vitcheck.runner import Settings

MODELS = (
    "hf:facebook/dinov2-small",
    "hf:facebook/dinov2-with-registers-small",
    "hf:facebook/dinov2-base",
    "hf:google/vit-base-patch16-224",
    "timm:resnet18.a1_in1k",
)
METRICS = (
    "error",
    "patch_error",
    "cls_error",
    "canary_error",
    "ssim",
    "probability_error",
    "order_gap",
)


def noisy(image, view):
    """One grey level on half of the values: about the most that still counts as noise."""
    pixels = images.render(image, view)
    step = np.random.default_rng(0).choice([-1, 0, 0, 1], pixels.shape)
    return (pixels + step).clip(0, 255).astype(np.uint8)


def torch_resize(image, view, antialias=True):
    recipe = view.recipe
    side = round(recipe.size / recipe.crop_fraction)
    shape = [
        side * n // min(image.size) if recipe.fit == "crop" else side for n in image.size[::-1]
    ]
    batch = torch.tensor(np.asarray(image)).permute(2, 0, 1)[None].float()
    resized = torch.nn.functional.interpolate(
        batch, shape, mode=recipe.interpolation, antialias=antialias
    )
    # Already at its size, so only the crop is left to do.
    done = Image.fromarray(resized[0].permute(1, 2, 0).round().clamp(0, 255).byte().numpy())
    return images.render(done, view)


def rounded(model, bits):
    module = copy.deepcopy(model.network.module)
    for weight in module.parameters():
        if bits == 16:
            weight.data = weight.data.bfloat16().float()
        elif weight.ndim == 2:
            scale = weight.abs().amax(1, keepdim=True).clamp_min(1e-12) / 127
            weight.data = ((weight / scale).round() * scale).detach()
    return replace(model, network=replace(model.network, module=module))


CHANGES = {
    "fp32, other kernel and batch": lambda model: model,
    "pixel noise": lambda model: replace(model, render=noisy),
    "bf16": lambda model: replace(model, precision="bf16"),
    "weights in bf16": lambda model: rounded(model, 16),
    "weights in int8": lambda model: rounded(model, 8),
}


def worst(source, entries, folder):
    data = {
        "images": entries,
        "checks": None,
        "models": {"m": {"source": source, "checks": {"health": False}}},
    }
    suite = vitcheck.make_suite(data, base=folder)
    assert vitcheck.record(suite).ok
    for name, change in CHANGES.items():

        @contextmanager
        def opener(*arguments, change=change, name=name):
            plain = name.startswith("fp32")
            with (
                open_model(*arguments) as model,
                sdpa_kernel([SDPBackend.MATH] + [SDPBackend.FLASH_ATTENTION] * (not plain)),
            ):
                yield change(model)

        found = defaultdict(list)
        for result in execute(suite, Settings(opener=opener, batch_size=3)).results:
            for metric, value in result.metrics.items():
                found[metric].append(value)
        cells = [
            f"{min(found[m]):.6f}" if m == "ssim" else f"{max(found[m]):.2g}" if found[m] else ""
            for m in METRICS
        ]
        print("|", " | ".join([source, name, *cells]), "|", flush=True)


def resizers(paths):
    view = images.View(vitcheck.Recipe())
    others = {
        "torch's bicubic for Pillow's": torch_resize,
        "no antialiasing": lambda image, view: torch_resize(image, view, antialias=False),
        "bilinear for bicubic": lambda image, _: images.render(
            image, images.View(replace(view.recipe, interpolation="bilinear"))
        ),
    }
    decoded = [images.decode(path)[0] for path in paths]
    for name, render in others.items():
        changes = [
            inputs.compare(
                render(image, view),
                view.recipe,
                inputs.sample(images.render(image, view)),
                view.recipe,
            )
            for image in decoded
        ]
        noise = sum(change.level == "noise" for change in changes)
        spread = sorted(change.rms for change in changes)
        print(
            f"{name}: noise in {noise} of {len(changes)} images; RMS {spread[0]:.2f} to "
            f"{spread[-1]:.2f}",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", help="a folder of photos")
    parser.add_argument("--count", type=int, default=12, help="how many, besides the six samples")
    parser.add_argument("--models", nargs="*", default=MODELS)
    arguments = parser.parse_args()
    found = probes.find(arguments.photos, Path.cwd())
    samples = [images.sample_path(name) for name in images.PHOTOS]
    resizers(samples + found[:: max(1, len(found) // 194)][:194])
    entries = [
        str(path) for path in samples + found[:: len(found) // arguments.count][: arguments.count]
    ]
    print("| model | change |", " | ".join(METRICS), "|")
    for source in arguments.models:
        with tempfile.TemporaryDirectory() as folder:
            worst(source, entries, folder)


if __name__ == "__main__":
    main()
