"""The model behind the format 1 golden. Its weights come from SHAKE-256, so they never change."""

import hashlib

import torch
from torch import nn

WIDTH = 160  # wide enough that every stored projection is in use


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.mix = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, tokens):
        return tokens + self.mix(self.norm(tokens + tokens.mean(1, keepdim=True))).tanh()


class Frozen(nn.Module):
    patch_size = 4
    labels = ("ant", "bee", "cat", "dog", "eel", "fox")

    def __init__(self):
        super().__init__()
        self.embed = nn.Conv2d(3, WIDTH, 4, 4)
        self.blocks = nn.ModuleList([Block(), Block()])
        self.head = nn.Linear(WIDTH, len(self.labels))

    def forward(self, images):
        grid = self.embed(images)
        tokens = grid.flatten(2).mT
        for block in self.blocks:
            tokens = block(tokens)
        pooled = tokens.mean(1)
        features = tokens.mT.reshape(grid.shape)
        return {"features": features, "cls_token": pooled, "logits": self.head(pooled)}


@torch.no_grad()
def build(scale=1.0):
    model = Frozen()
    for name, weight in model.named_parameters():
        if "norm" not in name:
            stream = bytearray(hashlib.shake_256(name.encode()).digest(weight.numel()))
            weight.copy_(torch.frombuffer(stream, dtype=torch.int8).view(weight.shape) / 1024)
    model.blocks[1].mix.weight *= scale
    return model
