"""What each metric of the built-in checks means, in one line. Every report reads it from here."""

from __future__ import annotations

import re
from collections.abc import Iterable

from vitcheck.results import Result

CANARY = "the canary, a fixed synthetic input"

_CANARY_ERROR = {
    "canary_error": f"Relative error of the outputs for {CANARY}. It is the same for every image."
}
_AGREEMENT = {
    "content_cka": "Similarity (centred kernel alignment) of the patch features to the teacher's, "
    "beyond position and colour: 0 is unrelated, 1 the same.",
    "similarity_agreement": "Correlation between the model's and the teacher's patch-to-patch "
    "similarities within an image; 1 is the same.",
}
_COHERENCE = {
    "coherence": "Mean cosine between adjacent patches; near 0, the grid is noise or scrambled."
}
_RATCHET = {
    "drop": "How far a gated score has fallen below its baseline at least, with 99% confidence.",
    "unseen_drop": "The largest fall below the baseline that these images cannot rule out. More "
    "images lower it.",
    "detectable_drop": "How far a score must fall to fail on these images: max_drop plus the "
    "uncertainty.",
}
_LABELLED = _RATCHET | {
    "chance": "The score of a model that guesses without seeing the image.",
    "retention": "The student's score above chance, as a share of the teacher's score above "
    "chance.",
}

MEANINGS: dict[str, dict[str, str]] = {
    "topk": _CANARY_ERROR
    | {
        "probability_error": "Largest change in the probability of one of the golden's top "
        "classes.",
        "order_gap": "How far, in logits, a class has overtaken one that the golden ranks above "
        "it.",
        "changed_labels": "How many of the golden's top classes now have another name.",
    },
    "pca": {"ssim": "Structural similarity of the PCA map to the golden's; 1 is identical."},
    "features": _CANARY_ERROR
    | {
        "error": "Relative error of the patch features, |new - golden| / |golden|; 0 is identical.",
        "patch_error": "Relative error of the patch that changed most.",
        "cls_error": "Relative error of the CLS token, the vector for the whole image.",
    },
    "health": _COHERENCE
    | {
        "patch_cosine": "Mean cosine between the patches of an image; 1 means all are alike.",
        "image_cosine": "Mean cosine between the patch grids of different images; 1 means that the "
        "model ignores the image.",
        "effective_rank": "About how many dimensions the patch features of an image use.",
        "outlier_share": "Share of patches whose norm is over three times the median.",
        "colour_cka": "How closely the patch features follow raw colour, from 0 to 1; an untrained "
        "network scores high.",
        "cls_cosine": "Mean cosine between the CLS tokens of different images; 1 means all are "
        "alike.",
        "cls_rank": "About how many dimensions the CLS tokens of the images use.",
        "head_variation": "How much the logits vary between images; 0 is one prediction for all.",
        "repeat_error": "Relative change of the outputs between two passes over the same input.",
        "untrained_blocks": "How many blocks have weights that still look randomly initialised.",
        "non_finite_images": "How many images give NaN or infinity.",
        "non_finite_weights": "How many weight tensors hold NaN or infinity.",
    },
    "expect": {
        "rank": "The expected label's place among the predictions; 1 is first.",
        "probability": "The probability that the model gives the expected label.",
    },
    "teacher": _AGREEMENT
    | {
        "image_fidelity": "Whether the model finds the same images alike as the teacher does: 0 is "
        "no better than raw pixels, 1 matches the teacher.",
        "patch_fidelity": "Whether the model finds the same patches alike as the teacher does, "
        "from "
        "0 to 1. A coarser patch grid lowers it.",
        "mean_patch_fidelity": "Image fidelity measured on the mean of the patches, for a model "
        "whose CLS token is poor.",
        "distinct_images": "How many images were scored; near-duplicates count once.",
        "cka": "Similarity (centred kernel alignment) of the patch features to the teacher's; 1 is "
        "the same up to a rotation.",
        "neighbour_overlap": "Share of a patch's 10 nearest patches in other images that the "
        "teacher "
        "picks too.",
        "ssim": "Structural similarity of the PCA map to the teacher's; 1 is identical.",
    },
    "quality": _RATCHET
    | _AGREEMENT
    | _COHERENCE
    | {
        "place_match": "Share of the patches of a zoomed, recoloured copy whose nearest patch in "
        "the "
        "original is at the right place.",
        "image_match": "Share of the patches of a zoomed, recoloured copy whose nearest patch, "
        "among "
        "about 16 images, is in the right image.",
        "rank_share": "Effective rank of the patch features, as a share of the highest possible.",
        "inlier_share": "Share of patches whose norm is at most three times the median.",
        "mask_separation": "How well the features tell the mask's object from the background; 0.5 "
        "is chance.",
        "boundary_sharpness": "Share of the change from object to background that happens right at "
        "the mask's edge.",
    },
    "knn": _LABELLED
    | {"accuracy": "How often an image's nearest labelled images vote for its class."},
    "linear": _LABELLED
    | {
        "accuracy": "The accuracy of logistic regression on the frozen features.",
        "c": "The logistic regression's inverse regularisation strength, as scikit-learn's C.",
    },
    "segmentation": _LABELLED
    | {
        "miou": "Mean overlap (intersection over union) of the true masks with those that the "
        "nearest labelled patches vote for.",
        "boundary_miou": "The mIoU of only the pixels near a border between classes.",
        "bank_patches": "How many labelled patches the votes come from.",
    },
}
"""By check, then by metric."""

_DERIVED = {
    r"(.+)_low": "The lower end of the 95% interval of {}.",
    r"(.+)_high": "The upper end of the 95% interval of {}.",
    r"(.+)_change": "This run's {} minus the baseline's.",
    r"teacher_(.+)": "The teacher's {} on the same images.",
}
_CONDITIONS = {
    "same pixels": "the input is identical to the golden's",
    "pixel noise": "the input differs from the golden's only as between two image decoders",
    "changed pixels": "the input differs from the golden's",
    ", fp32": "the model ran in full precision",
    ", bf16": "the model ran in 16-bit floats",
    ", fp16": "the model ran in 16-bit floats",
    "golden in": "the golden was recorded in 16-bit floats",
    "other normalisation": "the mean or std is not the golden's",
    "tolerance:": "the suite sets this model's `tolerance`",
}


def meaning(check: str, metric: str) -> str | None:
    """None for another package's check."""
    if found := MEANINGS.get(check, {}).get(metric):
        return found
    for pattern, text in _DERIVED.items():
        if (match := re.fullmatch(pattern, metric)) and meaning(check, match[1]):
            return text.format(match[1])
    return None


def of_score(name: str) -> str | None:
    """For a column of a ranking, named `<check>.<metric>`."""
    check, _, metric = name.rpartition(".")
    return meaning(check, metric)


def entries(metrics: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """Pairs of a check and a metric, to pairs of a metric and its meaning, each once."""
    found = ((metric, meaning(check, metric)) for check, metric in metrics)
    return list(dict.fromkeys((metric, text) for metric, text in found if text))


def quoted(results: Iterable[Result]) -> list[tuple[str, str]]:
    """The entries for those metrics that the results' findings give a value for."""
    return entries(
        (result.check, metric)
        for result in results
        for metric in result.metrics
        if re.search(rf"\b{re.escape(metric).replace('_', '[_ ]')} [-\d]", result.finding)
    )


def of_conditions(conditions: str) -> str:
    """A result's `conditions`, such as `same pixels, fp32`, in plain words."""
    return "; ".join(text for term, text in _CONDITIONS.items() if term in conditions)
