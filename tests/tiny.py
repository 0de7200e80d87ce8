"""A small seeded vision transformer that follows the `python:` contract, with faults to plant."""

import torch
from torch import nn

LABELS = ["tabby, tabby cat", "Samoyed", "espresso", "missile", "tripod", "stole", "kite", "ant"]
PASSES = []
"""The batch size of every forward pass, for tests that count them."""


class Block(nn.Module):
    def __init__(self, width, eps):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width, eps), nn.LayerNorm(width, eps)
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, x):
        q, k, v = self.qkv(self.norm1(x)).unflatten(2, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.proj(
            nn.functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        )
        return x + self.mlp(self.norm2(x))


class Tiny(nn.Module):
    labels = LABELS

    def __init__(self, width, patch, head, grid, eps):
        super().__init__()
        self.patch_size, self.grid = patch, grid
        self.embed = nn.Conv2d(3, width, patch, patch)
        self.cls_token = nn.Parameter(0.1 * torch.randn(1, 1, width))
        self.pos_embed = nn.Parameter(0.3 * torch.randn(1, width, 8, 8))
        self.blocks = nn.ModuleList(Block(width, eps) for _ in range(4))
        self.norm = nn.LayerNorm(width, eps)
        self.head = nn.Linear(width, len(LABELS)) if head else None

    def forward(self, images):
        if not torch.compiler.is_compiling():
            PASSES.append(len(images))
        x = self.embed(images)
        shape = x.shape[2:]
        x = x + nn.functional.interpolate(self.pos_embed, shape, mode="bicubic")
        x = torch.cat([self.cls_token.expand(x.shape[0], -1, -1), x.flatten(2).transpose(1, 2)], 1)
        for block in self.blocks:
            x = block(x)
        x = self.norm(x)
        out = {"cls_token": x[:, 0]}
        if self.grid:
            out["features"] = x[:, 1:].transpose(1, 2).unflatten(2, shape)
        if self.head is not None:
            out["logits"] = self.head(x[:, 0])
        return out


def build(seed=0, width=48, patch=8, head=True, grid=True, eps=1e-6, fault=None, block=2):
    """`fault` is "nudge" or "nan" (a weight of `block`), or "skip" (that block is left out)."""
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(seed)
        model = Tiny(width, patch, head, grid, eps)
        if fault == "nudge":
            model.blocks[block].proj.weight.mul_(1.2)
        elif fault == "nan":
            model.blocks[block].proj.weight[0, 0] = torch.nan
        elif fault == "skip":
            del model.blocks[block]
    return model
