"""`vitcheck show`: what it reads from a model, and its three reports."""

import html
import io
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
from PIL import Image
from rich.console import Console

from vitcheck.commands.show import show_each
from vitcheck.data import images
from vitcheck.reports import colours
from vitcheck.reports.show import captions, png, rasters
from vitcheck.reports.show.terminal import print_reports
from vitcheck.results import Prediction
from vitcheck.results.show import TopK
from vitcheck.spec import Recipe

CAT = ("--image", "sample:chelsea")
FACTORIES = '''
import gc, tiny, torch
from torch import nn

class Unfolded(nn.Module):
    """Cuts its patches out first, and has one of great length."""
    patch_size = 8

    def __init__(self):
        super().__init__()
        self.project = nn.Linear(192, 16)

    def forward(self, images):
        patches = images.unfold(2, 8, 8).unfold(3, 8, 8).permute(0, 2, 3, 1, 4, 5)
        grid = self.project(patches.flatten(3))
        grid = nn.functional.normalize(grid, dim=-1)
        grid[:, 1, 5] *= 10
        return {"features": grid.permute(0, 3, 1, 2)}

def headless():
    return tiny.build(grid=False)

def nan():
    return tiny.build(fault="nan")

def marked_up():
    model = tiny.build()
    model.labels = ["<script>[bold]a|b&c"] * 8
    return model

def alone():
    assert not any(type(o) is tiny.Tiny and hasattr(o, "in_a_cycle") for o in gc.get_objects())
    model = tiny.build()
    model.in_a_cycle = [model]
    return model

def exact():
    model = tiny.build()
    def check(*_):
        assert not torch.is_grad_enabled() and not torch.backends.cudnn.allow_tf32
    model.register_forward_pre_hook(check)
    return model
'''


def show(sources, image, **options):
    (report,) = show_each(sources, image, **options)
    return report


@pytest.fixture
def own(project):
    """The source of one of the factories above."""
    Path("own.py").write_text(FACTORIES)
    return lambda name: f"python:own.py:{name}"


def steps(inspected):
    return dict(captions.steps(inspected))


def test_the_way_from_pixels_to_tokens_is_read_from_the_model(project):
    ran = project.cli("show", project.tiny, *CAT, "--size", 70, "--top", 3)
    assert ran.code == 0
    for said in (
        "8 x 8 = 64 patches of 192 values",
        "192 values to 48 features; 9,264 parameters in the patch projection",
        "65 with CLS",
        "size 70 rounded down to 64",
        "preprocessing assumed: 64 px",
        "Spreads its guess",
    ):
        assert said in ran.text
    assert sum(label in ran.out for label in tiny.LABELS) == 3
    assert "\x1b" not in ran.out


def test_it_shows_the_pixels_and_the_probabilities_of_a_plain_forward_pass(project):
    (inspected,) = show(project.tiny, "sample:chelsea", size=64, top=100).inspections
    recipe = Recipe(size=64)
    pixels = images.render(images.decode(images.sample_path("chelsea"))[0], images.View(recipe))
    assert (rasters.decode(inspected.png) == pixels).all()
    batch = (torch.tensor(pixels) / 255 - torch.tensor(recipe.mean)) / torch.tensor(recipe.std)
    expected = tiny.build()(batch.permute(2, 0, 1)[None])["logits"][0].softmax(0).tolist()
    assert {g.index: g.probability for g in inspected.top_k.top} == pytest.approx(
        dict(enumerate(expected)), abs=1e-5
    )
    assert inspected.panel.region == pytest.approx((0.875, 0.875 * 300 / 451))


@pytest.fixture
def untrained(project):
    """A timm architecture as SOURCE=CHECKPOINT, which needs no download."""
    timm = pytest.importorskip("timm")

    def source(name):
        torch.save(timm.create_model(name).state_dict(), f"{name}.pt")
        return f"timm:{name}={name}.pt"

    return source


def test_a_convolutional_network_is_not_given_tokens(untrained):
    sources = [untrained("test_convnext"), untrained("test_resnet")]
    convnext, resnet = map(steps, show(sources, "sample:chelsea", size=64).inspections)
    assert convnext["patches"].startswith("16 x 16 = 256") and convnext["blocks"] == "9"
    assert "tokens" not in convnext
    assert resnet["stem"].startswith("no patches: a 3 x 3 convolution with stride 2")
    assert not resnet.keys() & {"patches", "tokens"}


