"""Cached weights work while the hub is out of reach. Each hub here is a port of this process.

A wait is counted in requests, each of which costs one timeout, and never in seconds.
"""

import contextlib
import hashlib
import http.server
import json
import socket
import threading
from pathlib import Path

import processes
import pytest

pytestmark = processes.posix_only

COMMIT, NEWER = "1" * 40, "2" * 40
TIMM = "test_vit.r160_in1k"


@pytest.fixture
def point_at(project, monkeypatch):
    """Gives new processes an empty hub cache, and a hub at a port of this machine."""
    for name in ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HF_TOKEN", "HF_HUB_CACHE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HF_HOME", str(project.root / "hf"))
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", "3600")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return lambda port: monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{port}")


@pytest.fixture
def port(point_at):
    """It refuses connections; after `listen`, it takes them and never answers."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        point_at(held.getsockname()[1])
        yield held


def requests_for_files(port):
    port.setblocking(False)
    count = 0
    with contextlib.suppress(BlockingIOError):
        while True:
            with port.accept()[0] as connection:
                count += b"/resolve/" in connection.recv(200)
    return count


def snapshot(repo):
    """The folder where the hub's cache keeps the files of `repo` at its main branch."""
    root = Path("hf/hub", f"models--{repo.replace('/', '--')}")
    (root / "refs").mkdir(parents=True)
    (root / "refs" / "main").write_text(COMMIT)
    (root / "snapshots" / COMMIT).mkdir(parents=True)
    return root / "snapshots" / COMMIT


def cache_models_then_record(suite):
    import timm
    import transformers
    from safetensors.torch import save_file

    config = transformers.Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2)
    folder = snapshot("own/vit")
    transformers.Dinov2Model(config).save_pretrained(folder)
    processor = {"image_processor_type": "BitImageProcessor"}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    # timm's own download caches the weights, and no config.
    save_file(timm.create_model(TIMM).state_dict(), snapshot(f"timm/{TIMM}") / "model.safetensors")
    processes.command("log", "record", suite, "--json", "report.json")


def test_cached_models_run_after_one_wait_for_a_hub_that_never_answers(project, port):
    port.listen()
    models = {
        "pinned": {"source": "hf:own/vit", "revision": COMMIT},
        "unpinned": {"source": "hf:own/vit"},
        "timm-pinned": {"source": f"timm:{TIMM}", "revision": COMMIT},
        "timm": {"source": f"timm:{TIMM}"},
    }
    suite = project.write(size=None, images="sample:cat", checks=["features"], models=models)
    code = processes.finish(processes.start(cache_models_then_record, suite))
    assert code == 0, Path("log").read_text("utf-8")
    assert json.loads(Path("report.json").read_text("utf-8"))["summary"]["pass"] == 4
    assert requests_for_files(port) == 1


def find_weights(requests, answer):
    from vitcheck.errors import ModelError
    from vitcheck.models.hub import HubRevision

    found = []
    for repo, revision in requests:
        try:
            found.append(HubRevision.open(repo, revision).weights().read_text())
        except ModelError as error:
            found.append(f"{type(error).__name__}: {error}")
    answer.send(found)


def weights(*requests):
    """For each repository and revision, the text of its weights or the error, in a new process."""
    received, answer = processes.context().Pipe()
    assert processes.finish(processes.start(find_weights, requests, answer)) == 0
    return received.recv()


def test_a_pinned_and_cached_revision_asks_nothing(port):
    port.listen()
    (snapshot("own/vit") / "model.safetensors").write_text("cached")
    assert (weights(("own/vit", COMMIT)), requests_for_files(port)) == (["cached"], 0)


def test_with_a_hub_that_refuses_what_is_cached_serves_and_the_rest_is_unavailable(port):
    (snapshot("own/vit") / "pytorch_model.bin").write_text("cached")
    (snapshot(f"timm/{TIMM}") / "model.safetensors").write_text("cached")
    cached = [
        (repo, revision) for repo in ("own/vit", f"timm/{TIMM}") for revision in (None, COMMIT)
    ]
    *found, absent = weights(*cached, ("own/other", None))
    assert found == ["cached"] * 4
    assert absent.startswith("UnavailableError: config.json of own/other is not cached")


def test_weights_that_are_not_cached_cost_one_try(port, monkeypatch):
    port.listen()
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", "1")
    (snapshot("own/vit") / "config.json").write_text("{}")
    [found] = weights(("own/vit", COMMIT))
    assert found.startswith("UnavailableError: model.safetensors of own/vit")
    assert requests_for_files(port) == 1


class Hub(http.server.BaseHTTPRequestHandler):
    """Serves own/vit, whose main branch has moved on, and own/empty."""

    def do_HEAD(self):
        _, _, repo, _, revision, name = [*self.path.split("/"), "", "", "", ""][:6]
        body = (
            {"config.json": b"{}", "model.safetensors": b"newer"}.get(name)
            if repo == "vit"
            else None
        )
        known = revision in ("main", NEWER)
        self.send_response(200 if body and known else 404)
        if not (body and known):
            self.send_header("X-Error-Code", "EntryNotFound" if known else "RevisionNotFound")
            body = b""
        self.send_header("X-Repo-Commit", NEWER)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())


def test_a_hub_that_answers_moves_a_branch_and_a_wrong_name_is_never_excused(point_at):
    (snapshot("own/vit") / "model.safetensors").write_text("cached")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        point_at(server.server_port)
        requests = [("own/vit", revision) for revision in (None, COMMIT, "v9")]
        moved, pinned, *wrong = weights(*requests, ("own/empty", None), ("own/a b", None))
        server.shutdown()
    assert (moved, pinned) == ("newer", "cached")
    assert [error.partition(":")[0] for error in wrong] == ["ModelError"] * 3
    assert weights(("own/vit", None)) == ["newer"]  # the hub is gone now
