"""From a suite's data to a `Suite`: checks merged, images found, references verified."""

from __future__ import annotations

import graphlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vitcheck import probes
from vitcheck.checks.base import Check
from vitcheck.errors import ImageError, UsageError, suggest
from vitcheck.names import file_name
from vitcheck.options import ImageEntry
from vitcheck.registry import CHECKS, SOURCES
from vitcheck.spec import CheckSpec, ModelSpec, Probe, StrPath, Suite
from vitcheck.suite.document import Document, Key, read
from vitcheck.suite.schema import ModelEntry, SuiteFile, validate

DEFAULT_CHECKS = ("topk", "pca", "features", "health")
_SOURCES_WITH = {"revision": ("hf", "timm"), "weights": ("torchvision",)}


def load_suite(path: StrPath, *, checkpoints: Mapping[str, StrPath] | None = None) -> Suite:
    """Read and validate a suite file, or raise `SuiteError` with file, line and key.

    `checkpoints` maps model names to weights that replace their `checkpoint:`; such a model must
    load even if it is optional. Names that this suite lacks are left for the runner to refuse.
    """
    path = Path(path)
    weights = {
        name: probes.resolve(str(given), Path.cwd()) for name, given in (checkpoints or {}).items()
    }
    document = read(path, overridden=[("models", name, "checkpoint") for name in weights])
    return _build(document, path.stem, probes.resolve(".", path.parent), path, weights)


def make_suite(data: Mapping[str, Any], *, base: StrPath = ".") -> Suite:
    """A suite from the data that its file would hold. Paths in it start from `base`."""
    return _build(Document("suite", dict(data)), "suite", probes.resolve(".", Path(base)), None, {})


def model_entry(text: str) -> dict[str, Any]:
    """A model as the command line names it, `SOURCE` or `SOURCE=CHECKPOINT`, for `make_suite`."""
    source, equals, checkpoint = text.partition("=")
    return {"source": source, "checkpoint": checkpoint} if equals else {"source": source}


def _build(
    document: Document, stem: str, base: Path, path: Path | None, weights: Mapping[str, Path]
) -> Suite:
    file = validate(SuiteFile, document.data, document, ())
    document.raise_problems()
    assert file is not None
    builder = _Builder(document, file, base)
    for name, given in (file.checks or {}).items():
        builder.verify_shared(name, given)
    models = {
        name: builder.model(name, entry, weights.get(name)) for name, entry in file.models.items()
    }
    _verify_references(models, document)
    document.raise_problems()
    name = file.name or stem
    default = (base.parent if base.name == "suites" else base) / "golden" / file_name(name)
    return Suite(name, path, probes.resolve(file.golden, base) if file.golden else default, models)


def _switch(value: Any) -> bool | None:
    """Whether a check is plainly switched on or off; None where it has options."""
    words = {
        "true": True,
        "yes": True,
        "on": True,
        "none": True,
        "false": False,
        "no": False,
        "off": False,
    }
    return None if isinstance(value, dict) else words.get(str(value).lower())


