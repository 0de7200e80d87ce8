"""`health`, `expect`, `teacher`, `quality` and `knn` on the tiny model, and the rankings."""

import shutil

import numpy as np
import pytest
import tiny
import torch
from PIL import Image

import vitcheck
from vitcheck.data import images

# The tiny model is untrained, which is the one thing wrong with it.
HEALTH = {"health": {"max_colour_cka": 1, "max_cls_cosine": 0.9999}}


def hooked(change, part="norm"):
    model = tiny.build()
    getattr(model, part).register_forward_hook(lambda _, __, out: change(out))
    return {"tiny": model}


def only(report):
    (result,) = report.results
    return result


def jitter(size):
    generator = torch.Generator().manual_seed(0)
    return lambda out: out + size * torch.randn(out.shape, generator=generator)


def per_patch(scale):
    return lambda out: out * scale(torch.arange(out.shape[1]))[:, None]


FIXED = torch.randn(65, 48, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("change", "part", "words"),
    [
        (lambda out: out * torch.nan, "norm", "not finite"),
        (torch.zeros_like, "norm", "all the patches of an image are alike"),
        (lambda out: out[:, :1].expand_as(out), "norm", "all the patches of an image are alike"),
        (lambda out: FIXED.expand_as(out), "norm", "collapsed across images"),
        (lambda out: out[..., :3].repeat(1, 1, 16), "norm", "a few dimensions"),
        (
            lambda out: torch.cat([FIXED[:1].expand(len(out), 1, -1), out[:, 1:]], 1),
            "norm",
            "CLS token has collapsed",
        ),
        (lambda out: out[:, torch.arange(65) * 28 % 65], "norm", "grid is scrambled"),
        (jitter(0.01), "norm", "changes between two passes"),
        (torch.zeros_like, "head", "head is constant"),
        (lambda out: FIXED[0, :8].expand_as(out), "head", "head is constant"),
    ],
)
def test_health_names_the_fault(project, change, part, words):
    result = only(vitcheck.run(project.write(checks=HEALTH), modules=hooked(change, part)))
    assert result.status == "fail" and words in result.message and result.image is None


def test_health_measures_outliers_before_the_final_norm(project):
    model = tiny.build()
    model.blocks[-1].register_forward_hook(
        lambda _, __, out: per_patch(lambda i: 1 + 50 * (i % 3 == 0))(out)
    )
    assert (
        "high-norm outliers"
        in only(vitcheck.run(project.write(checks=HEALTH), modules={"tiny": model})).message
    )


def test_health_finds_a_nan_weight_that_no_output_shows(project):
    model = tiny.build()
    model.mask_token = torch.nn.Parameter(torch.tensor([torch.nan]))
    assert (
        "mask_token"
        in only(vitcheck.run(project.write(checks=HEALTH), modules={"tiny": model})).message
    )


def test_health_passes_with_one_blank_image_what_it_passes_with_photos(project):
    Image.new("RGB", (80, 80), "white").save("blank.png")
    assert vitcheck.run(project.write(checks=HEALTH)).ok
    assert vitcheck.run(project.write(checks=HEALTH, images=["../blank.png"])).ok
    collapsed = hooked(lambda out: FIXED.expand_as(out))
    assert "collapsed across images" in only(vitcheck.run(project.suite, modules=collapsed)).message


def test_record_refuses_an_unsound_model_whatever_is_selected(project):
    suite = project.write({"args": {"width": 64}}, checks=None)
    report = vitcheck.record(suite, k="features")
    assert report.exit_code == 1 and not project.golden.exists()
    assert any("untrained" in result.message for result in report.results)
    vitcheck.record(suite, force=True)
    assert vitcheck.run(suite, kinds=["golden"]).ok


def expecting(project, label, **options):
    suite = project.write(
        checks={"expect": options}, images=[{"path": "sample:chelsea", "expect": label}]
    )
    return only(
        vitcheck.run(suite, modules=hooked(lambda out: -torch.arange(8.0).expand_as(out), "head"))
    )


@pytest.mark.parametrize(
    "label", ["tabby", "Tabby_Cat", "tabby, tabby cat", ["ant", "espresso"], "2"]
)
def test_expect_matches_any_name_of_a_label(project, label):
    assert expecting(project, label, k=3).status == "pass"


