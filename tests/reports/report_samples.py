"""Made-up results for the tests of the reports."""

import io

import numpy as np
from PIL import Image

from vitcheck.results import (
    Evidence,
    LayerDeviation,
    ModelInfo,
    Panel,
    PatchDeviation,
    PatchMap,
    Prediction,
    Report,
    Result,
)

CAUSES = (
    "Input and blocks 0-5 match the golden; the change begins in block 6.",
    "The weights changed.",
)
AWKWARD = (
    "<script>alert(1)</script>",
    "[bold]x[/bold]",
    "a|b & c",
    "`tick` *s* _u_",
    ":smile:",
    "</script><!--",
    "\"q\" 'r' \\",
)
CONTROLS = "bell\x07\x1b[31m\x00\r\nend"
CONTROLS_SPELLED = r"bell\x07\x1b[31m\x00\r\nend"


def result(model="student", check="features", image="cat", status="pass", **fields):
    fields = {"suite": "demo", "kind": "golden", **fields}
    return Result(model=model, check=check, image=image, status=status, **fields)


def report(*results, **fields):
    return Report(results=results, **{"invocations": {"demo": ("suites/demo.yaml",)}, **fields})


def picture(seed=0, side=16):
    rgb = np.random.default_rng(seed).integers(0, 256, (side, side, 3), dtype=np.uint8)
    return PatchMap(rows=side, columns=side, rgb=rgb.tobytes())


def depth(begins=6, blocks=12):
    errors = [1e-7 if block < begins else 0.02 * (block - begins + 1) for block in range(blocks)]
    return (
        LayerDeviation(name="input", error=0),
        LayerDeviation(name="embedding", error=0),
        *(LayerDeviation(name=f"block {block}", error=error) for block, error in enumerate(errors)),
        LayerDeviation(name="features", error=0.23),
    )


def top(*labels):
    return tuple(
        Prediction(index=sum(label.encode()), label=label, probability=0.6 / 2**place)
        for place, label in enumerate(labels)
    )


def failure(model="student", image="cat", error=0.23, check="features", seed=0, **fields):
    evidence = Evidence(
        golden=picture(seed),
        new=picture(seed + 1),
        difference=picture(seed + 2),
        depth=depth(),
        begins="block 6",
        worst_patches=(
            PatchDeviation(row=3, column=4, error=0.9),
            PatchDeviation(row=0, column=15, error=0.5),
        ),
    )
    fields = {
        "metrics": {"error": error},
        "thresholds": {"max_error": 0.001},
        "finding": f"relative error {error}, limit 0.001",
        "causes": CAUSES,
        "conditions": "same pixels, fp32",
        "conditions_meaning": "the input is identical to the golden's; the model ran in fp32",
        "evidence": evidence,
        **fields,
    }
    return result(model, check, image, "fail", **fields)


def topk_failure(model="classifier", image="cat", label="lynx"):
    return result(
        model,
        "topk",
        image,
        "fail",
        metrics={"probability_change": 0.3},
        thresholds={"max_probability_change": 0.001},
        finding="a probability moved by 0.3, limit 0.001",
        predictions=top(label, "tabby", "tiger cat"),
        evidence=Evidence(golden_predictions=top("tabby", "tiger cat", "Egyptian cat")),
    )


def panel(model="student", image="cat", side=16, k=48, seed=0, suite="demo"):
    """The left and right halves of the grid point opposite ways on the first axis."""
    rng = np.random.default_rng(seed)
    components = rng.integers(-127, 128, (side, side, k), dtype=np.int8)
    components[:, :, 0] = np.where(np.arange(side) < side // 2, 127, -127)
    noise = Image.fromarray(rng.integers(0, 256, (56, 56, 3), dtype=np.uint8))
    jpeg = io.BytesIO()
    noise.resize((224, 224), Image.Resampling.BICUBIC).save(jpeg, "JPEG", quality=55)
    return Panel(
        suite=suite,
        model=model,
        image=image,
        jpeg=jpeg.getvalue(),
        rows=side,
        columns=side,
        components=components.tobytes(),
        scales=(1.0, *[0.02] * (k - 1)),
    )


def info(name, parameters=22_056_576, notes=(), suite="demo"):
    return ModelInfo(
        suite=suite, name=name, source=f"hf:{name}", parameters=parameters, size=224, notes=notes
    )


def mixed():
    """A run with every status."""
    images = ("cat", "dog", "rocket")
    same = {"conditions": "same pixels, fp32", "metrics": {"error": 1e-6}}
    return report(
        *(result("base", "features", i, thresholds={"max_error": 0.001}, **same) for i in images),
        result("base", "health", None, kind="absolute", finding="effective rank 103"),
        *(failure(image=image, error=(i + 1) / 10) for i, image in enumerate(images)),
        topk_failure(),
        *(result("fresh", "pca", i, "missing", finding="There is no golden yet.") for i in images),
        result("classifier", "topk", "dog", "stale", finding="The image changed."),
        *(result("broken", "pca", i, "error", finding="model.pt is cut short.") for i in images),
        *(
            result(model, "pca", image, "skip", finding="The hub is out of reach. Set HF_TOKEN.")
            for model in ("giant", "huge")
            for image in images
        ),
        models=(info("base"), info("student", 5_500_000, ("Preprocessing was assumed.",))),
        panels=tuple(panel(model, image) for model in ("base", "student") for image in images),
        environment={"torch": "2.14.1", "device": "cpu"},
        notes=("2 goldens are unused.",),
        seconds=3.21,
    )


def named(name):
    """A run in which `name` is the suite, a model, an image, a label and part of each message."""
    return report(
        failure(name, name, suite=name, causes=(f"cause {name}",), finding=f"finding {name}"),
        topk_failure(label=name).model_copy(update={"suite": name}),
        models=(info(name, notes=(f"note {name}",), suite=name),),
        panels=(panel(name, name, suite=name),),
        invocations={name: ("suites/demo.yaml",)},
        environment={name: name},
    )
