"""What `record` may write. Checks judge and offer entries; only this module decides."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from vitcheck.golden.manifest import ALL_IMAGES, GoldenEntry, RecordingConditions
from vitcheck.golden.store import GoldenStore, Key
from vitcheck.results import Reason, RecordOutcome, Result, Status


def key_of(verdict: Result) -> Key:
    return verdict.check, verdict.image or ALL_IMAGES


class RecordingPolicy:
    """One model's recording. Its goldens are written together, or not at all."""

    def __init__(self, goldens: GoldenStore, *, force: bool) -> None:
        self.goldens, self.force = goldens, force
        self.written = False
        self._outcomes: dict[Key, RecordOutcome] = {}
        self._findings: dict[Key, str] = {}
        self._refusal: dict[str, Any] | None = None

    def wants(self, verdict: Result, *, improved: bool = False) -> bool:
        """Whether a new entry is due for this verdict. A ratchet says if its scores `improved`."""
        lowers = verdict.kind == "ratchet" and verdict.status == "fail"
        needs_force = lowers or verdict.needs_force or verdict.status == "error"
        refused = verdict.reason == "not_finite" or (needs_force and not self.force)
        self._outcomes[key_of(verdict)] = "refused" if refused else "unchanged"
        return not refused and (self.force or improved or verdict.status != "pass")

    def stage(
        self, verdict: Result, entry: GoldenEntry, origin: RecordingConditions, finding: str = ""
    ) -> None:
        """Hold an entry that was wanted. `finding` is what to report once it is written."""
        key = key_of(verdict)
        old = self.goldens.entry(*key)
        self.goldens.stage(*key, entry, origin)
        same = old == entry and verdict.ok
        self._outcomes[key] = "new" if old is None else "unchanged" if same else "updated"
        self._findings[key] = finding or ("recorded" if old is None else verdict.finding)

    def approves(self, verdicts: Iterable[Result]) -> bool:
        """Whether the model's verdicts, all taken together, let its entries be written."""
        verdicts = list(verdicts)
        blocking = dict.fromkeys(v.check for v in verdicts if self._blocks(v))
        if blocking and not self.force:
            why = f"the model does not pass {' and '.join(blocking)}; --force overrides that"
            self.refuse("fail", "absolute_check_failed", why)
        elif not self.force and (restarted := self._restarted_ratchets(verdicts)):
            why = f"{restarted} cannot be compared with its baseline; --force starts a new one"
            self.refuse("stale", "not_recorded", why, needs_force=True)
        elif "refused" in self._outcomes.values() and self.force:
            self.refuse("fail", "not_finite", "some of the model's output is not finite")
        return self._refusal is None

    def _restarted_ratchets(self, verdicts: list[Result]) -> str:
        """The per-image ratchets that have a baseline, where no image vouches for the model."""
        own = [verdict for verdict in verdicts if verdict.kind == "ratchet" and verdict.image]
        staged = {verdict.check for verdict in own if key_of(verdict) in self.goldens.staged}
        passed = {verdict.check for verdict in own if verdict.status == "pass"}
        return " and ".join(sorted((staged - passed) & self.goldens.manifest.checks.keys()))

    def _blocks(self, verdict: Result) -> bool:
        if verdict.status != "error":
            refused = self._outcomes.get(key_of(verdict)) == "refused"
            as_student = verdict.reason == "worse_than_start" or (
                verdict.status == "fail" and verdict.main_score is not None
            )
            return not verdict.ok and (verdict.kind == "absolute" or refused or as_student)
        if verdict.kind == "absolute":  # unless the suite, and not the model, is at fault
            return verdict.reason not in ("unreadable_image", "no_images", "unsupported")
        return verdict.kind == "ratchet" and verdict.reason in ("check_error", "teacher_error")

    def refuse(
        self, status: Status, reason: Reason, why: str, *, needs_force: bool = False
    ) -> None:
        """Nothing of this model will be written."""
        self._refusal = {"status": status, "reason": reason, "finding": f"not recorded: {why}"}
        self._refusal["needs_force"] = needs_force

    def reported(self, verdict: Result) -> Result:
        """A verdict with what became of its golden."""
        key = key_of(verdict)
        outcome = self._outcomes.get(key)
        update: dict[str, Any] = {"change": outcome}
        if outcome in ("new", "updated") and self._refusal:
            update = self._refusal | {"change": "refused", "causes": (), "evidence": None}
        elif outcome in ("new", "updated") and not self.written:
            return verdict
        elif key in self._findings:
            update |= {"status": "pass", "reason": None, "finding": self._findings[key]}
            update |= {"needs_force": False} | (
                {"caveat": None} if self.force and verdict.kind == "ratchet" else {}
            )
            update |= {"causes": ()} if outcome == "new" else {}
        return verdict.model_copy(update=update)
