"""What the runner promises: few passes, one model at a time, honest statuses, devices."""

import functools
import json
import weakref
from contextlib import contextmanager
from pathlib import Path

import pytest
import tiny
import torch
from tiny_suites import AGREEMENT

import vitcheck
from vitcheck.api import execute
from vitcheck.metrics import dense, health, pca, similarity, sketch
from vitcheck.metrics.ssim import ssim
from vitcheck.models.loading import open_model
from vitcheck.runner import Settings

CANARY = 1


def passes(suite, **options):
    """The batch size of each forward pass of each model, and the report."""
    sizes = {}

    @contextmanager
    def opener(spec, *rest):
        assert spec.name not in sizes, "loaded twice"
        seen = sizes[spec.name] = []
        with open_model(spec, *rest) as model:
            model.network.module.register_forward_pre_hook(
                lambda _, given: seen.append(len(given[0]))
            )
            yield model

    return sizes, execute(suite, Settings(opener=opener, batch_size=4, device="cpu"), **options)


def test_each_image_goes_through_once_in_batches_however_many_checks_read_it(project):
    suite = project.write(images=[str(project.photos(10))])
    vitcheck.record(suite)
    assert sorted(passes(suite)[0]["tiny"]) == [CANARY, 2, 4, 4]
    assert passes(suite, k="pca and (003 or 007)")[0] == {"tiny": [2]}


def test_no_verdict_depends_on_batching_or_selection(project):
    checks = {"features": {}, "health": {}, "quality": {}, "teacher": {"model": "big", **AGREEMENT}}
    models = {
        "tiny": {"source": project.tiny},
        "big": {"source": project.tiny, "args": {"seed": 1}, "reference": True},
    }
    suite = project.write(images=[str(project.photos(33))], checks=checks, models=models)
    whole = {result.id: result for result in vitcheck.run(suite, batch_size=33).results}
    for k, size in (("health or 005", 1), ("quality", 5), ("teacher", 7)):
        for result in vitcheck.run(suite, k=k, batch_size=size).results:
            assert result.status == whole[result.id].status
            assert result.metrics == pytest.approx(whole[result.id].metrics, abs=2e-3)


def test_a_model_is_freed_before_the_next_loads_even_if_it_teaches(project):
    models = {
        name: {"source": project.tiny, "checks": {"teacher": {"model": "c", **AGREEMENT}}}
        for name in "ab"
    }
    suite = project.write(models=models | {"c": {"source": project.tiny}}, checks={"health": {}})
    loaded = []

    @contextmanager
    def opener(*arguments):
        loaded.append(sum(ref() is not None for ref in alive))
        with open_model(*arguments) as model:
            alive.append(weakref.ref(model.network.module))
            yield model

    alive = []
    assert not execute(suite, Settings(opener=opener)).counts["error"]
    assert loaded == [0, 0, 0]


@pytest.fixture
def cached(project, monkeypatch):
    monkeypatch.setenv("VITCHECK_CACHE", str(project.root / "cache"))

    def teacher_passes(**teacher):
        models = {
            "tiny": {"source": project.tiny},
            "big": {"source": project.tiny, "reference": True} | teacher,
        }
        models["tiny"]["checks"] = {"teacher": {"model": "big", **AGREEMENT}}
        sizes, report = passes(project.write(models=models), k="teacher")
        assert 2 in sizes["tiny"] and not report.counts["error"], (
            "a model under test is never cached"
        )
        canary_pairs = models["big"]["reference"]
        return sizes["big"].count(2) > canary_pairs

    return teacher_passes


def test_only_a_reference_is_cached_and_by_all_that_can_change_it(cached):
    assert cached() and not cached()
    for change in (
        {"args": {"seed": 1}},
        {"size": 48},
        {"preprocess": {"mean": 0.5}},
        {"preprocess": {"fit": "squash"}},
    ):
        assert cached(**change) and not cached(**change)
    assert cached(reference=False) and cached(reference=False)


def test_the_cache_notices_changed_code_and_damaged_files(project, cached):
    code = project.root / "teacher.py"
    code.write_text(Path(tiny.__file__).read_text())
    source = "python:../teacher.py:build"
    assert cached(source=source) and not cached(source=source)
    code.write_text(code.read_text().replace("nn.GELU()", "nn.SiLU()"))
    assert cached(source=source)
    for file in (project.root / "cache" / "outputs").iterdir():
        file.write_bytes(file.read_bytes()[:-4] + b"oops")
    assert cached(source=source)


