"""`exported:<file.pt2>`: a `torch.export` program with the `python:` contract's outputs."""

import torch

from vitcheck import Network


def load(spec):
    return Network(torch.export.load(spec.base / spec.target).module())
