"""`show`, `models` and `labels`: commands that need no suite and judge nothing."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from vitcheck.cli import flags
from vitcheck.errors import UsageError
from vitcheck.files import outputs

_MOST_LISTED = 10  # timm alone has enough models to push every other source off the screen


def _kind_of(path: Path) -> outputs.OutputKind:
    from vitcheck.reports.show import kind_of

    return kind_of(path)


def show(
    sources: Annotated[
        list[str],
        Argument(
            metavar="SOURCE...",
            help="Each a source such as hf:facebook/dinov2-small, or SOURCE=CHECKPOINT.",
            show_default=False,
        ),
    ],
    image: Annotated[
        list[str],
        Option(
            "--image",
            "--images",
            metavar="PATH",
            help="A file, a folder, a quoted glob or sample:NAME. Repeat it for up to 24 images.",
            show_default=False,
        ),
    ],
    size: flags.Size = None,
    top: Annotated[int, Option(metavar="K", min=1, help="How many classes to list.")] = 5,
    outliers: Annotated[
        bool, Option("--outliers", help="Mark patches whose norm is over three times the median.")
    ] = False,
    labels: Annotated[
        str | None,
        Option(metavar="A,B|FILE", help="Classes for CLIP or SigLIP; a file has one on each line."),
    ] = None,
    prompt: Annotated[
        str | None, Option(metavar="TEXT", help="The sentence that each label is put into, at {}.")
    ] = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="Write a .png or .html file."),
        _kind_of,
    ] = None,
    png: Annotated[
        Path | None, Option("--png", metavar="FILE", help="Write a PNG picture."), outputs.PICTURE
    ] = None,
    html: flags.Html = None,
    device: flags.Device = "auto",
) -> None:
    """Draw models' inputs, top classes and PCA maps of their features."""
    from vitcheck.commands.show import find_images, show_each
    from vitcheck.reports import show as reports
    from vitcheck.reports.progress import progress_bars
    from vitcheck.reports.show.terminal import print_reports
    from vitcheck.reports.terminal import make_console

    named = (png, outputs.PICTURE), (html, outputs.REPORTS["html"]), (output, None)
    files = {path: kind for path, kind in named if path}
    # A shell expands `--image *.jpg`, and all files but the first arrive as sources.
    if stray := next((s for s in sources if ":" not in s[2:] and os.path.isfile(s)), None):  # noqa: PTH113
        raise UsageError(
            f"{stray} is a file, not a source such as hf:NAME. For several images, repeat "
            "--image, or give it a folder or a glob in quotes"
        )
    photos = find_images(image)
    listed = labels and "," in labels and not os.path.isfile(labels)  # noqa: PTH113
    for path in files:
        if any(outputs.same_file(path, photo.path) for photo in photos):
            raise UsageError(f"{path} is the image itself; write to another file")
    with progress_bars(make_console(stderr=True)) as progress:
        found = show_each(
            sources,
            image,
            size=size,
            top=top,
            outliers=outliers,
            labels=labels.split(",") if labels and listed else labels,
            prompt=prompt,
            device=device,
            progress=progress,
        )
    written = []
    try:
        for path, kind in files.items() if any(each.inspections for each in found) else ():
            reports.write(found, path, kind)  # first, so that a closed pipe cannot cost the files
            written.append(path)
    finally:
        print_reports(found, make_console(), written=written)
    raise typer.Exit(max(each.exit_code for each in found))


def models(
    word: Annotated[
        str,
        Argument(
            help="Part of a name. With a prefix, as in timm:vit, only that library is searched.",
            show_default=False,
        ),
    ] = "",
) -> None:
    """List the models that can be named as a source."""
    from vitcheck.commands import catalogue

    _print(catalogue.models(word, _MOST_LISTED if sys.stdout.isatty() and not word else None))


def labels(
    source: Annotated[str, Argument(help="A classifier's source.", show_default=False)],
    word: Annotated[
        str, Argument(help="Part of a label, or a class index.", show_default=False)
    ] = "",
) -> None:
    """List or search a classifier's labels."""
    from vitcheck.commands import catalogue

    found = catalogue.labels(source, word)
    digits = len(str(max(found)))
    _print([f"{index:>{digits}}  {label}" for index, label in found.items()])


def _print(lines: list[str]) -> None:
    from vitcheck.reports.terminal import make_console
    from vitcheck.reports.words import printable

    if lines:
        make_console().out("\n".join(map(printable, lines)))
