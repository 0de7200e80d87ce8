"""The training step of a checkpoint that does not store it."""

from pathlib import Path

import pytest

from vitcheck.models.checkpoints.steps import recorded_step


@pytest.mark.parametrize(
    ("path", "step"),
    [
        ("checkpoint-500/model.safetensors", 500),
        ("eval/training_12499/teacher_checkpoint.pth", 12499),
        ("epoch=3-val_loss=0.25.safetensors", 3),
        ("epoch=3-step=120-top1=71.safetensors", 120),
        ("model_0012499.pt", 12499),
        ("model-12-0.25.pt", 12),
        ("val_loss=0.25.pt", None),
        ("run-2024/resnet18.pt", None),
    ],
)
def test_the_step_is_read_from_a_name(path, step):
    assert recorded_step(Path(path)) == step
