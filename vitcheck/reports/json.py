"""The JSON report: the contract for outside scripts, and what `vitcheck merge` reads back."""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from vitcheck.errors import UsageError
from vitcheck.reports.summary import caveats, coverage, verdict
from vitcheck.results import Report
from vitcheck.scoring import metric

SCHEMA = 1


def render(report: Report) -> str:
    fields = report.model_dump(mode="json")
    for result in fields["results"]:
        if not result["predictions"]:
            del result["predictions"]
    fields["ranking"] = _ranking(report)
    checked = coverage(report)
    summary = {
        **report.counts,
        "total": len(report.results),
        "exit_code": report.exit_code,
        "ok": report.ok,
        "seconds": report.seconds,
        "verdict": verdict(report),
        "caveats": caveats(report),
        "models": len(checked),
        "models_checked": sum(checked.values()),
        "deselected": sum(report.deselected.values()),
    }
    return encode({"summary": summary, "environment": report.environment, **fields})


def _ranking(report: Report) -> list[dict[str, Any]]:
    """The students' places, with the scores that rank under their checks' names."""
    keys = dict.fromkeys(key for card in report.ranking for key in card.scores)
    columns = {f"{m.check}.{m.name}": m.key for m in map(metric.of_score, keys) if m.ranks}
    return [
        {
            "name": card.model,
            "scores": {
                column: card.scores[key].value if key in card.scores else None
                for column, key in columns.items()
            },
            "passed": card.passed,
            "place": card.place,
            "tied": card.tied,
        }
        for card in report.ranking
    ]


def _with_ranking(document: dict[str, Any]) -> list[dict[str, Any]]:
    """The cards. Earlier releases kept places, and some scores, in `ranking` alone."""
    cards = {card["model"]: card for card in document.get("scorecard", ())}
    for rank in document.get("ranking", ()):
        verdict = "pass" if rank["passed"] else "fail"
        card = cards.setdefault(rank["name"], {"model": rank["name"], "verdict": verdict})
        card |= {"place": rank["place"], "tied": rank.get("tied", False)}
        for column, value in rank["scores"].items():
            check, _, name = column.rpartition(".")
            declared = metric.of_check(check).get(name)
            if value is not None:
                key = declared.key if declared else column
                card.setdefault("scores", {}).setdefault(key, {"value": value})
    return list(cards.values())


def encode(fields: dict[str, Any]) -> str:
    document = {"schema": SCHEMA, **fields}
    return json.dumps(_finite(document), indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def read(path: Path) -> Report:
    """The report that `render` wrote to `path`."""
    try:
        document = json.loads(path.read_bytes(), object_hook=_restore_not_finite)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not JSON: {error}.") from error
    schema = document.get("schema") if isinstance(document, dict) else None
    if type(schema) is int and schema > SCHEMA:
        raise UsageError(
            f"{path} has schema {schema}, and this vitcheck reads {SCHEMA}. Upgrade vitcheck."
        )
    if type(schema) is not int or schema != SCHEMA or "results" not in document:
        raise UsageError(f"{path} is not a report that `vitcheck run --json` wrote.")
    try:
        cards = {"scorecard": _with_ranking(document)}
        return Report.model_validate_json(json.dumps(document | cards))
    except (KeyError, TypeError, AttributeError) as error:
        raise UsageError(f"{path} is a damaged report: its ranking is incomplete.") from error
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(str(part) for part in first["loc"])
        raise UsageError(f"{path} is a damaged report: {where}: {first['msg']}.") from error


def _finite(value: Any) -> Any:
    """Put null for NaN and infinity, which strict JSON readers refuse."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _restore_not_finite(fields: dict[str, Any]) -> dict[str, Any]:
    """Undo `_finite` in the fields whose type has no room for None."""
    if "label" in fields and fields.get("probability", 0) is None:
        fields["probability"] = math.nan
    if "row" in fields and fields.get("error", 0) is None:
        fields["error"] = math.inf
    if isinstance(scales := fields.get("scales"), list):
        fields["scales"] = [math.nan if scale is None else scale for scale in scales]
    if isinstance(limits := fields.get("thresholds"), dict):
        for name, limit in limits.items():
            if limit is None:
                limits[name] = -math.inf if name.startswith("min_") else math.inf
    return fields
