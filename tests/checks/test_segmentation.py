"""`segmentation`: its mIoU against an independent one, kinds of mask, geometry and bad masks."""

import shutil
from pathlib import Path

import box_data
import labelled_data as data
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageFile
from scipy.ndimage import binary_dilation, zoom
from sklearn.metrics import jaccard_score
from sklearn.neighbors import KNeighborsClassifier

import vitcheck
from vitcheck.data import images, masks
from vitcheck.metrics import patch_knn, task_scores
from vitcheck.spec import Recipe

VAL, TRAIN = Path("val"), Path("train")
OPTIONS = {"folder": "val", "train": "train", "ignore_index": 3, "min_miou": 0.3}


@pytest.fixture(autouse=True)
def _folders(project):
    data.scenes(VAL, 6)
    data.scenes(TRAIN, 8, seed=1)


def run(project, options=(), command=vitcheck.run, **models):
    given = {k: v for k, v in (OPTIONS | dict(options)).items() if v is not None}
    (result,) = command(data.suite(project, {"segmentation": given}, **models)).results
    return result


def mask_of(image):
    return np.array(Image.open(image.parents[1] / "masks" / image.name))


def predicted_mask(image, known):
    """By scikit-learn and scipy. Each tile is one patch, so its label is one class."""
    bank = np.concatenate([data.features(path).flatten(1).T for path in known])
    labels = np.concatenate([mask_of(path)[::8, ::8].ravel() for path in known])
    knn = KNeighborsClassifier(30, metric="cosine", weights=lambda d: np.exp((1 - d) / 0.02))
    knn.fit(bank[labels != 3], labels[labels != 3])
    features = data.features(image)
    votes = knn.predict_proba(features.flatten(1).T).reshape(*features.shape[1:], 3)
    return zoom(votes, (8, 8, 1), order=1, mode="nearest", grid_mode=True).argmax(2)


def iou(truth, predicted, where=True):
    counted = (truth != 3) & where
    return jaccard_score(truth[counted], predicted[counted], average=None)


@pytest.mark.parametrize("train", ["train", None])
def test_scores_are_those_of_an_independent_implementation(project, train):
    for folder, seed in ((VAL, 0), (TRAIN, 1)):
        data.scenes(folder, 8, seed, spread=45, tiles=(4, 6))
    scored, known = (sorted(Path(name, "images").iterdir()) for name in ("val", train or "val"))
    truth = np.stack([mask_of(path) for path in scored])
    predicted = np.stack([predicted_mask(p, [k for k in known if k != p]) for p in scored])
    result = run(project, {"train": train}, size=[32, 48])
    metrics, expected = result.metrics, iou(truth, predicted)
    assert [each.value for each in result.evidence.classes] == pytest.approx(expected, abs=1e-3)
    assert 0.4 < metrics["miou"] == pytest.approx(expected.mean(), abs=1e-3)
    assert np.mean(list(result.scores["miou"].per_image.values())) == pytest.approx(metrics["miou"])

    near = sum(binary_dilation(truth == each, np.ones((1, 3, 3))) for each in range(3)) > 1
    assert metrics["boundary_miou"] == pytest.approx(iou(truth, predicted, near).mean(), abs=2e-3)
    without = [iou(np.delete(truth, i, 0), np.delete(predicted, i, 0)).mean() for i in range(8)]
    reach = 2.3646 * np.sqrt(7 * np.var(without))  # the jackknife, with Student's t for 8 images
    assert metrics["miou_high"] - metrics["miou_low"] == pytest.approx(2 * reach, abs=2e-3)


def paletted(labels, order=(0, 1, 2, 3)):
    image = Image.fromarray(np.argsort(order).astype(np.uint8)[labels])
    image.putpalette(data.COLOURS[list(order)].astype(np.uint8).tobytes())
    return image


def greys(labels, optimised):
    """An optimiser gives a palette to the files that it makes smaller."""
    image = Image.fromarray(labels * 80)
    return image.quantize(4) if optimised else image


def coloured(labels):
    return Image.fromarray(data.COLOURS[labels].astype(np.uint8))


