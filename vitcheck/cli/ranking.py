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

Source = Annotated[
    str,
    Argument(
        help="A source such as hf:facebook/dinov2-small, or SOURCE=CHECKPOINT.", show_default=False
    ),
]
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
    int, Option(metavar="N", help="A larger split gives a seeded, stratified sample of this size.")
]
IgnoreIndex = Annotated[
    int | None, Option(metavar="N", help="The masks' value for unlabelled pixels; by default 255.")
]


def grade(
    models: Annotated[
        list[str],
        Argument(
            metavar="MODEL...",
            help="A lightly-train output folder, a source such as timm:resnet18, or "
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
    max_images: MaxImages = SAMPLE_SIZE,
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
    """Score a distilled checkpoint against its teacher: pass or fail.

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
    a: Source,
    b: Source,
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
    teacher: Annotated[
        str | None, Option(metavar="SOURCE", help="Also score both against this model.")
    ] = None,
    train: Train = None,
    label: Label = None,
    by: By = None,
    max_images: MaxImages = SAMPLE_SIZE,
    ignore_index: IgnoreIndex = None,
    size: flags.Size = None,
    on: DeviceFlags,
    output: ReportFlags,
) -> None:
    """Compare two models on the same images, with no suite."""
    keywords = {"images": images, "teacher": teacher, "size": size, **vars(on)}
    keywords |= {"train": train, "label": label, "by": by}
    keywords |= {"max_images": max_images, "ignore_index": ignore_index}
    output.run_and_exit(vitcheck.compare, a, b, **keywords)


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