def test_expect_fails_outside_the_top_k_or_below_the_probability(project):
    assert "rank 4, limit 3" in expecting(project, "missile", k=3).message
    assert expecting(project, "tabby", min_probability=0.7).finding.startswith("probability 0.632")
    assert expecting(project, "ant", k=50).status == "fail", "the last class is never a match"


def test_an_unknown_label_is_an_error_with_the_nearest(project):
    result = expecting(project, "expresso")
    assert result.status == "error" and "'espresso'" in result.message


def taught(project, student=None, teacher=None, **keys):
    models = {
        "tiny": {"source": project.tiny, **(student or {})},
        "big": {"source": project.tiny, "reference": True, **(teacher or {})},
    }
    return project.write(models=models, **{"checks": {"teacher": {"model": "big"}}} | keys)


def test_a_teacher_agrees_with_its_copy_even_where_their_recipes_crop_differently(project):
    result = only(vitcheck.run(taught(project, teacher={"preprocess": {"fit": "squash"}})))
    assert result.status == "pass" and min(result.metrics.values()) > 0.97


def test_a_teacher_may_have_any_width_and_patch_size(project):
    result = only(
        vitcheck.run(taught(project, teacher={"args": {"width": 96, "patch": 16}, "size": 96}))
    )
    assert set(result.metrics) >= {
        "patch_fidelity",
        "cka",
        "content_cka",
        "similarity_agreement",
        "neighbour_overlap",
        "ssim",
    }
    assert result.evidence.golden.rows == 6


def test_a_student_that_knows_position_alone_fails(project):
    blind = hooked(lambda out: 0 * out, "embed")
    result = only(vitcheck.run(taught(project), modules=blind))
    assert result.status == "fail" and "untrained" in result.message


def test_a_broken_teacher_is_an_error_and_not_a_verdict(project):
    result = only(vitcheck.run(taught(project, teacher={"args": {"fault": "nan"}})))
    assert result.status == "error" and "teacher (big)" in result.message


@pytest.fixture
def ratchet(project):
    return project.write(checks={"quality": {}}, images=[str(project.photos(48))])


def test_the_ratchet_rises_and_falls_only_by_force(project, ratchet):
    def worse():
        return hooked(jitter(1.0))

    assert only(vitcheck.run(ratchet)).status == "missing"
    assert only(vitcheck.record(ratchet, modules=worse())).change == "new"
    assert only(vitcheck.run(ratchet)).finding.startswith("it is better")
    assert only(vitcheck.record(ratchet)).change == "updated"
    best = project.files()
    same = only(vitcheck.record(ratchet, batch_size=7))
    assert same.change == "unchanged" and same.metrics["detectable_drop"] == pytest.approx(
        0.02, abs=0.005
    )
    assert only(vitcheck.run(ratchet, modules=hooked(jitter(0.003)))).status == "pass"
    refused = only(vitcheck.record(ratchet, modules=worse()))
    assert (refused.status, refused.reason, refused.change) == ("fail", "limit", "refused")
    assert project.files() == best
    assert vitcheck.record(ratchet, modules=worse(), force=True).ok
    assert vitcheck.run(ratchet, modules=worse()).ok


def test_other_images_size_or_teacher_make_the_baseline_stale(project):
    photos = project.photos(17)
    keys = {"checks": {"quality": {"teacher": "big"}}, "images": [str(photos)]}
    suite = taught(project, **keys)
    assert vitcheck.record(suite).ok and vitcheck.run(suite).ok
    changes = {"size": {"student": {"size": 48}}, "teacher": {"teacher": {"args": {"seed": 1}}}}
    for name, change in changes.items():
        result = only(vitcheck.run(taught(project, **change, **keys)))
        assert result.status == "stale" and name in result.message
    (photos / "000.png").unlink()
    assert "16 images in common" in only(vitcheck.run(taught(project, **keys))).message
    shutil.copy(images.sample_path("coins"), photos / "001.png")
    result = only(vitcheck.run(taught(project, **keys)))
    assert result.status == "stale" and "images changed" in result.message


def test_too_few_images_is_an_error_and_never_a_pass(project):
    suite = project.write(checks={"quality": {}})
    for report in (vitcheck.record(suite, force=True), vitcheck.run(suite)):
        assert report.exit_code == 2 and "too few" in only(report).message