@pytest.mark.parametrize(
    ("convert", "ignore"),
    [
        (lambda labels, _: Image.fromarray(np.where(labels == 3, 255, labels)), 255),
        (lambda labels, _: Image.fromarray(labels.astype(np.uint16) * 1000), 3000),
        (lambda labels, _: Image.fromarray(labels).convert("RGB"), 3),
        (lambda labels, _: paletted(labels), 3),
        (lambda labels, index: paletted(labels, np.roll(range(4), index)), [128, 128, 128]),
        (lambda labels, _: coloured(labels).convert("RGBA"), [128, 128, 128]),
        (lambda labels, index: (coloured if index % 2 else paletted)(labels), 128),
        (lambda labels, index: greys(labels, index == 0), 240),
    ],
    ids=["255", "16 bits", "grey as RGB", "palette", "own palettes", "colours", "mixed", "greys"],
)
def test_every_kind_of_mask_gives_the_same_scores(project, convert, ignore):
    before = run(project).metrics
    for index, path in enumerate(sorted(Path().glob("*/masks/*.png"))):
        convert(np.array(Image.open(path)), index).save(path)
    assert run(project, {"ignore_index": ignore}).metrics == pytest.approx(before)


def recode(change, suffix=".png"):
    for path in sorted(Path().glob("*/masks/*.png")):
        labels = change(np.array(Image.open(path)))
        path.unlink()
        (tifffile.imwrite if suffix == ".tif" else data.save)(path.with_suffix(suffix), labels)


def report_of(project, **options):
    return vitcheck.run(data.suite(project, {"segmentation": OPTIONS | options}))


def test_255_is_unlabelled_unless_another_value_is_named_and_the_report_says_which(project):
    before = run(project).metrics
    recode(lambda labels: np.where(labels == 3, 255, labels))
    report = report_of(project, ignore_index=None)
    assert report.results[0].metrics == before
    assert "255 is taken for unlabelled" in " ".join(report.notes)
    notes = " ".join(report_of(project).notes)
    assert "255 is scored as a class" in notes and "No mask holds the value 3" in notes


def test_white_is_a_class_in_black_and_white_masks(project):
    recode(lambda labels: np.where(labels == 0, 255, 0))
    result = run(project, {"ignore_index": None})
    assert [each.name for each in result.evidence.classes] == ["0", "255"]


@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_signed_and_wide_tiffs_give_the_same_scores(project, dtype):
    before = run(project).metrics
    recode(lambda labels: np.where(labels == 3, -1, labels.astype(dtype)), ".tif")
    assert run(project, {"ignore_index": -1}).metrics == before


@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_a_mask_matches_the_stored_pixels_of_a_photo_that_exif_turns(project, orientation, turns):
    data.scenes(VAL, 6, tiles=(4, 6))
    before = run(project).metrics
    exif = Image.Exif()
    exif[274] = orientation
    for path in VAL.glob("*/*.png"):
        stored = Image.fromarray(np.rot90(np.array(Image.open(path)), turns))
        stored.save(path, exif=exif if path.parent.name == "images" else b"")
    assert run(project).metrics == before


def test_masks_that_were_resized_smoothly_are_refused(project):
    def smoothed(labels):
        small = Image.fromarray(labels[::2, ::2] * 80)
        return np.array(small.resize((32, 32), Image.Resampling.BILINEAR))

    recode(smoothed)
    with pytest.raises(vitcheck.SuiteError, match="has blurred edges"):
        run(project)


def test_the_whole_image_is_scored_unless_the_suite_asks_for_a_crop(project):
    for folder, seed in ((VAL, 0), (TRAIN, 1)):
        data.scenes(folder, 8, seed, spread=3, tiles=(4, 8))
    truth = np.stack([mask_of(path) for path in (VAL / "images").iterdir()])
    whole = run(project, preprocess={})
    assert np.sum(whole.evidence.confusion) == (truth != 3).sum()
    cropped = run(project, preprocess={"fit": "crop", "crop_fraction": 1})
    sizes = np.bincount(truth[:, :, 16:48].ravel())[:3]
    assert np.sum(cropped.evidence.confusion, 1).tolist() == sizes.tolist()
    assert cropped.metrics["miou"] > 0.85