def test_a_fixed_size_model_keeps_its_size_among_others_and_refuses_alone(project, untrained):
    fixed = untrained("vit_wee_patch16_reg1_gap_256")
    ran = project.cli("show", project.tiny, fixed, *CAT, "--size", 64)
    assert ran.code == 0
    assert "8 x 8 = 64 patches" in ran.text and "16 x 16 = 256 patches" in ran.text
    assert "257 with 1 register" in ran.text
    assert "shown at 256 px, the only size it takes" in ran.text
    alone = project.cli("show", fixed, *CAT, "--size", 64)
    assert alone.code == 2 and "takes 256 px only" in alone.text


def test_outliers_are_marked_only_on_request(project, own):
    def run(*flags):
        project.cli("show", own("Unfolded"), *CAT, "--size", 64, "-o", "a.html", *flags)
        text = project.cli("show", own("Unfolded"), *CAT, "--size", 64, *flags).text
        return text, Path("a.html").read_text()

    text, page = run()
    assert "3,088 parameters in the patch projection" in text
    assert "outlier" not in text and "X" not in text and 'class="outliers"' not in page
    text, page = run("--outliers")
    assert "1 of high norm, at (row,column) (1,5)" in text and text.count("X") == 2
    assert 'd="M5 1h1v1h-1z"' in page


def test_the_picture_outlines_the_outlier_on_a_bilinear_map(own):
    (inspected,) = show(own("Unfolded"), "sample:chelsea", size=64, outliers=True).inspections
    (rgb,) = colours.maps([inspected.panel])
    drawn = np.array(png._ColumnPainter(448).map(inspected, rgb))[:448].astype(int)
    smooth = np.array(Image.fromarray(rgb).resize((448, 448), Image.Resampling.BILINEAR))
    rows, columns = (abs(drawn - smooth).max(-1) > 2).nonzero()
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == (56, 112, 280, 336)


def test_colours_match_between_models_that_crop_different_regions():
    def view(share, cells):
        y, x = (np.indices((cells, cells)) + 0.5 - cells / 2) / cells * share
        return np.stack([np.sin(9 * x), np.cos(7 * y), np.sin(30 * x * y)], -1)

    turned = view(1, 32) @ np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]

    def gap(regions):
        narrow, wide = colours.align([view(0.5, 16), turned], regions)
        return abs(narrow.astype(int) - wide[8:24, 8:24]).mean()

    assert gap([(0.5, 0.5), (1, 1)]) < 2
    assert gap([(1, 1), (1, 1)]) > 20


@pytest.mark.parametrize(
    ("first", "word"), [(0.95, "Confident"), (0.6, "Leans to one"), (0.2, "Spreads its guess")]
)
def test_confidence_has_a_plain_word(first, word):
    top_k = TopK(top=(Prediction(index=0, label="cat", probability=first),), spread=4)
    assert captions.confidence(top_k).startswith(word)


def test_one_models_error_does_not_stop_the_others(project, own):
    bad = ["nope:x", f"{project.tiny}=absent.pt", own("nan")]
    good = [own("headless"), own("exact")]
    ran = project.cli("show", *bad, *good, *CAT, "--size", 64, "--png", "a", "--html", "out/b")
    assert ran.code == 2 and ran.out.count("ERROR") == 3
    page = html.unescape(Path("out/b").read_text())
    for said in ("unknown source 'nope'", "absent.pt", "not finite", "65 with CLS"):
        assert said in ran.text and said in page
    assert page.count('data-tile="t') == 1
    assert Image.open("a").format == "PNG"


def test_each_of_several_images_is_shown_as_it_is_alone(project):
    names = ["sample:coffee", "sample:chelsea"]
    found = show_each(project.tiny, [*names, names[0]], size=32)
    assert [each.image for each in found] == names
    for each in found:
        (ours,), (alone,) = each.inspections, show(project.tiny, each.image, size=32).inspections
        assert (ours.png, ours.top_k, ours.architecture) == (
            alone.png,
            alone.top_k,
            alone.architecture,
        )


def test_a_folder_loads_and_describes_each_model_once(project):
    Path("counted.py").write_text(
        "import tiny\ndef build():\n    tiny.PASSES.append('load')\n    return tiny.build()"
    )
    photos = sorted(project.photos(3).iterdir())
    tiny.PASSES.clear()
    files = ("--png", "a.png", "--html", "a.html")
    ran = project.cli("show", "python:counted.py:build", "nope:x", "--image", "photos", *files)
    assert ran.code == 2 and tiny.PASSES == ["load", 1, 1, 1]
    for text in (ran.text, html.unescape(Path("a.html").read_text())):
        assert all(f"photos/{photo.name}" in text for photo in photos)
        assert text.count("with CLS") == text.count("unknown source") == 1
        assert text.count("Spreads its guess") == 3
    assert Image.open("a.png").height > 3 * 448


