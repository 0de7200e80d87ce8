"""Which verdicts a suite asks for, and which of them are selected."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from vitcheck.errors import GoldenError, UsageError, suggest
from vitcheck.golden import GoldenStore
from vitcheck.results import Kind, Result, Shard, Status
from vitcheck.spec import CheckSpec, ModelSpec, Probe, Suite


@dataclass(frozen=True, eq=False)
class PlannedCheck:
    """One verdict to give: a model, a check, and an image or (None) all of them."""

    suite: Suite
    model: ModelSpec
    check: CheckSpec
    probe: Probe | None

    @property
    def key(self) -> tuple[str, str | None]:
        return self.check.name, self.probe.id if self.probe else None

    @property
    def id(self) -> str:
        return "::".join(part for part in (self.model.name, *self.key) if part is not None)

    @property
    def probes(self) -> Sequence[Probe]:
        return [self.probe] if self.probe else self.check.probes

    def result(self, status: Status, finding: str, **fields: Any) -> Result:
        return Result(
            suite=self.suite.name,
            model=self.model.name,
            image=self.key[1],
            check=self.check.name,
            kind=self.check.kind,
            status=status,
            finding=finding,
            **fields,
        )


def plan(suite: Suite, *, recording: bool = False) -> list[PlannedCheck]:
    """Every item of a suite. A default check that the goldens show cannot apply is left out."""
    items = []
    for model in suite.models.values():
        gives = (
            []
            if recording or not any(check.implied for check in model.checks)
            else _recorded_outputs(suite, model)
        )
        for check in model.checks:
            if check.implied and gives and not check.implementation.applies_to(gives):
                continue
            probes: Sequence[Probe | None] = (
                check.probes if check.per_image and check.probes else [None]
            )
            items += [PlannedCheck(suite, model, check, probe) for probe in probes]
    return items


def _recorded_outputs(suite: Suite, model: ModelSpec) -> list[str]:
    try:
        return GoldenStore(suite, model.golden_owner).load().manifest.kinds
    except GoldenError:  # the checks that need it will say so
        return []


def select(
    items: list[PlannedCheck], expression: str | None, kinds: Collection[str] | None
) -> list[PlannedCheck]:
    """The items that a pytest `-k` expression matches, and that are of one of `kinds`."""
    for kind in kinds or ():
        if kind not in get_args(Kind):
            raise UsageError(f"unknown kind {kind!r}. {suggest(kind, get_args(Kind))}")
    items = [item for item in items if not kinds or item.check.kind in kinds]
    if not expression or not expression.strip():
        return items
    from vitcheck.pytest_internals import keyword_matcher  # importing pytest takes time

    try:
        matches = keyword_matcher(expression)
    except SyntaxError as error:
        raise UsageError(
            f"-k {expression!r} is not valid at column {error.offset}: {error.msg}"
        ) from error

    return [item for item in items if matches(item.id)]


def unmatched(expression: str | None, names: Iterable[str]) -> list[str]:
    """A clause for each word of a `-k` expression that is in none of `names`."""
    words = dict.fromkeys(re.findall(r"[^\s()]+", expression or ""))
    known = "\n".join(names).casefold() if words else ""
    return [
        f"{word!r} in -k matches nothing"
        for word in words
        if word not in ("and", "or", "not") and word.casefold() not in known
    ]


def split(items: list[PlannedCheck], index: int, count: int) -> tuple[list[PlannedCheck], Shard]:
    """Shard `index` of `count`. Models are dealt out in turn, each with all its items."""
    if not 1 <= index <= count:
        raise UsageError(f"shard {index}/{count} does not exist; I/N needs 1 <= I <= N")
    # A model that is held to another's goldens goes with it: they may be recorded in this run.
    owners = [(item.suite.name, item.model.golden_owner) for item in items]
    turn = {owner: position % count + 1 for position, owner in enumerate(dict.fromkeys(owners))}
    whole = hashlib.sha256(
        repr([(item.suite.name, item.id, item.model.required) for item in items]).encode()
    )
    mine = [item for item, owner in zip(items, owners, strict=True) if turn[owner] == index]
    return mine, Shard(index=index, count=count, plan=whole.hexdigest()[:16])
