"""What a change is, and the ways of planting one without touching the original model."""

from __future__ import annotations

import copy
import functools
import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from vitcheck.inference import devices
from vitcheck.models import anatomy
from vitcheck.models.model import Model
from vitcheck.models.network import Raw

T = TypeVar("T")
Function = Callable[..., Any]


class NotApplicableError(Exception):
    """The model lacks what the change would alter."""


def need(found: T | None, what: str) -> T:
    if not found:
        raise NotApplicableError(f"it has no {what}")
    return found


@dataclass(frozen=True)
class ChangedModel:
    """A changed model, and how it is to be run."""

    model: Model
    batch_size: int | None = None
    backwards: bool = False
    """The model sees each batch in reverse order."""
    around: Callable[[], AbstractContextManager[object]] = nullcontext


class _Intercept(TorchFunctionMode):
    """Replaces torch functions, so that a layer is found whether it is a module or a bare call."""

    def __init__(self, substitutes: Mapping[Function, Function]) -> None:
        self.substitutes = substitutes
        self.called: set[Function] = set()

    def __torch_function__(
        self, func: Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self.called.add(func)
        return self.substitutes.get(func, func)(*args, **(kwargs or {}))


@dataclass(frozen=True)
class ForwardPassInfo:
    """What one forward pass shows of a model."""

    functions: set[Function]
    outputs: dict[str, torch.Size]
    blocks: dict[int, tuple[torch.Size, torch.Size]]
    """The shapes that go into and come out of each block that ran, by its index."""


class ModelMutator:
    """The unchanged model. Each method gives a changed one."""

    def __init__(self, model: Model) -> None:
        self.model = model

    @functools.cached_property
    def forward_pass(self) -> ForwardPassInfo:
        module, shapes = self.copy(), {}

        def keep_shapes(index: int, _: nn.Module, inputs: Any, output: Any) -> None:
            before, after = anatomy.first_tensor(inputs), anatomy.first_tensor(output)
            if before is not None and after is not None:
                shapes[index] = before.shape, after.shape

        for index, block in enumerate(anatomy.blocks(module)):
            block.register_forward_hook(functools.partial(keep_shapes, index))
        batch, calls = self.model.canary_input(self.model.recipe), _Intercept({})
        with devices.exact(), calls:
            raw = self.model.network.forward(module, batch)
        outputs = {name: value.shape for name, value in raw.items() if isinstance(value, Tensor)}
        return ForwardPassInfo(calls.called, outputs, shapes)

    def copy(self) -> nn.Module:
        """The weights share the original's memory: give one new `data`, never edit it in place."""
        module = self.model.network.module
        shared = {
            id(weight): nn.Parameter(weight.detach(), requires_grad=False)
            for weight in module.parameters()
            if type(weight) is nn.Parameter
        }
        return copy.deepcopy(module, shared)

    def with_module(self, module: nn.Module) -> Model:
        return replace(self.model, network=replace(self.model.network, module=module))

    def with_functions(self, substitutes: Mapping[Function, Function], what: str) -> Model:
        """The model with other functions in place of torch's; it must call one of them."""
        need(self.forward_pass.functions & substitutes.keys(), what)
        forward = self.model.network.forward

        def intercepted(module: nn.Module, batch: Tensor) -> Raw:
            with _Intercept(substitutes):
                return forward(module, batch)

        return self._with_forward(intercepted)

    def with_input(self, alter: Callable[[Tensor], Tensor]) -> Model:
        """`alter` changes the normalised batch, where neither the pixels nor the recipe show it."""
        forward = self.model.network.forward
        return self._with_forward(lambda module, batch: forward(module, alter(batch)))

    def with_outputs(self, alter: Callable[[Raw], Raw]) -> Model:
        """`alter` gives the outputs that replace the model's."""
        forward = self.model.network.forward

        def altered(module: nn.Module, batch: Tensor) -> Raw:
            raw = forward(module, batch)
            return {**raw, **alter(raw)}

        return self._with_forward(altered)

    def _with_forward(self, forward: Callable[[Any, Tensor], Raw]) -> Model:
        return replace(self.model, network=replace(self.model.network, forward=forward))


@dataclass(frozen=True)
class Change:
    name: str
    kind: str
    description: str
    plant: Callable[[ModelMutator], Model | ChangedModel]

    @property
    def harmless(self) -> bool:
        return self.kind == "harmless"


def weights_named(module: nn.Module, pattern: str) -> list[Tensor]:
    """The parameters and buffers whose dotted names match."""
    named = [*module.named_parameters(), *module.named_buffers()]
    return [w for name, w in named if re.search(pattern, name) and w.is_floating_point()]
