"""A backbone in lightly-train's wrapper, as a `Network`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

import torch

from vitcheck.models.network import Network, Raw
from vitcheck.spec import ModelSpec, Recipe

# From each family's published image processor.
DINOV3 = Recipe(fit="squash", crop_fraction=1.0, interpolation="bilinear")
SIBLINGS = {
    "dinov2": ("vits14", "vits14-noreg", "vitb14", "vitb14-noreg"),
    "dinov3": ("vitt16", "vitt16plus", "vits16", "vits16plus", "vitb16"),
}


def package_helpers() -> Any:
    """Imports the library, with its telemetry off."""
    os.environ.setdefault("LIGHTLY_TRAIN_EVENTS_DISABLED", "1")
    from lightly_train._models import package_helpers as helpers

    return helpers


def adopt(module: Any, spec: ModelSpec | None) -> Network:
    wrapped = package_helpers().get_wrapped_model(module, 3)
    family = "dinov3" if "dinov3" in type(wrapped).__module__ else "dinov2"
    return network_of(wrapped, "edgecrafter" if wrapped is module else family, assumed=True)


def network_of(wrapped: Any, name: str, *, assumed: bool) -> Network:
    family = name.partition("/")[0]
    wrapper, is_own_wrapper = type(wrapped), wrapped.get_model() is wrapped
    patch = getattr(wrapped, "patch_size", None)

    def forward(module: Any, images: torch.Tensor) -> Raw:
        raw: Raw = (module if is_own_wrapper else wrap(module, images)).forward_features(images)
        return raw

    def wrap(module: torch.nn.Module, images: torch.Tensor) -> Any:
        """Anew on each pass, as the module may be a copy. It must not change the module's mode."""
        modes = {part: part.training for part in module.modules()}
        made = wrapper(module)
        made.training = modes[module]
        for part, training in modes.items():
            if part.training != training:
                part.training = training
        for name, buffer in made.named_buffers(recurse=False):  # TIPSv2 reads them
            setattr(made, name, buffer.to(images.device))
        return made

    def siblings() -> Iterator[tuple[str, dict[str, tuple[int, ...]]]]:
        for sibling in SIBLINGS.get(family, ()):
            model = (
                package_helpers()
                .get_wrapped_model(f"{family}/{sibling}", 3, load_weights=False)
                .get_model()
            )
            yield (
                f"lightly:{family}/{sibling}",
                {k: tuple(v.shape) for k, v in model.state_dict().items()},
            )

    own_normalisation = name.endswith("-tipsv2") or family not in SIBLINGS
    return Network(
        wrapped.get_model(),
        forward,
        recipe=DINOV3 if family == "dinov3" else Recipe(),
        recipe_assumed=assumed or own_normalisation,
        patch_size=patch() if callable(patch) else patch,
        libraries=("lightly-train",),
        siblings=siblings,
    )
