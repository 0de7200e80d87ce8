"""`judge` on made-up cards, held to the table in docs/grade.md."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from vitcheck.results import Card, Report, Score
from vitcheck.scoring import conclusion, gain, ranking
from vitcheck.scoring.references import References
from vitcheck.scoring.verdict import Limits, judge, labels_show_trained
from vitcheck.spec import ModelSpec

seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)
WORST_FIRST = ["fail", "error", "pass"]
KNN, LINEAR, HEAD, CKA = "knn_accuracy", "linear_accuracy", "head_accuracy", "teacher.content_cka"


def score(mean, seed=0, count=100, spread=0.1, **fields):
    values = np.random.default_rng(seed).normal(0, spread, count)
    per_image = {str(i): value for i, value in enumerate(values - values.mean() + mean)}
    doubt = 2 * spread / count**0.5
    return Score(value=mean, low=mean - doubt, high=mean + doubt, per_image=per_image, **fields)


def hits(right, count, chance):
    per_image = {str(index): float(index < right) for index in range(count)}
    return Score(value=right / count, per_image=per_image, chance=chance)


def card(seed, count=100, spread=0.1, role="student", chance=0.1, noise=0.0, **means):
    means = {CKA: means.pop("cka", 0.1), "image_fidelity": means.pop("fidelity", 0.0), **means}
    scores = {
        key: score(mean, seed, count, spread, noise=noise * (key == "finetuned_map50"))
        if key in (CKA, "image_fidelity", "mean_patch_fidelity", "finetuned_map50")
        else score(mean, seed, count, spread, chance=chance)
        for key, mean in means.items()
    }
    return Card(model=role, role=role, scores=scores, figures={"distinct_images": count})


def outcome(own, teacher, untrained, start=None, limits=None, **options):
    beside = References(
        card(1, role="teacher", **teacher, **options),
        card(2, role="untrained", **untrained, **options),
        start and card(3, role="baseline", **start, **options),
    )
    found = judge(card(0, **own, **options), beside, limits or {})
    return found.main and found.main.key, found.finding.status, found.finding.reason


@pytest.mark.parametrize(
    ("accuracy", "spread", "status", "reason"),
    [
        (0.8, 0.1, "pass", None),
        (0.5, 0.1, "fail", "limit"),
        (0.3, 0.1, "fail", "no_better_than_untrained"),
        (0.6, 1.0, "error", "too_few_images"),  # over the floor, yet it may be poor
        (0.56, 1.0, "error", "too_few_images"),  # under it, yet it may be sound
    ],
)
def test_the_floor_of_a_gain_decides_only_where_the_interval_allows(
    accuracy, spread, status, reason
):
    found = outcome({KNN: accuracy}, {KNN: 0.9}, {KNN: 0.3}, spread=spread)
    assert found == (KNN, status, reason)


def test_the_first_score_that_tells_trained_from_untrained_decides():
    own = {KNN: 0.9, LINEAR: 0.5, "fidelity": 0.9, "cka": 0.6}
    assert outcome(own, {KNN: 0.55, LINEAR: 0.8}, {KNN: 0.6, LINEAR: 0.5})[:2] == (LINEAR, "fail")
    close = {KNN: 0.61, LINEAR: 0.51}, {KNN: 0.6, LINEAR: 0.5}
    assert outcome(own, *close)[:2] == ("image_fidelity", "pass")


@pytest.mark.parametrize(("linear", "status"), [(0.8, "pass"), (0.5, "error")])
def test_one_probe_cannot_pass_a_student_that_another_would_fail(linear, status):
    found = outcome({KNN: 0.8, LINEAR: linear}, {KNN: 0.9, LINEAR: 0.9}, {KNN: 0.3, LINEAR: 0.5})
    assert found[:2] == (KNN, status)


def test_labels_outrank_fidelity():
    assert outcome({KNN: 0.85, "fidelity": 0.05}, {KNN: 0.9}, {KNN: 0.3})[1] == "pass"
    # The teacher is no standard here, and the student is still clearly better than untrained.
    assert outcome({KNN: 0.5, "fidelity": 0}, {KNN: 0.31}, {KNN: 0.3})[1] == "error"
    assert outcome({KNN: 0.3, "fidelity": 0}, {KNN: 0.31}, {KNN: 0.3})[1] == "fail"


@pytest.mark.parametrize(
    ("fidelity", "cka", "status"),
    [(0.6, 0.5, "pass"), (0, 0.5, "error"), (0.2, 0.1, "error"), (0, 0.1, "fail")],
)
def test_a_low_fidelity_fails_only_a_student_that_shows_no_training(fidelity, cka, status):
    assert outcome({"fidelity": fidelity, "cka": cka}, {}, {})[1] == status


def test_a_pass_by_mean_patches_names_that_score():
    own = card(0, fidelity=0.1, mean_patch_fidelity=0.8, cka=0.6)
    found = judge(own, References(card(1, role="teacher"), card(2, role="untrained")))
    assert (found.main.key, found.finding.status) == ("mean_patch_fidelity", "pass")
    passed = own.model_copy(update={"verdict": "pass", "main_score": found.main.key})
    (said,) = conclusion.sentences([passed], [ModelSpec("student", "timm:resnet18")])
    assert "0.80 in mean-patch fidelity" in said


@pytest.mark.parametrize("taught", [True, False])
def test_a_head_that_always_says_the_commonest_class_fails(taught):
    """On data split 85 to 15, where an untrained head happens to say the other class."""
    teacher = Card(model="t", role="teacher", scores={LINEAR: hits(196, 200, 0.85)})
    untrained = Card(model="u", role="untrained", scores={HEAD: hits(30, 200, 0.85)})
    beside = References(teacher, untrained) if taught else References()
    for right, status in ((170, "fail"), (194, "pass")):
        own = Card(model="s", scores={HEAD: hits(right, 200, 0.85)})
        assert judge(own, beside).finding.status == status


def test_a_stated_floor_replaces_the_default_but_never_lets_an_untrained_student_pass():
    stated = {"knn": Limits(floors=["min_gain"])}
    assert outcome({KNN: 0.4}, {KNN: 0.9}, {KNN: 0.3}, limits=stated)[1] == "pass"
    assert outcome({KNN: 0.3}, {KNN: 0.9}, {KNN: 0.3}, limits=stated)[1] == "fail"


def test_frozen_boxes_alone_never_fail_a_student():
    assert outcome({"map50": 0.28}, {"map50": 0.3}, {"map50": 0.1}, chance=0)[1] == "pass"
    for start in (None, {"map50": 0.3}):
        found = outcome({"map50": 0.05}, {"map50": 0.3}, {"map50": 0.1}, start, chance=0)
        assert found == ("map50", "error", "inconclusive")


@pytest.mark.parametrize(
    ("finetuned", "start", "status", "reason"),
    [
        (0.75, 0.74, "pass", None),
        (0.60, None, "error", "inconclusive"),  # the start makes no difference
        (0.75, 0.9, "fail", "worse_than_start"),
        (0.30, None, "fail", "no_better_than_untrained"),
    ],
)
def test_a_fine_tune_decides_with_the_noise_of_its_seeds(finetuned, start, status, reason):
    key = "finetuned_map50"
    models = {key: finetuned, "cka": 0.3}, {}, {key: 0.6}, start and {key: start, "cka": 0.4}
    assert outcome(*models, noise=0.015) == (key, status, reason)


def test_a_start_that_lacks_the_main_score_is_compared_on_the_next():
    own, start = {HEAD: 0.9, KNN: 0.6, "cka": 0.3}, {KNN: 0.8, "cka": 0.4}
    found = outcome(own, {LINEAR: 0.9, KNN: 0.9}, {HEAD: 0.1, KNN: 0.3}, start)
    assert found == (HEAD, "fail", "worse_than_start")


def test_gain_has_fiellers_interval_whichever_way_is_better():
    rows = [score(mean, seed) for seed, mean in enumerate((0.7, 0.9, 0.4))]
    found = gain.gain(*rows)
    own, best, zero = (np.array([*row.per_image.values()]) for row in rows)
    for end in (found.low, found.high):
        assert stats.ttest_1samp(own - zero - end * (best - zero), 0).pvalue == pytest.approx(0.05)
    errors = [
        Score(value=1 - r.value, per_image={i: 1 - v for i, v in r.per_image.items()}) for r in rows
    ]
    assert gain.gain(*errors) is None
    assert dict(gain.gain(*errors, sign=-1).metrics("")) == pytest.approx(found.metrics(""))
    assert (found.value, gain.gain(rows[0], score(0.41), rows[2])) == (pytest.approx(0.6), None)


levels = st.floats(0, 1)
images = st.fixed_dictionaries({"count": st.integers(2, 300), "spread": st.floats(0.01, 0.8)})
KEYS = [KNN, LINEAR, HEAD, "map50", "finetuned_map50", "miou"]


@st.composite
def lineups(draw):
    """A student's scores, then those of its teacher, its untrained network and its start."""
    keys = ["fidelity", "cka", *draw(st.lists(st.sampled_from(KEYS), unique=True, max_size=3))]
    own, teacher, untrained, start = ({key: draw(levels) for key in keys} for _ in range(4))
    teacher = {key: value for key, value in teacher.items() if key not in (HEAD, "finetuned_map50")}
    return own, teacher, untrained, draw(st.sampled_from([None, start]))


