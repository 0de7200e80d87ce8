"""A simulated accelerator: its tensors are computed on the CPU, but kept apart as on a GPU."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

READS = {"item", "tolist", "cpu", "nonzero", "__bool__", "__int__", "__float__", "__index__"}
ACROSS_DEVICES = {"copy_", "_has_compatible_shallow_copy_type", "expand_as", "view_as"}
NOT_ON_MPS = {"linalg_eigh", "linalg_eigvalsh", "linalg_qr", "linalg_pinv", "linalg_svd"}


def is_there(tensor):
    """The mark is on the storage, which views and parameters share."""
    return getattr(tensor.untyped_storage(), "on_second_device", False)


def tensors_in(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


class SecondDevice(TorchFunctionMode):
    """Refuses operands on two devices, and NumPy's access. As `mps` it also refuses fp64."""

    def __init__(self, kind):
        super().__init__()
        self.device = torch.device(kind)
        self.reads = 0
        """How often the host has waited for a value."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if name == "__get__" and func.__self__.__name__ == "device" and is_there(args[0]):
            return self.device
        if name in ("__get__", "__set__", "_parse_to", "device", "untyped_storage"):
            return func(*args, **kwargs)
        given = tensors_in(args, kwargs)
        there = any(map(is_there, given))
        self.reads += there and name in READS
        if name in ("to", "cpu"):
            return self._moved(*args, **kwargs) if name == "to" else self._moved(args[0], "cpu")
        if there:
            self._verify(name, args, given)
        if kwargs.get("device") is not None:
            there = torch.device(kwargs["device"]).type == self.device.type
            kwargs["device"] = "cpu" if there else kwargs["device"]
        result = func(*args, **kwargs)
        if name in ACROSS_DEVICES or not there:
            return result
        return self._placed(result)

    def _verify(self, name, args, given):
        if name in ("numpy", "__array__"):
            raise TypeError(f"can't convert a {self.device} tensor to numpy")
        if self.device.type == "mps" and name in NOT_ON_MPS:
            raise NotImplementedError(f"{name} is not implemented for mps")
        if name in ("__getitem__", "__setitem__"):  # indices may be on the CPU
            index = tensors_in(args[1])
            given = [args[0], *tensors_in(args[2:])] if index else []
        if name not in ACROSS_DEVICES and any(each.ndim and not is_there(each) for each in given):
            raise RuntimeError(f"{name} found tensors on two devices, {self.device} and cpu")

    def _moved(self, tensor, *args, copy=False, **kwargs):
        device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        like = tensors_in(args)
        there = is_there([*like, tensor][0]) if like or not device else device.type != "cpu"
        moved = tensor.to(dtype or tensor.dtype, copy=copy or there != is_there(tensor))
        return self._placed(moved) if there else moved

    def _placed(self, result):
        for tensor in tensors_in(result):
            if self.device.type == "mps" and tensor.dtype == torch.float64:
                raise TypeError("mps does not support float64")
            tensor.untyped_storage().on_second_device = True
        return result
