"""Distil DINOv2-S into a smaller student with lightly-train, then grade the student.

    python examples/distill.py PHOTOS
    python examples/distill.py PHOTOS --student dinov3/vitt16 --epochs 1 --steps 3

The default student is the teacher less four of its twelve blocks, and training recovers part of
what they did. PHOTOS is a plain folder, or a folder of class folders. Training never sees the
classes; they add k-NN accuracy to the grade. The first command takes about ten minutes on one CPU
core for 700 photos. It writes:

    out/distill/holdout/    photos that the student never sees, to judge it on
    out/distill/weights/    the teacher's weights, and those that the student starts from
    out/distill/run/        lightly-train's output folder, with each epoch's checkpoint
    out/distill/epochs/     the student's weights alone after each epoch, for `vitcheck sweep`

The exit status is that of `vitcheck grade`.
"""

from __future__ import annotations

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor

TEACHER = "dinov2/vits14-noreg"  # lightly-train's name for the model in TEACHER_REPO
TEACHER_REPO = "facebook/dinov2-small"
TEACHER_REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
STUDENT = "timm/vit_small_patch14_dinov2"  # the teacher's architecture, cut down to BLOCKS
# What is left after removing, four times over, the block whose loss changes the CLS token least.
BLOCKS = (0, 1, 2, 3, 5, 6, 7, 11)
WARM_STUDENT = "dinov3/vits16"  # its blocks have the teacher's shapes, so it starts from them
UNTRAINED_STUDENTS = ("dinov3/vitt16", "dinov3/vitt16plus")  # for a trial with no further download
# Without these, lightly-train starts the two libraries' models from random weights.
PUBLISHED: dict[str, dict[str, Any]] = {
    "timm": {"pretrained": True},
    "torchvision": {"weights": "DEFAULT"},
}
SUFFIXES = {".bmp", ".jpeg", ".jpg", ".png", ".webp"}
OUTPUTS = ("holdout", "weights", "run", "epochs")
HOLDOUT = 150
EPOCHS = 6
BATCH_SIZE = 16
LEARNING_RATE = 0.001
IMAGE_SIZE = 112  # the least multiple of both patch sizes, 14 and 16
# Milder than lightly-train's augmentations, which are made for runs of hundreds of epochs.
TRANSFORM = {
    "image_size": (IMAGE_SIZE, IMAGE_SIZE),
    "random_resize": {"min_scale": 0.5},
    "color_jitter": None,
    "random_gray_scale": None,
    "gaussian_blur": None,
}
# At the default temperature, 0.07, a photo's target is mostly itself, not its neighbours.
LOSS = {"temperature_global": 0.15, "loss_local_weight": 0.3}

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


