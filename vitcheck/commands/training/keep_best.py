"""`--keep-best`: a file that only ever gives way to a better checkpoint."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from vitcheck.commands.training.evaluator import Evaluator
from vitcheck.commands.training.job import TrainingJob, private_copy
from vitcheck.errors import UsageError
from vitcheck.files import outputs, storage
from vitcheck.files.storage import WriteError
from vitcheck.reports import history
from vitcheck.results import Card, HistoryEntry
from vitcheck.scoring import ranking


class KeptCheckpoint:
    """A file that is there at the start is scored again: it may be the only copy of the best."""

    def __init__(self, path: Path, evaluator: Evaluator, job: TrainingJob) -> None:
        self.path, self._evaluator = path, evaluator
        self._verify(job)
        storage.remove_partials(self.path)
        self._digest = history.sha256(self.path)
        self._from_earlier_watch = self.path.exists()
        self._cards = [self._score(self.path)] if self._from_earlier_watch else []

    def offer(self, copy: Path, entry: HistoryEntry) -> None:
        """Keep this private copy of a checkpoint if it passes, and beats the kept one."""
        if not self.path.exists():  # the user may take it away at any time
            self._cards, self._digest, self._from_earlier_watch = [], None, False
        if entry.checkpoint_sha256 == self._digest or not self._is_beaten_by(entry):
            return
        if copy.is_dir():
            raise UsageError("--keep-best copies single files, and this checkpoint is a folder.")
        if history.sha256(self.path) != self._digest:
            raise UsageError(f"Another program has written {self.path}, so it is left as it is.")
        if self._from_earlier_watch:  # it may need the normalisation beside the job's files
            self._cards, self._from_earlier_watch = [*self._cards, self._score(copy)], False
            if not self._is_beaten_by(entry):
                return
        with suppress(UsageError):  # by this record, a later watcher knows the file for a copy
            history.append(outputs.watch_log("kept"), [entry])
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            storage.copy_whole(copy, self.path.resolve())
        except OSError as error:
            raise WriteError("the best checkpoint", self.path, error) from error
        self._cards, self._digest = [entry], entry.checkpoint_sha256

    def _is_beaten_by(self, entry: Card) -> bool:
        return ranking.best([*self._cards, entry]) is entry

    def _score(self, in_place_of: Path) -> Card:
        with private_copy(self.path, in_place_of=in_place_of) as copy:
            if copy is None:
                raise self._refusal("is empty, or another program is writing it")
            (card,) = self._evaluator.evaluate(copy).graded
        if card.verdict == "error":
            why = (card.problem or "").replace(str(copy), str(self.path))
            raise self._refusal(f"exists and could not be scored ({why})")
        return card

    def _verify(self, job: TrainingJob) -> None:
        nearest = next(each for each in self.path.absolute().parents if each.exists())
        models = self._evaluator.suite.models.values()
        inputs = [spec.checkpoint for spec in models if spec.name != self._evaluator.spec.name]
        if not nearest.is_dir():
            raise self._refusal(f"lies in {nearest}, which is a file")
        if job.may_write(self.path):
            raise self._refusal("lies among the training job's own checkpoints")
        if self.path.resolve() in [file.resolve() for file in inputs if file]:
            raise self._refusal("holds the weights of another model of the suite")

    def _refusal(self, why: str) -> UsageError:
        return UsageError(f"--keep-best: {self.path} {why}; name another file.")
