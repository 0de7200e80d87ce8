"""The `--vitcheck-` options. Every pytest run imports this file, so it stays light."""

from __future__ import annotations

import argparse
from pathlib import Path

import pytest

from vitcheck.errors import UsageError
from vitcheck.files.names import pairs
from vitcheck.reports import FORMATS

REPORTS = {name: meaning for name, meaning in FORMATS.items() if name != "junit"}  # pytest's own


def declare(parser: pytest.Parser) -> None:
    add = parser.getgroup("vitcheck", "vision-model checks").addoption
    for flag, meaning in {
        "record": "write the goldens that are missing or no longer pass",
        "force": "when recording, also rewrite goldens that pass, accept scores below the recorded "
        "ones, and record a model that fails a check with fixed limits, such as health",
        "prune": "when recording, remove the goldens that nothing uses",
        "strict": "fail on a skipped check, or on a golden that nothing uses",
    }.items():
        add(f"--vitcheck-{flag}", action="store_true", help=meaning)
    add("--vitcheck-device", default="auto", metavar="DEVICE", help="auto, cpu, cuda[:N] or mps")
    add(
        "--vitcheck-precision",
        default="fp32",
        choices=("fp32", "bf16", "fp16"),
        help="the precision that models run in; bf16 and fp16 get wider default limits",
    )
    add(
        "--vitcheck-batch-size",
        type=_count,
        metavar="N",
        help="images in one forward pass; by default chosen from the device and the input size",
    )
    add(
        "--vitcheck-checkpoint",
        action="append",
        default=[],
        metavar="NAME=PATH",
        help="load the suite's model NAME from this checkpoint; it is an error if that fails",
    )
    add(
        "--vitcheck-require",
        action="append",
        default=[],
        metavar="NAME",
        help="treat this optional model as required: an error, not a skip, if it cannot load",
    )
    for kind, meaning in REPORTS.items():
        add(f"--vitcheck-{kind}", metavar="FILE", help=meaning)
    parser.addini(
        "vitcheck_suites",
        "patterns for the YAML files that are vitcheck suites",
        type="args",
        default=["suites/*.yaml", "suites/*.yml"],
    )


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"takes a whole number of at least 1, not {text!r}")
    return int(text)


def checkpoints(config: pytest.Config) -> dict[str, Path]:
    """Absolute, because a test may change the working directory."""
    try:
        given = pairs("--vitcheck-checkpoint", config.option.vitcheck_checkpoint)
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None
    return {name: _absolute(config, path) for name, path in given.items()}


def named_models(config: pytest.Config) -> list[str]:
    return [*checkpoints(config), *config.option.vitcheck_require]


def report_files(config: pytest.Config) -> dict[str, Path]:
    given = {kind: config.getoption(f"vitcheck_{kind}") for kind in REPORTS}
    return {kind: _absolute(config, path) for kind, path in given.items() if path}


def _absolute(config: pytest.Config, text: str) -> Path:
    return config.invocation_params.dir / Path(text).expanduser()


def verify(config: pytest.Config) -> None:
    for flag in ("force", "prune"):
        if config.getoption(f"vitcheck_{flag}") and not config.option.vitcheck_record:
            raise pytest.UsageError(f"--vitcheck-{flag} needs --vitcheck-record")
    _verify_config_file(config)


def _verify_config_file(config: pytest.Config) -> None:
    """pytest looks for its config file before it knows a plugin's options.

    It takes an existing FILE in `--vitcheck-html FILE` for a test path, and searches from there.
    A run without the project's settings could pass where it should fail.
    """
    arguments = config.invocation_params.args
    mistaken = [
        f"--vitcheck-{kind}={config.getoption(f'vitcheck_{kind}')}"
        for kind, path in report_files(config).items()
        if f"--vitcheck-{kind}" in arguments and path.exists()
    ]
    if not mistaken or config.option.inifilename:
        return
    from vitcheck.pytest_internals import config_file_of_test_paths

    meant = config_file_of_test_paths(config)
    if meant != config.inipath:
        raise pytest.UsageError(
            "pytest took an existing report for a test path, and so read "
            f"{config.inipath or 'no config file'} in place of {meant or 'none'}. "
            f"Join option and path with `=`: {' '.join(mistaken)}"
        )


def names_a_suite(path: Path, session: pytest.Session) -> bool:
    """Decided by path alone, so that a mistyped suite is an error and not a silent skip."""
    if path.suffix.lower() not in (".yaml", ".yml"):
        return False
    if session.isinitpath(path):
        return True
    # Editors and macOS leave hidden copies. Path.match takes `**` for a single folder.
    return not path.name.startswith(".") and any(
        path.match(pattern.replace("**/", "*/" * depth))
        for pattern in session.config.getini("vitcheck_suites")
        for depth in range(len(path.parts) if "**/" in pattern else 1)
    )