def test_too_many_images_are_refused(project):
    project.photos(25)
    ran = project.cli("show", project.tiny, "--image", "photos")
    assert ran.code == 2 and "1 to 24 images, not 25" in ran.text


def test_pictures_have_the_shape_of_an_input_that_is_not_square(project, own):
    report = show(own("Unfolded"), "sample:chelsea", size="50x96")
    (inspected,), painter = report.inspections, png._ColumnPainter(448)
    assert steps(inspected)["patches"].startswith("6 x 12 = 72 patches")
    assert "size 50x96 rounded down to 48x96, a multiple of its patch" in inspected.model.notes
    assert inspected.panel.region == pytest.approx((0.875 * 451 / 2 / 300, 0.875))
    for drawn in (
        painter.input(inspected),
        painter.map(inspected, colours.maps([inspected.panel])[0]),
    ):
        assert (np.array(drawn)[:, -1] != 255).any(-1).nonzero()[0].max() == 223
    console = Console(file=io.StringIO(), width=80, color_system="truecolor", record=True)
    print_reports([report], console)
    rows = [line.count("\u2580") for line in console.export_text().splitlines()]
    assert (rows.count(24), rows.count(48)) == (6, 12)  # a character holds two rows


def test_one_model_is_in_memory_at_a_time(own):
    report = show([own("alone")] * 2, "sample:chelsea", size=32)
    assert (report.failures, len(report.inspections)) == ((), 2)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--image", "absent.png"], "no such file"),
        (["--image", "sample:chelsae"], "Did you mean 'chelsea'"),
        (["--image", "cat.png", "cut.png"], "repeat --image"),
        ([*CAT, "--size", "64x"], "such as 252x336"),
        ([*CAT, "--labels", "absent.txt"], "cannot read the labels"),
        ([*CAT, "--labels", "cat,dog"], "has 2 names, and its head 8"),
        ([*CAT, "--prompt", "a {}"], "a prompt needs labels"),
        (["--image", "cut.png"], "cannot read the image"),
        (["--image", "cat.png", "-o", "cat.png"], "left as it is"),
        ([*CAT, "-o", "a.pdf"], ".png or .html"),
        ([*CAT, "--size", "32", "-o", "cat.png/a.png"], "Cannot write"),
        ([*CAT, "--size", "0"], "from 8 to 4096"),
        ([*CAT, "--device", "tpu"], "unknown device"),
    ],
)
def test_bad_input_is_a_clear_error(project, monkeypatch, arguments, said):
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", True)  # as lightly-train leaves it
    shutil.copy(images.sample_path("chelsea"), "cat.png")
    Path("cut.png").write_bytes(Path("cat.png").read_bytes()[:9000])
    ran = project.cli("show", project.tiny, *arguments)
    assert ran.code == 2 and said in ran.text and "VITCHECK_DEBUG" not in ran.text


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such file names")
def test_names_stay_text(project, own):
    name = "<script>[bold]a|b&c"
    shutil.copy(images.sample_path("chelsea"), f"{name}é.png")
    torch.save(tiny.build().state_dict(), f"{name}.pt")
    source = f"{own('marked_up')}={name}.pt"
    ran = project.cli("show", source, "--image", f"{name}é.png", "-o", "a.html", "--png", "a.png")
    page = Path("a.html").read_text(encoding="utf-8")
    assert ran.code == 0 and name not in page
    for text in (ran.out, html.unescape(page)):
        assert source in text and f"{name}é.png" in text and text.count(name) >= 7


@pytest.mark.parametrize("width", [40, 80, 120])
def test_the_terminal_report_fits_and_obeys_no_color(own, width):
    report = show([own("exact")] * 3, "sample:chelsea", size=64, outliers=True)
    for no_color in (False, True):
        file = io.StringIO()
        console = Console(
            file=file, width=width, color_system="truecolor", no_color=no_color, record=True
        )
        print_reports([report], console)
        assert ("38;2;" in file.getvalue()) != no_color
        lines = console.export_text().splitlines()
        assert max(len(line) for line in lines if "own.py" not in line) <= width


@pytest.mark.hub
def test_vit_b_has_the_figures_of_its_paper(project):
    ran = project.cli("show", "hf:google/vit-base-patch16-224", *CAT)
    for said in (
        "14 x 14 = 196 patches of 768",
        "197 with CLS blocks 12",
        "590,592 parameters in the patch projection",
        "86.6M parameters",
        "Egyptian cat",
        "Confident",
    ):
        assert said in ran.text
