"""The ranges of quantisation-aware training are used as learnt, or the file is refused."""

import copy

import box_data
import pytest
import torch
import yolos
from torch.ao import quantization

from vitcheck.errors import CheckpointError
from vitcheck.models.loading import open_model
from vitcheck.spec import ModelSpec

pytestmark = pytest.mark.filterwarnings("ignore:.*(quantiz|reduce_range)")

FLOAT, AWARE = f"python:{box_data.__file__}:build", f"python:{__file__}:prepared"
BATCH = torch.randn(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))
CPU = torch.device("cpu")


def prepared():
    module = box_data.build()
    module.qconfig = quantization.get_default_qat_qconfig()
    return quantization.prepare_qat(module)


@pytest.fixture
def trained():
    """It has learnt ranges that are too narrow for `BATCH`."""
    module = prepared()
    module(BATCH / 10)
    return module


@pytest.mark.parametrize("live", [False, True])
def test_the_learnt_ranges_are_used_and_left_as_they_were(trained, tmp_path, live):
    torch.save(before := copy.deepcopy(trained.state_dict()), file := tmp_path / "aware.pt")
    theirs = copy.deepcopy(trained).eval().apply(quantization.disable_observer)
    spec = ModelSpec("m", AWARE, **{"module": trained} if live else {"checkpoint": file})
    with open_model(spec, CPU) as model, torch.no_grad():
        expected = theirs(BATCH)["features"].flatten(2).mT
        torch.testing.assert_close(model.forward(BATCH, "fp32").features, expected)
    torch.testing.assert_close(trained.state_dict(), before, rtol=0, atol=0)


def test_a_float_network_refuses_them_and_takes_a_float_teacher_beside_them(trained, tmp_path):
    both = {"student": trained.state_dict(), "teacher": box_data.build(seed=1).state_dict()}
    torch.save(both, file := tmp_path / "both.pt")
    with open_model(ModelSpec("m", FLOAT, checkpoint=file, checkpoint_key="teacher"), CPU) as model:
        torch.testing.assert_close(model.network.module.state_dict(), both["teacher"])
    student = ModelSpec("m", FLOAT, checkpoint=file, checkpoint_key="student")
    with pytest.raises(CheckpointError, match="quantisation-aware"), open_model(student, CPU):
        pass


def test_a_yolo_with_its_ranges_beside_its_weights_is_refused(tmp_path):
    """ultralytics writes them so with `quantize=8`, and applies them as it loads the file."""
    yolos.build("yolo11n.yaml").save(file := tmp_path / "best.pt")
    saved = torch.load(file, weights_only=False)
    assert saved["modelopt"] is None
    names = [f"model.0.conv.{side}_quantizer._amax" for side in ("input", "weight")]
    saved["modelopt"] = {"modelopt": {}, "ranges": {name: torch.ones(()) for name in names}}
    torch.save(saved, file)
    spec = ModelSpec("m", f"ultralytics:{file}")
    with pytest.raises(CheckpointError, match="quantisation-aware"), open_model(spec, CPU):
        pass
