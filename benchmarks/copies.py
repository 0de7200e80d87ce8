"""Does `agreement` tell a sound copy from a broken one, with no labels?

    python benchmarks/copies.py WORK --detectors a.pt b.pt c.pt --boxes data.yaml \\
        --segmenter RUN export.onnx --masks DATA --classifier resnet18.a1_in1k --photos DATA \\
        --tensor-python /path/to/python

Each data set has `train`, to calibrate on, and `val`. The photos' class folders are named by the
classifier's class numbers. `--tensor-python` has vitcheck 0.2.0, which judges by tensor error.
WORK keeps every copy's answers, so a rerun resumes, and WORK alone prints the tables.
"""

import argparse
import functools
import json
import pickle
import shutil
import subprocess
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from vitcheck.data import datasets
from vitcheck.inference.predictions import Photo
from vitcheck.metrics.agreement import Agreement, AgreementCounter
from vitcheck.metrics.box_scores import BoxScorer
from vitcheck.metrics.mask_scores import MaskScorer
from vitcheck.scoring.agreement_rule import LIMITS, Limits, status
from vitcheck.spec import ModelSpec
from vitcheck.spec.recipe import IMAGENET_MEAN, IMAGENET_STD

SOUND, BROKEN = 0.01, 0.05
CALIBRATION_IMAGES = 32
TENSOR_IMAGES = 8
FEW_IMAGES, DRAWS = 12, 3
NOISE_SERIES = [(0.02, 0), (0.017, 100)]
"""Each one's least share and first seed. Detectors, which are quick, get both."""


@dataclass(frozen=True)
class Copy:
    name: str
    file: Path
    preprocess: dict
    loss: float
    """Of the labelled score: the larger of mAP's and F1's, or mIoU's, or accuracy's."""
    threshold: float
    answers: list
    names: dict
    original: list
    """The original's answers, decoded as the copy's are."""
    original_names: dict

    def agreement(self, images=None):
        counter = AgreementCounter(self.original_names, self.names, threshold=self.threshold)
        for image in range(len(self.answers)) if images is None else images:
            counter.add(str(image), self.original[image], self.answers[image])
        return counter.result()


@dataclass(frozen=True)
class Row:
    model: str
    truth: str
    agreement: Agreement
    few: list[Agreement]
    """On draws of a few images."""
    tensors: str


