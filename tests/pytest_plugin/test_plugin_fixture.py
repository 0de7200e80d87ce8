"""The `vitcheck` fixture."""

import textwrap
from xml.etree import ElementTree

import pytest
from test_plugin import hinted
from test_plugin_support import imported, model, user  # noqa: F401

import vitcheck

# ruff: noqa: F811

HEADER = """
import os
from pathlib import Path

import pytest
import tiny
import torch

SMALL = {"size": 32, "images": ["sample:chelsea"], "checks": ["features"]}
"""


def write(user, body, path="tests/test_net.py"):
    (user.root / path).parent.mkdir(exist_ok=True)
    (user.root / path).write_text(HEADER + textwrap.dedent(body))


def folders(user):
    root = user.root / "tests/golden"
    return {path.parent.relative_to(root).as_posix() for path in root.rglob("manifest.json")}


def test_the_life_cycle_of_a_module(user, monkeypatch):
    write(
        user,
        """
        def test_net(vitcheck):
            report = vitcheck(tiny.build(fault=os.environ.get("FAULT")), **SMALL)
            assert [result.id for result in report.results] == ["model::features::chelsea"]
        """,
    )
    run = user.pytest()
    run.stdout.fnmatch_lines(["vitcheck: 1 missing"])
    assert user.pytest(*hinted(run, "To record")).ret == 0
    assert folders(user) == {"test_net/test_net/model"}
    assert user.pytest("--junitxml=junit.xml").ret == 0
    names = [p.get("name") for p in ElementTree.parse(user.root / "junit.xml").iter("property")]
    assert names and all(name.startswith("model::features::chelsea::") for name in names)

    monkeypatch.setenv("FAULT", "nudge")
    run = user.pytest()
    run.assert_outcomes(failed=1)
    run.stdout.fnmatch_lines(["*FAIL*model / chelsea / features*", "*block 2*"])
    run.stdout.no_fnmatch_line("*vitcheck record*")
    assert user.pytest(*hinted(run, "If the change")).ret == 0
    assert user.pytest().ret == 0


def test_by_default_an_untrained_module_fails_health_on_six_photos(user):
    write(user, "def test_net(vitcheck): vitcheck.check(tiny.build(), size=32)")
    user.pytest("--vitcheck-json=r.json").assert_outcomes(failed=1)
    results = user.json()["results"]
    assert {r["check"] for r in results} == {"topk", "pca", "features", "health"}
    assert {r["check"] for r in results if r["status"] == "fail"} == {"health"}
    assert len({r["image"] for r in results} - {None}) == 6


def test_every_test_and_call_has_goldens_of_its_own(user):
    write(
        user,
        """
        @pytest.mark.parametrize("seed", [1, 2], ids=["a/b", "a:b"])
        def test_seeds(vitcheck, seed):
            vitcheck(tiny.build(seed), **SMALL)

        class TestNet:
            def test_calls(self, vitcheck):
                vitcheck(tiny.build(3), **SMALL)
                vitcheck(tiny.build(4), **SMALL | {"images": "sample:coffee"})
                vitcheck(tiny.build(5), **SMALL, name="ema")

        def test_calls(vitcheck):
            vitcheck(tiny.build(6), **SMALL)
        """,
    )
    user.pytest("--vitcheck-record", "--vitcheck-prune").assert_outcomes(passed=4)
    recorded = folders(user)
    assert len(recorded) == 6
    assert {
        f"test_net/TestNet.test_calls/{name}" for name in ("model", "model-2", "ema")
    } < recorded
    assert user.pytest("--vitcheck-record", "--vitcheck-prune", "-k", "calls").ret == 0
    run = user.pytest("--vitcheck-json=r.json")
    run.assert_outcomes(passed=4)
    run.stdout.no_fnmatch_line("*unused*")
    assert len({result["suite"] for result in user.json()["results"]}) == 6


