"""The README's and the tutorial's commands work, and the docs' links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import box_data
import crops
import pytest
import timm
import torch
from sklearn.linear_model import LogisticRegression
from torchvision.datasets import ImageFolder

ROOT = Path(__file__).parents[1]
RESNET = "resnet18.a1_in1k"
PLUGINS = ["-p", "vitcheck", "-p", "no:unraisableexception"]


@pytest.fixture
def trained(project, lightly_train):
    """A short lightly-train run in `out/run`, and its photos in `holdout`."""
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


@pytest.mark.hub
def test_every_command_of_the_readme_works(project, trained):
    """As written, but at a small size and with two steps of fine-tuning, to be quick."""
    for folder in ("suites", "golden"):
        shutil.copytree(ROOT / folder, folder)
    shutil.copytree("out/run", "out/steel")
    box_data.write(project.root, {"train": 6, "val": 18})
    project.cli("init", f"timm:{RESNET}", "--teacher", f"timm:{RESNET}", "--images", "holdout")
    with Path("suites/student.yaml").open("a") as suite:
        suite.write("size: 64\n")
    text = (ROOT / "README.md").read_text()
    commands = re.findall(r"^(?:\$ )?vitcheck (?!is )(.+)", text, re.MULTILINE)
    assert len(commands) == 8
    for command in (shlex.split(each, comments=True) for each in commands):
        if "--finetune" in command:  # two steps are too few for a verdict
            ran = project.cli(*command, "--finetune-steps", 2, "--json", "boxes.json")
            assert "finetuned_map50" in Path("boxes.json").read_text(), ran.text
        else:
            ran = project.cli(*command, *(["--size", 112] if "--teacher" in command else []))
            assert ran.code == 0, f"{command}: {ran.text}"
    assert Path("best.ckpt").exists()


@pytest.mark.hub
def test_every_command_of_the_tutorial_succeeds(project, trained):
    text = (ROOT / "docs/tutorial.md").read_text()
    commands = re.findall(r"^vitcheck (.+)", text, re.MULTILINE)
    assert len(commands) == 8
    for command in commands:
        ran = project.cli(*shlex.split(command))
        assert ran.code == 0, f"{command}: {ran.text}"
    assert "starting weights" in Path("card.html").read_text()


@pytest.mark.hub
@pytest.mark.filterwarnings("ignore")
def test_the_tutorials_release_and_its_int8_export_are_gated_in_pytest(project):
    for index, photo in enumerate(sorted(crops.cut(project.root / "photos", 24).iterdir())):
        Path("val", "abc"[index % 3]).mkdir(parents=True, exist_ok=True)
        photo.rename(Path("val", "abc"[index % 3], photo.name))
    model = timm.create_model(RESNET, pretrained=True, num_classes=3).eval()
    photos = ImageFolder("val", timm.data.create_transform(112, interpolation="bicubic"))
    with torch.no_grad():
        found = model.forward_features(torch.stack([photo for photo, _ in photos])).mean((2, 3))
        head = LogisticRegression().fit(found, photos.targets)
        model.fc.weight.copy_(torch.tensor(head.coef_))
        model.fc.bias.copy_(torch.tensor(head.intercept_))
    for folder in ("release", "suites"):
        Path(folder).mkdir()
    for name in ("v1", "v2"):
        torch.save(model.state_dict(), f"release/{name}.pt")
    text = (ROOT / "docs/tutorial.md").read_text()
    blocks = dict(re.findall(r"```(python|yaml)\n(.*?)```", text, re.DOTALL))
    exec(blocks["python"], {})
    Path("suites/release.yaml").write_text(blocks["yaml"])
    commands = [shlex.split(line) for line in re.findall(r"^pytest (.+)", text, re.MULTILINE)]
    assert [pytest.main([*command, *PLUGINS]) for command in commands] == [0, 0, 0]
    model.fc.weight.data = model.fc.weight.data.flip(0)
    torch.save(model.state_dict(), "release/v2.pt")
    assert pytest.main([*commands[-1], *PLUGINS]) == 1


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
