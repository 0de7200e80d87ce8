"""What the sources can load, and what a classifier can say."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from vitcheck.data.labels import by_name, fold, unnamed
from vitcheck.errors import ModelError, UsageError, describe, suggest
from vitcheck.inference import devices
from vitcheck.spec import ModelSpec
from vitcheck.spec.registry import SOURCES
from vitcheck.suite import named_model

_ALSO = {
    "hf": "hf: lists the local cache only; hf:<repo> or hf:<folder> loads any other",
    "python": "python:<module or file.py>:<factory> loads a model from your own code",
    "onnx": "onnx:<file> loads an exported model",
    "predictions": "predictions:<file> reads a detector's answers from a COCO results file",
}


@dataclass(frozen=True)
class SourceListing:
    """One source's models."""

    source: str
    models: tuple[str, ...] = ()
    """Each is a whole `source:`, prefix and all."""
    note: str | None = None
    """What else it loads, where no list can hold that."""
    problem: str | None = None
    """Why it could not be listed."""


def models(word: str = "") -> list[SourceListing]:
    """The models whose name holds `word`. With `<source>:` before it, only that is imported."""
    prefix, colon, rest = word.partition(":")
    alone = bool(colon) or word in SOURCES.targets()
    if alone:
        SOURCES.locate(prefix)
    listings = [_listing(source) for source in ([prefix] if alone else SOURCES.targets())]
    if alone and listings[0].problem:
        raise UsageError(listings[0].problem)
    wanted = rest if alone else word
    found = [
        replace(
            listing, models=tuple(m for m in listing.models if _plain(wanted) in _plain(_target(m)))
        )
        for listing in listings
    ]
    known = [model for listing in listings for model in listing.models]
    if known and not any(listing.models for listing in found):
        parts = [part for model in known for part in re.split(r"[/._-]", _target(model))]
        hint = suggest(wanted, [*parts, *map(_target, known)])
        remarks = [listing.problem for listing in listings if listing.problem]
        if not alone or prefix == "hf":
            remarks.append("hf:<repo> loads any repository of the hub.")
        raise UsageError("\n".join([f"no listed model matches {word!r}. {hint}", *remarks]))
    return found


def _target(model: str) -> str:
    return model.partition(":")[2]


def _plain(name: str) -> str:
    """Libraries write one model as `vit_b_16`, `vit-b-16` and `vitb16`."""
    return re.sub(r"[\s_-]", "", name).casefold()


def _listing(source: str) -> SourceListing:
    try:
        names: list[str] = getattr(SOURCES.load(source), "names", list)()
    except UsageError as error:
        return SourceListing(source, problem=str(error))
    except Exception as error:  # a library that is imported late, and is missing or broken
        return SourceListing(
            source, problem=f"the source {source!r} cannot be listed: {describe(error)}"
        )
    return SourceListing(source, tuple(f"{source}:{name}" for name in names), _ALSO.get(source))


def labels(source: str, word: str = "") -> dict[int, str]:
    """A classifier's labels that hold `word`, by class index; those with it as a word first."""
    names = _labels(named_model(source))
    if not names:
        raise ModelError(f"{source} is a backbone: it has no classifier head, and so no labels")
    wanted = fold(word)
    if wanted.isdecimal() and int(wanted) < len(names):
        return {int(wanted): names[int(wanted)]}
    whole = re.compile(rf"\b{re.escape(wanted)}\b")
    found = [index for index, name in enumerate(names) if wanted in fold(name)]
    if not found:
        known = by_name(names)
        # Single words too: `squirel` is far from `fox squirrel`, and near `squirrel`.
        hint = suggest(wanted, [*known, *re.findall(r"\w+", " ".join(known))])
        raise UsageError(f"none of the {len(names):,} labels contains {word!r}. {hint}")
    found.sort(key=lambda index: bool(wanted) and not whole.search(fold(names[index])))
    return {index: names[index] for index in found}


def _labels(spec: ModelSpec) -> list[str]:
    source = SOURCES.load(spec.prefix)
    if hasattr(source, "labels"):
        return list(source.labels(spec))

    from vitcheck.models.loading import open_model

    with open_model(spec, devices.choose("cpu")) as model, devices.exact():
        logits = model.canary.logits
        classes = 0 if logits is None else logits.shape[1]
        return model.labels(classes) or list(map(unnamed, range(classes)))
