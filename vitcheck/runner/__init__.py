"""Plan, batch and judge. The CLI, the pytest plugin and the Python API all run through here."""

from vitcheck.runner.plan import PlannedCheck, plan
from vitcheck.runner.runner import Runner, Settings

__all__ = ["PlannedCheck", "Runner", "Settings", "plan"]
