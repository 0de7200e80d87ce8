"""`hf:<repo or folder>`: transformers' backbones, classifiers and whole models."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
import transformers

from vitcheck.data.probes import resolve
from vitcheck.errors import ModelError, UnavailableError, suggest
from vitcheck.models import anatomy
from vitcheck.models.hub import HubRevision
from vitcheck.models.network import Network
from vitcheck.models.predictors.transformers import is_decoded, of_module
from vitcheck.models.sources import _hf_forward, _hf_recipe, _hf_whole, _hf_zero_shot, _recipes
from vitcheck.spec import ModelSpec, Recipe
from vitcheck.text import listed

if TYPE_CHECKING:
    from vitcheck.models.checkpoints.parts import Convert

_UNRUN = ("pooler", "lm_head")
"""Layers after a backbone's features that no output of ours depends on."""
_NO_WEIGHTS = ("mask_token", "_ids", "_index", "num_batches_tracked")
"""What files hold that takes no part in inference."""


def names() -> list[str]:
    """The hub cannot be listed, so: the vision models that are in the local cache."""
    import json

    import huggingface_hub as hub

    if not Path(hub.constants.HF_HUB_CACHE).is_dir():
        return []
    configs = {
        repo.repo_id: HubRevision(
            repo.repo_id, max(repo.revisions, key=lambda r: r.last_modified).commit_hash
        )
        for repo in hub.scan_cache_dir(hub.constants.HF_HUB_CACHE).repos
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
    config = _config(spec)
    return _class_names(config) if _has_head(config) else []


def takes_labels(spec: ModelSpec) -> bool:
    if spec.module is not None:
        config = getattr(spec.module, "config", None)
        both = hasattr(spec.module, "text_model")
        return both and getattr(config, "model_type", None) in _hf_zero_shot.FAMILIES
    config = _config(spec)
    return config.model_type in _hf_zero_shot.FAMILIES and not _has_head(config)


def _config(spec: ModelSpec) -> Any:
    with _quiet():
        folder = _folder(spec, weights=False)
        return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)


def _has_head(config: Any) -> bool:
    return any("ForImageClassification" in name for name in config.architectures or ())


def _class_names(config: Any) -> list[str]:
    return [label for _, label in sorted((config.id2label or {}).items())]


def load(spec: ModelSpec) -> Network:
    folder = _folder(spec, weights=not spec.checkpoint)
    with _quiet():
        config, unused = transformers.AutoConfig.from_pretrained(
            folder, return_unused_kwargs=True, trust_remote_code=False, **spec.args
        )
        for name in unused.keys() & spec.args.keys():
            raise ModelError(f"args: the config has no {name!r}. {suggest(name, config.to_dict())}")
        options: dict[str, Any] = {"dtype": torch.float32}
        if _has_head(config):
            auto = transformers.AutoModelForImageClassification
        elif whole := _hf_whole.architecture(config):
            auto = whole
        elif spec.labels:
            auto = transformers.AutoModel
        elif "BeitForMaskedImageModeling" in (config.architectures or ()):
            auto = transformers.BeitForMaskedImageModeling  # BeitModel lacks its final norm
        else:
            auto, config = transformers.AutoModel, getattr(config, "vision_config", config)
            architecture = transformers.MODEL_MAPPING[type(config)]
            if "add_pooling_layer" in inspect.signature(architecture).parameters:
                options["add_pooling_layer"] = False  # never read, and most files hold none
        if spec.checkpoint:
            build = getattr(auto, "from_config", None) or auto._from_config
            from vitcheck.models.checkpoints.transformers_layout import converter

            module = build(config, **options)
            return _network(module, folder, spec, converter(module))
        module, found = auto.from_pretrained(
            folder, config=config, output_loading_info=True, ignore_mismatched_sizes=True, **options
        )
        _verify(module, found, trimmed=bool(spec.args))
        network = _network(module, folder, spec)
    return replace(network, unchecked=_unchecked(module, found["unexpected_keys"]))


def _unchecked(module: Any, left_out: Collection[str]) -> tuple[str, ...]:
    """The parts in a model's files that were not loaded, or that no output depends on."""
    weights = (key for key in left_out if not key.endswith(_NO_WEIGHTS))
    found = {key.removeprefix(f"{module.base_model_prefix}.").split(".")[0] for key in weights}
    if not _hf_forward.classifies(module) and not _hf_whole.is_whole(type(module).__name__):
        found |= {
            name for name in _UNRUN if any(key.startswith(name) for key in module.state_dict())
        }
    return tuple(sorted(found))


