"""However a Lightning fit is paced, it trains, and a kept score is that of the kept weights."""

import copy
from datetime import timedelta
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import (
    EarlyStopping,
    EMAWeightAveraging,
    ModelCheckpoint,
    StochasticWeightAveraging,
    WeightAveraging,
)
from training_job import build, write_suite

import vitcheck
from vitcheck.lightning import VitcheckCallback

SCORE = "vitcheck/knn_accuracy"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


class Learner(pl.LightningModule):
    """Its noise falls by the same amount at each step."""

    def __init__(self, plateau=None):
        super().__init__()
        self.student, self.plateau, self.read = build(), plateau, {}
        self.student.noise.data.fill_(0.62)

    def training_step(self, batch, index):
        return 1 * self.student.noise

    def validation_step(self, batch, index):
        pass

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.025)
        if self.plateau is None:
            return optimizer
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max")
        config = {"scheduler": scheduler, "monitor": SCORE} | self.plateau
        return {"optimizer": optimizer, "lr_scheduler": config}

    def lr_scheduler_step(self, scheduler, metric):
        self.read[self.global_step] = metric
        super().lr_scheduler_step(scheduler, metric)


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
        fit([callback, keeper], learner=Learner(plateau={}), **options)
    assert [entry.step for entry in callback.entries] == [8, 12]


@pytest.mark.parametrize(
    ("plateau", "pace", "steps"),
    [
        ({"interval": "step"}, {"max_steps": 3}, [1, 2, 3]),
        ({"interval": "step", "frequency": 3}, {"max_steps": 7}, [3, 7]),
        ({"interval": "step"}, {"max_steps": 3, "accumulate_grad_batches": 2}, [1, 2, 3]),
        ({"frequency": 3}, {}, [12]),
    ],
    ids=str,
)
def test_a_plateau_scheduler_reads_the_score_of_its_own_step(suite, plateau, pace, steps):
    callback, learner = scores(suite, every_n_epochs=5), Learner(plateau)
    fit([callback], learner=learner, **pace)
    scored = {entry.step: entry.scores["knn_accuracy"].value for entry in callback.entries}
    assert list(learner.read) == steps
    assert {step: value.item() for step, value in learner.read.items()} == pytest.approx(scored)


class EpochAveraging(WeightAveraging):
    def should_update(self, step_idx=None, epoch_idx=None):
        return epoch_idx is not None


def assert_kept_scores_are_the_files(suite, keeper, network=None):
    """`network` is the key of the state dict's network that was scored, if there are two."""
    assert len({kept.item() for kept in keeper.best_k_models.values()}) > 1
    with vitcheck.Evaluator(suite, "student") as evaluator:
        for path, kept in keeper.best_k_models.items():
            saved = torch.load(path, weights_only=False)["state_dict"]
            state = {k: v for k, v in saved.items() if k.startswith(network or "student")}
            for weights in (state,) if network else (state, path):
                (card,) = evaluator.evaluate(weights).graded
                assert kept.item() == pytest.approx(card.scores["knn_accuracy"].value)


@pytest.mark.parametrize(
    ("averager", "order", "pace", "saving"),
    [
        (lambda: EMAWeightAveraging(decay=0.8), 1, {}, {}),
        (lambda: EMAWeightAveraging(decay=0.8), 1, {}, {"every_n_train_steps": 3}),
        (lambda: EMAWeightAveraging(decay=0.8), -1, {"val_check_interval": 3}, {}),
        (EpochAveraging, 1, {}, {}),
    ],
)
def test_with_weight_averaging_the_saved_average_is_scored(suite, averager, order, pace, saving):
    keeper = ModelCheckpoint("run", monitor=SCORE, mode="max", save_top_k=-1, **saving)
    watched = fit([*[scores(suite), averager()][::order], keeper], **pace).lightning_module
    assert_kept_scores_are_the_files(suite, keeper)
    assert watched.student.noise == fit([averager()], **pace).lightning_module.student.noise


def test_an_average_that_the_module_updates_after_its_callbacks_is_scored_as_saved(suite):
    learner = Learner()
    learner.average = copy.deepcopy(learner.student).requires_grad_(False)

    def update(outputs, batch, index):
        if index == 3:
            learner.average.noise.lerp_(learner.student.noise.data, 0.9)

    learner.on_train_batch_end = update
    keeper = ModelCheckpoint("run", monitor=SCORE, mode="max", save_top_k=-1)
    callback = VitcheckCallback(suite, "student", module="average")
    fit([callback, keeper], learner=learner)
    assert [entry.step for entry in callback.entries] == [4, 8, 12]
    assert_kept_scores_are_the_files(suite, keeper, "average")


def test_the_last_score_is_of_the_average_that_swa_leaves_in_the_module(suite):
    callback = scores(suite)
    trainer = fit([callback, StochasticWeightAveraging(0.025, swa_epoch_start=1)])
    with vitcheck.Evaluator(suite, "student") as evaluator:
        (card,) = evaluator.evaluate(trainer.lightning_module.student).graded
    live, average = (entry.scores["knn_accuracy"].value for entry in callback.entries[-2:])
    assert live != average == card.scores["knn_accuracy"].value


def test_a_later_error_or_a_lost_history_does_not_cost_the_run(suite):
    def student(learner):
        return learner.gone if learner.current_epoch == 1 else learner.student

    callback = VitcheckCallback(suite, "student", module=student, history="h/h.jsonl")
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


def test_a_plateau_scheduler_survives_a_network_that_is_not_finite(suite):
    learner = Learner(plateau={})
    learner.student.weight.data.fill_(torch.nan)
    assert fit([scores(suite)], learner=learner, max_epochs=1).global_step == 4


def test_a_monitor_that_saves_by_the_clock_is_refused_before_the_first_step(suite):
    keeper = ModelCheckpoint("run", monitor=SCORE, train_time_interval=timedelta(hours=1))
    with pytest.raises(vitcheck.VitcheckError, match="every_n_train_steps"):
        fit([scores(suite), keeper])
