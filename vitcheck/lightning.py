"""`VitcheckCallback`: a suite's scores during a Lightning fit. See docs/training.md."""

from __future__ import annotations

import importlib
import importlib.util
import math
import operator
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from vitcheck.commands.training import averaging, decline
from vitcheck.commands.training.evaluator import Evaluator
from vitcheck.commands.training.monitors import PREFIX, Monitors
from vitcheck.errors import UsageError, VitcheckError, describe
from vitcheck.models.anatomy import weight_digests
from vitcheck.reports import history as histories
from vitcheck.results import HistoryEntry
from vitcheck.spec import StrPath, Suite

# Lightning comes under two names, and each trainer takes only its own callbacks.
_CALLBACKS: Any = tuple(
    importlib.import_module(name).Callback
    for name in ("lightning.pytorch", "pytorch_lightning")
    if importlib.util.find_spec(name.partition(".")[0])
)


class VitcheckCallback(*_CALLBACKS):  # type: ignore[misc]
    """Logs `vitcheck/<score>` on every rank, for `ModelCheckpoint` and `EarlyStopping` to monitor.

    It scores at its own interval, whenever one of those reads a score, and when training ends.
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
        if self.history:
            histories.read(self.history)  # refuses a file that holds something else
        self.entries: list[HistoryEntry] = []
        """The scores and verdict of each evaluation so far."""
        self._evaluator: Evaluator | None = None

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self._last_step = trainer.global_step
        self._has_trained = self._epoch_is_due = False
        self._scored: object = None
        """The step and the weights of the last evaluation."""
        self._monitors = Monitors(trainer)
        averaging.run_after_averagers(trainer, self)

    def on_train_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        last = trainer.is_last_batch or batch_idx + 1 == trainer.num_training_batches
        epochs, steps, step = self.every_n_epochs, self.every_n_steps, trainer.global_step
        self._has_trained = True
        # An epoch's score waits for a later hook, since an average may yet be updated.
        self._epoch_is_due = bool(epochs and last and (trainer.current_epoch + 1) % epochs == 0)
        if (steps and step // steps > self._last_step // steps) or (
            step > self._last_step and self._monitors.read_after_step(trainer, batch_idx + 1)
        ):
            self._log(trainer, pl_module)
        self._last_step = step

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        # At its start, since a monitor may come before this callback in the trainer's list.
        fitting = trainer.state.fn == "fit" and not trainer.sanity_checking
        if fitting and (self._epoch_is_due or self._monitors.read_after_validation(trainer)):
            self._log(trainer, pl_module)

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        if self._epoch_is_due or self._monitors.read_after_epoch(trainer):
            self._log(trainer, pl_module)

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        self._log(trainer, pl_module)

    def _log(self, trainer: Any, pl_module: Any) -> None:
        if not self._has_trained:
            return
        step = trainer.global_step
        found = self._evaluate(trainer, pl_module) if trainer.is_global_zero else None
        if (found := trainer.strategy.broadcast(found)) is None:
            return
        if isinstance(found, str):  # on every rank, or the others would wait for ever
            raise VitcheckError(found)
        self.entries.append(found)
        # A score that is gone, as after NaN, must not keep its last good value.
        scores = {
            f"{PREFIX}{name}": found.scores[name].value if name in found.scores else math.nan
            for entry in self.entries
            for name in entry.scores
        } | {f"{PREFIX}passed": float(found.passed)}
        for logger in trainer.loggers:
            logger.log_metrics(scores, step=step)
        if found.verdict == "error":
            trainer.print(f"vitcheck could not score step {step}: {found.problem}")
            scores |= self._monitors.worst  # at NaN, `EarlyStopping` would end a sound run
        elif found.collapse:
            scores = dict.fromkeys(self._monitors.worst, math.nan) | scores
        # Not through `log`, which keeps a value for each hook, and may show an older one.
        trainer.callback_metrics.update(
            {name: torch.tensor(value, device=pl_module.device) for name, value in scores.items()}
        )
        if self.history and trainer.is_global_zero:
            try:
                histories.append(self.history, [found])
            except UsageError as error:
                trainer.print(f"vitcheck, at step {step}: {error}")
        if self.stop_on_collapse and (why := decline.collapse(self.entries)):
            trainer.should_stop = True
            trainer.print(f"vitcheck stops the run at step {step}: {why}")

    def _evaluate(self, trainer: Any, pl_module: Any) -> HistoryEntry | str | None:
        """None if these weights have their score already."""
        step = trainer.global_step
        try:
            self._evaluator = self._evaluator or Evaluator(*self._arguments, **self._conditions)
            with averaging.saved_weights(trainer, pl_module):
                network = self._module(pl_module) if self._module else pl_module
                weights = weight_digests(network) if isinstance(network, torch.nn.Module) else None
                if self._scored == (step, weights):
                    return None
                self._scored = step, weights
                (entry,) = histories.entries(self._evaluator.evaluate(network, step))
        except Exception as error:
            if not self.entries:
                return describe(error)
            if (self.entries[-1].step, self.entries[-1].verdict) == (step, "error"):
                return None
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
