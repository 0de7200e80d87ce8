"""Reading suite files. Nothing here imports torch or a model's code."""

from vitcheck.suite.build import (
    load_suite,
    make_suite,
    model_entry,
    named_checks,
    named_entry,
    named_model,
    named_options,
)
from vitcheck.suite.json_schema_export import json_schema

__all__ = [
    "json_schema",
    "load_suite",
    "make_suite",
    "model_entry",
    "named_checks",
    "named_entry",
    "named_model",
    "named_options",
]
