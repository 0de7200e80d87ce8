"""Which checks a model gets, with which options and on which images."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vitcheck.checks.base.check import BatchReader
from vitcheck.data import image_list
from vitcheck.errors import ImageError, UsageError
from vitcheck.spec import CheckSpec, Probe
from vitcheck.spec.options import ImageEntry
from vitcheck.spec.registry import CHECKS
from vitcheck.suite.document import Key, SuiteDocument
from vitcheck.suite.schema import ModelEntry, SuiteSchema, validate

DEFAULT_CHECKS = ("topk", "pca", "features", "outputs", "health")
_ON, _OFF = ("true", "yes", "on"), ("false", "no", "off")

_Layer = dict[str, dict[str, Any] | None]
"""One `checks:` mapping: the options of each check, or None where it is switched off."""


@dataclass
class _Request:
    """A check's options before validation, and the places that name it: none, for a default."""

    options: dict[str, Any] = field(default_factory=dict)
    places: list[Key] = field(default_factory=list)


@dataclass(frozen=True)
class _FoundImages:
    probes: tuple[Probe, ...] = ()
    problem: str | None = None


class CheckResolver:
    """Merges each model's checks over the suite's. Mistakes go to the document."""

    def __init__(self, document: SuiteDocument, file: SuiteSchema, base: Path) -> None:
        self.document, self.file, self.base = document, file, base
        self._chosen: dict[Hashable, tuple[Probe, ...]] = {}
        """Models that share a check read its data set once."""
        self.shared = self._layer((), file.checks)
        self.images = self._find(file.images, ("images",), optional=False)

    def of(self, model: str, entry: ModelEntry) -> tuple[CheckSpec, ...]:
        key: Key = ("models", model)
        images = self.images
        original = self.file.models.get(entry.golden_of or "")
        if entry.images:
            images = self._find(entry.images, (*key, "images"), entry.optional)
        elif original and original.images:
            place = ("models", entry.golden_of or "", "images")
            images = self._find(original.images, place, original.optional)
        implied = [*DEFAULT_CHECKS] if self.file.checks is None else []
        if any(probe.expect for probe in images.probes):
            implied.append("expect")
        if original and (entry.tolerance != "exact" or entry.source.startswith("predictions:")):
            implied.append("agreement")
        requests = {name: _Request() for name in implied}
        layers: list[tuple[Key | None, _Layer]] = [((), self.shared)]
        if original:
            layers.append((None, self._inherited(entry, original)))
        for owner, layer in (*layers, (key, self._layer(key, entry.checks))):
            for name, options in layer.items():
                if options is None:
                    requests.pop(name, None)
                else:
                    request = requests.setdefault(name, _Request())
                    request.options |= options
                    if owner is not None:
                        request.places.append((*owner, "checks", name))
        if not (requests or self.document.problems):
            problem = "no check applies; if the model is only a teacher, set `reference: true`"
            self.document.complain(key, problem)
        order = sorted(requests, key=lambda name: CHECKS.load(name).order)
        specs: dict[str, CheckSpec | None] = {}
        for name in sorted(order, key=lambda name: name == "agreement"):
            shown = images
            if name == "agreement" and not requests[name].places:
                # A suite's own images may be a few probes, or none.
                labelled = specs.get("accuracy")
                shown = _FoundImages(labelled.probes) if labelled and labelled.probes else images
                if specs and not (shown.probes or shown.problem):
                    continue
            specs[name] = self._spec(name, requests, shown, key, entry.optional)
        return tuple(filter(None, map(specs.get, order)))

    def own_health(self, model: str, entry: ModelEntry) -> dict[str, Any] | None:
        """The limits that a model's own `checks` state for `health`; None if they turn it off."""
        key: Key = ("models", model)
        own = {name: given for name, given in (entry.checks or {}).items() if name == "health"}
        if (given := self._layer(key, own).get("health", {})) is None:
            return None
        options = validate(
            CHECKS.load("health").Settings, given, self.document, (*key, "checks", "health")
        )
        return dict(options.limits()) if options else {}

    def _inherited(self, copy: ModelEntry, original: ModelEntry) -> _Layer:
        """The original's own checks, less the limits that the copy's `tolerance` replaces."""
        layer = self._layer(("models", copy.golden_of or ""), original.checks)
        for name, options in layer.items():
            check = CHECKS.load(name)
            if options and check.kind == "golden" and copy.tolerance != original.tolerance:
                widened = {"max_canary_error", *getattr(check, "defaults", {}).get("exact", ())}
                layer[name] = {key: value for key, value in options.items() if key not in widened}
        return layer

    def _layer(self, owner: Key, checks: Mapping[str, Any] | None) -> _Layer:
        layer: _Layer = {}
        for name, given in (checks or {}).items():
            place = (*owner, "checks", name)
            try:
                settings = CHECKS.load(name).Settings
            except UsageError as error:
                self.document.complain(place, str(error))
                continue
            if isinstance(given, dict):
                layer[name] = given
                # Now, because a mistake is one even where every model overrides it.
                for option, problem in settings.unknown_keys(given).items():
                    self.document.complain((*place, option), problem)
            elif given is None or str(given).lower() in _ON:
                layer[name] = {}
            elif str(given).lower() in _OFF:
                layer[name] = None
            else:
                self.document.complain(place, "expected the check's options as a mapping, or false")
        return layer

    def _spec(
        self,
        name: str,
        requests: Mapping[str, _Request],
        images: _FoundImages,
        key: Key,
        optional: bool,
    ) -> CheckSpec | None:
        check: type[BatchReader[Any]] = CHECKS.load(name)
        request = requests[name]
        places = request.places or [key]
        options = validate(check.Settings, request.options, self.document, *places)
        if options is None:
            return None
        if entries := getattr(options, "images", None):
            place = self.document.owner(places, "images")
            images = self._find(entries, (*place, "images"), optional)
        implementation: type[BatchReader[Any]] = check
        try:
            asked = name, repr(options), images.probes
            if asked not in self._chosen:
                self._chosen[asked] = check.choose(options, images.probes, self.base)
            chosen = self._chosen[asked]
            images = _FoundImages(chosen, None if chosen else images.problem)
            implementation = check.variant(options, chosen)
        except ImageError as error:
            images = self._lacking(places[-1], str(error), optional)
        if not (images.probes or images.problem):
            self.document.complain(key, "it has no images; add `images:` to the suite or the model")
        return CheckSpec(
            name=name,
            options=options,
            kind=check.kind_of(options),
            per_image=check.per_image,
            needs=check.needs,
            probes=images.probes,
            teacher=check.teacher_of(options, {k: v.options for k, v in requests.items()}),
            implied=not request.places,
            problem=images.problem,
            implementation=implementation,
        )

    def _find(self, entries: list[ImageEntry] | None, key: Key, optional: bool) -> _FoundImages:
        try:
            return _FoundImages(image_list.collect(entries or (), self.base))
        except image_list.EntryError as error:
            return self._lacking((*key, error.index), str(error), optional)

    def _lacking(self, key: Key, problem: str, optional: bool) -> _FoundImages:
        """An optional model's images may arrive with its checkpoint, so their absence can wait."""
        if not optional:
            self.document.complain(key, problem)
        return _FoundImages(problem=self.document.locate(key, problem))
