"""From a suite's file or data to a `Suite`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from vitcheck.data import datasets, labels
from vitcheck.data.probes import resolve
from vitcheck.errors import SuiteError, UsageError
from vitcheck.files.names import file_name, normal
from vitcheck.spec import CheckSpec, ModelSpec, StrPath, Suite
from vitcheck.spec.options import ImageEntry
from vitcheck.spec.registry import SOURCES
from vitcheck.suite import references
from vitcheck.suite.check_resolver import CheckResolver
from vitcheck.suite.document import SuiteDocument, read
from vitcheck.suite.schema import ModelEntry, SuiteSchema, T, validate

_SOURCES_WITH = {"revision": ("hf", "timm"), "weights": ("torchvision",)}


def load_suite(path: StrPath, *, checkpoints: Mapping[str, StrPath] | None = None) -> Suite:
    """Read and validate a suite file, or raise `SuiteError` with file, line and key.

    `checkpoints` maps model names to weights that replace their `checkpoint:`; such a model must
    load even if it is optional. Names that this suite lacks are left for the runner to refuse.
    """
    path = Path(path)
    weights = {name: resolve(str(given), Path.cwd()) for name, given in (checkpoints or {}).items()}
    document = read(path, overridden=[("models", name, "checkpoint") for name in weights])
    suite = _build(document, resolve(".", path.parent), path, weights)
    if all(model.reference for model in suite.models.values()):
        document.complain(("models",), "every model is a reference, so nothing would be checked")
    document.raise_problems()
    return suite


def make_suite(data: Mapping[str, Any], *, base: StrPath = ".") -> Suite:
    """A suite from the data that its file would hold. Paths in it start from `base`."""
    return _build(SuiteDocument("suite", dict(data)), resolve(".", Path(base)), None, {})


def model_entry(text: str) -> dict[str, Any]:
    """A model as the command line names it, `SOURCE` or `SOURCE=CHECKPOINT`, for `make_suite`."""
    source, equals, checkpoint = text.partition("=")
    return {"source": source, "checkpoint": checkpoint} if equals else {"source": source}


def named_model(text: str) -> ModelSpec:
    """The same as a model of its own. No suite was written, so an error names no key."""
    return replace(named_entry(model_entry(text)), name=text)


def named_entry(entry: Mapping[str, Any]) -> ModelSpec:
    try:
        suite = make_suite({"models": {"model": {**entry, "reference": True}}})
    except SuiteError as error:
        raise UsageError("; ".join(error.problems)) from error
    return suite.models["model"]


def named_options(schema: type[T], given: Mapping[str, Any]) -> T:
    """Options from a command line."""
    document = SuiteDocument("", dict(given))
    options = validate(schema, given, document, ())
    _raise_without_keys(document)
    assert options is not None
    return options


def named_checks(
    checks: Mapping[str, Mapping[str, Any]], images: Sequence[ImageEntry]
) -> tuple[CheckSpec, ...]:
    """Checks that a command chose, with their options, on those images."""
    if not checks:
        return ()
    document = SuiteDocument("", {})
    file = SuiteSchema.model_construct(images=list(images), checks=dict(checks), models={})
    found = CheckResolver(document, file, Path.cwd()).of("", ModelEntry.model_construct(source=""))
    _raise_without_keys(document)
    return found


def _raise_without_keys(document: SuiteDocument) -> None:
    try:
        document.raise_problems()
    except SuiteError as error:  # the user wrote no suite, so its keys would only confuse
        raise UsageError("\n".join(dict.fromkeys(error.problems))) from error


@datasets.reading_once()
def _build(
    document: SuiteDocument, base: Path, path: Path | None, weights: Mapping[str, Path]
) -> Suite:
    file = validate(SuiteSchema, document.data, document, ())
    document.raise_problems()
    assert file is not None
    checklist = CheckResolver(document, file, base)
    models = {}
    for name, entry in file.models.items():
        _verify_weights(name, entry, name in weights, document)
        own = resolve(entry.checkpoint, base) if entry.checkpoint else None
        original = file.models.get(entry.golden_of or "", entry)
        height, width = entry.size or original.size or file.size or (None, None)
        models[name] = ModelSpec(
            name=name,
            source=entry.source,
            base=base,
            revision=entry.revision,
            weights=entry.weights,
            args=entry.args,
            checkpoint=weights.get(name, own),
            checkpoint_key=entry.checkpoint_key,
            adapter=resolve(entry.adapter, base) if entry.adapter else None,
            labels=_labels(name, entry, base, document),
            prompt=entry.prompt,
            size=height,
            width=None if width == height else width,
            preprocess=entry.preprocess.model_dump(exclude_none=True),
            optional=entry.optional,
            required=name in weights,
            checkpoint_given=name in weights,
            reference=entry.reference,
            golden_of=entry.golden_of,
            started_from=entry.started_from,
            tolerance=entry.tolerance,
            health=checklist.own_health(name, entry),
            checks=() if entry.reference else checklist.of(name, entry),
        )
    for name, model in models.items():  # an export has lost its original's class names
        if model.prefix != "hf" and not model.labels and model.golden_owner in models:
            models[name] = replace(model, labels=models[model.golden_owner].labels)
    for name, model in models.items():  # a detector pads its photos unless `fit` is stated
        if model.prefix in ("onnx", "ultralytics") and model.golden_owner in models:
            stated = models[model.golden_owner].preprocess
            if "fit" in stated and "fit" not in model.preprocess:
                framing = {key: stated[key] for key in ("fit", "crop_fraction") if key in stated}
                models[name] = replace(model, preprocess={**framing, **model.preprocess})
    references.verify(models, document)
    document.raise_problems()
    name = file.name or (normal(path.stem) if path else "suite")
    default = (base.parent if base.name == "suites" else base) / "golden" / file_name(name)
    return Suite(name, path, resolve(file.golden, base) if file.golden else default, models)


def _labels(name: str, entry: ModelEntry, base: Path, document: SuiteDocument) -> tuple[str, ...]:
    key, given = ("models", name, "labels"), entry.labels
    if given is None:
        if {"labels", "prompt"} & entry.model_fields_set:
            document.complain(key, "this needs a list of labels, or a text file")
    elif "prompt" in entry.model_fields_set and entry.source.partition(":")[
        0
    ] in SOURCES.built_in.keys() - {"hf"}:
        document.complain(
            ("models", name, "prompt"), "this applies to CLIP and SigLIP models from hf: only"
        )
    else:
        try:
            return labels.read(resolve(given, base) if isinstance(given, str) else given)
        except UsageError as error:
            document.complain(key, str(error))
    return ()


def _verify_weights(
    name: str, entry: ModelEntry, overridden: bool, document: SuiteDocument
) -> None:
    """Each of these slips would have other weights checked than the user means."""
    prefix = entry.source.partition(":")[0]
    for option, sources in _SOURCES_WITH.items():
        if getattr(entry, option) and prefix in SOURCES.built_in.keys() - sources:
            only = " and ".join(f"{source}:" for source in sources)
            problem = f"this applies to {only} only; did you mean checkpoint?"
            document.complain(("models", name, option), problem)
    if "checkpoint" in entry.model_fields_set and not (entry.checkpoint or overridden):
        document.complain(("models", name, "checkpoint"), "this needs a path")
    if "adapter" in entry.model_fields_set and not entry.adapter:
        document.complain(("models", name, "adapter"), "this needs a path")
