"""Plan, batch and judge. The CLI, the pytest plugin and the Python API all run through here."""

from vitcheck.runner.plan import Item, plan
from vitcheck.runner.session import Runner, Settings

__all__ = ["Item", "Runner", "Settings", "plan"]
