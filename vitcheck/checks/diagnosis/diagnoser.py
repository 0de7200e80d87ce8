"""Why a golden check failed: where the change begins, and what else differs from the golden."""

from __future__ import annotations

import functools
import math
import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from vitcheck.checks.diagnosis import canary
from vitcheck.checks.diagnosis.inputs import InputChange
from vitcheck.golden import Arrays, RecordingConditions, legacy
from vitcheck.inference import devices
from vitcheck.inference.outputs import Outputs
from vitcheck.lazy import torch
from vitcheck.metrics import sketch
from vitcheck.metrics.basics import relative_error
from vitcheck.results import LayerDeviation
from vitcheck.spec.recipe import IMAGENET_MEAN, IMAGENET_STD, PerChannel

if TYPE_CHECKING:
    from vitcheck.models.model import Model

# Other kernels and thread counts move a block's output by a few 1e-6.
CLEAR_CHANGE = 1e-4
UNRELATED = 0.7
"""No nearer than this, two sketches are of different tensors."""

_NORMALISATIONS: dict[str, tuple[PerChannel, PerChannel]] = {
    "mean and std of 0.5": ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),
    "ImageNet's mean and std": (IMAGENET_MEAN, IMAGENET_STD),
    "CLIP's mean and std": (
        (0.48145466, 0.4578275, 0.40821073),
        (0.26862954, 0.26130258, 0.27577711),
    ),
    "no mean subtracted": ((0, 0, 0), IMAGENET_STD),
    "no division by the std": (IMAGENET_MEAN, (1, 1, 1)),
    "bare pixels in 0 to 1": ((0, 0, 0), (1, 1, 1)),
    "bare pixels in 0 to 255": ((0, 0, 0), (1 / 255, 1 / 255, 1 / 255)),
}


@dataclass(frozen=True)
class Diagnosis:
    causes: tuple[str, ...]
    depth: tuple[LayerDeviation, ...] = ()
    begins: str | None = None


def depth_of(new: torch.Tensor | None, golden: NDArray[Any] | None) -> list[LayerDeviation]:
    """The error of the embedding and of each block: `(S, 96)` against `(S', 96)`."""
    if new is None or golden is None:
        return []
    shared = min(len(new), len(golden))
    errors = relative_error(new[:shared].cpu(), torch.tensor(golden[:shared])).tolist()
    errors += [math.nan] * abs(len(new) - len(golden))
    return [
        _stage(f"block {index - 1}" if index else "embedding", error)
        for index, error in enumerate(errors)
    ]


def _stage(name: str, error: float) -> LayerDeviation:
    return LayerDeviation(name=name, error=error if math.isfinite(error) else None)


def first_change(depth: list[LayerDeviation], floor: float) -> LayerDeviation | None:
    """The first stage above `floor`, or near it after a tenfold jump: a faint fault grows later."""
    before = 0.0
    for stage in depth:
        if stage.error is None or stage.error > floor:
            return stage
        if stage.error > max(floor / 10, 10 * before) and stage.name.startswith(
            ("embedding", "block")
        ):
            return stage
        before = max(before, stage.error)
    return None


