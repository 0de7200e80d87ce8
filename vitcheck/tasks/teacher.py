"""`teacher`: fidelity to another model, of any width and patch size."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

from pydantic import Field

from vitcheck.checks.base.check import Batch, rows_of
from vitcheck.data import built_in, duplicates
from vitcheck.data.images import Pixels, View
from vitcheck.features.store import FeatureStore
from vitcheck.lazy import torch
from vitcheck.metrics import fidelity, pca, similarity
from vitcheck.metrics.basics import resample
from vitcheck.metrics.ssim import ssim
from vitcheck.pictures import maps, thumbnails
from vitcheck.results import Evidence, Example, Kind, Score, Thumbnail
from vitcheck.scoring.metric import Metric
from vitcheck.scoring.verdict import MIN_IMAGES
from vitcheck.spec import Probe
from vitcheck.spec.options import Fraction, Text
from vitcheck.tasks import _patch_pairs as pairs
from vitcheck.tasks.base.task import Description, Task, TaskOptions

BUILT_IN = f"fidelity rests on built-in images, and {MIN_IMAGES} or more of your own tell more"
SAMPLED_IMAGES = 32
"""`cka`, `ssim` and `neighbour_overlap` come from this many, evenly spread, unless they gate."""


@dataclass(frozen=True)
class WorstPatches:
    """The image with the lowest value so far of a score that maps can show."""

    value: float
    image: str
    pixels: Pixels
    pair: pairs.StudentTeacherPatches


class TeacherOptions(TaskOptions):
    model: Text
    """Another model of the suite."""
    top_up: bool = True
    """Add the built-in images where the model's own are too few for fidelity."""
    report_only: bool = False
    """Only the limits that the suite states apply, and no default verdict."""
    min_image_fidelity: Fraction | None = None
    """Its default applies where it is the main score."""
    min_patch_fidelity: Fraction | None = None
    """No default: a sound convolutional network's coarse grid scores low."""
    min_content_cka: Annotated[float, Field(ge=-1, le=1)] | None = None
    min_similarity_agreement: Fraction | None = None
    min_cka: Fraction | None = None
    min_neighbour_overlap: Fraction | None = None
    min_ssim: Fraction | None = None


