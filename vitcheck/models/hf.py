"""`hf:<repo or folder>`: transformers' classifiers and backbones."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import torch
import transformers
from PIL import Image

from vitcheck.errors import ModelError, UnavailableError, suggest
from vitcheck.models.hub import Snapshot
from vitcheck.models.network import Network, Raw, tapped, tokens_to_grid
from vitcheck.probes import resolve
from vitcheck.spec import Interpolation, ModelSpec, Recipe


def names() -> list[str]:
    """The hub cannot be listed, so: the vision models that are in the local cache."""
    import json

    import huggingface_hub as hub

    if not Path(hub.constants.HF_HUB_CACHE).is_dir():
        return []
    configs = {
        repo.repo_id: Snapshot(
            repo.repo_id, max(repo.revisions, key=lambda r: r.last_modified).commit_hash
        )
        for repo in hub.scan_cache_dir().repos
        if repo.repo_type == "model" and repo.revisions
    }
    return sorted(
        name
        for name, snapshot in configs.items()
        if (path := snapshot.cached("config.json"))
        and {"num_channels", "vision_config"} & json.loads(path.read_bytes()).keys()
    )


def labels(spec: ModelSpec) -> list[str]:
    """The classes' names, from the config alone. A backbone has none."""
    with _quiet():
        config = transformers.AutoConfig.from_pretrained(
            _folder(spec, weights=False), trust_remote_code=False
        )
    classifies = any("ForImageClassification" in name for name in config.architectures or ())
    return [label for _, label in sorted(config.id2label.items())] if classifies else []


def load(spec: ModelSpec) -> Network:
    folder = _folder(spec, weights=not spec.checkpoint)
    with _quiet():
        config, unused = transformers.AutoConfig.from_pretrained(
            folder, return_unused_kwargs=True, trust_remote_code=False, **spec.args
        )
        for name in unused.keys() & spec.args.keys():
            raise ModelError(f"args: the config has no {name!r}. {suggest(name, config.to_dict())}")
        options: dict[str, Any] = {"dtype": torch.float32}
        if any("ForImageClassification" in name for name in config.architectures or ()):
            auto = transformers.AutoModelForImageClassification
        else:
            auto, config = transformers.AutoModel, getattr(config, "vision_config", config)
            architecture = transformers.MODEL_MAPPING[type(config)]
            if "add_pooling_layer" in inspect.signature(architecture).parameters:
                options["add_pooling_layer"] = False  # never read, and most files hold none
        if spec.checkpoint:
            return _network(auto.from_config(config, **options), folder, converts=True)
        module, found = auto.from_pretrained(
            folder, config=config, output_loading_info=True, ignore_mismatched_sizes=True, **options
        )
        _verify(module, found, trimmed=bool(spec.args))
        return _network(module, folder)


def _verify(module: Any, found: dict[str, Any], *, trimmed: bool) -> None:
    """transformers only warns about weights that do not fit. `args:` may trim on purpose."""

    def listed(keys: Collection[str]) -> str:
        return ", ".join(sorted(keys)[:5]) + ", ..." * (len(keys) > 5)

    if unfilled := {*found["missing_keys"], *(key for key, *_ in found["mismatched_keys"])}:
        raise ModelError(
            f"{len(unfilled)} weights are missing from the files, or have another shape there, "
            f"and would be random: {listed(unfilled)}"
        )
    # A training head or a text tower may lie beside the network; a block or a register may not.
    branches = tuple(f"{name}." for name, _ in module.base_model.named_children())
    unused = [
        key
        for key in found["unexpected_keys"]
        if key.removeprefix(f"{module.base_model_prefix}.").startswith(branches)
        and not key.endswith(("mask_token", "_ids", "_index"))
    ]
    if unused and not trimmed:
        raise ModelError(
            f"its config does not fit its files: {len(unused)} of the network's weights would be "
            f"left unused: {listed(unused)}"
        )


def adopt(module: Any, spec: ModelSpec) -> Network:
    """A model in memory, with the preprocessing of the suite's source or else of its own origin."""
    if spec.prefix != "hf":
        spec = ModelSpec(spec.name, f"hf:{module.config.name_or_path}")
    with _quiet():
        return _network(module, _folder(spec, weights=False) if spec.target else None)