def test_paths_start_from_the_test_and_a_dropped_image_is_unused(user):
    from vitcheck.data.images import sample_path

    body = """
        def test_net(vitcheck, monkeypatch, tmp_path):
            monkeypatch.chdir(tmp_path)
            keys = {"images": %s, "preprocess": {"mean": 0.5, "std": (0.5, 0.5, 0.5)}}
            assert vitcheck(tiny.build(), **SMALL | keys).models[0].notes == ()
        """
    write(user, body % "[Path('cat.png'), 'sample:coffee']")
    (user.root / "tests/cat.png").write_bytes(sample_path("chelsea").read_bytes())
    assert user.pytest("--vitcheck-record").ret == 0
    write(user, body % "Path('cat.png')")
    user.pytest().stdout.fnmatch_lines(["*1 unused golden of model (features::coffee)*"])
    user.pytest("--vitcheck-record", "--vitcheck-prune").stdout.fnmatch_lines(["Removed 1 unused*"])


def test_a_module_stands_in_for_a_suites_model(user):
    vitcheck.record(user.suite(models={"one": model("one"), "two": model("two")}))
    user.suite(models={"one": model("one", {"checkpoint": "${UNSET}"}), "two": model("two")})
    write(
        user,
        """
        @pytest.mark.parametrize("suite", ["../suites/s.yaml", Path("suites/s.yaml")])
        def test_same(vitcheck, suite):
            assert vitcheck(tiny.build(), suite=suite, model="one").counts["pass"] == 6

        def test_other(vitcheck):
            vitcheck(tiny.build(1), suite="suites/s.yaml", model="one")
        """,
    )
    user.pytest("tests").assert_outcomes(passed=2, failed=1)
    assert not user.log("load")
    assert user.pytest("tests", "-k", "same", "--vitcheck-require=two").ret == 0
    run = user.pytest("tests", "-k", "same", "--vitcheck-require=tow")
    assert run.ret == pytest.ExitCode.USAGE_ERROR
    run.stdout.fnmatch_lines(["unknown model 'tow'*"])


def test_the_module_is_left_as_it_was(user):
    write(
        user,
        """
        @pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.float64])
        def test_net(vitcheck, dtype):
            net = tiny.build().to(dtype).train()
            net.norm.eval()
            net.blocks[0].register_forward_hook(lambda *_: None)

            def facts():
                return (
                    [m.training for m in net.modules()],
                    [[*m._forward_hooks, *m._forward_pre_hooks] for m in net.modules()],
                    [(w.dtype, w.device, w.requires_grad, w.tolist()) for w in net.parameters()],
                    torch.is_grad_enabled(),
                    torch.get_rng_state().tolist(),
                )

            before = facts()
            vitcheck(net, **SMALL)
            assert facts() == before
        """,
    )
    user.pytest("--vitcheck-record").assert_outcomes(passed=3)


def test_mistakes_fail_the_test_and_say_why(user):
    user.suite()
    calls = {
        "tiny.build(), checks=['feature']": "*Did you mean 'features'?",
        "tiny.build(), images='nowhere.png'": "*no such file or folder*nowhere.png*",
        "tiny.build(), suite='suites/s.yaml', model='onr'": "*Did you mean 'one'?",
        "tiny.build(), suite='suites/s.yaml', model='one', size=8": "*leave out size",
        "tiny.build(), model='one'": "*did you mean name=?",
        "tiny.build": "*checks a torch.nn.Module, not function",
        "torch.nn.Identity(), **SMALL": "*has no patch grid*",
    }
    write(user, "".join(f"def test_{n}(vitcheck): vitcheck({c})\n" for n, c in enumerate(calls)))
    run = user.pytest("tests", "--vitcheck-record")
    run.assert_outcomes(failed=len(calls))
    run.stdout.fnmatch_lines(list(calls.values()))
    assert user.pytest("tests", "--vitcheck-device=tpu").ret == pytest.ExitCode.USAGE_ERROR
