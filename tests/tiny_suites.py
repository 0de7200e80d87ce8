"""Parts of suites that several tests share."""

AGREEMENT = {"report_only": True, "top_up": False}
"""A `teacher` check that scores only the suite's images, and gives no default verdict."""
