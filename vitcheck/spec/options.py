"""The building blocks of the suite schema, which checks use for their own options too."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

from vitcheck.errors import suggest


class Options(BaseModel):
    """A mapping in a suite. An unknown key is an error that names the nearest valid one."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @classmethod
    def unknown_keys(cls, data: Mapping[Any, Any]) -> dict[str, str]:
        """What to say of each key that is not one of the options."""
        return {
            str(key): f"unknown key. {suggest(str(key), cls.model_fields)}"
            for key in data
            if key not in cls.model_fields
        }

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if isinstance(data, dict) and (unknown := cls.unknown_keys(data)):
            raise PydanticCustomError("unknown_keys", "{problems}", {"problems": unknown})
        return data

    def limits(self) -> dict[str, float]:
        """The `min_` and `max_` options that have a value."""
        return {k: v for k, v in self if k.startswith(("min_", "max_")) and v is not None}

    def floors(self) -> dict[str, float]:
        """The stated limits that hold a score to a fixed level: those without a default."""
        fields = type(self).model_fields
        return {k: v for k, v in self.limits().items() if fields[k].default is None}


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _printable(text: str) -> str:
    r"""In double quotes, YAML reads a tab and a line end into `C:\temp\new`."""
    if re.search(r"[\x00-\x1f\x85\u2028\u2029]", text):
        raise ValueError(f"{text[:80]!r} holds a control character. {WINDOWS_PATH}")
    return text


WINDOWS_PATH = "Put a Windows path in single quotes, or use forward slashes"

Text = Annotated[str, Field(min_length=1, max_length=4096), AfterValidator(_printable)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Amount = Annotated[float, Field(ge=0)]
Labels = Annotated[list[Text], BeforeValidator(_listed, json_schema_input_type=str | list[str])]


class ImageEntry(Options):
    path: Text
    """A file, a glob, a folder, or `sample:<name>` for a photo that scikit-image ships."""
    id: Text | None = None
    """The image's name in reports and goldens; by default the file's stem."""
    expect: Labels = Field(default_factory=list)
    """The label, or any of several, that a classifier must have in its top k."""
    mask: Text | None = None
    """An image of the same shape that is black on the background and not on the object."""
    scored: bool = False
    """`path` is a data set: take the images that a labelled check with the options below scores."""
    label: Text | None = None
    by: Text | None = None
    max_images: Annotated[int, Field(ge=2)] | None = None
    skip_unreadable: bool = False

    @model_validator(mode="after")
    def _of_a_data_set(self) -> Self:
        if (self.label or self.by or self.max_images or self.skip_unreadable) and not self.scored:
            raise ValueError("label, by, max_images and skip_unreadable need `scored: true`")
        return self


def _entries(value: Any) -> Any:
    for item in _listed(value):
        if isinstance(item, dict) and "sample" in item:
            raise ValueError(f"write sample:{item['sample']}, with no space after the colon")
    return [item if isinstance(item, dict | list) else {"path": item} for item in _listed(value)]


Images = Annotated[
    list[ImageEntry],
    BeforeValidator(_entries, json_schema_input_type=str | list[str | ImageEntry]),
    Field(min_length=1),
]
