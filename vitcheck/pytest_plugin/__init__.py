"""The pytest plugin's hooks; see docs/ci.md.

pytest loads this in every project that has vitcheck, so the rest is imported only on need.
"""

from __future__ import annotations

from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from vitcheck.pytest_plugin import options

if TYPE_CHECKING:
    from vitcheck.pytest_plugin.fixture import ModuleChecker
    from vitcheck.pytest_plugin.hooks import SessionHooks

_HOOKS = "vitcheck-hooks"


def _hooks(config: pytest.Config) -> SessionHooks:
    if not config.pluginmanager.has_plugin(_HOOKS):
        from vitcheck.pytest_plugin.hooks import SessionHooks

        config.pluginmanager.register(SessionHooks(config), _HOOKS)
    hooks: SessionHooks = config.pluginmanager.get_plugin(_HOOKS)  # type: ignore[assignment]
    return hooks


def pytest_addoption(parser: pytest.Parser) -> None:
    options.declare(parser)


def pytest_configure(config: pytest.Config) -> None:
    options.verify(config)
    # These need an answer even if no suite turns up.
    if options.named_models(config) or options.report_files(config):
        _hooks(config)


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if not options.names_a_suite(file_path, parent.session):
        return None
    from vitcheck.pytest_plugin.nodes import SuiteFile

    return SuiteFile.from_parent(parent, path=file_path, suites=_hooks(parent.config).suites)


@pytest.hookimpl(tryfirst=True)  # before an xdist worker announces its items
def pytest_collection_finish(session: pytest.Session) -> None:
    fixture_used = any("vitcheck" in getattr(item, "fixturenames", ()) for item in session.items)
    if fixture_used or session.config.pluginmanager.has_plugin(_HOOKS):
        _hooks(session.config).begin(session, fixture_used=fixture_used)


@pytest.fixture(name="vitcheck")
def _checker(request: pytest.FixtureRequest) -> ModuleChecker:
    """Check a torch module in memory: `vitcheck(module, images=..., checks=...)`."""
    from vitcheck.pytest_plugin.fixture import ModuleChecker

    return ModuleChecker(request.node, _hooks(request.config).suites)


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_xdist_make_scheduler(config: pytest.Config, log: Any) -> Generator[None, Any, Any]:
    from vitcheck.pytest_plugin.scheduling import keeping_models_whole

    return keeping_models_whole((yield), config, log)


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    part = getattr(node, "workeroutput", {}).get("vitcheck")
    if part or node.config.pluginmanager.has_plugin(_HOOKS):
        _hooks(node.config).receive(
            node.gateway.id, part, crashed=not hasattr(node, "workeroutput")
        )
