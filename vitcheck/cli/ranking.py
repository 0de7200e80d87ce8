"""`grade`, `compare` and `sweep`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import vitcheck
from vitcheck.cli import flags
from vitcheck.cli.flags import DeviceFlags, HistoryFlags, ReportFlags
from vitcheck.cli.watch import WatchFlags
from vitcheck.data import SAMPLE_SIZE
from vitcheck.errors import UsageError
from vitcheck.files import outputs

Train = Annotated[
    str | None,
    Option(
        metavar="PATH",
        help="A data set to fit the probes on. By default the training split of --images, or else "
        "cross-validation.",
    ),
]
Label = Annotated[
    str | None,
    Option(metavar="COLUMN", help="A table's column of classes, if several could serve."),
]
By = Annotated[
    str | None,
    Option(metavar="COLUMN", help="Also give the main score for each value of this column."),
]
MaxImages = Annotated[
    int | None,
    Option(
        metavar="N",
        help="A larger split gives a seeded, stratified sample of this size. By default "
        f"{SAMPLE_SIZE:,} for backbones, and all for whole models.",
    ),
]
Confidence = Annotated[
    float | None,
    Option(metavar="C", help="From this confidence on, a box counts as found; by default 0.25."),
]
IgnoreIndex = Annotated[
    int | None, Option(metavar="N", help="The masks' value for unlabelled pixels; by default 255.")
]


def grade(
    models: Annotated[
        list[str],
        Argument(
            metavar="MODEL...",
            help="A run's folder, a file such as best.pt, a source such as timm:resnet18, or "
            "SOURCE=CHECKPOINT. A quoted glob names several checkpoints.",
            show_default=False,
        ),
    ],
    *,
    images: Annotated[
        str | None,
        Option(
            metavar="PATH",
            help="Images that the model was not trained on, or a data set as it lies on disk: "
            "class folders, masks, YOLO, COCO, Pascal VOC or a table. Labels add scores.",
            show_default=False,
        ),
    ] = None,
    teacher: Annotated[
        str | None,
        Option(
            metavar="SOURCE",
            help="The model that was distilled. By default the one that the training run recorded.",
        ),
    ] = None,
    train: Train = None,
    label: Label = None,
    by: By = None,
    max_images: MaxImages = None,
    confidence: Confidence = None,
    baseline: Annotated[
        list[str] | None,
        Option(
            metavar="SOURCE",
            help="Another model to score for comparison. It never sets the exit status.",
        ),
    ] = None,
    start: Annotated[
        str | None,
        Option(
            metavar="SOURCE",
            help="The weights that training began from; a checkpoint that is worse than them "
            "fails. By default those that the training run recorded; `none` leaves them out.",
        ),
    ] = None,
    finetune: Annotated[
        bool,
        Option(
            "--finetune",
            help="With boxes: also fine-tune a copy of each backbone briefly, and judge by that.",
        ),
    ] = False,
    finetune_steps: Annotated[
        int | None,
        Option(
            metavar="N",
            help="The steps of 8 images in each fine-tune; by default 120. Implies --finetune.",
        ),
    ] = None,
    ignore_index: IgnoreIndex = None,
    size: flags.Size = None,
    save_suite: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="Write a suite on which `vitcheck run` gives the same verdict."
        ),
        outputs.SAVED_SUITE,
    ] = None,
    on: DeviceFlags,
    output: ReportFlags,
    kept: HistoryFlags,
) -> None:
    """Judge a distilled checkpoint against its teacher, or a whole model on its labels.

    It needs no suite. For example: vitcheck grade out/run --images holdout/
    """
    output.run_and_exit(
        kept.keeping(vitcheck.grade),
        models,
        images=images,
        teacher=teacher,
        train=train,
        label=label,
        by=by,
        max_images=max_images,
        confidence=confidence,
        baselines=baseline or (),
        start=start,
        finetune=finetune,
        finetune_steps=finetune_steps,
        ignore_index=ignore_index,
        size=size,
        save_suite=save_suite,
        **vars(on),
    )


def compare(
    models: Annotated[
        list[str],
        Argument(
            metavar="MODEL...",
            help="Two or more: a file such as best.pt or best.onnx, a run's folder, "
            "predictions:FILE, a source such as hf:facebook/detr-resnet-50, or SOURCE=CHECKPOINT.",
            show_default=False,
        ),
    ],
    *,
    images: Annotated[
        list[str] | None,
        Option(
            "--image",
            "--images",
            metavar="PATH",
            help="A file, glob, folder or data set; by default six sample photos.",
        ),
    ] = None,
    seeds: Annotated[
        bool,
        Option("--seeds", help="Each quoted glob is one recipe, trained with several seeds."),
    ] = False,
    max_drop: Annotated[
        float | None,
        Option(metavar="D", help="A clear drop of more than this fails; by default 0.02."),
    ] = None,
    max_unseen_drop: Annotated[
        float | None,
        Option(metavar="D", help="A pass must rule out a drop of this size; by default 0.2."),
    ] = None,
    confidence: Confidence = None,
    teacher: Annotated[
        str | None, Option(metavar="SOURCE", help="Rank their backbones against this model.")
    ] = None,
    train: Train = None,
    label: Label = None,
    by: By = None,
    max_images: MaxImages = None,
    ignore_index: IgnoreIndex = None,
    size: flags.Size = None,
    on: DeviceFlags,
    output: ReportFlags,
) -> None:
    """Say whether a model is worse than the first, such as a release or an export.

    For example: vitcheck compare best.pt best.onnx --images data.yaml. Backbones are ranked.
    """
    if len(models) < 2:
        raise UsageError("compare takes two models or more; `vitcheck grade` judges one")
    keywords = {"images": images, "teacher": teacher, "size": size, **vars(on)}
    keywords |= {"train": train, "label": label, "by": by, "seeds": seeds}
    keywords |= {"max_images": max_images, "ignore_index": ignore_index, "confidence": confidence}
    keywords |= {"max_drop": max_drop, "max_unseen_drop": max_unseen_drop}
    output.run_and_exit(vitcheck.compare, *models, **keywords)


def sweep(
    suite: flags.OneSuite,
    checkpoints: Annotated[
        str,
        Option(
            "--checkpoints",
            metavar="NAME=GLOB",
            help="The suite's model and its checkpoints, in quotes: 'student=out/epochs/*.pt'.",
            show_default=False,
        ),
    ],
    on: DeviceFlags,
    output: ReportFlags,
    kept: HistoryFlags,
    watch: WatchFlags,
) -> None:
    """Rank a run's checkpoints, or check each one as it is written."""
    model, _, pattern = checkpoints.partition("=")
    if not model or not pattern:
        raise UsageError(
            f"--checkpoints takes NAME=GLOB, such as 'student=out/epochs/*.pt', not {checkpoints!r}"
        )
    if watch.watch:
        watch.run_and_exit(suite, model, pattern, on, output, kept)
    output.run_and_exit(kept.keeping(vitcheck.sweep), suite, model, pattern, **vars(on))
