"""`mirror`: an image and its mirror image get much the same CLS token."""

from PIL import ImageOps

from vitcheck import Check, Options, View
from vitcheck.lazy import torch  # so that `vitcheck validate` stays free of torch


class MirrorOptions(Options):
    min_cosine: float = 0.8


class Mirror(Check[MirrorOptions]):
    Settings = MirrorOptions

    def views(self):
        return [self.model.view, View(self.model.recipe, ImageOps.mirror)]

    def feed(self, batch):
        plain, mirrored = (view.outputs.summary for view in batch.views)
        cosines = torch.cosine_similarity(plain, mirrored).tolist()
        for probe, cosine in zip(batch.probes, cosines, strict=True):
            yield self.judge(probe, {"cosine": cosine}, self.options.limits())
