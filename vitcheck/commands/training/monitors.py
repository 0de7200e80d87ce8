"""When Lightning's callbacks and schedulers read vitcheck's scores, which must then be fresh.

Lightning has no public way to ask, so this reads its callbacks' private settings.
"""

from __future__ import annotations

from typing import Any

from vitcheck.errors import UsageError

PREFIX = "vitcheck/"
_LARGEST = 1e30
"""Finite in fp32."""


class Monitors:
    def __init__(self, trainer: Any) -> None:
        self._savers = [each for each in trainer.checkpoint_callbacks if _reads_a_score(each)]
        self._stoppers = [each for each in trainer.early_stopping_callbacks if _reads_a_score(each)]
        self._schedulers = [each for each in trainer.lr_scheduler_configs if _reads_a_score(each)]
        modes = {each.monitor: getattr(each.scheduler, "mode", "min") for each in self._schedulers}
        modes |= {each.monitor: each.mode for each in (*self._savers, *self._stoppers)}
        self.worst = {name: -_LARGEST if modes[name] == "max" else _LARGEST for name in modes}
        """For each monitored score, a value that any real one beats."""
        if any(saver._train_time_interval for saver in self._savers):
            raise UsageError(
                "a ModelCheckpoint with train_time_interval would keep weights under an older "
                "step's score; give the one that monitors vitcheck every_n_train_steps instead"
            )

    def read_after_step(self, trainer: Any, batches: int) -> bool:
        """`batches` is how many of this epoch's have been trained on."""
        saves = any(_due(trainer.global_step, each._every_n_train_steps) for each in self._savers)
        return saves or self._schedules("step", batches)

    def read_after_validation(self, trainer: Any) -> bool:
        deferred = any(getattr(each, "_defer_save_until_validation", 0) for each in self._savers)
        return deferred or self._read(trainer, at_epoch_end=False)

    def read_after_epoch(self, trainer: Any) -> bool:
        schedules = self._schedules("epoch", trainer.current_epoch + 1)
        return schedules or self._read(trainer, at_epoch_end=True)

    def _schedules(self, interval: str, count: int) -> bool:
        return any(
            each.interval == interval and _due(count, each.frequency) for each in self._schedulers
        )

    def _read(self, trainer: Any, *, at_epoch_end: bool) -> bool:
        return any(
            saver._should_save_on_train_epoch_end(trainer) == at_epoch_end
            and _due(trainer.current_epoch + 1, saver.every_n_epochs)
            for saver in self._savers
        ) or any(stopper._check_on_train_epoch_end == at_epoch_end for stopper in self._stoppers)


def _reads_a_score(reader: object) -> bool:
    return (getattr(reader, "monitor", None) or "").startswith(PREFIX)


def _due(count: int, every: int) -> bool:
    return every > 0 and count % every == 0
