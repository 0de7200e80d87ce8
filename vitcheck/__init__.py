"""vitcheck: the pytest of vision-model quality. This is the whole API; see docs/python.md.

Names load at first use, because pytest imports this package in every project that has it.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vitcheck.api import record as record
    from vitcheck.api import run as run
    from vitcheck.checks.base.check import Batch as Batch
    from vitcheck.checks.base.check import Check as Check
    from vitcheck.checks.base.golden import GoldenCheck as GoldenCheck
    from vitcheck.commands.audit import audit as audit
    from vitcheck.commands.grade.compare import compare as compare
    from vitcheck.commands.grade.grade import grade as grade
    from vitcheck.commands.grade.sweep import sweep as sweep
    from vitcheck.commands.training.evaluator import Evaluator as Evaluator
    from vitcheck.data.images import View as View
    from vitcheck.errors import SuiteError as SuiteError
    from vitcheck.errors import VitcheckError as VitcheckError
    from vitcheck.models.network import Network as Network
    from vitcheck.results import Interrupted as Interrupted
    from vitcheck.results import Report as Report
    from vitcheck.results import Result as Result
    from vitcheck.scoring.metric import Metric as Metric
    from vitcheck.spec import ModelSpec as ModelSpec
    from vitcheck.spec import Recipe as Recipe
    from vitcheck.spec import Suite as Suite
    from vitcheck.spec.options import Options as Options
    from vitcheck.suite import load_suite as load_suite
    from vitcheck.suite import make_suite as make_suite
    from vitcheck.tasks.base.task import RatchetCheck as RatchetCheck
    from vitcheck.tasks.base.task import Task as Task

_HOMES = {
    "api": ("run", "record"),
    "commands.audit": ("audit",),
    "commands.grade.grade": ("grade",),
    "commands.training.evaluator": ("Evaluator",),
    "commands.grade.compare": ("compare",),
    "commands.grade.sweep": ("sweep",),
    "suite": ("load_suite", "make_suite"),
    "results": ("Report", "Result", "Interrupted"),
    "errors": ("VitcheckError", "SuiteError"),
    "spec": ("Suite", "ModelSpec", "Recipe"),
    "checks.base.check": ("Check", "Batch"),
    "checks.base.golden": ("GoldenCheck",),
    "tasks.base.task": ("Task", "RatchetCheck"),
    "scoring.metric": ("Metric",),
    "spec.options": ("Options",),
    "data.images": ("View",),
    "models.network": ("Network",),
}
__all__ = [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("vitcheck")
    if name in ("reports", "results", "lazy", "lightning"):
        return importlib.import_module(f"vitcheck.{name}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"vitcheck.{home}"), name)
    raise AttributeError(f"module 'vitcheck' has no attribute {name!r}")
