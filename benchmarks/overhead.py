"""vitcheck's own cost for each image, in CPU time on one thread. `speed.py` runs these cases.

On a GPU the forward pass is nearly free, and this cost is what is left. So the model here is one
small projection, with the outputs of a ViT-S/16.
"""

import os
import shutil
import statistics
import time
from collections import Counter
from unittest import mock

import numpy as np
import torch
from PIL import Image
from torchvision import transforms

import vitcheck
from vitcheck.models.model import Model
from vitcheck.runner.loop import EvaluationLoop

FREE = f"python:{__file__}:FreeModel"


class FreeModel(torch.nn.Module):
    patch_size = 16

    def __init__(self, seed=0):
        super().__init__()
        weight = torch.randn(48, 384, generator=torch.Generator().manual_seed(seed))
        self.weight = torch.nn.Parameter(weight / 4)

    def forward(self, images):
        patches = torch.pixel_unshuffle(images[..., ::4, ::4], 4)
        tokens = (patches.flatten(2).mT @ self.weight).sin()
        return {"features": tokens.mT.unflatten(2, patches.shape[2:]), "cls_token": tokens.mean(1)}


def student():
    return FreeModel(seed=0)


def teacher():
    return FreeModel(seed=1)


def prepared(paths):
    """The batches of a plain loop."""
    prepare = transforms.Compose(
        [
            transforms.Resize(256, transforms.InterpolationMode.BICUBIC),
            transforms.CenterCrop(224),
            transforms.ToTensor(),
            transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )
    for start in range(0, len(paths), 4):
        yield torch.stack([prepare(Image.open(p).convert("RGB")) for p in paths[start : start + 4]])


def forward(model, batches):
    with torch.no_grad():
        for batch in batches:
            model(batch)


def race(title, jobs, images, runs):
    """Each job against the first, in turn, after one round that pays for imports and caches."""

    def seconds(job):
        start = time.process_time()
        job()
        return time.process_time() - start

    rounds = [[seconds(job) for job in jobs.values()] for _ in range(1 + runs)][1:]
    print(f"\n{title} ({runs} runs, CPU time)")
    for index, name in enumerate(jobs):
        each = 1000 * statistics.median(times[index] for times in rounds) / images
        ratios = sorted(times[index] / times[0] for times in rounds)
        over = f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        print(
            f"  {name:24} {each:7.2f} ms an image" + (f"   this / first: {over}" if index else "")
        )


def feeding(title, job, owner, forward, images):
    """Prints what the thread that feeds the model spends on a batch, outside `owner.forward`."""
    spent = Counter()

    def timed(owner, name):
        def call(*arguments):
            start = time.thread_time()
            found = inner(*arguments)
            spent[name] += time.thread_time() - start
            return found

        inner = getattr(owner, name)
        return mock.patch.object(owner, name, call)

    def step(*arguments):
        with timed(owner, forward):
            inner(*arguments)

    inner = EvaluationLoop._step
    with mock.patch.object(EvaluationLoop, "_step", step), timed(EvaluationLoop, "_step"):
        job()
    each = 1000 * (spent["_step"] - spent[forward]) / images
    print(f"  {title:24} {each:7.2f} ms an image on the thread that feeds the model")


def suite(folder, name, paths, checks, student=None, teacher=None):
    torch.set_num_threads(1)
    os.environ["VITCHECK_CACHE"] = str(folder / "cache")
    models = {
        "student": student or {"source": FREE},
        "teacher": (teacher or {"source": FREE, "args": {"seed": 1}}) | {"reference": True},
    }
    keys = {"name": name, "size": 224, "golden": str(folder / name), "checks": checks}
    return vitcheck.make_suite(keys | {"images": list(map(str, paths)), "models": models})


def job(command, suite, *statuses):
    def run():
        report = command(suite, device="cpu")
        assert {result.status for result in report.results} <= {"pass", *statuses}, report.counts

    return run


def jobs(folder, paths):
    golden, fresh = (suite(folder, name, paths, ["pca", "features"]) for name in ("old", "new"))
    teacher = suite(folder, "teacher", paths, {"teacher": {"model": "teacher"}})
    quality = suite(folder, "quality", paths, {"quality": {"teacher": "teacher"}})
    job(vitcheck.record, golden)()
    job(vitcheck.record, quality)()

    def record():
        shutil.rmtree(fresh.golden, ignore_errors=True)
        job(vitcheck.record, fresh)()

    return {
        "plain loop": lambda: forward(FreeModel(), prepared(paths)),
        "run": job(vitcheck.run, golden),
        "record": record,
        "teacher, cached": job(vitcheck.run, teacher, "fail"),  # the model is untrained
        "quality, cached teacher": job(vitcheck.run, quality),
    }


def per_image(folder, paths, runs):
    each = jobs(folder, paths)
    race(f"a nearly free model, {len(paths)} photos", each, len(paths), runs)
    feeding("run", each["run"], Model, "run", len(paths))


def probes(paths, runs, repo):
    """On a ViT-S's own features of these photos, whose folders are their classes."""
    import transformers

    from vitcheck.metrics import classifiers

    torch.set_num_threads(1)
    module, batches = transformers.AutoModel.from_pretrained(repo), list(prepared(paths))
    with torch.no_grad():
        features = torch.cat([module(batch).pooler_output for batch in batches])
    classes = torch.from_numpy(np.unique([p.parent.name for p in paths], return_inverse=True)[1])
    both = {
        "forward passes": lambda: forward(module, batches),
        "k-NN and linear": lambda: (
            classifiers.knn_predictions(features, classes, 10),
            classifiers.linear_predictions(features, classes),
        ),
    }
    race(f"the probes of a ViT-S at 224 px, {len(paths)} photos", both, len(paths), runs)


def large_photos(folder, paths, runs):
    """The photos are enlarged, and given grain so that they compress as a camera's do."""
    large, grain = [], np.random.default_rng(0).integers(0, 12, (3000, 4000, 3), np.uint8)
    for index, path in enumerate(paths):
        pixels = np.asarray(Image.open(path).convert("RGB").resize((4000, 3000))).clip(0, 243)
        large.append(folder / f"{index}.jpg")
        Image.fromarray(pixels + grain).save(large[-1], quality=90)
    golden = suite(folder, "large", large, ["pca", "features"])
    job(vitcheck.record, golden)()

    def first():
        shutil.rmtree(folder / "cache")
        job(vitcheck.run, golden)()

    both = {"first run": first, "second run": job(vitcheck.run, golden)}
    race(f"{len(large)} JPEGs of 12 megapixels", both, len(large), runs)


def evaluator(folder, paths, runs, entry):
    import transformers

    checks = {"health": {}, "teacher": {"model": "teacher"}}
    module = transformers.AutoModel.from_pretrained(entry["source"][3:], revision=entry["revision"])
    batches = list(prepared(paths))
    with vitcheck.Evaluator(suite(folder, "run", paths, checks, entry, entry), "student") as scorer:

        def evaluate():
            assert scorer.evaluate(module).ok

        both = {"bare forward passes": lambda: forward(module, batches), "evaluate": evaluate}
        race(f"a later evaluate of a ViT-S, {len(paths)} photos", both, len(paths), runs)