@seeded
@given(lineups(), images, st.floats(0, 0.5), st.data())
def test_a_better_score_never_worsens_a_verdict(models, options, step, data):
    own, *references = models
    key = data.draw(st.sampled_from(sorted(own)))
    before = outcome(own, *references, **options)
    after = outcome(own | {key: own[key] + step}, *references, **options)
    assert after[0] == before[0]  # the student never chooses its main score
    assert WORST_FIRST.index(after[1]) >= WORST_FIRST.index(before[1])


@seeded
@given(lineups(), images, st.sampled_from(["teacher", "untrained", "start", "original"]))
def test_a_reference_that_could_not_be_scored_never_gives_a_pass(models, options, role):
    own, teacher, untrained, _ = (
        each and card(n, **each, **options) for n, each in enumerate(models)
    )
    broken = Card(model=role, role="baseline", problem="it did not load")
    beside = References(**{"teacher": teacher, "untrained": untrained, role: broken})
    assert judge(own, beside).finding.status == "error"


@seeded
@given(levels, levels, levels, levels, images)
def test_a_student_gets_the_verdict_of_the_table(own, best, untrained, chance, options):
    cards = [
        card(n, chance=chance, **{KNN: s}, **options) for n, s in enumerate((own, best, untrained))
    ]
    found = judge(cards[0], References(*cards[1:]))
    if found.main is None or found.main.key != KNN:
        return
    mine, teachers, zero = (np.array([*each.scores[KNN].per_image.values()]) for each in cards)
    zero = zero if untrained >= chance else np.full_like(zero, chance)

    def rules_out(level, side):
        return (
            stats.ttest_1samp(mine - zero - level * (teachers - zero), 0, alternative=side)[1]
            < 0.025
        )

    reaches = (mine - zero).mean() / (teachers - zero).mean() >= 0.45
    expected = "error"
    if reaches and rules_out(0.25, "greater"):
        expected = "pass"
    elif not reaches and rules_out(0.75, "less"):
        expected = "fail"
    assert found.finding.status == expected
    assert expected != "pass" or labels_show_trained(cards[0], References(*cards[1:]))


