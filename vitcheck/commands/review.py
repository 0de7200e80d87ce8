"""`review`: what `record` would write, held back so that each golden can be accepted alone."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack

from vitcheck.api import Selection, execute, prepare
from vitcheck.core.spec import StrPath, Suite
from vitcheck.errors import GoldenError
from vitcheck.golden import ALL_IMAGES, GoldenStore
from vitcheck.results import Report, Result
from vitcheck.runner import Settings
from vitcheck.runner.runner import Progress


class Review:
    """Runs a suite at once, and writes nothing until `accept`. It holds no lock in between."""

    def __init__(
        self,
        suite: Suite | StrPath,
        *,
        device: str = "auto",
        pictures: bool = False,
        progress: Progress | None = None,
        **selection: Unpack[Selection],
    ) -> None:
        (self.suite,) = prepare(suite, selection)
        self._device, self._k, self._kinds = device, selection.get("k"), selection.get("kinds")
        self._held: dict[str, GoldenStore] = {}
        settings = Settings("record", device, pictures=pictures, progress=progress, keep=self._hold)
        self._report = execute(self.suite, settings, k=self._k, kinds=self._kinds)
        self.panels = {(panel.model, panel.image): panel for panel in self._report.panels}
        self._results = [self._as_run(result) for result in self._report.results]
        self.changes = [
            result
            for staged, result in zip(self._report.results, self._results, strict=True)
            if staged.change in ("new", "updated") and not result.ok
        ]
        """The failed, stale and missing goldens that `record` would be willing to write."""
        self.accepted: list[Result] = []

    def _hold(self, goldens: GoldenStore) -> None:
        self._held[goldens.model] = goldens

    def _as_run(self, result: Result) -> Result:
        """`record` marks all that it stages as passing; this is what `run` says of the same."""
        update: dict[str, object] = {}
        if result.change == "new":
            update = {"status": "missing", "finding": "no golden has been recorded"}
            if result.finding.startswith("recorded "):
                update["causes"] = (f"It scores {result.finding.removeprefix('recorded ')}.",)
            optional = self.suite.models[result.model].optional
            if optional and not self._held[result.model].manifest.checks:
                why = "this optional model has no golden yet; `vitcheck record` stores one"
                update = {"status": "skip", "finding": why}
        elif result.change == "updated":
            if not (result.thresholds or result.causes):  # nothing could be compared
                update = {"status": "stale"}
            elif result.kind == "golden":  # a ratchet that was compared and staged has risen
                update = {"status": "fail"}
        else:
            return result
        return result.model_copy(update={**update, "change": None})

    def accept(self, changes: Sequence[Result]) -> None:
        """Write some of one model's `changes`, all or none."""
        held = self._held[changes[0].model]
        keys = [(change.check, change.image or ALL_IMAGES) for change in changes]
        # Committing empties what is staged, and the model's other changes are still to come.
        chosen = copy.copy(held)
        chosen.staged = {key: held.staged[key] for key in keys}
        with chosen.locked():
            chosen.load()
            for change, key in zip(changes, keys, strict=True):
                if chosen.entry(*key) not in (held.entry(*key), held.staged[key]):
                    raise GoldenError(
                        f"the golden of {change.id} was changed by something else during this "
                        "review, so it is left as it is. Run `vitcheck review` again."
                    )
            chosen.commit()
        self.accepted += changes

    def conclude(self, progress: Progress | None = None) -> Report:
        """The verdicts as they stand with the accepted goldens."""
        accepted = {id(result) for result in self.accepted}
        owners = {result.model for result in self.accepted}
        followers = {
            r.model for r in self._results if self.suite.models[r.model].golden_of in owners
        }
        results = [
            result.model_copy(update={"status": "pass"}) if id(result) in accepted else result
            for result in self._results
            if result.model not in followers
        ]
        if followers:  # they were judged by goldens that have just been replaced
            models = {
                name: spec if name in followers else replace(spec, checks=())
                for name, spec in self.suite.models.items()
            }
            settings = Settings("run", self._device, progress=progress)
            suite = replace(self.suite, models=models)
            results += execute(suite, settings, k=self._k, kinds=self._kinds).results
        return self._report.model_copy(update={"command": "run", "results": tuple(results)})
