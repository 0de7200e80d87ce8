"""`VitcheckCallback`: a suite's scores during a Lightning fit. See docs/training.md."""

from __future__ import annotations

import importlib
import importlib.util
import math
import operator
from collections.abc import Callable
from pathlib import Path
from typing import Any

from vitcheck.commands.training import decline
from vitcheck.commands.training.evaluator import Evaluator
from vitcheck.core.spec import StrPath, Suite
from vitcheck.errors import UsageError, VitcheckError, describe
from vitcheck.reports import history as histories
from vitcheck.results import HistoryEntry

# Lightning comes under two names, and each trainer takes only its own callbacks.
_CALLBACKS: Any = tuple(
    importlib.import_module(name).Callback
    for name in ("lightning.pytorch", "pytorch_lightning")
    if importlib.util.find_spec(name.partition(".")[0])
)


class VitcheckCallback(*_CALLBACKS):  # type: ignore[misc]
    """Logs `vitcheck/<score>` on every rank, for `ModelCheckpoint` and `EarlyStopping` to monitor.

    `module` picks the network out of the `LightningModule`: an attribute's dotted name, or a
    function. The other keywords are those of `Evaluator`.
    """

    def __init__(
        self,
        suite: Suite | StrPath,
        model: str,
        *,
        module: str | Callable[[Any], Any] | None = None,
        every_n_steps: int | None = None,
        every_n_epochs: int | None = None,
        stop_on_collapse: bool = False,
        history: StrPath | None = None,
        **conditions: Any,
    ) -> None:
        if any(every is not None and every < 1 for every in (every_n_steps, every_n_epochs)):
            raise UsageError("every_n_steps and every_n_epochs must be at least 1")
        Evaluator(suite, model, **conditions).close()  # a mistake shows before training starts
        self._arguments, self._conditions = (suite, model), conditions
        self._module = operator.attrgetter(module) if isinstance(module, str) else module
        self.every_n_steps = every_n_steps
        self.every_n_epochs = every_n_epochs or (None if every_n_steps else 1)
        self.stop_on_collapse, self.history = stop_on_collapse, Path(history) if history else None
        self.entries: list[HistoryEntry] = []
        """The scores and verdict of each evaluation so far."""
        self._evaluator: Evaluator | None = None
        self._last_step = 0

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self._last_step = trainer.global_step

    def on_train_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        # An epoch's last batch comes before validation, after which checkpoints may be saved.
        last = trainer.is_last_batch or batch_idx + 1 == trainer.num_training_batches
        epochs, steps, step = self.every_n_epochs, self.every_n_steps, trainer.global_step
        if (epochs and last and (trainer.current_epoch + 1) % epochs == 0) or (
            steps and step // steps > self._last_step // steps
        ):
            self._last_step = step
            self._log(trainer, pl_module)

    def _log(self, trainer: Any, pl_module: Any) -> None:
        found = self._evaluate(pl_module, trainer.global_step) if trainer.is_global_zero else None
        found = trainer.strategy.broadcast(found)
        if isinstance(found, str):  # on every rank, or the others would wait for ever
            raise VitcheckError(found)
        self.entries.append(found)
        if found.verdict == "error":
            trainer.print(f"vitcheck could not score step {trainer.global_step}: {found.problem}")
        # A score that is gone, as after NaN, must not keep its last good value.
        scores = {
            f"vitcheck/{name}": found.scores[name].value if name in found.scores else math.nan
            for entry in self.entries
            for name in entry.scores
        } | {"vitcheck/passed": float(found.verdict == "pass")}
        pl_module.log_dict(scores, logger=False, on_step=True, on_epoch=False, batch_size=1)
        for logger in trainer.loggers:  # `log` alone would reach them every 50 steps only
            logger.log_metrics(scores, step=trainer.global_step)
        if self.stop_on_collapse and (why := decline.collapse(self.entries)):
            trainer.should_stop = True
            trainer.print(f"vitcheck stops the run at step {trainer.global_step}: {why}")

    def _evaluate(self, pl_module: Any, step: int) -> HistoryEntry | str:
        try:
            self._evaluator = self._evaluator or Evaluator(*self._arguments, **self._conditions)
            network = self._module(pl_module) if self._module else pl_module
            (entry,) = histories.entries(self._evaluator.evaluate(network, step))
            if self.history:
                histories.append(self.history, [entry])
        except Exception as error:
            if not self.entries:
                return describe(error)
            update: dict[str, object] = {
                "verdict": "error",
                "problem": describe(error),
                "scores": {},
                "collapse": None,
            }
            entry = self.entries[-1].model_copy(update=update | {"step": step})
        # The first error is a mistake in the set-up. A later one should not cost the run.
        return entry.problem or "" if entry.verdict == "error" and not self.entries else entry

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if self._evaluator:
            self._evaluator.close()
            self._evaluator = None
