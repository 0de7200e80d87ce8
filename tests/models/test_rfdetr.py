"""RF-DETR's encoder, held to the library's whole detector. It needs the extra [rfdetr]."""

import families
import pytest
import torch

from vitcheck.models.loading import open_model
from vitcheck.spec import ModelSpec

rfdetr = pytest.importorskip("rfdetr")


def test_an_export_gives_the_features_of_the_detectors_encoder_in_any_batch(tmp_path):
    detector = rfdetr.RFDETRNano(pretrain_weights=None, device="cpu").model.model
    torch.save({"model": families.randomise(detector).state_dict()}, file := tmp_path / "export.pt")
    batch = torch.randn(2, 3, 64, 96, generator=torch.Generator().manual_seed(0))
    spec = ModelSpec("m", "rfdetr:rf-detr-nano", checkpoint=file)
    with open_model(spec, torch.device("cpu")) as model, torch.no_grad():
        expected = families.patches(detector.backbone[0].encoder(batch)[-1])
        torch.testing.assert_close(model.forward(batch, "fp32").features, expected)
        alone = model.forward(batch[:1], "fp32").features
        torch.testing.assert_close(alone, expected[:1], atol=1e-4, rtol=1e-4)
