"""Every use of pytest's private API, so that a new pytest can break this file alone."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
from _pytest.config.findpaths import determine_setup
from _pytest.mark import expression as expressions
from _pytest.mark.expression import Expression


def keyword_matcher(expression: str) -> Callable[[str], bool]:
    """Whether a name matches a `-k` expression, by pytest's own parser. Raises `SyntaxError`."""
    try:
        compiled = Expression.compile(expression)
    except getattr(expressions, "ParseError", ()) as error:  # before pytest 9
        raise SyntaxError(error.message, ("-k", 1, error.column, expression)) from error
    return lambda name: compiled.evaluate(lambda word, /, **_: word.casefold() in name.casefold())


def config_file_of_test_paths(config: pytest.Config) -> Path | None:
    """The config file that pytest finds from the test paths alone."""
    newer: dict[str, Any] = {"override_ini": None} if pytest.version_tuple >= (9,) else {}
    return determine_setup(
        inifile=None,
        **newer,
        args=config.option.file_or_dir,
        rootdir_cmd_arg=config.option.rootdir or None,
        invocation_dir=config.invocation_params.dir,
    )[1]


def skip_at_item(reason: str) -> BaseException:
    """A skip that pytest reports at the item's own place, not at the line that raises it."""
    return pytest.skip.Exception(reason, _use_item_location=True)
