"""`exported:<file.pt2>`: a `torch.export` program with the `python:` contract's outputs."""

import torch

from vitcheck import Network


class Exported(torch.nn.Module):
    def __init__(self, program):
        super().__init__()
        self.graph = program.module()

    def train(self, mode=True):
        return self  # its mode was fixed when it was exported, and the graph refuses a change

    def forward(self, images):
        return self.graph(images)


def load(spec):
    return Network(Exported(torch.export.load(spec.base / spec.target)))