class TeacherTask(Task[TeacherOptions]):
    Settings = TeacherOptions
    order = 6
    metrics = (
        *pairs.METRICS,
        Metric(
            "image_fidelity",
            "Whether the model finds the same images alike as the teacher does: 0 is no better "
            "than raw pixels, 1 matches the teacher.",
            title="image fidelity",
            key="image_fidelity",
            relative=True,
            priority=30,
        ),
        Metric(
            "patch_fidelity",
            "Whether the model finds the same patches alike as the teacher does, from 0 to 1. A"
            " coarser patch grid lowers it.",
            title="patch fidelity",
            key="patch_fidelity",
            relative=True,
            any_architecture=False,
        ),
        Metric(
            "mean_patch_fidelity",
            "Image fidelity measured on the mean of the patches, for a model whose CLS token is"
            " poor.",
            title="mean-patch fidelity",
            key="mean_patch_fidelity",
            relative=True,
        ),
        Metric(
            "pixel_share", "How far raw pixels get towards the teacher in finding alike images."
        ),
        Metric("built_in_images", "How many of the images are vitcheck's built-in ones."),
        Metric("distinct_images", "How many images were scored; near-duplicates count once."),
        Metric(
            "cka",
            "Similarity (centred kernel alignment) of the patch features to the teacher's; 1 is"
            " the same up to a rotation.",
            title="CKA",
            column=False,
            relative=True,
            any_architecture=False,
            priority=42,
        ),
        Metric(
            "neighbour_overlap",
            "Share of a patch's 10 nearest patches in other images that the teacher picks too.",
        ),
        Metric("ssim", "Structural similarity of the PCA map to the teacher's; 1 is identical."),
    )
    ranks_by = ("image_fidelity", "content_cka", "similarity_agreement", "cka")
    needs = "features"

    @classmethod
    def teacher_of(cls, options: TeacherOptions, checks: Mapping[str, Mapping[str, Any]]) -> str:
        return options.model

    @classmethod
    def choose(
        cls, options: TeacherOptions, given: tuple[Probe, ...], base: Path
    ) -> tuple[Probe, ...]:
        distinct = len(given) - len(duplicates.identical_files(given[: 10 * MIN_IMAGES]))
        too_few = options.top_up and 0 < distinct < MIN_IMAGES
        return (*given, *built_in.probes()) if too_few else given

    @classmethod
    def kind_of(cls, options: TeacherOptions) -> Kind:
        """It has floors by default."""
        return "ratchet" if options.ratchet else "absolute"

    def start(self) -> None:
        super().start()
        self.pooled = similarity.PooledCka()
        self.ssims: list[torch.Tensor] = []
        total, limits = len(self.spec.probes), self.options.limits()
        spread = {index * total // SAMPLED_IMAGES for index in range(SAMPLED_IMAGES)}
        self.sampled = {
            name: range(total) if f"min_{name}" in limits else spread
            for name in ("cka", "ssim", "neighbour_overlap")
        }
        """The positions of the images behind each of those scores."""
        self.overlap = pairs.GroupScorer(
            len(self.sampled["neighbour_overlap"]), similarity.neighbour_overlap
        )
        self.worst: dict[str, WorstPatches] = {}
        self.store = FeatureStore()
        self.probes: list[Probe] = []

    def views(self) -> Sequence[View]:
        assert self.teacher is not None
        return [pairs.teachers_region(self.model.recipe, self.teacher)]

    def update(self, batch: Batch) -> None:
        assert batch.teacher is not None
        pixels, first, total = batch.views[0].pixels, len(self.probes), len(self.spec.probes)
        kept = fidelity.sample(batch.outputs, batch.teacher, pixels, first=first, total=total)
        self.store.add([probe.id for probe in batch.probes], kept._asdict())
        self.probes += batch.probes
        pair = pairs.StudentTeacherPatches.of(batch.views[0], batch.teacher)
        rows = rows_of(pair.scores(self.model.canary))
        for name in rows[0]:
            self.scores[name] += [row[name] for row in rows]
            self._keep_worst(name, dict(enumerate(row[name] for row in rows)), batch, pair)
        for name, positions in self.sampled.items():
            chosen = [row for row in range(len(rows)) if first + row in positions]
            if chosen and (values := self._add_sampled(name, pair.take(chosen))):
                self._keep_worst(name, dict(zip(chosen, values, strict=True)), batch, pair)

    def _keep_worst(
        self,
        name: str,
        by_row: Mapping[int, float],
        batch: Batch,
        pair: pairs.StudentTeacherPatches,
    ) -> None:
        row = min(by_row, key=by_row.__getitem__)
        if name not in self.worst or by_row[row] < self.worst[name].value:
            pixels = batch.views[0].host_pixels[row]
            self.worst[name] = WorstPatches(
                by_row[row], batch.probes[row].id, pixels, pair.take([row])
            )

    def _add_sampled(self, name: str, pair: pairs.StudentTeacherPatches) -> list[float]:
        """Gives each image's own value, where that may be needed to find the worst."""
        if name == "ssim":
            self.ssims.append(ssim(*_maps(pair), pair.grid))
            return self.ssims[-1].tolist()
        if name == "neighbour_overlap":
            coarse = pairs.capped(pair.grid, 8)
            self.overlap.add(
                *(resample(x, pair.grid, coarse) for x in (pair.student, pair.teacher))
            )
            return []
        self.pooled.add(pair.student, pair.teacher)
        if self.options.min_cka is None:
            return []
        return [_cka(pair.take([row])) for row in range(len(pair.student))]

    def gates(self) -> Collection[str]:
        return "image_fidelity", "content_cka"

    def basis(self) -> dict[str, Any]:
        assert self.teacher is not None
        return {"teacher": f"{self.teacher.weights_sha256}, {self.teacher.recipe}"}

    def compute(self) -> None:
        self.figures |= {"cka": self.pooled.value(), "ssim": fmean(torch.cat(self.ssims).tolist())}
        if overlaps := self.overlap.scores():
            self.figures["neighbour_overlap"] = fmean(overlaps)
        firsts = duplicates.near_copies(tuple(self.fingerprints.values()))
        self.distinct = [self.probes[position] for position in sorted(set(firsts))]
        ids = [probe.id for probe in self.distinct]
        kept = fidelity.FidelitySample(**self.store.get(ids, self.model.device))
        self.found = fidelity.measure(kept, ids)
        named = {
            "image_fidelity": self.found.image,
            "patch_fidelity": self.found.patch,
            "mean_patch_fidelity": self.found.mean_patch,
        }
        self.fidelities = {name: s for name, s in named.items() if s and len(ids) >= MIN_IMAGES}
        for name, score in self.fidelities.items():
            self.put(name, score)
        self.figures |= {"distinct_images": len(ids), "pixel_share": self.found.pixel_share}
        if added := sum(map(built_in.holds, self.distinct)):
            self.figures["built_in_images"] = added

    def summary(self, values: Mapping[str, float]) -> str:
        parts = [
            f"{name.replace('_', ' ')} {score.value:.2f} ({score.low:.2f} to {score.high:.2f})"
            for name, score in self.fidelities.items()
        ]
        parts.append(f"content_cka {values['content_cka']:.2f}")
        return f"compared with {self.options.model}: {', '.join(parts)}"

    def why_unmeasured(self, name: str) -> str:
        if len(self.distinct) < MIN_IMAGES:
            return f"it needs {MIN_IMAGES} distinct images, and has {len(self.distinct)}"
        return "raw pixels find alike images here nearly as well as the teacher; add varied ones"

    def describe(self, scores: Mapping[str, Score], in_question: Collection[str]) -> Description:
        usual = "mean_patch_fidelity", "image_fidelity", "content_cka"
        measured = {*scores, *self.worst, "neighbour_overlap"}
        name = next(name for name in (*in_question, *usual) if name in measured)
        image, evidence = self._worst_image(name, scores)
        called = name if name in self.worst else name.replace("_", " ")
        caveat = BUILT_IN if "built_in_images" in self.figures else None
        return Description((f"Its worst image by {called} is {image}.",), evidence, caveat=caveat)

    def _worst_image(self, name: str, scores: Mapping[str, Score]) -> tuple[str, Evidence]:
        """Its id, and its photo: with its maps, its nearest images, or alone, as the score goes."""
        drawn = self.context.pictures and not self.model.spec.reference
        if worst := self.worst.get(name):
            target, own = _maps(worst.pair)
            evidence = maps.side_by_side(target[0], own[0], worst.pair.grid)
            examples = [maps.photo(worst.pixels, worst.image)] if drawn else []
            return worst.image, evidence.model_copy(update={"examples": tuple(examples)})
        if name == "image_fidelity":
            examples = [*map(self._example, self.found.worst)] if drawn else []
            return self.distinct[self.found.worst[0].image].id, Evidence(examples=tuple(examples))
        if name == "neighbour_overlap":  # it has a floor, so every image was scored
            values = dict(zip((p.id for p in self.probes), self.overlap.scores(), strict=False))
        else:
            values = scores[name].per_image
        probe = min((p for p in self.probes if p.id in values), key=lambda p: values[p.id])
        if not drawn:
            return probe.id, Evidence()
        photo = thumbnails.photo(probe.path, self.model.recipe, probe.id)
        return probe.id, Evidence(examples=(Example(image=probe.id, rows={"image": (photo,)}),))

    def _example(self, worst: fidelity.WorstImage) -> Example:
        def photos(*positions: int) -> tuple[Thumbnail, ...]:
            shown = (self.distinct[position] for position in positions)
            return tuple(thumbnails.photo(each.path, self.model.recipe, each.id) for each in shown)

        rows = {
            "image": photos(worst.image),
            "nearest for the teacher": photos(*worst.teacher),
            "nearest for the student": photos(*worst.student),
        }
        return Example(image=self.distinct[worst.image].id, rows=rows)


def _cka(pair: pairs.StudentTeacherPatches) -> float:
    pooled = similarity.PooledCka()
    pooled.add(pair.student, pair.teacher)
    return pooled.value()


def _maps(pair: pairs.StudentTeacherPatches) -> tuple[torch.Tensor, torch.Tensor]:
    """The teacher's PCA maps, and the student's in the same colours.

    Fitting colours loses detail on a small grid, so both go through it: equal features then give
    equal maps.
    """
    target = pca.draw(pair.teacher, pca.fit(pair.teacher))
    return pca.aligned(pair.teacher, target), pca.aligned(pair.student, target)
