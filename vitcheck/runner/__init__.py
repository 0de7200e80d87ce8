"""Plan, batch and judge. Every command, the pytest plugin and the Python API run through here."""

from vitcheck.runner.inputs import SharedInputs
from vitcheck.runner.plan import PlannedCheck, plan
from vitcheck.runner.runner import Runner
from vitcheck.runner.settings import Progress, Settings

__all__ = ["PlannedCheck", "Progress", "Runner", "Settings", "SharedInputs", "plan"]