def _verify(module: Any, found: dict[str, Any], *, trimmed: bool) -> None:
    """transformers only warns about weights that do not fit. `args:` may trim on purpose."""
    if unfilled := {*found["missing_keys"], *(key for key, *_ in found["mismatched_keys"])}:
        raise ModelError(
            f"{len(unfilled)} weights are missing from the files, or have another shape there, "
            f"and would be random: {listed(sorted(unfilled), 5)}"
        )
    # A training head or a text tower may lie beside the network; a block or a register may not.
    branches = tuple(f"{name}." for name, _ in module.base_model.named_children())
    unused = [
        key
        for key in found["unexpected_keys"]
        if key.removeprefix(f"{module.base_model_prefix}.").startswith(branches)
        and not key.endswith(_NO_WEIGHTS)
    ]
    if unused and not trimmed:
        raise ModelError(
            f"its config does not fit its files: {len(unused)} of the network's weights would be "
            f"left unused: {listed(sorted(unused), 5)}"
        )


def adopt(module: Any, spec: ModelSpec) -> Network:
    """A model in memory, with the preprocessing of the suite's source or else of its own origin."""
    if spec.prefix != "hf":
        spec = ModelSpec(spec.name, f"hf:{module.config.name_or_path}")
    with _quiet():
        return _network(module, _folder(spec, weights=False) if spec.target else None, spec)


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
    snapshot = HubRevision.open(spec.target, spec.revision)
    if not snapshot.fetch(_hf_recipe.OWN_FILE):
        with suppress(UnavailableError):  # the report then says that the recipe is assumed
            snapshot.fetch(_hf_recipe.SHARED_FILE)
    for name in _hf_zero_shot.TOKENIZER_FILES if spec.labels else ():
        snapshot.fetch(name)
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


def _network(
    module: Any, folder: Path | None, spec: ModelSpec, convert: Convert | None = None
) -> Network:
    if spec.labels and folder:
        vision = _network(module.vision_model, folder, replace(spec, labels=()), convert)
        return _hf_zero_shot.network(module, vision, folder, spec)
    if module.main_input_name != "pixel_values":
        raise ModelError(f"{type(module).__name__} does not take images")
    config = _hf_forward.vision_config(module)
    masks = config.model_type != "hiera" or "PreTraining" in type(module).__name__
    if masks and getattr(config, "mask_ratio", 0):
        raise ModelError("it hides random patches from itself; set `args: {mask_ratio: 0.0}`")
    patch, channels = getattr(config, "patch_size", None), getattr(config, "num_channels", None)
    # The models that must be asked to resize their position embedding are trained at one size.
    asked = module if config is module.config else _hf_forward.backbone(module)
    fixed = "interpolate_pos_encoding" in inspect.signature(asked.forward).parameters
    side = getattr(config, "image_size", None) if fixed else None
    size = (side, side) if isinstance(side, int) else (side[0], side[-1]) if side else None
    published = (
        _hf_recipe.read(folder, size, channels or 3) if folder else _hf_recipe.Preprocessing()
    )
    whole = _hf_whole.is_whole(type(module).__name__)
    decodes = is_decoded(type(module).__name__)
    network = Network(
        module,
        functools.partial(_hf_whole.forward if whole else _hf_forward.forward, bgr=published.bgr),
        recipe=published.recipe or (Recipe().with_shape(*size) if size else None),
        recipe_assumed=published.recipe is None,
        patch_size=patch if isinstance(patch, int) else None,
        fixed_size=size is not None,
        labels=_class_names(module.config) if _hf_forward.classifies(module) else None,
        libraries=("transformers",),
        convert=convert,
        channels=channels,
        notes=tuple(
            f"{n}; predictions are not affected" if decodes else n for n in published.notes
        ),
        parts=anatomy.parts(module, _hf_whole.backbone_name(module)) if whole else {},
        predictor=functools.partial(of_module, processor=published.processor),
    )
    if config.model_type == "timm_wrapper":
        return _as_timm(network)
    if published.recipe is None and "sat493m" in str(folder):
        satellite = Recipe(mean=_recipes.SATELLITE_MEAN, std=_recipes.SATELLITE_STD)
        return replace(network, recipe=satellite)
    return network


def _as_timm(network: Network) -> Network:
    """A timm model inside transformers, whose preprocessing is in its config.json."""
    from vitcheck.models.sources import timm

    module: Any = network.module
    inner = timm.network(module.timm_model, assumed=False, config=module.config.pretrained_cfg)
    return replace(
        inner,
        module=module,
        forward=lambda wrapper, images: inner.forward(wrapper.timm_model, images),
        labels=network.labels,
        libraries=network.libraries,
        convert=network.convert,
        predictor=network.predictor,
    )