def test_a_mask_gives_separation_and_sharpness(project):
    disc = np.hypot(*np.indices((128, 128)) - 64) < 36
    Image.fromarray(np.where(disc[..., None], (230, 40, 30), (20, 60, 200)).astype(np.uint8)).save(
        "disc.png"
    )
    Image.fromarray(disc.astype(np.uint8)).save("mask.png")  # 0 and 1, as many data sets have it
    entries = [str(project.photos(16)), {"path": "../disc.png", "mask": "../mask.png"}]
    suite = project.write(checks={"quality": {}}, images=entries)
    metrics = only(vitcheck.record(suite)).metrics
    assert metrics["mask_separation"] > 0.95 and metrics["boundary_sharpness"] > 0.6
    Image.new("L", (50, 100)).save("mask.png")
    assert "not the shape of its image" in only(vitcheck.run(suite)).message


@pytest.fixture
def classes(project):
    for name in ("coffee", "rocket"):
        (project.root / "classes" / name).mkdir(parents=True)
        photo = images.decode(images.sample_path(name))[0]
        for index in range(10):
            turned = photo.crop((0, 0, 400, 400)).rotate(36 * index)  # a shift would be a near-copy
            turned.resize((64, 64)).save(f"classes/{name}/{index}.png")
    return "../classes"


def test_knn_as_a_floor_needs_no_golden(project, classes):
    suite = project.write(
        checks={"knn": {"folder": classes, "k": 3, "min_accuracy": 0.9}}, images=None
    )
    result = only(vitcheck.run(suite))
    assert (result.status, result.kind, result.metrics["accuracy"]) == ("pass", "absolute", 1)
    assert only(vitcheck.run(suite, modules=hooked(jitter(100)))).status == "fail"


def test_knn_as_a_ratchet(project, classes):
    suite = project.write(checks={"knn": {"folder": classes, "k": 3}})
    assert vitcheck.record(suite).ok and vitcheck.run(suite).ok
    assert only(vitcheck.run(suite, modules=hooked(jitter(100)))).status == "fail"
    shutil.move("classes/coffee/0.png", "classes/0.png")
    stray = vitcheck.run(suite, modules=hooked(jitter(100)))
    assert stray.exit_code == 1 and "0.png" in " ".join([*stray.notes, only(stray).message])


def test_sweep_ranks_checkpoints_in_their_natural_order(project):
    for epoch, distance in ((1, 0.2), (2, 0.0), (10, 0.05)):
        state = {k: jitter(distance)(v) for k, v in tiny.build().state_dict().items()}
        torch.save(state, f"epoch={epoch}.pt")
    suite = taught(project, checks={"features": {}, "teacher": {"model": "big"}, "quality": {}})
    report = vitcheck.sweep(suite, "tiny", "epoch=*.pt")
    assert [(rank.name, rank.place) for rank in report.ranking] == [
        ("epoch=1.pt", 3),
        ("epoch=2.pt", 1),
        ("epoch=10.pt", 2),
    ]
    ran = project.cli("sweep", suite, "--checkpoints", "tiny=epoch=*.pt")
    assert ran.code == 0 and "epoch=2.pt" in ran.out
    assert project.cli("sweep", suite, "--checkpoints", "tiny=none*.pt").code == 2


def test_compare_needs_no_suite_and_marks_the_better_model(project):
    torch.save(
        {k: v * (k != "embed.weight") for k, v in tiny.build().state_dict().items()}, "blind.pt"
    )
    report = vitcheck.compare(f"{project.tiny}=blind.pt", project.tiny, size=64)
    assert [rank.place for rank in report.ranking] == [2, 1]
    assert any(
        result.check == "teacher" and result.metrics["cka"] < 0.9 for result in report.results
    )


def test_a_baseline_survives_a_move_of_its_images(project):
    photos = project.photos(16, "aa")
    extra = str(shutil.copy(images.sample_path("coins"), project.root / "mm.png"))
    vitcheck.record(project.write(checks={"quality": {}}, images=[str(photos), extra]))
    moved = photos.rename(project.root / "zz")
    assert vitcheck.run(project.write(checks={"quality": {}}, images=[str(moved), extra])).ok
