"""What the sources can load, and what a classifier can say."""

from __future__ import annotations

import re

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


def models(word: str = "", most: int | None = None) -> list[str]:
    """A line for each model whose name holds `word`, up to `most` of a source; remarks follow `#`.

    With `<source>:` before the word, only that source is imported.
    """
    prefix, colon, rest = word.partition(":")
    alone = bool(colon) or word in SOURCES.targets()
    wanted = rest if alone else word
    lines, known, problems = [], [], []
    for source in [prefix] if alone else SOURCES.targets():
        try:
            names: list[str] = getattr(SOURCES.load(source), "names", list)()
        except Exception as error:  # a library that is imported late may be missing or broken
            problem = describe(error)
            if not isinstance(error, UsageError):
                problem = f"the source {source!r} cannot be listed: {problem}"
            if alone:
                raise UsageError(problem) from error
            problems.append(problem)
            continue
        known += names
        found = [f"{source}:{name}" for name in names if _plain(wanted) in _plain(name)]
        lines += found[:most]
        if most and found[most:]:
            lines.append(f"# and {len(found) - most:,} more: vitcheck models {source}:")
        if source in _ALSO and (found or alone or not word):
            lines.append(f"# {_ALSO[source]}")
    if known and all(line.startswith("#") for line in lines):
        hint = suggest(wanted, [*re.split(r"[/._-]", "/".join(known)), *known])
        if not alone or prefix == "hf":
            problems.append("hf:<repo> loads any repository of the hub.")
        raise UsageError("\n".join([f"no listed model matches {word!r}. {hint}", *problems]))
    return lines + [f"# {problem}" for problem in problems]


def _plain(name: str) -> str:
    """Libraries write one model as `vit_b_16`, `vit-b-16` and `vitb16`."""
    return re.sub(r"[\s_-]", "", name).casefold()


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