def test_the_cache_keeps_to_its_cap(project, cached, monkeypatch):
    monkeypatch.setenv("VITCHECK_CACHE_MB", "1")
    for seed in range(4):
        cached(args={"seed": seed}, size=256)
    assert (
        0.5
        < sum(file.stat().st_size for file in (project.root / "cache" / "outputs").iterdir())
        / 2**20
        <= 1
    )
    assert not cached(args={"seed": 3}, size=256)


def short_of_memory(most):
    def refuse(_, given):
        if len(given[0]) > most:
            raise torch.OutOfMemoryError("CUDA out of memory")

    model = tiny.build()
    model.register_forward_pre_hook(refuse)
    return {"tiny": model}


def test_running_out_of_memory_halves_the_batch(project):
    suite = project.write(images=[str(project.photos(9))])
    vitcheck.record(suite)
    tiny.PASSES.clear()
    assert vitcheck.run(suite, batch_size=8, modules=short_of_memory(2)).ok
    assert sorted(tiny.PASSES) == [CANARY, 1, 2, 2, 2, 2]
    assert "does not fit" in vitcheck.run(suite, modules=short_of_memory(0)).results[0].message


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="from torch 2.9")
def test_tf32_is_off_during_a_run_and_everything_is_restored(project, request):
    matmul = torch.backends.cuda.matmul
    request.addfinalizer(
        functools.partial(setattr, matmul, "fp32_precision", matmul.fp32_precision)
    )
    matmul.fp32_precision = "tf32"
    model, seen = tiny.build().train(), set()
    model.register_forward_pre_hook(
        lambda m, _: seen.add(
            (
                torch.backends.cuda.matmul.fp32_precision,
                torch.backends.cudnn.conv.fp32_precision,
                m.training,
            )
        )
    )
    vitcheck.record(project.write(), modules={"tiny": model}, device="cpu")
    assert seen == {("ieee", "ieee", False)}
    assert (
        torch.backends.cuda.matmul.fp32_precision
        == torch.backends.cudnn.conv.fp32_precision
        == "tf32"
    )
    assert model.training and torch.is_grad_enabled() and not model.blocks[0]._forward_hooks


@pytest.mark.parametrize("device", ["cuda:63", "tpu"])
def test_an_absent_device_is_an_error(project, device):
    ran = project.cli("run", project.write(), "--device", device)
    assert ran.code == 2 and device in ran.err


def test_one_models_error_does_not_stop_the_others_and_outranks_a_failure(project):
    (project.root / "bad.py").write_text(
        "import torch\ndef crash(): 1 / 0\ndef bare(): return torch.nn.Identity()"
    )
    models = {name: {"source": f"python:../bad.py:{name}"} for name in ("crash", "bare", "bear")}
    ran = project.cli(
        "run", project.write(models=models | {"tiny": {"source": project.tiny}}), "--json", "r.json"
    )
    found = {
        each["model"]: each for each in json.loads((project.root / "r.json").read_text())["results"]
    }
    assert ran.code == 2 and "Traceback" not in ran.text
    assert "ZeroDivisionError" in found["crash"]["message"]
    assert "has no patch grid" in found["bare"]["message"]
    assert "Did you mean 'bare'" in found["bear"]["message"]
    assert found["tiny"]["status"] == "missing"


def test_a_model_gets_the_checks_it_supports_and_naming_another_is_an_error(project):
    backbone = {"args": {"head": False}}
    assert {
        result.check for result in vitcheck.run(project.write(backbone, checks=None)).results
    } == {"pca", "features", "health"}
    report = vitcheck.run(project.write(backbone, checks={"topk": {}}))
    assert report.exit_code == 2 and "no classifier head" in report.results[0].message


@pytest.mark.parametrize(
    "flags",
    [
        ["-k", "nothing"],
        ["-k", "(("],
        ["--kind", "ratchet"],
        ["--kind", "gold"],
        ["--require", "tyny"],
        ["--checkpoint", "tiny"],
    ],
)
def test_a_selection_that_runs_nothing_exits_2(project, flags):
    assert project.cli("run", project.write(), *flags).code == 2


