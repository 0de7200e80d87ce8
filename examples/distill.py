"""Distil a DINOv3 student from a DINOv2 teacher with lightly-train, then validate it.

    python examples/distill.py PHOTOS
    python examples/distill.py PHOTOS --student dinov3/vitt16 --epochs 1 --steps 3

The first takes 10 to 15 minutes on one CPU core for a thousand photos. It writes:

    out/distill/holdout/    photos that the student never sees, to judge it on
    out/distill/run/        lightly-train's output folder
    out/distill/epochs/     the student's weights after each epoch, for `vitcheck sweep`

The exit status is that of the validation.
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor, nn

SUITE = Path(__file__).resolve().parents[1] / "suites" / "dinov3.yaml"
TEACHER_REPO = "facebook/dinov2-with-registers-small"
TEACHER_REVISION = "0d9846e56b43a21fa46d7f3f5070f0506a5795a9"
WARM_STUDENT = "dinov3/vits16"  # the one whose blocks have the teacher's shapes
STUDENTS = (WARM_STUDENT, "dinov3/vitt16", "dinov3/vitt16plus")
SUFFIXES = {".bmp", ".jpeg", ".jpg", ".png", ".webp"}
OUTPUTS = ("holdout", "run", "epochs")
HOLDOUT = 48
BATCH_SIZE = 16
IMAGE_SIZE = 112  # the least multiple of both patch sizes, 14 and 16

HUB_TO_LIGHTLY = {
    "embeddings.patch_embeddings.projection.": "patch_embed.proj.",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.": "",
    "encoder.layer.": "blocks.",
    "attention.output.dense.": "attn.proj.",
    "attention.attention.query.": "attn.qkv.",
    "layer_scale1.lambda1": "ls1.gamma",
    "layer_scale2.lambda1": "ls2.gamma",
    "layernorm.": "norm.",
}


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("photos", type=Path, help="a folder of photos, searched with its subfolders")
    add("--out", type=Path, default=Path("out/distill"), help="default: %(default)s")
    add("--epochs", type=positive, default=4, help="default: %(default)s")
    add("--steps", type=positive, help="end each epoch after this many batches")
    add(
        "--student",
        choices=STUDENTS,
        default=WARM_STUDENT,
        help="%(default)s (default) starts from the teacher's blocks, the others from scratch",
    )
    add("--overwrite", action="store_true", help="delete holdout/, run/ and epochs/ in --out")
    add("--no-validate", action="store_true", help="stop after training")
    return parser


def split(photos: list[Path]) -> tuple[list[Path], list[Path]]:
    """(held out, for training). Even steps through the names, which often sort by class."""
    count = min(HOLDOUT, len(photos) // 2)
    held = [photos[i * len(photos) // count] for i in range(count)]
    return held, sorted(set(photos) - set(held))


def build(name: str) -> nn.Module:
    from lightly_train._models.package_helpers import get_wrapped_model

    return get_wrapped_model(name, num_input_channels=3, load_weights=False).get_model()


def load_teacher(weights: str) -> nn.Module:
    """The hub's weights in lightly-train's DINOv2, which keeps q, k and v in one matrix."""
    import torch
    from safetensors.torch import load_file

    hub = load_file(weights)
    state = {}
    for name, tensor in hub.items():
        if ".key." in name or ".value." in name:
            continue
        if ".query." in name:
            tensor = torch.cat([hub[name.replace("query", p)] for p in ("query", "key", "value")])
        for old, new in HUB_TO_LIGHTLY.items():
            name = name.replace(old, new)
        state[name] = tensor
    teacher = build("dinov2/vits14")
    teacher.load_state_dict(state)
    return teacher


def warm_start(student: nn.Module, teacher: dict[str, Tensor]) -> None:
    """Copy what fits: ten minutes from scratch give a student that is hardly better than random."""
    from torch.nn.functional import interpolate

    state = student.state_dict()
    state |= {name: tensor for name, tensor in teacher.items() if name in state}
    state["storage_tokens"] = teacher["register_tokens"]
    kernel = interpolate(teacher["patch_embed.proj.weight"], size=(16, 16), mode="bicubic")
    # A larger kernel sums over more pixels; the factor keeps the size of its response.
    state["patch_embed.proj.weight"] = kernel * (14 / 16) ** 2
    student.load_state_dict(state)


def train(args: argparse.Namespace, photos: list[Path], teacher_weights: str) -> None:
    os.environ.setdefault("LIGHTLY_TRAIN_EVENTS_DISABLED", "1")
    import lightly_train
    import torch

    torch.manual_seed(0)
    teacher = load_teacher(teacher_weights)
    student = build(args.student)
    if args.student == WARM_STUDENT:
        warm_start(student, teacher.state_dict())

    batch_size = min(BATCH_SIZE, max(2, len(photos) // 4))  # a small folder still gives some steps
    lightly_train.pretrain(
        out=args.out / "run",
        data=[str(path) for path in photos],
        model=student,
        method="distillation",
        method_args={"teacher": teacher},
        epochs=args.epochs,
        batch_size=batch_size,
        devices=1,
        num_workers=0,
        transform_args={"image_size": (IMAGE_SIZE, IMAGE_SIZE)},
        trainer_args={"limit_train_batches": args.steps},
        callbacks={"model_checkpoint": {"save_top_k": -1, "filename": "{epoch:03d}"}},
    )

    # With its optimiser state, a checkpoint is three times the size of the student alone.
    (args.out / "epochs").mkdir()
    for epoch, path in enumerate(sorted(args.out.glob("run/checkpoints/epoch=*.ckpt")), start=1):
        checkpoint = torch.load(path, map_location="cpu", weights_only=False)  # written just above
        weights = checkpoint["lightly_train"]["models"]["model"].state_dict()
        torch.save(weights, args.out / "epochs" / f"epoch-{epoch:02d}.pt")
        path.unlink()


def validate(out: Path, student: str) -> int:
    settings = {"STUDENT_ARCH": student, "STUDENT_IMAGES": str(out.resolve() / "holdout")}
    command = ["vitcheck", "run", os.path.relpath(SUITE), "--checkpoint", f"student={out / 'run'}"]
    print(*(f"{name}={value}" for name, value in settings.items()), *command, flush=True)
    return subprocess.run([sys.executable, "-m", *command], env=os.environ | settings).returncode


def main() -> int:
    parser = make_parser()
    args = parser.parse_args()
    if not args.photos.is_dir():
        parser.error(f"{args.photos} is not a folder")
    if args.out.exists() and not args.out.is_dir():
        parser.error(f"{args.out} is not a folder")
    outputs = [args.out.resolve() / name for name in OUTPUTS]
    if any(args.photos.resolve().is_relative_to(folder) for folder in outputs):
        parser.error(f"{args.photos} is a folder that this script writes: choose another --out")
    taken = [folder for folder in outputs if folder.exists()]
    if taken and not args.overwrite:
        parser.error(f"{taken[0]} exists: choose another --out, or pass --overwrite to replace it")
    if any(folder.is_symlink() or not folder.is_dir() for folder in taken):
        parser.error(f"{args.out} holds a file or link named like an output: choose another --out")
    photos = [
        path
        for path in sorted(args.photos.resolve().rglob("*"))
        if path.suffix.lower() in SUFFIXES
        and not path.name.startswith(".")
        and not any(path.is_relative_to(folder) for folder in outputs)
    ]
    if len(photos) < 4:
        parser.error(f"{args.photos} has {len(photos)} photos, and at least 4 are needed")

    from huggingface_hub import hf_hub_download
    from PIL import Image

    for path in photos:
        try:
            with Image.open(path) as image:
                image.load()
        except OSError as error:
            parser.error(f"{path} cannot be read as a photo: {error}")
    try:
        weights = hf_hub_download(TEACHER_REPO, "model.safetensors", revision=TEACHER_REVISION)
    except OSError as error:
        parser.exit(2, f"The teacher, {TEACHER_REPO}, could not be downloaded: {error}\n")

    for folder in taken:
        shutil.rmtree(folder)
    held, rest = split(photos)
    (args.out / "holdout").mkdir(parents=True)
    for number, path in enumerate(held):
        # The number keeps apart photos of one name from different subfolders.
        shutil.copyfile(path, args.out / "holdout" / f"{number:02d}-{path.name}")
    print(f"Training on {len(rest)} photos; {len(held)} are held out.", flush=True)

    train(args, rest, weights)
    return 0 if args.no_validate else validate(args.out, args.student)


if __name__ == "__main__":
    sys.exit(main())
