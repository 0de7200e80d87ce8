"""The verdict where a fine-tuned score leads: seeds count, and frozen features set no floor."""

import pytest

from vitcheck.results import Result
from vitcheck.scoring import cards, conclusion, verdict

IMAGES = [str(index) for index in range(2000)]


def model(frozen, finetuned=None, noise=0.0, **metrics):
    """Every image agrees, so only the seeds leave a doubt."""
    scores = {"map50": frozen} | ({} if finetuned is None else {"finetuned_map50": finetuned})
    names = {"suite": "s", "model": "m", "image": None, "kind": "absolute", "status": "pass"}
    found = {"detection": scores, "teacher": {"content_cka": frozen}}
    metrics |= {"finetuned_map50_noise": noise, "distinct_images": 2000, "cka": 0.5}
    return {
        check: Result(
            check=check,
            metrics=own | metrics,
            per_image={name: dict.fromkeys(IMAGES, value) for name, value in own.items()},
            **names,
        )
        for check, own in found.items()
    }


@pytest.mark.parametrize(
    ("frozen", "finetuned", "noise", "main", "reason", "said"),
    [
        (0.12, 0.40, 0.02, "finetuned_map50", None, "no difference in fine-tuned mAP50"),
        (0.12, 0.36, 0.02, "finetuned_map50", None, "no difference in fine-tuned mAP50"),
        (0.12, 0.36, 0.00, "finetuned_map50", "worse_than_start", "worse fine-tuned mAP50"),
        (0.12, 0.50, 0.02, "finetuned_map50", None, "better fine-tuned mAP50"),
        (0.12, 0.22, 0.02, "finetuned_map50", "worse_than_start", "short fine-tune"),
        (0.12, None, 0.00, "map50", "worse_than_start", "--finetune measures that"),
    ],
)
def test_the_answer(frozen, finetuned, noise, main, reason, said):
    own = model(frozen, finetuned, noise, gain=(frozen - 0.1) / 0.2)
    start = model(0.25, finetuned and 0.4, noise)
    beside = verdict.References(model(0.3), model(0.1, finetuned and 0.2, noise), start)
    results = verdict.judge(own, beside, ())
    assert (results["detection"].main_score, results["detection"].reason) == (main, reason)
    student = cards.card("student", [*results.values()], None)
    scorecard = [student, cards.card("start", [*start.values()], None, "baseline")]
    text = " ".join(conclusion.sentences(scorecard, {"student": "start"}))
    assert said in text and "backbone alone" in text and "of the way" not in text


@pytest.mark.parametrize(
    ("frozen_gain", "finetuned", "status"), [(0.9, 0.2, "error"), (0, 0, "error"), (0, 0.2, "fail")]
)
def test_a_tie_with_untrained_fails_only_where_it_could_have_led(frozen_gain, finetuned, status):
    beside = verdict.References(model(0.3), model(0.1, finetuned, 0.01))
    own = model(0.1 + 0.2 * frozen_gain, finetuned, 0.01, gain=frozen_gain)
    assert verdict.judge(own, beside, ())["detection"].status == status