@seeded
@given(st.floats(-0.4, 0.2), images)
def test_a_change_gets_the_verdict_of_the_table(moved, options):
    new, old = (
        card(n, chance=-9, **{HEAD: s}, **options) for n, s in enumerate((0.7 + moved, 0.7))
    )
    values = ([*each.scores[HEAD].per_image.values()] for each in (new, old))
    low, high = stats.ttest_rel(*values).confidence_interval(0.99)
    expected = "fail" if moved < -0.02 and high < 0 else "error" if low < -0.2 else "pass"
    found = judge(new, References(original=old)).finding.status
    assert found == (expected if options["count"] >= 16 else "error")


@seeded
@given(st.lists(st.tuples(st.sampled_from(WORST_FIRST), levels), min_size=1, max_size=5), st.data())
def test_the_order_of_models_does_not_matter(rows, data):
    cards = [
        Card(model=str(n), verdict=verdict, scores={KNN: score(level + n * 1e-6, n)})
        for n, (verdict, level) in enumerate(rows)
    ]
    shuffled = data.draw(st.permutations(cards))
    assert ranking.best(shuffled) == ranking.best(cards)
    for command in ("grade", "sweep"):
        codes = {Report(command=command, scorecard=each).exit_code for each in (cards, shuffled)}
        assert len(codes) == 1
