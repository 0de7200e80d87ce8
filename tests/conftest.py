import gc
import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import crops
import pytest

TINY = f"python:{Path(__file__).with_name('tiny.py').as_posix()}:build"


def pytest_collection_finish():
    """The runner collects garbage after each model, and need not walk the imported libraries."""
    gc.collect()
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VITCHECK_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("VITCHECK_DEBUG", raising=False)
        # pytester moves HOME, and with it the downloaded weights.
        patch.setenv(
            "HF_HOME",
            os.environ.get("HF_HOME")
            or str(
                Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "huggingface"
            ),
        )
        yield


@pytest.fixture(scope="module")
def lightly_train(tmp_path_factory):
    """The library, with its telemetry off and a cache of its own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LIGHTLY_TRAIN_EVENTS_DISABLED", "1")
        patch.setenv("LIGHTLY_TRAIN_CACHE_DIR", str(tmp_path_factory.mktemp("lightly")))
        import lightly_train

        yield lightly_train


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    names = ("chromium", "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=path)
        yield launched
        launched.close()


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def text(self):
        """All that was printed, with the terminal's line breaks undone."""
        return " ".join((self.out + self.err).split())


class Project:
    """A user's folder, and the working directory, with one suite of the tiny model."""

    tiny = TINY

    def __init__(self, root, capsys):
        self.root, self.capsys = root, capsys
        self.suite = root / "suites" / "tiny.yaml"
        self.golden = root / "golden" / "tiny"

    def write(self, model=None, /, **keys):
        """Write the suite. `model` goes over the keys of its model, and `keys` over its own."""
        data = {
            "size": 64,
            "images": ["sample:chelsea", "sample:coffee"],
            "checks": {"topk": {}, "pca": {}, "features": {}},  # untrained, so health would fail
            "models": {"tiny": {"source": TINY, **(model or {})}},
        } | keys
        self.suite.parent.mkdir(exist_ok=True)
        self.suite.write_text(
            json.dumps({k: v for k, v in data.items() if v is not None}, indent=1)
        )
        return self.suite

    def cli(self, *arguments):
        """Run a command in this process, which has paid for importing torch already."""
        from vitcheck.cli import invoke

        self.capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            invoke([str(argument) for argument in arguments])
        return Ran(stop.value.code, *self.capsys.readouterr())

    def photos(self, count, folder="photos"):
        return crops.cut(self.root / folder, count)

    def files(self):
        """Every golden file, by name, with its bytes."""
        return {
            path.relative_to(self.golden).as_posix(): path.read_bytes()
            for path in self.golden.rglob("*")
            if path.is_file()
        }


@pytest.fixture
def project(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path, capsys)


@pytest.fixture
def alter_pixels(monkeypatch):
    """Changes what the models get, as a new decoder or resizer would, with the recipe unchanged."""
    import numpy as np

    from vitcheck.models import loading

    def noise(pixels):
        step = np.random.default_rng(0).choice([-1, 0, 1], pixels.shape, p=[0.025, 0.95, 0.025])
        return (pixels + step).clip(0, 255).astype(np.uint8)

    changes = {"noise": noise, "bgr": lambda p: p[..., ::-1], "shift": lambda p: np.roll(p, 1, 1)}

    def alter(name):
        build = loading.Model

        def altered(*arguments):
            model = build(*arguments)
            render = model.render
            model.render = lambda image, view: changes[name](render(image, view))
            return model

        monkeypatch.setattr(loading, "Model", altered)

    return alter


@pytest.fixture(scope="session")
def _scenes(tmp_path_factory):
    import labelled_data
    import shapes
    import torch

    root = tmp_path_factory.mktemp("scenes")
    labelled_data.classes(root / "classes", (16, 16, 16), spread=35)
    for name, faults in shapes.WEIGHTS.items():
        torch.save(shapes.Detector(**faults).state_dict(), root / f"{name}.pt")
    return root, shapes.write(root)


@pytest.fixture
def scenes(project, _scenes):
    """Fills the project with the data sets and weights of shapes.py, and gives the true boxes."""
    shutil.copytree(_scenes[0], project.root, dirs_exist_ok=True)
    gc.freeze()  # the runner collects after each model, which is slow with every library loaded
    yield _scenes[1]
    gc.unfreeze()
