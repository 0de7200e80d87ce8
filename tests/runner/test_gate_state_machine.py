"""Whatever happens between runs, a bad model gets no plain pass, and no baseline without force."""

import json
import shutil
import tempfile
from pathlib import Path

import crops
import pytest
import tiny
from conftest import TINY
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test
from PIL import Image
from safetensors.torch import save_file

import vitcheck
from vitcheck.commands.merge import merge_shards
from vitcheck.reports import summary

FLAGS = st.sampled_from(
    [
        {},
        {"strict": True},
        {"k": "features"},
        {"k": "quality"},
        {"k": "features or qualty"},
        {"kinds": ["ratchet"]},
        {"shard": (1, 2)},
        {"shard": (2, 2)},
    ]
)
SOME = st.sampled_from([1, 3, 8, 20])


def write_suite(root, size=24, optional=False, gate=None, teacher_seed=0, name="student"):
    quality = {"teacher": "teacher", "images": "photos"} | ({"gate": gate} if gate else {})
    student = {"source": TINY, "checkpoint": "student.safetensors", "optional": optional}
    teacher = {"source": TINY, "reference": True, "args": {"seed": teacher_seed}}
    suite = {
        "size": size,
        "golden": "golden",
        "images": "probe.png",
        "checks": {"features": {}, "quality": quality},
        "models": {"teacher": teacher, name: student},
    }
    (root / "suite.yaml").write_text(json.dumps(suite))
    return root / "suite.yaml"


@pytest.fixture
def start(tmp_path):
    """A project whose baseline is the good model's. The bad one barely sees the image."""
    root = tmp_path / "start"
    files = sorted(crops.cut(root / "spare", 60).iterdir())
    (root / "photos").mkdir()
    for index, path in enumerate(files):
        small = Image.open(path).resize((32, 32))
        path.unlink()
        small.save(root / ("photos" if index < 20 else "spare") / path.name)
    small.save(root / "probe.png")
    state = tiny.build().state_dict()
    for name in ("good", "student"):
        save_file(state, root / f"{name}.safetensors")
    blind = {key: value * 0.01 for key, value in state.items() if key.startswith("embed.")}
    save_file(state | blind, root / "bad.safetensors")
    assert vitcheck.record(write_suite(root)).ok
    return root


class Project(RuleBasedStateMachine):
    def __init__(self, start):
        super().__init__()
        self.root = Path(tempfile.mkdtemp(dir=start.parent))
        shutil.copytree(start, self.root, dirs_exist_ok=True)
        self.suite, self.photos = self.root / "suite.yaml", self.root / "photos"
        self.names, self.model = 0, "student"

    def files(self):
        return sorted(self.photos.glob("*.png"))

    def new_name(self):
        self.names += 1
        return self.photos / f"0{self.names * 7 % 20:02}-{self.names}.png"

    def use(self, weights):
        shutil.copy(self.root / f"{weights}.safetensors", self.root / "student.safetensors")

    def baselines(self):
        """The files of the model's baseline; None where its manifest is gone or lists none."""
        manifest = self.root / "golden" / self.model / "manifest.json"
        if not manifest.exists() or '"quality"' not in (manifest.read_text() or '"quality"'):
            return None
        return {path: path.read_bytes() for path in manifest.parent.glob("quality.*")}

    @rule(count=SOME)
    def add_images(self, count):
        for path in sorted(self.root.glob("spare/*"))[:count]:
            path.rename(self.new_name())

    @rule(count=SOME, how=st.sampled_from(["remove", "rename", "copy", "edit", "heic", "damage"]))
    def change_images(self, count, how):
        for path in self.files()[1 : count + 1]:
            if how == "copy":
                shutil.copy(path, self.new_name())
            elif how == "edit" and path.stat().st_size:
                Image.open(path).rotate(90).save(path)
            elif how == "damage":
                path.write_bytes(b"")
            elif how == "remove":
                path.unlink()
            else:
                path.rename(path.with_suffix(".heic") if how == "heic" else self.new_name())

    @rule(
        keys=st.sampled_from(
            [
                {},
                {"size": 32},
                {"optional": True},
                {"teacher_seed": 1},
                {"gate": ["content_cka"]},
                {"name": "renamed"},
            ]
        )
    )
    def edit_suite(self, keys):
        write_suite(self.root, **keys)
        self.model = keys.get("name", "student")

    @rule(how=st.sampled_from(["all", "manifest", "scores", "origins", "truncate"]))
    def damage_goldens(self, how):
        for manifest in list(self.root.glob("golden/*/manifest.json")):
            if how == "all":
                shutil.rmtree(manifest.parent)
            elif how == "manifest":
                manifest.unlink()
            elif how == "scores":
                for path in list(manifest.parent.glob("quality.*")):
                    path.unlink()
            elif how == "origins" and manifest.stat().st_size:  # as a git merge may
                manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"origins": {}}))
            else:
                manifest.write_text("")

    @rule(force=st.booleans(), prune=st.booleans())
    def record_the_good_model(self, force, prune):
        self.use("good")
        report = vitcheck.record(self.suite, force=force, prune=prune)
        assert not any(r.reason in ("check_error", "model_error") for r in report.results)
        assert not report.ok or vitcheck.run(self.suite).ok

    @rule(flags=FLAGS)
    def run_the_bad_model(self, flags):
        self.use("bad")
        assert summary.verdict(vitcheck.run(self.suite, **flags)) != "Passed"

    @rule(old=st.sampled_from([1, 2]))
    def merge_a_shard_of_the_good_model_with_one_of_the_bad(self, old):
        self.use("good")
        earlier = vitcheck.run(self.suite, shard=(old, 2))
        self.use("bad")
        with pytest.raises(vitcheck.VitcheckError, match="checkpoint"):
            merge_shards([earlier, vitcheck.run(self.suite, shard=(3 - old, 2))])

    @rule(flags=FLAGS, prune=st.booleans())
    def record_the_bad_model(self, flags, prune):
        self.use("bad")
        # With no trace of a baseline, nothing tells a bad model from the first good one.
        if (before := self.baselines()) is not None:
            report = vitcheck.record(self.suite, prune=prune, **flags)
            assert summary.verdict(report) != "Recorded"
            assert self.baselines() == before

    def teardown(self):
        """However the steps were drawn, each sequence ends with a night's `run` and `record`."""
        self.run_the_bad_model({})
        self.record_the_bad_model({}, prune=True)
        self.run_the_bad_model({})


def test_a_bad_model_never_passes_plainly_nor_becomes_the_baseline(start):
    chosen = settings(
        max_examples=12,
        stateful_step_count=8,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(0)(lambda: Project(start)), settings=chosen)