def test_optional_excuses_only_what_is_not_there_yet(project):
    later = {"source": project.tiny, "checkpoint": "../later.pt", "optional": True}
    suite = project.write(models={"tiny": {"source": project.tiny}, "later": later})
    vitcheck.record(suite)

    def outcome(**options):
        report = vitcheck.run(suite, **options)
        return report.exit_code, {
            result.status for result in report.results if result.model == "later"
        }

    assert outcome() == (0, {"skip"})
    assert outcome(k="later") == (2, {"skip"})
    assert outcome(strict=True) == (1, {"fail"})
    assert (
        outcome(require=["later"]) == outcome(checkpoints={"later": "absent.pt"}) == (2, {"error"})
    )
    (project.root / "later.pt").write_bytes(b"damaged")
    assert outcome() == (2, {"error"})
    torch.save(tiny.build(seed=1).state_dict(), "later.pt")
    assert outcome() == (0, {"skip"}), "until it has a golden"
    vitcheck.record(suite)
    assert outcome() == (0, {"pass"})


def test_a_named_students_teacher_must_load(project):
    torch.save(tiny.build().state_dict(), "student.pt")
    big = {"source": project.tiny, "checkpoint": "absent.pt", "optional": True, "reference": True}
    suite = project.write(
        models={"tiny": {"source": project.tiny}, "big": big},
        checks={"teacher": {"model": "big", **AGREEMENT}},
    )
    assert vitcheck.run(suite).results[0].status == "skip"
    assert vitcheck.run(suite, checkpoints={"tiny": "student.pt"}).results[0].status == "error"


def test_metrics_stay_on_the_device_and_never_wait_for_it():
    """A meta tensor refuses both an operand on the CPU and any read of its values."""
    x, grid = torch.empty(3, 64, 48, device="meta"), (8, 8)
    drawn = pca.draw(x, pca.fit(x))
    results = [
        ssim(drawn, pca.aligned(x, drawn), grid),
        similarity.products(similarity.gram(similarity.content(x, drawn, grid))),
        similarity.correlation(*[similarity.cosines(similarity.gram(x), grid)] * 3),
        similarity.neighbour_overlap(x, x),
        health.effective_rank(x),
        health.coherence(x, grid),
        health.patch_cosine(x),
        dense.finds_place(x, x, grid, (0.1, 0.1, 0.7)),
        dense.finds_image(x, x),
    ]
    results += [sketch.of_stage(x), sketch.patch_errors(sketch.of_patches(x), sketch.of_patches(x))]
    assert all(result.device.type == "meta" and len(result) == 3 for result in results)


@pytest.mark.cuda
@pytest.mark.parametrize(("recorder", "checker"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_a_golden_recorded_on_one_device_passes_on_another(project, recorder, checker):
    models = {"tiny": {"source": project.tiny}, "big": {"source": project.tiny, "reference": True}}
    checks = {
        "topk": {},
        "pca": {},
        "features": {},
        "teacher": {"model": "big", **AGREEMENT},
        "quality": {},
    }
    suite = project.write(images=[str(project.photos(20))], models=models, checks=checks)
    assert vitcheck.record(suite, device=recorder).ok
    report = vitcheck.run(suite, device=checker, batch_size=3, pictures=True)
    assert report.ok and report.environment["device"].startswith(checker)


@pytest.mark.cuda
@pytest.mark.hub
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_the_committed_goldens_pass_on_cuda(request, precision):
    assert vitcheck.run(
        request.config.rootpath / "suites/quickstart.yaml", device="cuda", precision=precision
    ).ok


def test_a_model_may_use_torchs_older_tf32_switches(project):
    def read(*_):
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            assert not torch.backends.cuda.matmul.allow_tf32

    model = tiny.build()
    model.register_forward_pre_hook(read)
    assert vitcheck.record(project.write(), modules={"tiny": model}).ok
    assert torch.backends.cudnn.allow_tf32


def test_no_selection_excuses_a_named_model_or_an_empty_shard(project):
    suite = project.write(models={name: {"source": project.tiny} for name in ("first", "second")})
    vitcheck.record(suite)
    assert project.cli("run", suite, "-k", "first", "--checkpoint", "second=absent.pt").code == 2
    assert project.cli("run", suite, "-k", "nothing", "--shard", "1/2").code == 2
