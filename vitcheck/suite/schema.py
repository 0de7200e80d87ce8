"""The keys of a suite file."""

from __future__ import annotations

import re
from typing import Annotated, Any, TypeVar

from pydantic import (
    BeforeValidator,
    Field,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_core import ErrorDetails

from vitcheck.errors import UsageError, suggest
from vitcheck.spec import DEFAULT_PROMPT, Shape, Tolerance
from vitcheck.spec.options import Images, Options, Text
from vitcheck.spec.recipe import MAX_SIZE, MIN_SIZE, Interpolation, ResizeMode, parse_size
from vitcheck.spec.registry import SOURCES
from vitcheck.suite.document import Key, SuiteDocument

T = TypeVar("T", bound=Options)
_ONE_OR_THREE = "give one number, or three in brackets, such as [0.485, 0.456, 0.406]"


def _per_channel(value: Any) -> Any:
    if isinstance(value, str) and re.search("[, ]", value):
        raise ValueError(_ONE_OR_THREE)
    return value if isinstance(value, list | tuple) else [value]


def _mapping(kind: Any) -> BeforeValidator:
    """A mapping whose lines are all commented out reads as null, and means an empty one."""
    return BeforeValidator(lambda value: {} if value is None else value, kind | None)


def _by_name(value: Any) -> Any:
    names_only = isinstance(value, list) and all(isinstance(name, str) for name in value)
    return dict.fromkeys(value) if names_only else value


def _labels(value: Any) -> Any:
    """As a plain union, one mistake would be reported once for each of its two forms."""
    return TypeAdapter(Text if isinstance(value, str) else list[Text]).validate_python(value)


_PerChannel = BeforeValidator(_per_channel, json_schema_input_type=float | list[float])
_Band = Annotated[int, Field(ge=0)]
_Positive = Annotated[float, Field(gt=0)]
_Side = Annotated[int, Field(ge=MIN_SIZE, le=MAX_SIZE)]
_WrittenSize = _Side | tuple[_Side, _Side] | Annotated[str, Field(pattern=r"^\d+ *[xX] *\d+$")]
Size = Annotated[Shape, BeforeValidator(parse_size, json_schema_input_type=_WrittenSize)]
_LabelsOrFile = Annotated[
    list[Text] | Text, PlainValidator(_labels, json_schema_input_type=list[Text] | Text)
]
Checks = Annotated[dict[str, Any], BeforeValidator(_by_name)]


class Preprocess(Options):
    fit: ResizeMode | None = None
    """`crop` keeps the shape and cuts out the centre; `squash` stretches the whole image to fit."""
    crop_fraction: Annotated[float, Field(ge=0.25, le=1)] | None = None
    """The share of the resized side that is kept."""
    interpolation: Interpolation | None = None
    max_value: _Positive | None = None
    """The stored value that means white, such as 4095 for 12-bit data in a 16-bit file."""
    bands: Annotated[tuple[_Band, ...], Field(min_length=1, max_length=1024)] | None = None
    """The file's bands that the model sees, counted from 0."""
    mean: Annotated[tuple[float, ...], _PerChannel] | None = None
    """Subtracted from pixels in 0 to 1."""
    std: Annotated[tuple[_Positive, ...], _PerChannel] | None = None

    @field_validator("mean", "std")
    @classmethod
    def _one_for_each(cls, values: tuple[float, ...] | None, info: ValidationInfo) -> Any:
        bands = info.data.get("bands")
        count = len(bands or "RGB")
        if values is None or len(values) == count or "bands" not in info.data:
            return values
        if len(values) != 1:
            raise ValueError(
                f"give one number, or one for each of the {count} bands"
                if bands
                else f"{_ONE_OR_THREE}; another number of channels needs `bands`"
            )
        return values * count


class ModelEntry(Options):
    source: Text
    """A prefix such as `hf:`, `timm:`, `lightly:`, `ultralytics:` or `onnx:`, then the model."""
    revision: Text | None = None
    """A hub commit, tag or branch, for `hf:` and `timm:`."""
    weights: Text | None = None
    """The name of `torchvision:` weights, such as IMAGENET1K_V1."""
    args: Annotated[dict[str, Any], _mapping(dict[str, Any])] = Field(default_factory=dict)
    """Passed to the architecture or factory."""
    checkpoint: Text | None = None
    """Your weights: a file, or a training run's folder."""
    checkpoint_key: Text | None = None
    """Which part of the checkpoint to load, where several fit."""
    adapter: Text | None = None
    """A PEFT adapter's folder, such as LoRA, applied over the source's or checkpoint's weights."""
    labels: _LabelsOrFile | None = None
    """Its head's classes in order, or CLIP's or SigLIP's: a list, or a file with one a line."""
    prompt: Text = DEFAULT_PROMPT
    """The sentence that a label is put into, at `{}`."""
    size: Size | None = None
    images: Images | None = None
    preprocess: Annotated[Preprocess, _mapping(Preprocess)] = Field(default_factory=Preprocess)
    checks: Checks | None = None
    """Merged over the suite's, by name; false removes one."""
    optional: bool = False
    """Skip the model while its weights are out of reach, and its goldens until it has some."""
    reference: bool = False
    """It only serves as a teacher: it is not checked, and its outputs are cached."""
    golden_of: Text | None = None
    """Hold this model to another model's goldens."""
    started_from: Text | None = None
    """A reference model with this one's starting weights. Scoring clearly below it is a failure."""
    tolerance: Tolerance = "exact"
    """How much change from the goldens is intended."""

    @field_validator("prompt")
    @classmethod
    def _has_place(cls, prompt: str) -> str:
        if "{}" not in prompt:
            raise ValueError(f"write {{}} where the label goes, as in {DEFAULT_PROMPT!r}")
        return prompt

    @field_validator("source")
    @classmethod
    def _known_source(cls, source: str) -> str:
        prefix, colon, target = source.partition(":")
        if not colon or not target or target != target.strip():
            raise ValueError("write a prefix and a name, such as hf:facebook/dinov2-small")
        try:
            SOURCES.locate(prefix)
        except UsageError as error:
            raise ValueError(str(error)) from error
        if prefix == "python" and not (":" in target and target.rpartition(":")[2].isidentifier()):
            raise ValueError("write python:<module or file.py>:<factory>")
        return source


class SuiteSchema(Options):
    """A vitcheck suite."""

    name: Text | None = None
    """By default the file's stem."""
    golden: Text | None = None
    """By default ../golden/<name> from a folder called suites, else golden/<name>."""
    size: Size | None = None
    """A side, or [height, width], rounded down to a multiple of a model's patch size."""
    images: Images | None = None
    checks: Checks | None = None
    """Left out: health, and every golden check that a model supports."""
    models: Annotated[dict[Text, ModelEntry], Field(min_length=1)]


def validate(schema: type[T], data: Any, document: SuiteDocument, *keys: Key) -> T | None:
    """`data` as `schema`, or None after complaining. It was merged from the mappings at `keys`."""
    try:
        return schema.model_validate(data)
    except ValidationError as failure:
        for error in failure.errors():
            for inner, problem in _problems(error).items():
                document.complain((*document.owner(keys, *inner[:1]), *inner), problem)
        return None


def _problems(error: ErrorDetails) -> dict[Key, str]:
    """One of pydantic's errors in a suite's words."""
    inner = tuple(part for part in error["loc"] if part != "[key]")
    got, details, problem = error["input"], error.get("ctx", {}), error["msg"]
    match error["type"]:
        case "unknown_keys":
            return {(*inner, key): problem for key, problem in details["problems"].items()}
        case "value_error":
            problem = str(details["error"])
        case "missing":
            problem = "this key is required"
        case "too_short":
            problem = "this needs at least one entry"
        case "model_type" | "dict_type":
            problem = "expected a mapping of keys to values (`key: value`, with the space)"
        case _ if got is None or got == "":
            problem = "this needs a value"
        case "literal_error":
            choices = re.findall(r"'([^']*)'", details["expected"])
            problem = f"unknown value {str(got)[:80]!r}. {suggest(str(got), choices)}"
        case _:
            problem = problem[0].lower() + problem[1:]
            if isinstance(got, str | int | float):
                problem += f" (got {str(got)[:80]!r})"
    return {inner: problem}
