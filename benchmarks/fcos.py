"""torchvision's FCOS on a ResNet-18, trained and scored with none of vitcheck's code."""

import contextlib
import io

import numpy as np
import timm
import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.models.detection import FCOS
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.fcos import FCOSHead

WIDTH, BATCH = 64, 8


def read(root, split, size):
    """A YOLO folder's images, and their boxes in pixels."""
    samples = []
    for path in sorted((root / "images" / split).iterdir()):
        photo = Image.open(path).convert("RGB").resize((size, size), Image.Resampling.BICUBIC)
        rows = np.loadtxt(root / "labels" / split / f"{path.stem}.txt", ndmin=2)
        centre, sides = torch.tensor(rows[:, 1:] * size, dtype=torch.float32).split(2, 1)
        boxes = torch.cat([centre - sides / 2, centre + sides / 2], 1)
        pixels = torch.from_numpy(np.array(photo)).permute(2, 0, 1) / 255
        samples.append((pixels, {"boxes": boxes, "labels": torch.tensor(rows[:, 0]).long()}))
    return samples


def build(weights, classes, size):
    resnet = timm.create_model("resnet18", num_classes=0)
    resnet.load_state_dict({k: v for k, v in torch.load(weights).items() if k[:3] != "fc."})
    stages = {"layer2": "0", "layer3": "1", "layer4": "2"}
    # The FPN adds a fourth level. Anchors of half a stride spread these small images' boxes over
    # the first three, and the radius is the usual 1.5 strides.
    return FCOS(
        BackboneWithFPN(resnet, stages, [128, 256, 512], WIDTH),
        classes,
        min_size=size,
        max_size=size,
        anchor_generator=AnchorGenerator(((4,), (8,), (16,), (32,)), ((1.0,),) * 4),
        head=FCOSHead(WIDTH, 1, classes, num_convs=2),
        center_sampling_radius=3,
        score_thresh=0.05,
    )


def mirrored(sample):
    pixels, target = sample
    left, top, right, bottom = target["boxes"].T
    width = pixels.shape[2]
    boxes = torch.stack([width - right, top, width - left, bottom], 1)
    return pixels.flip(2), target | {"boxes": boxes}


def train(model, samples, steps):
    optimiser = torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=5e-4, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, 1e-3, total_steps=steps, pct_start=0.1, cycle_momentum=False
    )
    order = torch.cat([torch.randperm(len(samples)) for _ in range(steps)])
    model.train()
    for chosen in order.split(BATCH)[:steps]:
        batch = [mirrored(samples[i]) if torch.rand(()) < 0.5 else samples[i] for i in chosen]
        losses = model(*map(list, zip(*batch, strict=True)))
        optimiser.zero_grad()
        sum(losses.values()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 10)
        optimiser.step()
        schedule.step()


def annotations(image, found):
    for index, (left, top, right, bottom) in enumerate(found["boxes"].tolist()):
        yield {
            "image_id": image,
            "category_id": int(found["labels"][index]),
            "bbox": [left, top, right - left, bottom - top],
            "area": (right - left) * (bottom - top),
            "iscrowd": 0,
            "score": float(found["scores"][index]) if "scores" in found else 1.0,
        }


@torch.no_grad()
def score(model, samples, classes):
    """pycocotools' mAP at IoU 0.5, and over 0.5 to 0.95."""
    model.eval()
    true = [a for i, (_, target) in enumerate(samples) for a in annotations(i, target)]
    found = [a for i, (pixels, _) in enumerate(samples) for a in annotations(i, model([pixels])[0])]
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = {
            "info": {},
            "images": [{"id": i} for i in range(len(samples))],
            "categories": [{"id": i} for i in range(classes)],
            "annotations": [each | {"id": i} for i, each in enumerate(true, 1)],
        }
        truth.createIndex()
        judge = COCOeval(truth, truth.loadRes(found), "bbox")
        judge.evaluate()
        judge.accumulate()
        judge.summarize()
    return {"map50": judge.stats[1], "map": judge.stats[0]}


def measure(root, weights, classes, size, steps, seed):
    torch.manual_seed(seed)
    model = build(weights, classes, size)
    train(model, read(root, "train", size), steps)
    return score(model, read(root, "val", size), classes)
