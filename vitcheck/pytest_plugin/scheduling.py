"""xdist's schedulers, changed in one way: the items of one model go to one worker.

Only the workers collect. They name each item's group, and the controller schedules by those names.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import pytest
from xdist.scheduler import LoadScheduling, LoadScopeScheduling

_PREFIX = "vitcheck-group-"


def announce(config: pytest.Config, groups: Mapping[pytest.Item, str]) -> None:
    """On a worker, have xdist send these groups along with the collection."""
    for item, group in groups.items():
        if not (config.option.loadgroup and item.get_closest_marker("xdist_group")):
            # A digest, because xdist gives `@` and `]` a meaning.
            digest = hashlib.sha256(group.encode(errors="backslashreplace")).hexdigest()[:16]
            item.add_marker(pytest.mark.xdist_group(_PREFIX + digest))
    config.option.loadgroup = True


def keeping_models_whole(chosen: Any, config: pytest.Config, log: Any) -> Any:
    """`loadfile` and `loadgroup` do so already, and any other scheduler is a choice to respect."""
    ours = {LoadScheduling: _Load, LoadScopeScheduling: _LoadScope}.get(type(chosen))
    return ours(config, log) if ours else chosen


class _Grouping:
    def add_node_collection(self, node: Any, collection: Sequence[str], *names: Any) -> None:
        """`names` holds the items' groups from xdist 3.9 on; older ones must still run."""
        named = zip(collection, next(iter(names), None) or (), strict=False)
        # Ours alone: the user's own groups count only under `--dist loadgroup`.
        self.groups: dict[str, str] = {
            nodeid: name for nodeid, name in named if name and _PREFIX in name
        }
        super().add_node_collection(node, collection, *names)  # type: ignore[misc]


class _Load(_Grouping, LoadScheduling):  # type: ignore[misc]
    def _send_tests(self, node: Any, num: int) -> None:
        def group(index: int) -> str | None:
            return self.groups.get(self.collection[index])

        if begun := set(map(group, self.pending[:num])) - {None}:
            rest = self.pending[num:]
            same_group = [index for index in rest if group(index) in begun]
            self.pending[num:] = same_group + [index for index in rest if group(index) not in begun]
            num += len(same_group)
        super()._send_tests(node, num)


class _LoadScope(_Grouping, LoadScopeScheduling):  # type: ignore[misc]
    def _split_scope(self, nodeid: str) -> str:
        return self.groups.get(nodeid) or str(super()._split_scope(nodeid))