class Diagnoser:
    """Explains one model's failures against one recording. Its experiments run once."""

    def __init__(self, model: Model, origin: RecordingConditions, stored_canary: Arrays) -> None:
        self.model, self.origin, self.stored = model, origin, stored_canary
        self.limit = canary.LIMITS[model.spec.tolerance]

    @functools.cached_property
    def canary_error(self) -> float:
        return canary.error(self.model.canary, self.stored)

    @functools.cached_property
    def output_errors(self) -> dict[str, float]:
        """On the canary, for each of the model's other outputs."""
        return canary.output_errors(self.model.canary, self.stored, self.limit)

    @property
    def any_canary_error(self) -> float:
        return max([self.canary_error, *self.output_errors.values()])

    def explain(
        self, change: InputChange, outputs: Outputs, stages: NDArray[Any] | None, noisy: bool
    ) -> Diagnosis:
        """`outputs` and the golden's `stages` are one image's. `noisy` blurs their comparison."""
        if change.level == "changed":
            causes = [f"The change begins in the input: {change.how}."]
            if (
                self.canary_error > self.limit
                and self.model.recipe.shape == self.origin.preprocessing.shape
            ):
                causes.append(
                    "The output for the canary, a fixed synthetic input that needs no decoding or "
                    "resize, has changed too."
                )
            return Diagnosis((*causes, self.context), begins="input")
        own = None if outputs.stages is None else outputs.stages[0]
        if (
            self.any_canary_error > min(self.limit, CLEAR_CHANGE)
            or self.model.spec.tolerance != "exact"
        ):
            found = self.by_canary
            if found.begins == "embedding" and not noisy and self._ignores_image(own, stages):
                found = replace(found, causes=(*found.causes, self._constant_term()))
            # The image's own errors are drawn where they show the same beginning as the cause.
            if not noisy and found.begins:
                here = self._locate(depth_of(own, stages))
                found = replace(found, depth=here.depth) if here.begins == found.begins else found
        elif noisy:
            found = Diagnosis(
                (
                    "On the canary, a fixed synthetic input run in fp32, the output matches the "
                    "golden, so the model itself is the same: the lower precision or the pixel "
                    "noise moves this image's output further than the limit allows.",
                )
            )
        else:
            found = self._locate(depth_of(own, stages))
        return replace(found, causes=(*found.causes, self.context))

    @functools.cached_property
    def by_canary(self) -> Diagnosis:
        """The canary's pixels and precision never vary, so it gives one answer for all images."""
        answer = self.model.canary
        stages = self._stages_in_graph() if answer.stages is None else answer.stages[0]
        depth = depth_of(stages, self.stored.get("stages"))
        errors = canary.errors(answer, self.stored)
        if body := [errors[name] for name in ("features", "cls_token") if name in errors]:
            later = sum(self._part(stage.name) in ("neck", "head") for stage in depth)
            depth.insert(len(depth) - later, _stage("features", max(body)))
        heads = [errors["logits"]] if "logits" in errors else []
        if heads := [*heads, *self.output_errors.values()]:
            depth.append(_stage("head", max(heads)))
        found = self._locate([stage.model_copy(update={"on_canary": True}) for stage in depth])
        if found.begins in ("embedding", None) and (how := self._input_experiment()):
            return Diagnosis((f"The change begins in the input: {how}.",), found.depth, "input")
        return found

    def _stages_in_graph(self) -> torch.Tensor | None:
        """For each of the golden's stages, the nearest value that an export computes.

        Names do not survive an export, but a value that equals a block's output is that output.
        """
        read = self.model.network.inner_values
        if read is None or "stages" not in self.stored:
            return None
        values = read(self.model.canary_input(self.model.recipe))
        found = [
            sketch.of_stage(v.flatten(2).mT if v.ndim == 4 else v) for v in values if v.numel()
        ]
        if not found:
            return None
        golden, sketches = torch.tensor(self.stored["stages"]), torch.cat(found).nan_to_num()
        errors = relative_error(sketches, golden[:, None])
        least, nearest = errors.min(1)
        matches = (least <= CLEAR_CHANGE).tolist()
        # With no trace of the embedding, or a gap before a later match, its structure is another.
        if least[0] > UNRELATED or matches != sorted(matches, reverse=True):
            return None
        return sketches[nearest]

    def _block_name(self, stage: str) -> str | None:
        """The module behind a stage such as `block 3`."""
        ran = self.model.canary.blocks
        names = {f"block {place}": self.model.block_names[index] for place, index in enumerate(ran)}
        return names.get(stage)

    def _part(self, stage: str) -> str | None:
        name = self._block_name(stage) if self.model.network.parts else None
        return name and self.model.part_of(name)

    def _where(self, stage: str) -> str:
        if part := self._part(stage):
            return f"in the {part}, at {stage} ({self._block_name(stage)})"
        if stage == "head" and "neck" in map(self.model.part_of, self.changed_parts):
            return "in the neck"
        return {
            "embedding": "in the embedding",
            "features": "after the last block, in the final norm or the choice of tokens",
            "head": "in the head",
        }.get(stage, f"in {stage}")

    def _locate(self, depth: list[LayerDeviation]) -> Diagnosis:
        exact = self.model.spec.tolerance == "exact"
        stage = (
            first_change(depth, CLEAR_CHANGE)
            if exact
            else next((s for s in depth if s.error is None or s.error > self.limit), None)
        )
        names = [each.name for each in depth]
        if stage is None or (
            "embedding" not in names and (stage.name != "head" or "features" not in names)
        ):
            unknown = (
                ()
                if "embedding" in names
                else (
                    "Its blocks cannot be compared with the golden's, so where the change begins "
                    "is unknown.",
                )
            )
            return Diagnosis(unknown, tuple(depth))
        earlier = [
            name.removeprefix("block ")
            for name in names[: names.index(stage.name)]
            if name.startswith("block")
        ]
        matching = "The pixels" if stage.name == "embedding" else "Input and embedding"
        if stage.name == "head" and "features" in names:
            matching = "The features"
        elif earlier:
            matching = f"Input and block{f's 0-{earlier[-1]}' if len(earlier) > 1 else ' 0'}"
        verb = "match the golden" if exact else "are within the tolerance"
        causes = [f"{matching} {verb}; the change begins {self._where(stage.name)}."]
        now, then = self.model.canary.stages, self.stored.get("stages")
        if now is not None and then is not None and now.shape[1] != len(then):
            causes.append(f"{now.shape[1] - 1} blocks ran, where the golden has {len(then) - 1}.")
        return Diagnosis(tuple(causes), tuple(depth), stage.name)

    def _matches_with(self, batch: torch.Tensor) -> bool:
        return canary.error(self.model.forward(batch, "fp32"), self.stored) <= self.limit

    def _input_experiment(self) -> str | None:
        """Undo each usual mistake on the canary; one that brings the golden back is the cause."""
        recipe, golden = self.model.recipe, self.origin.preprocessing
        if recipe.channels != golden.channels:
            return None
        if (recipe.mean, recipe.std) != (golden.mean, golden.std):
            alone = self._matches_with(self.model.canary_input(golden))
            how = f"the normalisation went from {golden.normalisation} to {recipe.normalisation}"
            return how if alone else f"{how}, though that alone does not explain it"
        if self.canary_error <= self.limit:
            return None
        right = self.model.canary_input(recipe)

        def column(values: PerChannel) -> torch.Tensor:
            return right.new_tensor(values)[:, None, None]

        mean, std = column(recipe.mean), column(recipe.std)
        if any(
            map(self._matches_with, (right.flip(1), ((right * std + mean).flip(1) - mean) / std))
        ):
            return (
                "the model reverses the channel order (BGR for RGB), and matches the golden once "
                "that is undone"
            )
        for name, (other_mean, other_std) in _NORMALISATIONS.items() if len(mean) == 3 else ():
            if (other_mean, other_std) != (recipe.mean, recipe.std) and self._matches_with(
                (right * column(other_std) + column(other_mean) - mean) / std
            ):
                return (
                    f"the model's normalisation is wrong ({name}), and it matches the golden once "
                    "that is undone"
                )
        if self._matches_with(right * std + mean):
            return (
                "the model applies the normalisation a second time, and matches the golden "
                "without it"
            )
        return None

    def _ignores_image(self, new: torch.Tensor | None, golden: NDArray[Any] | None) -> bool:
        """Whether the embedding moved by the same amount for this image as for the canary."""
        answer = self.model.canary.stages
        if new is None or golden is None or answer is None:
            return False
        moved = new[0].cpu() - torch.tensor(golden[0])
        return (
            float(
                relative_error(moved, answer[0, 0].cpu() - torch.tensor(self.stored["stages"][0]))
            )
            < 0.05
        )

    def _constant_term(self) -> str:
        changed = self.changed_parts
        if changed and any(re.search(r"pos(ition)?s?_?emb", part) for part in changed):
            return "It is the same for every image: the position embedding changed."
        if changed:
            return (
                "It is the same for every image, as from a changed token, bias or position "
                "embedding."
            )
        return (
            "It is the same for every image, as from a change to the position embedding or how it "
            "is resized, or from an offset added to the input."
        )

    @functools.cached_property
    def changed_parts(self) -> list[str]:
        """Matched by value, so that wrapping or renaming a module is no change."""
        new, old = self.model.parts, self.origin.weight_parts
        gained = Counter(new.values()) - Counter(old.values())
        lost = Counter(old.values()) - Counter(new.values())
        return [part for part, digest in new.items() if digest in gained] or [
            part for part, digest in old.items() if digest in lost
        ]

    @functools.cached_property
    def context(self) -> str:
        """Whether the weights changed, and every difference of library, device and precision."""
        model, origin, parts = self.model, self.origin, self.changed_parts
        if not parts:
            moved = [
                part
                for part, digest in model.parts.items()
                if origin.weight_parts.get(part, digest) != digest
            ]
            weights = (
                f"The weights changed places: {', '.join(moved[:4])}."
                if moved
                else "The weights are the same."
            )
        elif (
            model.spec.module is None
            and model.spec.prefix != origin.source.partition(":")[0]
            and len(parts) > min(3, len(model.parts) - 1)
        ):
            weights = (
                f"The golden came from {origin.source}, whose weights are laid out differently."
            )
        elif len(parts) > 3:
            regions = [model.part_of(part) for part in parts]
            inside = f", in the {' and the '.join(dict.fromkeys(map(str, regions)))}"
            weights = (
                f"The weights changed, in {len(parts)} of {max(len(model.parts), len(parts))} "
                f"parts{inside if all(regions) else ''}."
            )
        else:
            weights = f"The weights changed, in {', '.join(parts)}."
        then = origin.libraries | {
            "The device": origin.device,
            "The precision": origin.precision,
            "The revision": origin.revision,
        }
        now = model.libraries | {
            "The device": devices.label(model.device),
            "The precision": model.precision,
            "The revision": model.spec.revision,
        }
        moves = [
            f"{name} went from {then[name]} to {value}."
            for name, value in now.items()
            if value and then.get(name) not in (None, value)
        ]
        moves = [*legacy.unlisted_version(origin.libraries, model.libraries), *moves]
        return " ".join([weights, *moves])