@pytest.mark.parametrize("recipe", [Recipe(), Recipe(96, "squash"), Recipe(60, width=150)])
@pytest.mark.parametrize("size", [(480, 360), (333, 701)])
def test_a_mask_is_cut_where_its_image_is(recipe, size):
    for ramp in np.indices(size[::-1], np.int32):
        view = images.View(Recipe(**vars(recipe) | {"interpolation": "nearest"}))
        rendered = images.render(Image.fromarray(ramp), view)
        cut = masks.cut(ramp, masks.seen_region(size, recipe), 10**6)
        assert cut.mean() == pytest.approx(rendered.mean(), abs=0.6)
        assert cut.std() == pytest.approx(rendered.std(), abs=0.4)


def test_retention_fails_a_student_that_lost_what_its_teacher_knows(project):
    options = {"teacher": "big", "min_miou": None, "min_retention": 0.9}
    assert run(project, options, teacher={}).metrics["retention"] == pytest.approx(1)
    result = run(project, options, student={"blind": 0.8}, teacher={})
    metrics = result.metrics
    assert result.status == "fail" and metrics["teacher_miou"] == run(project).metrics["miou"]
    kept = (metrics["miou"] - metrics["chance"]) / (metrics["teacher_miou"] - metrics["chance"])
    assert metrics["retention"] == pytest.approx(kept) and metrics["retention_high"] < 0.9


def test_chance_is_what_guessing_by_the_classes_shares_scores():
    random = np.random.default_rng(0)
    truth, guess = random.choice(3, (2, 200_000), p=[0.6, 0.3, 0.1])
    counts = [task_scores.confusion_of(truth[i::2], guess[i::2], 3) for i in (0, 1)]
    score = task_scores.miou(sum(counts), np.stack([task_scores.overlaps(c) for c in counts]))
    assert score.chance == pytest.approx(jaccard_score(truth, guess, average="macro"), abs=0.003)


def test_a_ratchet_fails_a_worse_model_and_goes_stale_with_other_labels(project):
    data.scenes(VAL, 20)
    options = {"min_miou": None}
    assert run(project, options, vitcheck.record).change == "new"
    assert run(project, options).status == "pass"
    assert run(project, options, student={"blind": 0.8}).status == "fail"
    result = run(project, {**options, "ignore_index": 2})
    assert result.status == "stale" and "ignore_index changed" in result.finding


def test_the_bank_keeps_to_its_cap_and_says_so(project):
    data.scenes(TRAIN, 30, seed=1)
    result = run(project, {"bank_size": 256})
    assert result.metrics["bank_patches"] == 256 and "bank holds 256 of" in result.message
    assert result.metrics["miou"] == pytest.approx(run(project).metrics["miou"], abs=0.05)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_search_in_blocks_finds_the_nearest_of_the_whole_bank(device):
    generator = torch.Generator().manual_seed(0)
    patches = torch.randn(3, 3500, 8, generator=generator)
    shares = torch.eye(20)[torch.randint(20, (3, 3500), generator=generator)]
    bank = patch_knn.MemoryBank(10**6, 3, patches[0].to(device), 20)
    for image in range(3):
        bank.add(image, patches[image].to(device), shares[image])
    knn = KNeighborsClassifier(30, metric="cosine", weights=lambda d: np.exp((1 - d) / 0.02))
    knn.fit(patches[::2].flatten(0, 1), shares[::2].argmax(2).flatten())
    votes = bank.votes(patches[1, :1100].to(device), 30, without=[1])
    assert np.abs(votes.cpu().numpy() - knn.predict_proba(patches[1, :1100])).max() < 5e-3
    winners = patch_knn.pixel_classes(votes, (11, 100), (11, 100))
    assert torch.equal(winners.flatten(), votes.argmax(1))


