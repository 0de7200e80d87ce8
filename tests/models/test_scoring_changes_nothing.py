"""For every source: running a model leaves it as it was, and no image affects another's outputs."""

import families
import pytest
import torch

from vitcheck.models.loading import open_model
from vitcheck.spec import ModelSpec


@pytest.mark.parametrize("name", families.FAMILIES)
def test_scoring_changes_no_model_and_depends_on_no_batch(name, tmp_path):
    family = families.FAMILIES[name](tmp_path)
    spec = ModelSpec("model", family.source, **family.keys)
    with open_model(spec, torch.device("cpu")) as model, torch.no_grad():
        module = model.network.module
        before = {key: value.clone() for key, value in module.state_dict().items()}
        batch = torch.randn(3, 3, *model.recipe.shape, generator=torch.Generator().manual_seed(0))
        batch[1:] = 3 * batch[1:] + 1  # neighbours that would move any statistic of the batch
        alone, together = model.forward(batch[:1], "fp32"), model.forward(batch, "fp32")

    for part in ("features", "cls", "logits"):
        if (expected := getattr(alone, part)) is not None:
            assert (getattr(together, part)[:1] - expected).norm() <= 1e-4 * expected.norm(), part
    assert not any(part.training for part in module.modules())
    torch.testing.assert_close(dict(module.state_dict()), before, atol=0, rtol=0)
