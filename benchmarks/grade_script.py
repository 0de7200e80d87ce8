"""The script that a user would write in place of `vitcheck grade`.

    python benchmarks/grade_script.py CLASS_FOLDERS RESNET18_WEIGHTS SIZE

It decodes the images once, runs DINOv2-S, the student and an untrained student on them, and
cross-validates lightly's k-NN and a scikit-learn probe on each one's features.
"""

import sys

import timm
import torch
import transformers
from lightly.utils.benchmarking import knn_predict
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torchvision import datasets, transforms


def knn_accuracy(features, labels):
    features, hits = torch.nn.functional.normalize(features), 0
    for train, test in StratifiedKFold().split(features, labels):
        ranked = knn_predict(features[test], features[train].T, labels[train], labels.max() + 1, 10)
        hits += int((ranked[:, 0] == labels[test]).sum())
    return hits / len(labels)


def main():
    folder, weights, size = sys.argv[1], sys.argv[2], int(sys.argv[3])
    prepare = transforms.Compose(
        [
            transforms.Resize(size * 8 // 7, transforms.InterpolationMode.BICUBIC),
            transforms.CenterCrop(size),
            transforms.ToTensor(),
            transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )
    images, labels = torch.utils.data.default_collate([*datasets.ImageFolder(folder, prepare)])
    teacher = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    student, untrained = (timm.create_model("resnet18").eval() for _ in range(2))
    student.load_state_dict(torch.load(weights))
    models = {
        "teacher": lambda batch: teacher(batch).pooler_output,
        "student": lambda batch: student.forward_features(batch).mean((2, 3)),
        "untrained": lambda batch: untrained.forward_features(batch).mean((2, 3)),
    }
    for name, model in models.items():
        with torch.inference_mode():
            features = torch.cat([model(batch) for batch in images.split(16)])
        probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        linear = cross_val_score(probe, features.numpy(), labels.numpy()).mean()
        print(f"{name}: k-NN {knn_accuracy(features, labels):.2f}, linear {linear:.2f}")


if __name__ == "__main__":
    main()
