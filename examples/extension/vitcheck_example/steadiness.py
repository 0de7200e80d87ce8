"""`steadiness`: how little an image's embedding moves when the image is blurred.

As a task it gets a column in `sweep`, the floor `min_cosine`, a ratchet, and a trend in a history.
"""

from PIL import ImageFilter

from vitcheck import Metric, Task, View
from vitcheck.lazy import torch


def blurred(image):
    return image.filter(ImageFilter.GaussianBlur(2))


class Steadiness(Task):
    metrics = (
        Metric(
            "cosine",
            "The cosine between the embeddings of an image and of its blurred copy.",
            title="blur cosine",
        ),
    )

    def views(self):
        return [self.model.view, View(self.model.recipe, blurred)]

    def update(self, batch):
        sharp, soft = (view.outputs.summary for view in batch.views)
        self.scores["cosine"] += torch.cosine_similarity(sharp, soft).tolist()