def rate(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")
    return float(text)


def json_object(text: str) -> dict[str, Any]:
    if not isinstance(value := json.loads(text), dict):
        raise argparse.ArgumentTypeError(f"{text!r} is not a JSON object")
    return value


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("photos", type=Path, help="a folder of photos, searched with its subfolders")
    add("--out", type=Path, default=Path("out/distill"), help="default: %(default)s")
    add("--epochs", type=positive, default=EPOCHS, help="default: %(default)s")
    add("--steps", type=positive, help="end each epoch after this many batches")
    add(
        "--student",
        default=STUDENT,
        help="any model name of lightly-train's, such as timm/resnet18.a1_in1k. The default, "
        f"%(default)s, and {WARM_STUDENT} start from the teacher's blocks, "
        f"{' and '.join(UNTRAINED_STUDENTS)} from scratch, and others from their published weights",
    )
    add(
        "--model-args",
        type=json_object,
        metavar="JSON",
        help="lightly-train's model_args, which then decide the starting weights: '{}' gives "
        "published weights for DINO models, and random ones for timm's and torchvision's",
    )
    add(
        "--lr",
        type=rate,
        help="the learning rate, before lightly-train scales it to the batch size "
        f"(default: {LEARNING_RATE} for the default student, else lightly-train's)",
    )
    add("--overwrite", action="store_true", help="delete this script's four folders in --out")
    add("--no-validate", action="store_true", help="stop after training")
    return parser


def split(photos: list[Path]) -> tuple[list[Path], list[Path]]:
    """(held out, for training). Even steps through the names take a share of every class."""
    count = min(HOLDOUT, len(photos) // 2)
    held = [photos[i * len(photos) // count] for i in range(count)]
    return held, sorted(set(photos) - set(held))


def copy_holdout(held: list[Path], root: Path, folder: Path) -> None:
    """Keeps the class folders, if each gives the two photos that k-NN needs."""
    names = [path.relative_to(root).parts for path in held]
    sizes = Counter(name[0] for name in names)
    labelled = len(sizes) > 1 and min(sizes.values()) > 1
    if not labelled and len({path.parent for path in held}) > 1:
        print("The subfolders are not kept as classes: that needs two held-out photos of each.")
    for number, (path, name) in enumerate(zip(held, names, strict=True)):
        # The number keeps apart photos of one name from different subfolders.
        copy = folder / (name[0] if labelled else "") / f"{number:03d}-{path.name}"
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)


def teacher_state(weights: str) -> dict[str, Tensor]:
    """The hub's weights for lightly-train's DINOv2, which keeps q, k and v in one matrix."""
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
    return state


def warm_start(teacher: dict[str, Tensor]) -> dict[str, Tensor]:
    """Copy what fits: ten minutes from scratch give a student that is hardly better than random."""
    from lightly_train._models.package_helpers import get_wrapped_model
    from torch.nn.functional import interpolate

    student = get_wrapped_model(WARM_STUDENT, num_input_channels=3, load_weights=False)
    state: dict[str, Tensor] = student.get_model().state_dict()
    state |= {name: tensor for name, tensor in teacher.items() if name in state}
    kernel = interpolate(teacher["patch_embed.proj.weight"], size=(16, 16), mode="bicubic")
    # A larger kernel sums over more pixels; the factor keeps the size of its response.
    state["patch_embed.proj.weight"] = kernel * (14 / 16) ** 2
    return state


def pruned(teacher: dict[str, Tensor]) -> dict[str, Tensor]:
    """The teacher with only its BLOCKS, for timm's model at IMAGE_SIZE."""
    from timm.layers.pos_embed import resample_abs_pos_embed

    state = {k: v for k, v in teacher.items() if not k.startswith(("blocks.", "mask_token"))}
    state["pos_embed"] = resample_abs_pos_embed(teacher["pos_embed"], [IMAGE_SIZE // 14] * 2)
    for new, old in enumerate(BLOCKS):
        block = {k: v for k, v in teacher.items() if k.startswith(f"blocks.{old}.")}
        state |= {k.replace(f"blocks.{old}.", f"blocks.{new}."): v for k, v in block.items()}
    return state


def with_identity_heads(settings: dict[str, Any], file: Path) -> Path:
    """Write a checkpoint to start from, whose projection heads leave the features as they are.

    lightly-train compares the student with the teacher through two linear heads, which start
    random. Until they are learnt, they pull a pretrained student away from what it knows.
    """
    import lightly_train
    import torch

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        lightly_train.pretrain(out=folder, epochs=0, **settings)
        checkpoint = torch.load(Path(folder, "checkpoints", "last.ckpt"), weights_only=False)
    for head in ("student_projection_head_global", "student_projection_head_local"):
        torch.nn.init.eye_(checkpoint["state_dict"][f"{head}.weight"])
        torch.nn.init.zeros_(checkpoint["state_dict"][f"{head}.bias"])
    torch.save(checkpoint, file)
    return file


def train(args: argparse.Namespace, photos: list[Path], hub_weights: str) -> None:
    import lightly_train
    import torch

    torch.manual_seed(0)
    out = args.out.resolve()
    teacher_file, start_file = out / "weights" / "teacher.pt", out / "weights" / "start.pt"
    teacher_file.parent.mkdir()
    teacher = teacher_state(hub_weights)
    torch.save(teacher, teacher_file)

    default = args.student == STUDENT and args.model_args is None
    model_args: dict[str, Any]
    if default:
        torch.save(pruned(teacher), start_file)
        shape = {"depth": len(BLOCKS), "img_size": IMAGE_SIZE}
        model_args = shape | {"checkpoint_path": str(start_file)}
    elif args.model_args is not None:
        model_args = args.model_args
    elif args.student == WARM_STUDENT:
        torch.save(warm_start(teacher), start_file)
        model_args = {"weights": str(start_file)}
    elif args.student in UNTRAINED_STUDENTS:
        model_args = {"pretrained": False, "weights": None}
    else:
        model_args = PUBLISHED.get(args.student.partition("/")[0], {})
    lr = args.lr or (LEARNING_RATE if default else None)

    # Models given by name and file are recorded in train.log, where `vitcheck grade` finds them.
    # Of a model given as a module, only the class is recorded.
    settings: dict[str, Any] = {
        "data": [str(path) for path in photos],
        "model": args.student,
        "model_args": model_args,
        "method": "distillation",
        "method_args": {"teacher": TEACHER, "teacher_weights": str(teacher_file), **LOSS},
        "batch_size": min(BATCH_SIZE, max(2, len(photos) // 4)),  # a small folder still gives steps
        "devices": 1,
        "num_workers": 0,
        "optim_args": {"lr": lr} if lr else None,
        "transform_args": TRANSFORM,
    }
    if default:
        settings["checkpoint"] = with_identity_heads(settings, start_file.with_suffix(".ckpt"))
    lightly_train.pretrain(
        out=out / "run",
        epochs=args.epochs,
        trainer_args={"limit_train_batches": args.steps},
        callbacks={"model_checkpoint": {"save_top_k": -1, "filename": "{epoch:03d}"}},
        **settings,
    )

    (out / "epochs").mkdir()
    for epoch, path in enumerate(sorted(out.glob("run/checkpoints/epoch=*.ckpt")), start=1):
        checkpoint = torch.load(path, map_location="cpu", weights_only=False)  # written just above
        weights = checkpoint["lightly_train"]["models"]["model"].state_dict()
        torch.save(weights, out / "epochs" / f"epoch-{epoch:02d}.pt")
        # It is two thirds of the file, and only last.ckpt is needed to resume.
        del checkpoint["optimizer_states"]
        torch.save(checkpoint, path)


def grade(out: Path) -> int:
    command = ["vitcheck", "grade", str(out / "run"), "--images", str(out / "holdout")]
    print(shlex.join(command), flush=True)
    return subprocess.run([sys.executable, "-m", *command]).returncode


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

    # Before anything is deleted, since a mistyped name would otherwise cost the last run.
    os.environ.setdefault("LIGHTLY_TRAIN_EVENTS_DISABLED", "1")
    from lightly_train._models.package_helpers import get_wrapped_model

    try:
        get_wrapped_model(args.student, 3, model_args=args.model_args, load_weights=False)
    except (AssertionError, KeyError, RuntimeError, TypeError, ValueError) as error:
        parser.error(f"lightly-train cannot build the student {args.student}: {error}")

    for folder in taken:
        shutil.rmtree(folder)
    held, rest = split(photos)
    copy_holdout(held, args.photos.resolve(), args.out / "holdout")
    print(f"Training on {len(rest)} photos; {len(held)} are held out.", flush=True)

    train(args, rest, weights)
    return 0 if args.no_validate else grade(args.out)


if __name__ == "__main__":
    sys.exit(main())
