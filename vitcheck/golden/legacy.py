"""What earlier releases stored in another form than today's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from vitcheck.golden.baseline import Identity, ImageScores


def with_images(
    scores: ImageScores, files: Sequence[str], known: Mapping[str, Identity]
) -> ImageScores:
    """The first release listed no images: it gave each file a score, in order, the copies too.

    `files` are the ids of the same files today, and `known` has those that are no copy.
    """
    if scores.images is not None or len(scores.values) != len(files):
        return scores
    rows = [row for row, image in enumerate(files) if image in known]
    return ImageScores(scores.values[rows], [known[files[row]] for row in rows])


def unlisted_version(then: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """A cause for a golden of the first release, which did not list itself among the libraries."""
    if "vitcheck" in then:
        return []
    return [f"An earlier vitcheck recorded the golden; this is {now['vitcheck']}."]
