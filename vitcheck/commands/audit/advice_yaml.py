"""The advice as YAML to paste into the suite."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ruamel.yaml import YAML

from vitcheck.commands.audit import thresholds
from vitcheck.results.audit import SuiteEdit, YamlAdvice
from vitcheck.spec import ModelSpec, Suite
from vitcheck.suite import document


def advice(suite: Suite, edits: Mapping[str, Sequence[SuiteEdit]]) -> YamlAdvice | None:
    """Each model's whole `checks:`, so that it can replace the one that is there."""
    if not edits:
        return None
    # Read again and not taken from `suite`, so that `${VAR}` stays as it was written.
    file = YAML(typ="safe", pure=True).load(suite.path) if suite.path else None
    models = {}
    for name, own in edits.items():
        model = suite.models[name]
        checks = _as_written(file, model) if file else _as_loaded(model)
        specs = {check.name: check for check in model.checks}
        for edit in own:
            given = checks[edit.check] = checks.get(edit.check) or {}
            if edit.threshold and edit.value is None:
                given[edit.threshold] = thresholds.default_of(specs[edit.check], edit.threshold)
            elif edit.threshold:
                given[edit.threshold] = edit.value
        models[name] = {"checks": checks}
    whose = "its model" if len(models) == 1 else "each model"
    return YamlAdvice(
        where=f"In {suite.path.name if suite.path else 'the suite'}, put `checks:` under {whose}, "
        "in place of that model's own if it has one",
        yaml=document.dump({"models": models}),
    )


def _as_written(file: Mapping[str, Any], model: ModelSpec) -> dict[str, Any]:
    """The model's checks over the suite's, with False for those that it removes."""
    entry = {str(name): entry for name, entry in file["models"].items()}.get(model.name, {})
    kept = {check.name for check in model.checks}
    merged: dict[str, Any] = {}
    for layer in (file.get("checks"), entry.get("checks")):
        for name in layer or ():
            given = layer[name] if isinstance(layer, dict) else None
            merged[name] = name in kept and merged.get(name, {}) | (
                given if isinstance(given, dict) else {}
            )
    return merged


def _as_loaded(model: ModelSpec) -> dict[str, Any]:
    return {
        check.name: check.options.model_dump(mode="json", exclude_unset=True)
        for check in model.checks
        if not check.implied
    }
