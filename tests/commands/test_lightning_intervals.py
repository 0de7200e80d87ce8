"""However a Lightning fit is paced, it trains, and a kept score is that of the kept weights."""

from datetime import timedelta
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from training_job import build, write_suite

import vitcheck
from vitcheck.lightning import VitcheckCallback

SCORE = "vitcheck/knn_accuracy"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


class Learner(pl.LightningModule):
    """Its noise falls by the same amount at each step."""

    def __init__(self, plateau=False):
        super().__init__()
        self.student, self.plateau = build(), plateau
        self.student.noise.data.fill_(0.62)

    def training_step(self, batch, index):
        return 1 * self.student.noise

    def validation_step(self, batch, index):
        pass

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.025)
        if not self.plateau:
            return optimizer
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max")
        return {"optimizer": optimizer, "lr_scheduler": scheduler, "monitor": SCORE}


def fit(callbacks, validate=True, learner=None, resume=None, **options):
    """Three epochs of four batches."""
    trainer = pl.Trainer(
        accelerator="cpu",
        callbacks=callbacks,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        **{"max_epochs": 3} | options,
    )
    loader = torch.utils.data.DataLoader(torch.zeros(4, 1))
    trainer.fit(learner or Learner(), loader, loader if validate else None, ckpt_path=resume)
    return trainer


@pytest.fixture
def suite(project):
    return write_suite(project)


def scores(suite, **options):
    return VitcheckCallback(suite, "student", module="student", **options)


@pytest.mark.parametrize("interval", [{}, {"every_n_epochs": 2}, {"every_n_steps": 3}], ids=str)
@pytest.mark.parametrize(
    ("pace", "saving"),
    [
        ({}, {}),
        ({"validate": False}, {}),
        ({"val_check_interval": 0.5}, {}),
        ({"val_check_interval": 0.5, "max_steps": 7}, {}),
        ({"val_check_interval": 5, "check_val_every_n_epoch": None}, {}),
        ({"check_val_every_n_epoch": 2}, {}),
        ({"max_steps": 7}, {}),
        ({"max_steps": 7, "validate": False}, {}),
        ({}, {"every_n_epochs": 2}),
        ({"val_check_interval": 3}, {"every_n_train_steps": 4}),
        ({"accumulate_grad_batches": 2, "val_check_interval": 3}, {"every_n_train_steps": 2}),
    ],
    ids=str,
)
def test_each_kept_checkpoint_has_its_own_score(suite, interval, pace, saving):
    keeper = ModelCheckpoint("run", monitor=SCORE, mode="max", save_top_k=-1, **saving)
    stopper = [] if saving else [EarlyStopping(SCORE, mode="max", patience=99)]
    callback = scores(suite, **interval)
    trainer = fit([*stopper, keeper, callback], **pace)
    steps = pace.get("max_steps", 12 // pace.get("accumulate_grad_batches", 1))
    assert trainer.global_step == callback.entries[-1].step == steps
    assert keeper.best_k_models
    with vitcheck.Evaluator(suite, "student") as evaluator:
        for path, kept in keeper.best_k_models.items():
            (card,) = evaluator.evaluate(path).graded
            assert card.step in [entry.step for entry in callback.entries]
            assert kept.item() == pytest.approx(card.scores["knn_accuracy"].value)


@pytest.mark.parametrize("saving", [{}, {"monitor": SCORE, "every_n_epochs": 2}], ids=str)
def test_it_scores_no_more_often_than_it_is_asked_or_read(suite, saving):
    callback = scores(suite, every_n_epochs=2)
    fit([callback, ModelCheckpoint("run", **saving)])
    assert [entry.step for entry in callback.entries] == [8, 12]


def test_a_plateau_scheduler_and_a_resumed_fit_find_a_score(suite):
    for options in ({"max_epochs": 1}, {"resume": "run/last.ckpt"}):
        callback = scores(suite, every_n_epochs=5)
        keeper = ModelCheckpoint("run", save_last=True)
        fit([callback, keeper], learner=Learner(plateau=True), **options)
    assert [entry.step for entry in callback.entries] == [8, 12]


def test_a_later_error_or_a_lost_history_does_not_cost_the_run(suite):
    calls = iter([True, False, True])
    callback = VitcheckCallback(
        suite, "student", module=lambda m: m.student if next(calls) else m.gone, history="h/h.jsonl"
    )
    Path("h").touch()
    keeper = ModelCheckpoint("run", monitor=SCORE, mode="max", save_top_k=2)
    fit([callback, keeper, EarlyStopping(SCORE, mode="max")])
    assert [entry.verdict for entry in callback.entries] == ["pass", "error", "pass"]
    assert sorted(Path(path).stem[:7] for path in keeper.best_k_models) == ["epoch=0", "epoch=2"]


def test_a_network_that_is_not_finite_from_the_first_does_not_crash_the_fit(suite):
    learner = Learner()
    learner.student.weight.data.fill_(torch.nan)
    keeper = ModelCheckpoint("run", monitor=SCORE, mode="max")
    assert fit([scores(suite), keeper], learner=learner).global_step == 12


def test_a_monitor_that_saves_by_the_clock_is_refused_before_the_first_step(suite):
    keeper = ModelCheckpoint("run", monitor=SCORE, train_time_interval=timedelta(hours=1))
    with pytest.raises(vitcheck.VitcheckError, match="every_n_train_steps"):
        fit([scores(suite), keeper])