class Study:
    """One model's copies."""

    def __init__(self, folder, original, export, data, kind):
        self.folder, self.original, self.export, self.kind = folder, original, export, kind
        self.data = datasets.read(datasets.Request(str(data)), Path.cwd(), kind)
        self.val = [each for each in self.data.samples if each.split == "val"]
        self.original_answers = {}

    @functools.cached_property
    def photos(self):
        return [_photo(each) for each in self.val]

    def open(self, file=None, preprocess=()):
        import torch

        from vitcheck.models.loading import open_model

        cpu = torch.device("cpu")
        if file is None:
            return open_model(ModelSpec("original", **self.original), cpu)
        spec = ModelSpec("copy", f"onnx:{file}", preprocess=dict(preprocess), golden_of="original")
        return open_model(spec, cpu, inherited=self.model.recipe)

    @functools.cached_property
    def model(self):
        with self.open() as model:
            return model

    @functools.cached_property
    def feeds(self):
        from vitcheck.models.predictors.framing import batch_of

        train = [each for each in self.data.samples if each.split == "train"]
        chosen = train[:: max(1, len(train) // CALIBRATION_IMAGES)][:CALIBRATION_IMAGES]
        with self.open(self.export) as model:
            inputs = (batch_of([model.predictor.prepare(_photo(each))], model) for each in chosen)
            height, width = model.recipe.shape  # a segmenter takes one tile of a wider photo
            return [{"images": batch[..., :height, :width].numpy()} for batch in inputs]

    def predict(self, predictor):
        import torch

        with torch.no_grad():
            return [predictor.predict([predictor.prepare(photo)])[0] for photo in self.photos]

    def scores(self, answers, names, threshold):
        if self.kind == "classes":
            truth = [int(each.target.classes[0]) for each in self.val]
            return np.array([np.mean(np.equal([a.values.argmax() for a in answers], truth))])
        if self.kind == "masks":
            scorer = MaskScorer({str(k): [k] for k in self.model.predictor.names})
            for sample, answer in zip(self.val, answers, strict=True):
                truth = np.array(Image.open(sample.target.mask), np.int32)
                scorer.add(sample.id, answer, np.where(np.isin(truth, [*names]), truth, -1))
            return np.array([scorer.scores()["head_miou"].value])
        scorer = BoxScorer({name: [k] for k, name in names.items()})
        for sample, photo, answer in zip(self.val, self.photos, answers, strict=True):
            kept = answer.take(answer.confidences >= threshold)
            scorer.add(sample.id, kept, sample.target, photo.pixels.shape[1::-1])
        return np.array([scorer.scores()[name].value for name in ("head_map", "head_f1")])

    def copy(self, name, make=None, **preprocess):
        """`make(source, target)` writes its file. Without that, it is the float export."""
        kept = self.folder / f"{name}.pickle"
        if kept.exists():
            return pickle.loads(kept.read_bytes())
        file = self.folder / f"{name}.onnx" if make else self.export
        if make:
            make(self.export, file)
        with self.open(file, preprocess) as model:
            own = model.predictor
            answers = self.predict(own)
        original = self.model.predictor.decoding_as(own.decoding)
        if own.decoding not in self.original_answers:
            self.original_answers[own.decoding] = self.predict(original)
        wanted = self.original_answers[own.decoding]
        before, after = (self.scores(x, original.names, own.threshold) for x in (wanted, answers))
        loss = float((before - after).max())
        print(f"{self.folder.name}, {name}: {before.round(3)} -> {after.round(3)}", flush=True)
        copy = Copy(
            name, file, preprocess, loss, own.threshold, answers, own.names, wanted, original.names
        )
        kept.write_bytes(pickle.dumps(copy))
        return copy

    def make_copies(self):
        import onnx_copies as make
        from onnxruntime.quantization import QuantType

        def int8(images=CALIBRATION_IMAGES, **options):
            return lambda *files: make.static_int8(self.feeds[:images], **options)(*files)

        careful = {"activation_type": QuantType.QUInt8, "reduce_range": True}
        layers = careful | {"op_types_to_quantize": make.WEIGHTED}
        classes = len(self.copy("float").names)
        spare = [classes] * (self.kind == "masks")  # lightly-train's output for unlabelled pixels
        self.copy("fp16", make.half)
        self.copy("int8, defaults", int8())
        self.copy("int8, per channel", int8(per_channel=True, **careful))
        self.copy("int8 layers, per tensor", int8(**layers))
        self.copy("int8 layers, per channel", int8(per_channel=True, **layers))
        self.copy("int8 layers, one image", int8(1, per_channel=True, **layers))
        self.copy("int8, dynamic", make.dynamic_int8)
        self.copy("BGR", bands=(2, 1, 0))
        self.copy("pixels from -1 to 1", mean=(0.5,) * 3, std=(0.5,) * 3)
        self.copy("classes shifted", make.reordered([*np.roll(range(classes), 1), *spare]))
        if self.kind == "boxes":
            self.copy("ImageNet's normalisation", mean=IMAGENET_MEAN, std=IMAGENET_STD)
            self.copy("bicubic", interpolation="bicubic")
            for factor in (0.9, 0.7, 0.5, 0.3):
                self.copy(f"confidences times {factor}", make.dimmed(factor))
            for step in (0.2, 0.5):
                self.copy(f"confidences in steps of {step}", make.rounded(step))
        else:
            self.copy("pixels from 0 to 1", mean=(0,) * 3, std=(1,) * 3)
        if self.kind != "classes":
            swap = [*range(classes - 2), classes - 1, classes - 2, *spare]
            self.copy("two classes swapped", make.reordered(swap))
        if self.kind != "masks":
            self.copy("squashed", fit="squash", crop_fraction=1.0)
        for least, seed in NOISE_SERIES[: 2 if self.kind == "boxes" else 1]:
            for step in range(20):  # until it is well past the limit
                share = round(least * 1.4**step, 3)
                if self.copy(f"noise of {share}", make.noise(share, seed + step)).loss > 2 * BROKEN:
                    break

    def judge_tensors(self, python):
        """`golden_of` with `tolerance: quantized`, as version 0.2.0 judges it."""
        copies, kept = load(self.folder), self.folder / "tensors.json"
        known = json.loads(kept.read_text()) if kept.exists() else {}
        if not (new := {f"copy{n}": c for n, c in enumerate(copies) if c.name not in known}):
            return
        # That version loads a segmenter without its head, so the float export stands in for it.
        original = {"source": f"onnx:{self.export}"} if self.kind == "masks" else self.original
        models = {"original": original | {"checks": {"health": False}}}
        for name, copy in new.items():
            models[name] = {
                "source": f"onnx:{copy.file}",
                "golden_of": "original",
                "tolerance": "quantized",
                "preprocess": copy.preprocess,
                "checks": {"health": False},
            }
        images = [each.path for each in self.val[:: len(self.val) // TENSOR_IMAGES]]
        suite = {"images": images[:TENSOR_IMAGES], "models": models}
        (self.folder / "suite.yaml").write_text(json.dumps(suite, default=str))
        subprocess.run([python, "-c", _TENSOR_SCRIPT], cwd=self.folder, check=True)
        found = json.loads((self.folder / "statuses.json").read_text())
        for name, copy in new.items():
            known[copy.name] = next(s for s in ("fail", "error", "pass") if [name, s] in found)
        kept.write_text(json.dumps(known, indent=1))


_TENSOR_SCRIPT = """
import json, vitcheck
vitcheck.record("suite.yaml", k="original")
results = vitcheck.run("suite.yaml", k="not original").results
json.dump([[each.model, each.status] for each in results], open("statuses.json", "w"))
"""


def _photo(sample):
    return Photo(sample.path, np.array(Image.open(sample.path).convert("RGB")))


def detector(work, weights, data):
    def export(**options):
        def make(_, target):
            from ultralytics import YOLO

            own = shutil.copyfile(weights, folder / "weights.pt")
            Path(YOLO(own).export(format="onnx", simplify=False, **options)).rename(target)

        return make

    folder = work / weights.stem
    folder.mkdir(parents=True, exist_ok=True)
    study = Study(folder, {"source": f"ultralytics:{weights}"}, folder / "base.onnx", data, "boxes")
    if not study.export.exists():
        export(nms=False)(None, study.export)  # end to end, where the model has such a head
    study.copy("with suppression", export(nms=True))
    return study


def segmenter(work, run, export, data):
    (folder := work / "segmenter").mkdir(parents=True, exist_ok=True)
    return Study(folder, {"source": "lightly:fine-tuned", "checkpoint": run}, export, data, "masks")


def classifier(work, name, data):
    (folder := work / "classifier").mkdir(parents=True, exist_ok=True)
    study = Study(folder, {"source": f"timm:{name}"}, folder / "base.onnx", data, "classes")
    if not study.export.exists():
        import timm
        import torch

        example = torch.zeros(1, 3, *study.model.recipe.shape)
        names = {"input_names": ["images"], "output_names": ["logits"]}
        network = timm.create_model(name, pretrained=True).eval()
        torch.onnx.export(network, (example,), study.export, dynamo=False, **names)
    return study


def load(folder):
    return [pickle.loads(file.read_bytes()) for file in sorted(folder.glob("*.pickle"))]


def rows_of(folder):
    tensors = json.loads(file.read_text()) if (file := folder / "tensors.json").exists() else {}
    for copy in sorted(load(folder), key=lambda copy: copy.loss):
        random, count = np.random.default_rng(0), len(copy.answers)
        few = [copy.agreement(random.choice(count, FEW_IMAGES, False)) for _ in range(DRAWS)]
        truth = "sound" if copy.loss < SOUND else "broken" if copy.loss > BROKEN else "between"
        row = Row(folder.name, truth, copy.agreement(), few, tensors.get(copy.name, "-"))
        verdicts = f"{status_of(row.agreement):6}tensors: {row.tensors}"
        print(f"{row.model:11}{copy.name:29}{copy.loss:7.4f}  {row.agreement.score}  {verdicts}")
        yield row


def fitted(rows):
    """The closest limits that make no mistake on these copies."""
    passes = max(row.agreement.score.low for row in rows if row.truth == "broken") + 1e-9
    fails = min(row.agreement.score.high for row in rows if row.truth == "sound")
    return Limits(passes, min(fails, passes))


def tally(title, rows, statuses):
    counts = Counter((row.truth, status) for row in rows for status in statuses(row))
    cells = (
        f"{truth} " + "/".join(str(counts[truth, each]) for each in ("pass", "error", "fail"))
        for truth in ("sound", "between", "broken")
    )
    print(f"{title:40}", *(f"{cell:20}" for cell in cells))


def under(limits):
    return lambda row: [status_of(row.agreement, limits)]


def report(work):
    rows = [row for folder in sorted(work.iterdir()) for row in rows_of(folder)]
    print(f"\n{len(rows)} copies, as pass/error/fail")
    tally("agreement", rows, under(LIMITS))
    tally(f"on {FEW_IMAGES} images", rows, lambda row: map(status_of, row.few))
    for limit in LIMITS:
        tally(f"one limit of {limit}", rows, under(Limits(limit, limit)))
    tally("tensor error", rows, lambda row: [row.tensors])
    for model in dict.fromkeys(row.model for row in rows):
        own = [row for row in rows if row.model == model]
        tally(model, own, under(LIMITS))
        tally("  tensor error", own, lambda row: [row.tensors])
        if len(own) < len(rows):
            limits = fitted([row for row in rows if row.model != model])
            title = f"  fitted on the others: {limits.passes:.3f}, {limits.fails:.3f}"
            tally(title, own, under(limits))


def status_of(agreement, limits=LIMITS):
    return status(agreement.score, agreement.found, limits)


def main():
    def path(text):
        return Path(text).resolve()

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=path)
    parser.add_argument("--detectors", type=path, nargs="+", default=[])
    parser.add_argument("--segmenter", type=path, nargs=2)
    parser.add_argument("--classifier")
    parser.add_argument("--tensor-python")
    for name in ("--boxes", "--masks", "--photos"):
        parser.add_argument(name, type=path)
    args = parser.parse_args()
    studies = [detector(args.work, weights, args.boxes) for weights in args.detectors]
    if args.segmenter:
        studies.append(segmenter(args.work, *args.segmenter, args.masks))
    if args.classifier:
        studies.append(classifier(args.work, args.classifier, args.photos))
    while studies:
        study = studies.pop(0)
        study.make_copies()
        if args.tensor_python:
            study.judge_tensors(args.tensor_python)
    if not (args.detectors or args.segmenter or args.classifier):
        report(args.work)


if __name__ == "__main__":
    main()
