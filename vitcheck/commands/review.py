"""`review`: what `record` would write, held back so that each golden can be accepted alone."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack

from vitcheck.api import Selection, execute, prepare
from vitcheck.errors import GoldenError
from vitcheck.golden import GoldenStore
from vitcheck.golden.policy import key_of
from vitcheck.results import Report, Result
from vitcheck.runner import Progress, Settings
from vitcheck.spec import StrPath, Suite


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
        settings = Settings("record", device, pictures=pictures, progress=progress, hold=self._hold)
        self._report = execute(self.suite, settings, k=self._k, kinds=self._kinds)
        self.panels = {(panel.model, panel.image): panel for panel in self._report.panels}
        self.changes = [
            result
            for result in self._report.results
            if result.model in self._held
            and key_of(result) in self._held[result.model].staged
            and not result.ok
        ]
        """The failed, stale and missing goldens that `record` would be willing to write."""
        self.accepted: list[Result] = []

    def _hold(self, goldens: GoldenStore) -> None:
        self._held[goldens.model] = goldens

    def accept(self, changes: Sequence[Result]) -> None:
        """Write some of one model's `changes`, all or none."""
        held = self._held[changes[0].model]
        keys = list(map(key_of, changes))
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

    def final_report(self, progress: Progress | None = None) -> Report:
        """The verdicts as they stand with the accepted goldens."""
        accepted = {id(result) for result in self.accepted}
        owners = {result.model for result in self.accepted}
        followers = {
            r.model for r in self._report.results if self.suite.models[r.model].golden_of in owners
        }
        results = [
            result.model_copy(update={"status": "pass", "reason": None})
            if id(result) in accepted
            else result
            for result in self._report.results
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
