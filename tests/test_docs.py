"""The tutorial's commands work as they are written, and the docs' links lead somewhere."""

import re
import shlex
from pathlib import Path

import crops
import pytest
import timm
import torch

ROOT = Path(__file__).parents[1]
RESNET = "resnet18.a1_in1k"


@pytest.mark.hub
def test_every_command_of_the_tutorial_succeeds(project, monkeypatch):
    monkeypatch.setenv("LIGHTLY_TRAIN_EVENTS_DISABLED", "1")
    monkeypatch.setenv("LIGHTLY_TRAIN_CACHE_DIR", str(project.root / "lightly"))
    import lightly_train

    torch.save(timm.create_model(RESNET, pretrained=True).state_dict(), "teacher.pt")
    lightly_train.pretrain(
        out="out/run",
        data=crops.cut(project.root / "holdout", 48),
        model=f"timm/{RESNET}",
        model_args={"pretrained": True},
        method_args={"teacher": f"timm/{RESNET}", "teacher_weights": "teacher.pt"},
        optim_args={"lr": 1e-4},
        transform_args={"image_size": (64, 64)},
        epochs=1,
        batch_size=12,
        trainer_args={"limit_train_batches": 1},
        accelerator="cpu",
        devices=1,
        num_workers=0,
    )
    text = (ROOT / "docs/tutorial.md").read_text()
    commands = re.findall(r"^vitcheck (.+)", text, re.MULTILINE)
    assert len(commands) == 8
    for command in commands:
        ran = project.cli(*shlex.split(command))
        assert ran.code == 0, f"{command}: {ran.text}"
    assert "starting weights" in Path("card.html").read_text()


@pytest.mark.parametrize(
    "page", [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_every_link_leads_to_a_file_and_heading(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
