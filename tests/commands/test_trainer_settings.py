"""Scoring beside a trainer's ranks, its deterministic algorithms and its quantisers."""

import copy
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import box_data
import pytest
import timm.layers
import torch
from torch import distributed, nn

import vitcheck

OTHER_RANK = """
import sys, torch
torch.distributed.init_process_group("gloo", sys.argv[1], rank=1, world_size=2)
torch.distributed.new_group([0, 1])
torch.distributed.all_reduce(torch.ones(1))
torch.distributed.destroy_process_group()
"""


@pytest.fixture
def suite(project):
    """It scores the untrained network too, and fine-tunes both."""
    box_data.write(Path("boxes"), {"train": 16, "val": 16})
    model = {"source": f"python:{box_data.__file__}:build", "preprocess": box_data.PREPROCESS}
    tuned = {"folder": "../boxes/data.yaml", "finetune": True, "finetune_steps": 4}
    return project.write(
        models={"small": model, "big": model | {"args": {"seed": 1}, "reference": True}},
        checks={"detection": tuned | {"teacher": "big", "min_map50": 0}},
    )


def scores(suite, module, device="cpu"):
    with vitcheck.Evaluator(suite, "small", device=device) as evaluator:
        report = evaluator.evaluate(module)
    found = {
        (result.model, name): result.metrics.get(name)
        for result in (*report.results, *report.reference_results)
        for name in ("map50", "finetuned_map50")
    }
    assert found["small", "finetuned_map50"] and found["untrained", "finetuned_map50"], found
    return found


@pytest.fixture
def two_ranks(tmp_path, monkeypatch):
    """This process is rank 0. The other waits for it in the next step's reduction."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    store = (tmp_path / "store").as_uri()
    with subprocess.Popen([sys.executable, "-c", OTHER_RANK, store]) as other:
        try:
            distributed.init_process_group("gloo", store, timedelta(minutes=2), 2, rank=0)
            yield distributed.new_group([0, 1])
        finally:
            other.kill()
    distributed.destroy_process_group()


def test_sync_batch_norm_scores_on_one_rank_as_plain_batch_norm_does(suite, two_ranks):
    plain = box_data.build()
    plain[1][1], plain[1][2] = timm.layers.BatchNormAct2d(16), nn.Identity()
    synced = timm.layers.convert_sync_batchnorm(copy.deepcopy(plain))
    synced[0][1].process_group = two_ranks
    assert scores(suite, synced) == scores(suite, plain)
    with pytest.raises(ValueError, match="GPU"):  # the trainer's own layers still synchronise
        synced(torch.rand(2, 3, 64, 64))
    distributed.all_reduce(total := torch.ones(1))
    assert total == 2


class NondeterministicGradient(nn.Module):
    """On a CPU torch refuses `put_` as it refuses a bicubic resize's gradient on CUDA."""

    def forward(self, maps):
        if maps.requires_grad:
            maps.register_hook(lambda grad: grad.clone().put_(torch.tensor(0), grad.flatten()[0]))
        return maps


@pytest.fixture
def deterministic():
    torch.set_deterministic_debug_mode("error")
    yield
    torch.set_deterministic_debug_mode("default")


@pytest.mark.filterwarnings("error:.*deterministic")
def test_it_fine_tunes_where_the_trainer_allows_deterministic_algorithms_only(suite, deterministic):
    module = box_data.build().append(NondeterministicGradient())
    assert scores(suite, module) == scores(suite, box_data.build())
    with pytest.raises(RuntimeError, match="deterministic"):
        module(torch.rand(2, 3, 64, 64))["features"].sum().backward()


@pytest.mark.cuda
def test_it_differentiates_a_bicubic_resize_on_cuda_under_that_rule(suite, deterministic):
    scores(suite, box_data.build().append(nn.Upsample(scale_factor=2, mode="bicubic")), "cuda")
