"""What one rule finds of a model. A result is made from its findings, once they are all known."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from vitcheck.results import GRAVEST_FIRST, Reason, Status


@dataclass(frozen=True)
class Finding:
    status: Status = "pass"
    reason: Reason | None = None
    text: str = ""
    causes: tuple[str, ...] = ()
    """Sentences on why, and on what to do."""
    caveat: str | None = None
    """What a pass does not vouch for, as a clause."""
    figures: Mapping[str, float] = field(default_factory=dict)
    limits: Mapping[str, float] = field(default_factory=dict)
    """Those that applied, named `min_<metric>` or `max_<metric>`."""
    needs_force: bool = False

    @property
    def inconclusive(self) -> bool:
        """Everything was measured, and the images cannot tell."""
        return self.status == "error" and self.reason in ("too_few_images", "inconclusive")


def together(findings: Iterable[Finding]) -> Finding:
    """The gravest leads, or of equals the first. Other failures stay among its causes.

    A model that is known to be broken needs no more images, so a failure outranks a doubt.
    """
    found = sorted(findings, key=lambda f: GRAVEST_FIRST.index(f.status) + 1.5 * f.inconclusive)
    lead = next((each for each in found if each.text), Finding())
    also = (f"Also, {f.text}." for f in found if f.status == "fail" and f is not lead)
    causes = (cause for each in found if each is not lead for cause in each.causes)
    return Finding(
        lead.status,
        lead.reason,
        lead.text,
        tuple(dict.fromkeys((*lead.causes, *also, *causes))),
        "; ".join(each.caveat for each in found if each.caveat) or None,
        {name: value for each in found for name, value in each.figures.items()},
        {name: limit for each in found for name, limit in each.limits.items()},
        lead.needs_force,
    )
