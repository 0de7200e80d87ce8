"""A job's checkpoints of known quality, and a suite that tells them apart by k-NN accuracy."""

from pathlib import Path

import labelled_data as data
import torch

GOOD, FAIR, POOR = 0.0, 0.5, 0.8
"""The share of the network's features that is noise."""
WATCH = ("--watch", "--interval", 0.01, "--timeout", 0)


class Network(data.Patches):
    """Its share of noise is a weight, so that a checkpoint decides it."""

    def __init__(self):
        super().__init__(0, 0.0)
        self.noise = torch.nn.Parameter(torch.zeros(()))

    def forward(self, images):
        clean = super().forward(images)["features"]
        noise = torch.sin(1000 * clean.double().sum((2, 3), keepdim=True)).float()
        return {"features": (1 - self.noise) * clean + 10 * self.noise**2 * noise}


def build():
    return Network()


def weights(noise):
    return build().state_dict() | {"noise": torch.tensor(noise)}


def save(path, noise, step):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    torch.save({"state_dict": weights(noise), "global_step": step}, path)
    return Path(path).read_bytes()


def write_suite(project, floor=0.1, teacher=None):
    if not Path("val").exists():
        data.classes(Path("val"), spread=25)
    model = {"source": f"python:{__file__}:build", "preprocess": data.PREPROCESS}
    models, knn = {"student": model}, {"folder": "../val", "min_accuracy": floor}
    if teacher:
        models["teacher"] = model | {"checkpoint": f"../{teacher}", "reference": True}
        knn |= {"teacher": "teacher", "min_retention": 0.9}
    return project.write(models=models, checks={"knn": knn}, images=["../val"], size=32)


def watch(project, *flags, pattern="run/*.pt"):
    return project.cli("sweep", project.suite, f"--checkpoints=student={pattern}", *WATCH, *flags)
