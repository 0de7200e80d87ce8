"""Which of a check's limits a suite may change, and to what."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from vitcheck.spec import CheckSpec


def default_of(check: CheckSpec, threshold: str) -> Any:
    """What a suite writes to restore the default: None, unless the schema holds a number."""
    return type(check.options).model_fields[threshold].default


def accepts(check: CheckSpec, threshold: str, value: float | None) -> bool:
    """Whether the suite stays valid with that value, and the check stays of its kind."""
    schema = type(check.options)
    if threshold not in schema.model_fields:
        return False
    given = default_of(check, threshold) if value is None else value
    try:
        options = schema.model_validate(dict(check.options) | {threshold: given})
    except ValidationError:
        return False
    return bool(check.implementation.kind_of(options) == check.kind)


def stated(check: CheckSpec) -> list[str]:
    """The limits that the suite sets, and could leave to their defaults."""
    return [
        name
        for name, value in check.options
        if name.startswith(("min_", "max_"))
        and value != default_of(check, name)
        and accepts(check, name, None)
    ]


def with_defaults(check: CheckSpec) -> CheckSpec:
    restored = {name: default_of(check, name) for name in stated(check)}
    return replace(check, options=check.options.model_copy(update=restored))
