"""The programs that vitcheck's speed is measured against.

    python benchmarks/baselines.py bare|notebook SIZE REPO[@REVISION],... IMAGE...

`bare` is the floor: it loads the weights and runs ready-made batches, and nothing else.
`notebook` is how features are judged by eye: one image at a time, a randomised PCA, and SSIM.
"""

import json
import sys
import time

import torch
import transformers

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def load(name):
    repo, _, revision = name.partition("@")
    classifies = "vit-base" in repo
    auto = transformers.AutoModelForImageClassification if classifies else transformers.AutoModel
    return auto.from_pretrained(repo, revision=revision or None, local_files_only=True).to(DEVICE)


def bare(model, size, paths):
    batch = max(1, (64 if DEVICE == "cuda" else 4) * 224**2 // size**2)
    for images in torch.zeros(len(paths), 3, size, size).split(batch):
        model(images.to(DEVICE))[0].cpu()


def notebook(model, size, paths):
    from PIL import Image
    from skimage.metrics import structural_similarity
    from torchvision import transforms

    normalise = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    prepare = transforms.Compose(
        [transforms.Resize((size, size)), transforms.ToTensor(), normalise]
    )
    side, stored = size // model.config.patch_size, None
    for path in paths:
        images = prepare(Image.open(path).convert("RGB"))[None].to(DEVICE)
        patches = model.base_model(images).last_hidden_state[0, -side * side :]
        patches = patches - patches.mean(0)
        scores = patches @ torch.pca_lowrank(patches, q=3)[2]
        low, high = scores.quantile(0.01, dim=0), scores.quantile(0.99, dim=0)
        colours = ((scores - low) / (high - low)).clamp(0, 1).T.reshape(1, 3, side, side)
        picture = torch.nn.functional.interpolate(colours, size, mode="bilinear")[0].cpu().numpy()
        # The last image's map stands in for a stored one: the comparison costs the same.
        structural_similarity(
            picture, picture if stored is None else stored, channel_axis=0, data_range=1
        )
        stored = picture


def main():
    kind, size, names, *paths = sys.argv[1:]
    seconds = 0
    for name in names.split(","):
        model = load(name)
        start = time.perf_counter()
        with torch.inference_mode():
            {"bare": bare, "notebook": notebook}[kind](model, int(size), paths)
        seconds += time.perf_counter() - start
    print(json.dumps({"seconds_without_start_up": seconds}))


if __name__ == "__main__":
    main()