def test_a_copy_counts_once(project):
    before = run(project).metrics
    for part in ("images", "masks"):
        shutil.copy(VAL / part / "00.png", VAL / part / "copy.png")
    after = run(project)
    assert after.metrics == before and "copy.png = 00.png" in after.caveat


MASK = VAL / "masks/00.png"


def photo_as_mask():
    Image.open(images.sample_path("coffee")).resize((32, 32)).save(MASK)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda: Image.new("L", (32, 30)).save(MASK), "32 x 30, which is not the shape of its"),
        (lambda: Image.new("L", (32, 32)).save(MASK, "JPEG"), "JPEG blurs"),
        (lambda: MASK.write_text("text"), "cannot read the mask"),
        (lambda: MASK.write_bytes(MASK.read_bytes()[:60]), "cannot read the mask"),
        (photo_as_mask, "too many to be classes"),
        (lambda: [Image.new("L", (32, 32), 3).save(p) for p in VAL.glob("masks/*")], "no labelled"),
        (lambda: shutil.copy(MASK, MASK.with_suffix(".bmp")), "has two masks"),
        (lambda: shutil.rmtree(MASK.parent), "images/ and masks/"),
    ],
)
def test_bad_masks_are_refused_before_any_model_loads(project, spoil, words, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)  # as importing lightly-train does
    spoil()
    with pytest.raises(vitcheck.SuiteError, match=words):
        vitcheck.load_suite(data.suite(project, {"segmentation": OPTIONS}))


@pytest.mark.parametrize(
    ("spoil", "words", "scored"),
    [
        (MASK.unlink, "no mask (00.png)", 5),
        (lambda: shutil.copy(TRAIN / "images/01.png", VAL / "images"), "also in train", 5),
        (lambda: shutil.copy(VAL / "images/00.png", VAL / "images/01.png"), "different masks", 4),
    ],
)
def test_an_image_that_cannot_be_scored_is_left_out_and_named(project, spoil, words, scored):
    spoil()
    report = report_of(project)
    (result,) = report.results
    assert result.status == "pass" and len(result.scores["miou"].per_image) == scored
    assert words in " ".join([result.caveat or "", *report.notes])


@pytest.mark.parametrize("train", ["train", None])
def test_a_class_too_rare_to_learn_counts_as_unlabelled(project, train):
    labels = np.array(Image.open(MASK))
    labels[:8] = 3
    data.save(MASK, labels)
    before = run(project, {"train": train})
    labels[:8] = 7
    data.save(MASK, labels)
    after = run(project, {"train": train})
    assert "('7')" in after.caveat and after.evidence.classes[-1].value is None
    assert after.metrics["miou"] == pytest.approx(before.metrics["miou"], abs=0 if train else 0.05)


def test_a_convolutional_network_finds_regions_that_are_finer_than_its_last_map(project):
    """Each cell of that map covers sixteen tiles, so alone it could hardly beat chance."""
    for folder, seed in ((VAL, 0), (TRAIN, 1)):
        data.scenes(folder, 8, seed, tiles=(8, 8))
    options = OPTIONS | {"folder": "../val", "train": "../train", "min_miou": 0}
    models = {"small": {"source": f"python:{box_data.__file__}:build"}}
    (result,) = vitcheck.run(project.write(models=models, checks={"segmentation": options})).results
    assert result.metrics["miou"] > 2 * result.metrics["chance"], result.message


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_export_is_not_held_to_a_baseline_of_maps_that_it_hides(project):
    data.scenes(Path("many"), 20, tiles=(8, 8))
    module, example = box_data.build().eval(), torch.zeros(1, 3, 64, 64)
    torch.onnx.export(module, example, "small.onnx", output_names=["features"], dynamo=False)
    models = {
        "small": {"source": f"python:{box_data.__file__}:build"},
        "export": {"source": "onnx:../small.onnx", "golden_of": "small"},
    }
    checks = {"features": {}, "segmentation": {"folder": "../many"}}
    assert vitcheck.record(project.write(models=models, checks=checks)).ok
    report = vitcheck.run(project.suite)
    assert report.ok and "segmentation was not scored" in " ".join(report.models[1].notes)
