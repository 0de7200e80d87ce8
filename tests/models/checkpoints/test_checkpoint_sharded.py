"""Checkpoints of sharded runs, written by two real processes."""

from __future__ import annotations

import os
import pickle
import shutil
import subprocess
import sys

import pytest
import torch
from torch import nn

from vitcheck.errors import CheckpointError
from vitcheck.models.checkpoints import load_into

TRAINER = """
import sys, torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed._shard import sharded_tensor
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard

rank, out = int(sys.argv[1]), sys.argv[2]
dist.init_process_group("gloo", store=dist.FileStore(f"{out}/store", 2), rank=rank, world_size=2)
torch.manual_seed(0)
def backbone():
    return nn.Sequential(nn.Conv2d(3, 7, 2), nn.BatchNorm2d(7), nn.Conv2d(7, 5, 1))
model = nn.ModuleDict({
    name: nn.ModuleDict({"backbone": backbone(), "dino_head": nn.Linear(5, 64)})
    for name in ("student", "teacher")
})
for weight in model.parameters():
    nn.init.normal_(weight)
if rank == 0:
    torch.save({name: model[name].backbone.state_dict() for name in model}, f"{out}/whole.pt")

mesh = init_device_mesh("cpu", (2,))
for network in (*model.student.values(), *model.teacher.values()):
    fully_shard(network, mesh=mesh)
weights, moments = get_state_dict(model, torch.optim.AdamW(model.student.parameters(), lr=0))
dcp.save({"iteration": 9, "model": weights, "optimizer": moments}, checkpoint_id=f"{out}/ckpt/9")
formats = dcp.filesystem.SerializationFormat
writer = dcp.FileSystemWriter(f"{out}/safetensors", serialization_format=formats.SAFETENSORS)
dcp.save({"iteration": 9, "model": weights}, storage_writer=writer)
if "use_collectives" in dcp.save.__doc__:
    dcp.save({"model": weights}, checkpoint_id=f"{out}/by_rank", use_collectives=False)

own = model.student.backbone.state_dict()
torch.save(own, f"{out}/dtensor_{rank}.pt")
local = {name: getattr(value, "to_local", lambda: value)() for name, value in own.items()}
torch.save(local, f"{out}/rows_{rank}.pt")
torch.save({name: value.flatten() for name, value in local.items()}, f"{out}/flat_{rank}.pt")

# As FSDP's LOCAL_STATE_DICT, which DINOv2's trainer saves.
flat = FullyShardedDataParallel(backbone(), device_id=torch.device("cpu"))._flat_param.detach()
shard = sharded_tensor.Shard.from_tensor_and_offsets(flat, [rank * len(flat)], rank)
flat = sharded_tensor.init_from_local_shards([shard], 2 * len(flat))
torch.save({"model": {"student.backbone._flat_param": flat}}, f"{out}/model_9.rank_{rank}.pth")
torch.save({"0.weight": flat}, f"{out}/sharded_{rank}.pt")
dist.destroy_process_group()
"""


def backbone(width=7):
    return nn.Sequential(nn.Conv2d(3, width, 2), nn.BatchNorm2d(width), nn.Conv2d(width, 5, 1))


