"""`run` and `record`: suites in, a `Report` out."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict, Unpack

from vitcheck.data import probes
from vitcheck.errors import UsageError, suggest
from vitcheck.results import Report
from vitcheck.runner import PlannedCheck, Progress, Runner, Settings, fingerprint, plan
from vitcheck.runner.plan import select, split, unmatched
from vitcheck.spec import Precision, StrPath, Suite
from vitcheck.suite import load_suite

Suites = Suite | StrPath | Sequence[Suite | StrPath]


class Selection(TypedDict, total=False):
    """Which weights, and which of a suite's items."""

    checkpoints: Mapping[str, StrPath] | None
    """Weights by model name, in place of the suite's. Such a model must load."""
    modules: Mapping[str, Any] | None
    """A `torch.nn.Module` by model name, in place of what its source would load."""
    require: Collection[str] | None
    """Optional models that must load."""
    k: str | None
    """A pytest `-k` expression over `model::check::image`."""
    kinds: Collection[str] | None
    """Any of `golden`, `absolute` and `ratchet`."""
    shard: tuple[int, int] | None
    """`(I, N)`, counted from 1."""


def run(
    suites: Suites,
    *,
    device: str = "auto",
    precision: Precision = "fp32",
    batch_size: int | None = None,
    strict: bool = False,
    pictures: bool = False,
    progress: Progress | None = None,
    **selection: Unpack[Selection],
) -> Report:
    """Check suites against their goldens. Nothing is written.

    A model or image that cannot be read gives `error` results. A suite that is not valid, or an
    unknown name or device, raises `VitcheckError`. `pictures` keeps what the HTML page draws.
    """
    settings = Settings(
        "run", device, precision, batch_size, strict, pictures=pictures, progress=progress
    )
    return execute(suites, settings, **selection)


def record(
    suites: Suites,
    *,
    force: bool = False,
    prune: bool = False,
    device: str = "auto",
    precision: Precision = "fp32",
    batch_size: int | None = None,
    strict: bool = False,
    pictures: bool = False,
    progress: Progress | None = None,
    **selection: Unpack[Selection],
) -> Report:
    """Write the goldens that are missing or no longer pass; each result's `change` says which.

    `force` also rewrites those that pass, lowers ratchets, and accepts a model that fails an
    absolute check. `prune` removes the goldens that the suite no longer uses.
    """
    settings = Settings(
        "record", device, precision, batch_size, strict, force, pictures, progress, prune=prune
    )
    return execute(suites, settings, **selection)


def prepare(suites: Suites, selection: Selection) -> list[Suite]:
    """Load the suites and put the caller's weights in them. Every name must be some model's."""
    if unknown := selection.keys() - Selection.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    given = [suites] if isinstance(suites, Suite | str | os.PathLike) else list(suites)
    checkpoints = selection.get("checkpoints") or {}
    loaded: dict[str, Suite] = {}
    for each in given:
        suite = each if isinstance(each, Suite) else load_suite(each, checkpoints=checkpoints)
        twin = loaded.setdefault(suite.name.casefold(), suite)
        if twin is not suite and not (twin.path and suite.path and twin.path.samefile(suite.path)):
            raise UsageError(
                f"{twin.path} and {suite.path} are both called {suite.name!r}; give one a `name:`"
            )
    verify_names(list(loaded.values()), selection)
    return [customise(suite, selection) for suite in loaded.values()]


def _named(selection: Selection) -> list[str]:
    return [
        *(selection.get("checkpoints") or ()),
        *(selection.get("modules") or ()),
        *(selection.get("require") or ()),
    ]


def verify_names(suites: Sequence[Suite], selection: Selection) -> None:
    known = [name for suite in suites for name in suite.models]
    for name in _named(selection):
        if name not in known:
            raise UsageError(f"unknown model {name!r}. {suggest(name, known)}")


def customise(suite: Suite, selection: Selection) -> Suite:
    models = dict(suite.models)
    for name in models.keys() & _named(selection):
        models[name] = replace(
            models[name],
            required=True,
            module=(selection.get("modules") or {}).get(name, models[name].module),
        )
        if path := (selection.get("checkpoints") or {}).get(name):
            models[name] = replace(
                models[name],
                checkpoint=probes.resolve(str(path), Path.cwd()),
                checkpoint_given=True,
            )
    return replace(suite, models=models)


def execute(suites: Suites, settings: Settings, **selection: Unpack[Selection]) -> Report:
    loaded = prepare(suites, selection)
    recording = settings.mode == "record"
    planned = [item for suite in loaded for item in plan(suite, recording=recording)]
    k, kinds = selection.get("k"), selection.get("kinds")
    items, shard = select(planned, k, kinds), None
    notes = [] if items else [f"The selection matches none of the {len(planned)} checks."]
    _verify_used(loaded, items)
    selected = set(items)
    if items and (part := selection.get("shard")):
        items, shard = split(items, *part)
        shard = shard.model_copy(update={"inputs": fingerprint.of_run(loaded, settings)})
    filters = [*(["-k", k] if k else []), *(["--kind", ",".join(kinds)] if kinds else [])]
    with Runner(loaded, items, settings) as runner:
        return runner.run(
            notes=notes,
            filters=filters,
            shard=shard,
            caveats=unmatched(k, (item.id for item in planned)),
            deselected=runner.deselected(item for item in planned if item not in selected),
        )


def _verify_used(suites: Sequence[Suite], items: Sequence[PlannedCheck]) -> None:
    """A model that must load is not excused by a selection that leaves it out."""
    used = {name for item in items for name in (item.model.name, item.check.teacher)}
    for model in (model for suite in suites for model in suite.models.values()):
        if items and model.required and model.name not in used:
            raise UsageError(
                f"{model.name!r} was named, but the selection holds none of its checks"
            )
