"""Lays out a user's folder for one release. As a script, has that release write its files."""

import runpy
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from safetensors.torch import save_file

HERE = Path(__file__).parent
MODEL = HERE.parent / "data" / "format1" / "model.py"
FROZEN = "python:model.py:build"
COLOUR_LOST = {"step-1.safetensors": 1.0, "step-2.safetensors": 0.8, "step-3.safetensors": 0.4}

BOTH = [
    "record goldens.yaml",
    "record baselines.yaml",
    "run goldens.yaml baselines.yaml --checkpoint student=step-1.safetensors --json run.json",
    "sweep training.yaml --checkpoints student=step-*.safetensors --json sweep.json",
    f"compare {FROZEN}=step-2.safetensors {FROZEN}=step-3.safetensors --teacher {FROZEN}"
    " --images val --size 24 --json compare.json",
]
COMMANDS = {
    "a5d2f9c": BOTH,
    "806ab32": [
        *BOTH,
        "run baselines.yaml --history history.jsonl",
        f"grade {FROZEN}=step-3.safetensors --teacher {FROZEN} --images val --train train --size 24"
        " --json grade.json --history history.jsonl --save-suite saved.yaml",
        "sweep training.yaml --checkpoints student=step-*.safetensors --watch --interval 0.2"
        " --timeout 2 --history history.jsonl",
    ],
}


def lay_out(release, folder):
    """The release's files, with the images, the model and the checkpoints that they name."""
    for source in ("inputs", release):
        shutil.copytree(HERE / source, folder, dirs_exist_ok=True)
    shutil.copy(MODEL, folder)
    build = runpy.run_path(str(MODEL))["build"]
    for name, share in COLOUR_LOST.items():
        weights = build().state_dict()
        filters = weights["embed.weight"]
        filters -= share * filters.mean((2, 3), keepdim=True)
        save_file(weights, folder / name)


def write(release):
    from vitcheck.cli import invoke

    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        lay_out(release, Path(folder))
        given = set(Path().iterdir())
        for command in COMMANDS[release]:
            try:
                invoke(command.split())
            except SystemExit as stop:
                print(f"vitcheck {command}: exit status {stop.code}")
        for path in set(Path().iterdir()) - given:
            shutil.move(path, HERE / release)


if __name__ == "__main__":
    write(sys.argv[1])
