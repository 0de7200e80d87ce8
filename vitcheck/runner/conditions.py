"""What a report says of the conditions of its run."""

from __future__ import annotations

import platform
from importlib.metadata import version

from vitcheck.files.names import shortest
from vitcheck.inference import devices
from vitcheck.lazy import torch
from vitcheck.spec import Precision, Suite


def environment(device: torch.device | None, precision: Precision) -> dict[str, str]:
    """`device` is None where no model was loaded."""
    found = {
        "vitcheck": version("vitcheck"),
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
    }
    if device is None:
        return found
    threads = str(torch.get_num_threads())
    return found | {"device": devices.label(device), "precision": precision, "threads": threads}


def invocation(suite: Suite) -> list[str]:
    """The arguments that load the same weights again."""
    words = [shortest(suite.path)] if suite.path else []
    for model in suite.models.values():
        if model.checkpoint and model.checkpoint_given:
            words += ["--checkpoint", f"{model.name}={shortest(model.checkpoint)}"]
    return words
