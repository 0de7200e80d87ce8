"""Imports ultralytics, with its telemetry and its installing of packages switched off."""

from __future__ import annotations

import functools
import os
from typing import Any
from unittest import mock

from PIL import Image

from vitcheck.errors import ModelError, describe

_QUIET = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false"}


@functools.cache
def library() -> Any:
    """It reads its switches as it is imported. It also changes the environment, and makes Pillow
    install a package on meeting a damaged image; both are undone."""
    with mock.patch.dict(os.environ, _QUIET), mock.patch.object(Image, "open", Image.open):
        try:
            import ultralytics.data.augment
            import ultralytics.nn.autobackend
            import ultralytics.nn.tasks
            import ultralytics.utils.nms
        except ImportError as error:
            raise ModelError(
                f"ultralytics cannot be imported: {describe(error)}. It comes with "
                "`pip install 'vitcheck[ultralytics]'`, and needs the system's libGL."
            ) from error
    return ultralytics
