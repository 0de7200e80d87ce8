"""`show`, `models` and `labels`: commands that need no suite and judge nothing."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from vitcheck.cli import flags
from vitcheck.errors import UsageError

_GLIMPSE = 10  # timm alone has enough models to push every other source off the screen


def show(
    sources: Annotated[
        list[str],
        Argument(
            metavar="SOURCE...", help="Each a source, or SOURCE=CHECKPOINT.", show_default=False
        ),
    ],
    image: Annotated[
        str, Option("--image", metavar="FILE", help="A file, or sample:NAME.", show_default=False)
    ],
    size: flags.Size = None,
    top: Annotated[int, Option(metavar="K", min=1, help="How many classes to list.")] = 5,
    outliers: Annotated[bool, Option("--outliers", help="Mark the high-norm patches.")] = False,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write a .png or .html file.")
    ] = None,
    png: Annotated[Path | None, Option("--png", metavar="FILE", help="Write one picture.")] = None,
    html: flags.Html = None,
    device: flags.Device = "auto",
) -> None:
    """Show what models see: patch grid, top-k and PCA maps."""
    from vitcheck.commands import show as showing
    from vitcheck.reports import show as reports
    from vitcheck.reports.progress import progress_bars
    from vitcheck.reports.show.terminal import print_showing
    from vitcheck.reports.terminal import make_console

    files = {path: kind for path, kind in ((png, "png"), (html, "html")) if path}
    if output:
        files[output] = reports.kind_of(output)
    photo = showing.find_image(image)
    for path in files:
        if path.exists() and path.samefile(photo):
            raise UsageError(f"{path} is the image itself; write to another file")
    with progress_bars(make_console(stderr=True)) as progress:
        found = showing.show(
            sources,
            image,
            size=size,
            top=top,
            outliers=outliers,
            device=device,
            progress=progress,
        )
    written = []
    try:
        for path, kind in files.items() if found.sights else ():
            reports.write(found, path, kind)  # first, so that a closed pipe cannot cost the files
            written.append(path)
    finally:
        print_showing(found, make_console(), written=written)
    raise typer.Exit(found.exit_code)


def models(
    word: Annotated[
        str,
        Argument(
            help="Part of a name. With a prefix, as in timm:vit, only that source is imported.",
            show_default=False,
        ),
    ] = "",
) -> None:
    """List what each source can load."""
    from vitcheck.commands import catalogue

    most = _GLIMPSE if sys.stdout.isatty() and not word else None
    listings = catalogue.models(word)
    for listing in listings:
        lines = list(listing.models[:most])
        if hidden := len(listing.models) - len(lines):
            lines.append(f"# and {hidden:,} more: vitcheck models {listing.source}:")
        if listing.problem:
            lines.append(f"# {listing.problem}")
        elif listing.note and (listing.models or not word or len(listings) == 1):
            lines.append(f"# {listing.note}")
        _print(lines)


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
