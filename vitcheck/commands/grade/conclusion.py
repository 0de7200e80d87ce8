"""What a scorecard shows, in a few sentences."""

from __future__ import annotations

from vitcheck.commands.grade.scorecard import RANKED_BY, ScoredModels
from vitcheck.reports.scorecard.columns import COLUMNS

_KEPT = {"knn_retention": "knn_accuracy", "miou_retention": "miou"}
_IN_FULL = 3
"""With more students, only the best is described."""


def conclude(scored: ScoredModels) -> list[str]:
    best = scored.best
    several = len(scored.students) > _IN_FULL or scored.same_architecture(scored.students)
    described = (best or scored.students)[:1] if several else scored.students
    sentences = [_order(scored, best)] if len(scored.students) > 1 and best else []
    for name in described:
        sentences.append(_verdict(scored, name))
        others = [other for other, role in scored.roles.items() if role == "baseline"]
        sentences += filter(None, (_against(scored, name, other) for other in others))
    return sentences


def _title(score: str) -> str:
    return COLUMNS[score].title if score in COLUMNS else "agreement with the teacher's patches"


def _order(scored: ScoredModels, best: list[str]) -> str:
    score, passing = (
        scored.ranked_by,
        [n for n in scored.students if scored.rows[n].verdict == "pass"],
    )
    if passing == best[:1]:
        return f"Only {best[0]} passes."
    if score is None and scored.has_teacher:
        return "There is no winner: these images are too few to rank different architectures."
    if score is None:
        return "There is no winner: ranking needs a teacher, or images in class folders."
    if len(best) == 1:
        return f"{best[0]} is the best by {_title(score)}."
    return (
        f"There is no clear winner: {best[0]} has the highest {_title(score)}, but these images "
        f"cannot separate it from {best[1] if len(best) == 2 else f'{len(best) - 1} others'}."
    )


def _verdict(scored: ScoredModels, name: str) -> str:
    row, results = scored.rows[name], scored.results[name]
    troubles = [result for result in results if not result.ok]
    if errors := [result for result in troubles if result.status == "error"]:
        return f"{name} could not be graded: {errors[0].finding.splitlines()[0].rstrip('.')}."
    caveats = [result.caveat for result in results if result.caveat]
    if any(result.reason == "worse_than_start" for result in troubles):
        verdict = f"{name} fails, as it is worse than its starting weights"
    elif troubles:
        verdict = f"{name} fails {' and '.join(dict.fromkeys(f'`{r.check}`' for r in troubles))}"
    else:
        but = (caveat.replace(f"{name} ", "it ") for caveat in dict.fromkeys(caveats))
        verdict = f"{name} passes" + f", but {' and '.join(but)}" * bool(caveats)
    facts = [
        f"keeps {row.scores[kept].value:.0%} of the teacher's {_title(score)} above chance"
        for kept, score in _KEPT.items()
        if kept in row.scores
    ]
    if not facts and (fidelity := row.scores.get("image_fidelity")):
        facts = [f"has an image fidelity of {fidelity.value:.2f}"]
    teacher = next((each for each in scored.rows.values() if each.role == "teacher"), None)
    if teacher and teacher.parameters and row.parameters:
        whose = "its" if facts and facts[0].startswith("keeps") else "the teacher's"
        facts.append(f"has {row.parameters / teacher.parameters:.0%} of {whose} parameters")
    if teacher and teacher.seconds_per_image and row.seconds_per_image:
        facts.append(f"runs {teacher.seconds_per_image / row.seconds_per_image:.1f} times as fast")
    return f"{verdict}. It {_joined(facts)}." if facts else f"{verdict}."


def _joined(parts: list[str]) -> str:
    return f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else parts[0]


def _against(scored: ScoredModels, name: str, other: str) -> str | None:
    # A coarser grid lowers patch fidelity whatever the model's quality.
    scores = [*RANKED_BY, *["patch_fidelity"] * scored.same_architecture([name, other])]
    leads = {_title(score): scored.lead(name, other, score) for score in scores}
    own_start = other == scored.suite.models[name].started_from
    tolerated = own_start and scored.rows[name].verdict == "pass"
    parts = [
        words.format(_joined(titles))
        for lead, words in (
            (1, "better {}"),
            (-1, "worse {}" + ", though not by enough to fail" * tolerated),
            (0, "these images show no difference in {}"),
        )
        if (titles := [title for title, found in leads.items() if found == lead])
    ]
    return (
        f"Against {'its starting weights' if own_start else other}: {'; '.join(parts)}."
        if parts
        else None
    )
