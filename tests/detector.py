"""A small seeded detector with a depth head, in the forms that real ones return, with faults."""

import torch
from torch import nn

SOURCE = f"python:{__file__}:build"


class Detector(nn.Module):
    def __init__(self, form, edit):
        super().__init__()
        self.form, self.edit = form, edit
        self.backbone = nn.Sequential(nn.Conv2d(3, 16, 8, 8), nn.Tanh())
        self.neck = nn.Conv2d(16, 16, 3, padding=1)
        self.box_head, self.class_head = nn.Conv2d(16, 4, 1), nn.Conv2d(16, 3, 1)
        self.depth_head = nn.Conv2d(16, 1, 1)

    def forward(self, images):
        features = self.backbone(images)
        hidden = 4 * self.neck(features)
        boxes = 640 * self.box_head(hidden).sigmoid().flatten(2)
        scores = (self.class_head(hidden) - 2).sigmoid().flatten(2)
        if self.form == "anchors":  # as a YOLO: one bare tensor, pixels above scores
            return torch.cat([boxes, scores / 100], 1)
        if self.form == "depth":
            depth = self.depth_head(hidden)[:, 0]
            return {"features": features, "depth": depth.flip(1) if self.edit == "flip" else depth}
        found = [self.detections(*own) for own in zip(boxes.mT, scores.mT, strict=True)]
        if self.form == "lists":  # as torchvision
            return found
        if self.form == "joined":  # all the images' rows in one table
            return {"features": features, "boxes": torch.cat([own["boxes"] for own in found])}
        return {"features": features} | {key: [own[key] for own in found] for key in found[0]}

    def detections(self, boxes, scores):
        best, labels = scores.max(1)
        order = best.argsort(descending=True)[: 6 + int(best.argmax()) % 5]
        order = {"reverse": order.flip(0), "drop": order[1:]}.get(self.edit, order)
        return {"boxes": boxes[order], "scores": best[order], "labels": labels[order]}


def build(form="named", edit=None, scaled=None, by=0.0):
    """`scaled` names a layer whose weights are multiplied `by`."""
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        model = Detector(form, edit)
        if scaled:
            model.get_submodule(scaled).weight.mul_(by)
    return model


def alone(checks):
    """A model's `checks` that leave only `outputs` of a suite's."""
    return dict.fromkeys(checks, False) | {"outputs": {}}
