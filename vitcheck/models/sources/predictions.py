"""`predictions:<file>`: a COCO results file, which stands for the detector that wrote it."""

from __future__ import annotations

from typing import Any

import torch
from pydantic import ValidationError

from vitcheck.data.probes import resolve
from vitcheck.errors import ModelError, UnavailableError
from vitcheck.models.network import FileModule, Network, Raw
from vitcheck.models.predictors import results_file
from vitcheck.models.predictors.results import ResultsArgs, ResultsPredictor
from vitcheck.spec import ModelSpec, Recipe


def load(spec: ModelSpec) -> Network:
    path = resolve(spec.target, spec.base)
    if spec.checkpoint:
        raise ModelError("a results file has no weights; put its path in `source:`")
    if not path.exists():
        raise UnavailableError(f"{path} is not there")
    try:
        args = ResultsArgs.model_validate(spec.args)
    except ValidationError as error:
        first = error.errors()[0]
        raise ModelError(f"args: {first['loc'][0]}: {first['msg']}") from error
    results = results_file.read(path)

    def forward(module: Any, images: torch.Tensor) -> Raw:
        raise ModelError(
            f"{path.name} holds predictions, and no model to run. Score it with `compare`, "
            "`grade` or the check `accuracy`"
        )

    return Network(
        FileModule([path]),
        forward,
        recipe=Recipe(),
        tensors=False,
        predictor=lambda model: ResultsPredictor(results, args, model.network.labels or ()),
    )