def refusal(path, module=None, **options):
    with pytest.raises(CheckpointError) as caught:
        load_into(module or backbone(), path, **options)
    return str(caught.value)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    loopback = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    ranks = [
        subprocess.Popen([sys.executable, "-c", TRAINER, str(rank), out], env=os.environ | loopback)
        for rank in range(2)
    ]
    try:
        assert [rank.wait(timeout=300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    return out


@pytest.fixture
def folder(run, tmp_path):
    return shutil.copytree(run / "ckpt/9", tmp_path / "ckpt/9")


@pytest.mark.parametrize("key", ["student", "teacher"])
@pytest.mark.parametrize("name", [".", "..", "../..", ".metadata"])
def test_the_ranks_pieces_add_up_to_the_whole_weights(run, folder, name, key):
    module = backbone()
    note = load_into(module, (folder / name).resolve(), key=key).note
    expected = torch.load(run / "whole.pt")[key]
    torch.testing.assert_close(module.state_dict(), expected, rtol=0, atol=0)
    assert note.startswith(f"loaded 9: model, prefix {key}.backbone.; ignored ")
    assert "optimizer" in note


def test_two_networks_or_two_iterations_are_not_guessed_between(folder):
    assert "checkpoint_key: model.teacher.backbone" in refusal(folder)
    shutil.copytree(folder, folder.with_name("19"))
    assert "Name one: 19, 9" in refusal(folder.parent)


def test_only_the_chosen_network_is_read(run, folder):
    for index, place in pickle.loads((folder / ".metadata").read_bytes()).storage_data.items():
        if not index.fqn.startswith("model.teacher.backbone."):
            with (folder / place.relative_path).open("r+b") as stream:
                stream.seek(place.offset)
                stream.write(bytes(place.length))
    module = backbone()
    load_into(module, folder, key="teacher")
    assert torch.equal(module[0].weight, torch.load(run / "whole.pt")["teacher"]["0.weight"])
    assert "truncated or damaged" in refusal(folder, key="student")


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_neither_the_metadata_nor_a_piece_runs_code(folder, tmp_path):
    trace, metadata = tmp_path / "trace", pickle.loads((folder / ".metadata").read_bytes())
    metadata.storage_meta = MakesFolder(trace)
    torch.save(MakesFolder(trace), folder / "piece")
    for index, place in metadata.storage_data.items():
        if index.fqn == "model.student.backbone.0.weight":
            place.relative_path, place.offset = "piece", 0
            place.length = (folder / "piece").stat().st_size
    (folder / ".metadata").write_bytes(pickle.dumps(metadata))
    load_into(backbone(), folder, key="teacher")
    assert "cannot be read" in refusal(folder, key="student")
    assert not trace.exists()
    pickle.loads((folder / ".metadata").read_bytes())
    assert trace.exists(), "the payload must work where it is allowed to"


def test_an_incomplete_folder_is_named_as_such(folder):
    metadata = pickle.loads((folder / ".metadata").read_bytes())
    os.truncate(folder / "__1_0.distcp", 100)
    assert "__1_0.distcp is truncated" in refusal(folder, key="teacher")
    (folder / "__1_0.distcp").unlink()
    assert "lacks __1_0.distcp" in refusal(folder, key="teacher")

    places = metadata.storage_data.items()
    metadata.storage_data = {k: v for k, v in places if v.relative_path == "__0_0.distcp"}
    (folder / ".metadata").write_bytes(pickle.dumps(metadata))
    assert "holds only part of" in refusal(folder, key="teacher")
    os.truncate(folder / ".metadata", 100)
    assert ".metadata is truncated" in refusal(folder)
    (folder / ".metadata").unlink()
    assert "without its .metadata" in refusal(folder)


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("ckpt/9/__1_0.distcp", "Name the folder"),
        ("dtensor_0.pt", "full_state_dict=True"),
        ("sharded_1.pt", "full_state_dict=True"),
        ("rows_1.pt", "full_state_dict=True"),
        ("flat_0.pt", "full_state_dict=True"),
        ("model_9.rank_0.pth", "teacher_checkpoint.pth"),
    ],
)
def test_one_rank_s_file_is_named_with_the_way_to_consolidate_it(run, name, remedy):
    message = refusal(run / name)
    assert "one rank's part of a sharded run" in message
    assert remedy in message


@pytest.mark.parametrize("name", ["zero_pp_rank_0_mp_rank_00_model_states.pt", "pytorch_model.bin"])
def test_zero_3_s_empty_tensors_point_to_deepspeed_s_script(tmp_path, name):
    empty = {key: torch.empty(0) for key, _ in backbone().named_parameters()}
    torch.save({"module": backbone().state_dict() | empty}, tmp_path / name)
    assert "zero_to_fp32.py" in refusal(tmp_path / name)


def test_a_whole_model_is_no_shard_whatever_its_name_or_width(tmp_path):
    torch.save(backbone().state_dict(), path := tmp_path / "model.rank_0.pth")
    assert load_into(backbone(), path).note == "loaded model.rank_0.pth"
    assert "does not fit the model" in refusal(path, backbone(14))


@pytest.mark.parametrize("folder", ["safetensors", "by_rank"])
def test_the_other_ways_of_saving_give_the_same_weights(run, folder):
    if not (run / folder).exists():
        pytest.skip("this torch has no use_collectives")
    load_into(module := backbone(), run / folder, key="student")
    whole = torch.load(run / "whole.pt")["student"]
    torch.testing.assert_close(dict(module.state_dict()), dict(whole))
