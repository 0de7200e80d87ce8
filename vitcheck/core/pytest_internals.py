"""Every use of pytest's private API, so that a new pytest can break this file alone."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import pytest
from _pytest.config.findpaths import determine_setup
from _pytest.mark.expression import Expression


def keyword_matcher(expression: str) -> Callable[[str], bool]:
    """Whether a name matches a `-k` expression, by pytest's own parser. Raises `SyntaxError`."""
    compiled = Expression.compile(expression)
    return lambda name: compiled.evaluate(lambda word, /, **_: word.casefold() in name.casefold())


def config_file_of_test_paths(config: pytest.Config) -> Path | None:
    """The config file that pytest finds from the test paths alone."""
    return determine_setup(
        inifile=None,
        override_ini=None,
        args=config.option.file_or_dir,
        rootdir_cmd_arg=config.option.rootdir or None,
        invocation_dir=config.invocation_params.dir,
    )[1]


def skip_at_item(reason: str) -> BaseException:
    """A skip that pytest reports at the item's own place, not at the line that raises it."""
    return pytest.skip.Exception(reason, _use_item_location=True)