def _folder(spec: ModelSpec, *, weights: bool) -> Path:
    local = resolve(spec.target, spec.base)
    if (
        local.is_dir()
        or spec.target.startswith((".", "~"))
        or Path(spec.target).is_absolute()
        or spec.target.count("/") > 1
    ):
        if not local.exists():
            raise UnavailableError(f"the folder {local} is not there")
        if not (local / "config.json").is_file():
            raise ModelError(f"{local} is not a folder with a config.json")
        return local
    snapshot = Snapshot.open(spec.target, spec.revision)
    snapshot.fetch("preprocessor_config.json")
    if weights:
        snapshot.weights()
    config = snapshot.fetch("config.json")
    assert config is not None  # opening the snapshot found it
    return config.parent


@contextmanager
def _quiet() -> Iterator[None]:
    log = transformers.utils.logging
    level, bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    try:
        yield
    finally:
        log.set_verbosity(level)
        if bars:
            log.enable_progress_bar()


def _network(module: Any, folder: Path | None, *, converts: bool = False) -> Network:
    config = module.config
    if module.main_input_name != "pixel_values":
        raise ModelError(f"{type(module).__name__} does not take images")
    if getattr(config, "mask_ratio", 0):
        raise ModelError("it hides random patches from itself; set `args: {mask_ratio: 0.0}`")
    patch = getattr(config, "patch_size", None)
    # The models that must be asked to resize their position embedding are trained at one size.
    fixed = "interpolate_pos_encoding" in inspect.signature(module.forward).parameters
    size = config.image_size if fixed and isinstance(config.image_size, int) else None
    published = (
        _recipe(folder, size)
        if folder and (folder / "preprocessor_config.json").is_file()
        else None
    )
    convert = None
    if converts:
        from vitcheck.checkpoints.transformers_layout import converter

        convert = converter(module)
    classifies = "ForImageClassification" in type(module).__name__
    return Network(
        module,
        _forward,
        recipe=published or (Recipe(size=size) if size else None),
        recipe_assumed=published is None,
        patch_size=patch if isinstance(patch, int) else None,
        fixed_size=size is not None,
        labels=[label for _, label in sorted(config.id2label.items())] if classifies else None,
        libraries=("transformers",),
        convert=convert,
    )


def _recipe(folder: Path, fixed: int | None) -> Recipe:
    # The processor itself is asked, because old configs rely on its class's defaults.
    found = transformers.AutoImageProcessor.from_pretrained(
        folder, trust_remote_code=False
    ).to_dict()
    target = found["size"]
    side = target.get("shortest_edge") or target["height"]
    crops = "shortest_edge" in target
    size = found["crop_size"]["height"] if found.get("do_center_crop") else side
    if found.get("crop_pct") and crops:  # ConvNeXt's rule, which ResNets use too
        crops = side < 384
        side = int(side / found["crop_pct"]) if crops else side
    # A recipe's mean and std apply to pixels in 0 to 1, so any other scaling is folded in.
    scale = 255 * (found.get("rescale_factor", 1 / 255) if found.get("do_rescale", True) else 1)
    normalises = found.get("do_normalize", True)
    mean, std = (
        (torch.tensor(value, dtype=torch.float64).expand(3) / round(scale, 9)).tolist()
        for value in ((found["image_mean"], found["image_std"]) if normalises else (0, 1))
    )
    return Recipe(
        size=fixed or size,
        fit="crop" if crops else "squash",
        crop_fraction=min(1.0, size / side),
        interpolation=cast(Interpolation, Image.Resampling(found["resample"]).name.lower()),
        mean=(mean[0], mean[1], mean[2]),
        std=(std[0], std[1], std[2]),
    )


def _forward(module: Any, images: torch.Tensor) -> Raw:
    with tapped(module.base_model) as seen:
        output = module(pixel_values=images)
    inner = seen[1] if seen else output
    hidden = inner.last_hidden_state
    if hidden.ndim == 4:
        raw = {"features": hidden}
    elif getattr(inner, "ids_restore", None) is not None:  # MAE shuffles its patches
        order = inner.ids_restore[..., None].expand(-1, -1, hidden.shape[-1])
        side = round(order.shape[1] ** 0.5)
        raw = tokens_to_grid(
            torch.cat([hidden[:, :1], hidden[:, 1:].gather(1, order)], 1), side, side
        )
    else:
        side = images.shape[-1] // getattr(module.config, "patch_size", images.shape[-1])
        if not 0 <= hidden.shape[1] - side * side <= 16:  # a hierarchy such as Swin merges patches
            side = int(hidden.shape[1] ** 0.5)
        raw = tokens_to_grid(hidden, side, side)
    if getattr(output, "logits", None) is not None:
        raw["logits"] = output.logits
    return raw