@dataclass
class _Builder:
    document: Document
    file: SuiteFile
    base: Path
    found: dict[Key, tuple[Probe, ...]] = field(default_factory=dict)

    def check_type(self, key: Key) -> type[Check[Any]] | None:
        try:
            found: type[Check[Any]] = CHECKS.load(str(key[-1]))
        except UsageError as error:
            self.document.complain(key, str(error))
            return None
        return found

    def verify_shared(self, name: str, given: Any) -> None:
        """A mistake among the suite's checks is one even where every model overrides it."""
        check = self.check_type(("checks", name))
        for option in given if check and isinstance(given, dict) else ():
            if check and option not in check.Settings.model_fields:
                hint = suggest(option, check.Settings.model_fields)
                self.document.complain(("checks", name, option), f"unknown key. {hint}")

    def images(
        self, entries: list[ImageEntry], key: Key, defer: bool
    ) -> tuple[tuple[Probe, ...], str | None]:
        """The probes, or none and the reason where that may wait until the model is there."""
        try:
            if key not in self.found:
                self.found[key] = probes.collect(entries, self.base)
        except probes.EntryError as error:
            return (), self.trouble((*key, error.index), str(error), defer)
        return self.found[key], None

    def trouble(self, key: Key, problem: str, defer: bool) -> str:
        if not defer:
            self.document.complain(key, problem)
        return self.document.locate(key, problem)

    def model(self, name: str, entry: ModelEntry, checkpoint: Path | None) -> ModelSpec:
        key: Key = ("models", name)
        prefix = entry.source.partition(":")[0]
        for option, sources in _SOURCES_WITH.items():
            if getattr(entry, option) and prefix in SOURCES.built_in.keys() - sources:
                only = " and ".join(f"{source}:" for source in sources)
                self.document.complain(
                    (*key, option), f"this applies to {only} only; did you mean checkpoint?"
                )
        if checkpoint is None and "checkpoint" in entry.model_fields_set and not entry.checkpoint:
            self.document.complain((*key, "checkpoint"), "this needs a path")
        return ModelSpec(
            name=name,
            source=entry.source,
            base=self.base,
            revision=entry.revision,
            weights=entry.weights,
            args=entry.args,
            checkpoint=checkpoint
            or (probes.resolve(entry.checkpoint, self.base) if entry.checkpoint else None),
            checkpoint_key=entry.checkpoint_key,
            size=entry.size or self.file.size,
            preprocess=entry.preprocess.model_dump(exclude_none=True),
            optional=entry.optional,
            required=checkpoint is not None,
            checkpoint_given=checkpoint is not None,
            reference=entry.reference,
            golden_of=entry.golden_of,
            tolerance=entry.tolerance,
            checks=() if entry.reference else self.checks(key, entry),
        )

    def merge(
        self, key: Key, entry: ModelEntry, implied: list[str]
    ) -> dict[str, tuple[dict[str, Any], list[Key]]]:
        """Each check's options, the model's over the suite's, and the places that name it."""
        merged: dict[str, tuple[dict[str, Any], list[Key]]] = {name: ({}, []) for name in implied}
        for owner, layer in (((), self.file.checks), (key, entry.checks)):
            for name, given in (layer or {}).items():
                place = (*owner, "checks", name)
                if self.check_type(place) is None:
                    continue
                if _switch(given) is False:
                    merged.pop(name, None)
                elif _switch(given) or isinstance(given, dict):
                    options, places = merged.get(name, ({}, []))
                    merged[name] = (
                        options | (given if isinstance(given, dict) else {}),
                        [*places, place],
                    )
                else:
                    self.document.complain(
                        place, "expected the check's options as a mapping, or false"
                    )
        return merged

    def checks(self, key: Key, entry: ModelEntry) -> tuple[CheckSpec, ...]:
        own: tuple[Probe, ...] = ()
        lacking = None
        if entry.images:
            own, lacking = self.images(entry.images, (*key, "images"), entry.optional)
        elif self.file.images:
            own, lacking = self.images(self.file.images, ("images",), defer=False)
        implied = list(DEFAULT_CHECKS if self.file.checks is None else ())
        implied += ["expect"] * any(probe.expect for probe in own)
        merged = self.merge(key, entry, implied)
        if not merged:
            self.document.complain(
                key, "no check applies; a model that only teaches says `reference: true`"
            )
        specs = []
        for name in sorted(merged, key=[*CHECKS.built_in, *merged].index):
            given, places = merged[name]
            check: type[Check[Any]] = CHECKS.load(name)
            options = validate(check.Settings, given, self.document, *(places or [key]))
            if options is None:
                continue
            place, chosen, problem = (places or [key])[-1], own, lacking
            if entries := getattr(options, "images", None):
                chosen, problem = self.images(entries, (*place, "images"), entry.optional)
            try:
                chosen = check.choose(options, chosen, self.base)
            except ImageError as error:
                chosen, problem = (), problem or self.trouble(place, str(error), entry.optional)
            if chosen:
                problem = None
            elif not problem:
                self.document.complain(
                    key, "it has no images; add `images:` to the suite or the model"
                )
            teacher = check.teacher_of(
                options, {other: found for other, (found, _) in merged.items()}
            )
            kind = check.kind_of(options)
            specs.append(
                CheckSpec(
                    name,
                    options,
                    kind,
                    check.per_image,
                    check.needs,
                    chosen,
                    teacher,
                    not places,
                    problem,
                )
            )
        return tuple(specs)


def _verify_references(models: Mapping[str, ModelSpec], document: Document) -> None:
    folders: dict[str, str] = {}
    for name, model in models.items():
        key: Key = ("models", name)
        if (twin := folders.setdefault(file_name(name).casefold(), name)) != name:
            document.complain(
                key,
                f"it differs from {twin!r} only in case, so on macOS and Windows they would share goldens; rename one",
            )
        uses = [((*key, "golden_of"), model.golden_of)]
        uses += [((*key, "checks", check.name), check.teacher) for check in model.checks]
        for place, other in uses:
            if other == name:
                document.complain(
                    place,
                    "a model compared with itself always passes; name another (or make it `reference: true`)",
                )
            elif other and other not in models:
                document.complain(place, f"unknown model {other!r}. {suggest(other, models)}")
        original = models.get(model.golden_of or "")
        if original and original is not model and (original.golden_of or original.reference):
            document.complain((*key, "golden_of"), f"{original.name!r} has no goldens of its own")
    document.raise_problems()
    try:
        graphlib.TopologicalSorter(
            {
                name: model.teachers | ({model.golden_owner} - {name})
                for name, model in models.items()
            }
        ).prepare()
    except graphlib.CycleError as error:
        circle = error.args[1]
        document.complain(
            ("models", circle[0]), f"models depend on each other in a circle: {' -> '.join(circle)}"
        )
