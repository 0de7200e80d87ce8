"""The JSON Schema of a suite, for editors. It sees a file before its variables are read."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import Field, create_model
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from vitcheck.spec.options import Options
from vitcheck.spec.registry import CHECKS
from vitcheck.suite.schema import ModelEntry, SuiteSchema


def _or_variable(schema: JsonSchemaValue) -> JsonSchemaValue:
    return {"anyOf": [schema, {"type": "string", "pattern": r"\$\{"}]}


class _AsWritten(GenerateJsonSchema):
    """Any value may be a `${VARIABLE}`, and text may look like a number, as `id: 7` does."""

    def int_schema(self, schema: core_schema.IntSchema) -> JsonSchemaValue:
        return _or_variable(super().int_schema(schema))

    def float_schema(self, schema: core_schema.FloatSchema) -> JsonSchemaValue:
        return _or_variable(super().float_schema(schema))

    def bool_schema(self, schema: core_schema.BoolSchema) -> JsonSchemaValue:
        return _or_variable(super().bool_schema(schema))

    def literal_schema(self, schema: core_schema.LiteralSchema) -> JsonSchemaValue:
        return _or_variable(super().literal_schema(schema))

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        text = super().str_schema(schema)
        return text if "pattern" in text else {**text, "type": ["string", "number"]}


def json_schema() -> dict[str, Any]:
    """The JSON Schema of a suite, with the options of every installed check."""
    settings = {name: CHECKS.load(name).Settings for name in CHECKS.targets()}
    fields: dict[str, Any] = {name: (each | bool | None, None) for name, each in settings.items()}
    names = list[Annotated[str, Field(json_schema_extra={"enum": [*settings]})]]
    checks: Any = (create_model("Checks", __base__=Options, **fields) | names | None, None)
    model: Any = create_model("Model", __base__=ModelEntry, checks=checks)
    models = (dict[str, model], Field(min_length=1))
    suite = create_model("Suite", __base__=SuiteSchema, checks=checks, models=models)
    schema = suite.model_json_schema(schema_generator=_AsWritten)
    for each in settings.values():  # a model's check may leave a required option to the suite's
        schema["$defs"].get(each.__name__, {}).pop("required", None)
    return {"$schema": _AsWritten.schema_dialect, **schema}
