"""PyTorch's ways to spread a model over ranks give the losses of one process on the whole batch."""

import functools
import sys

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoints
from ranks import in_ranks, run_ranks
from support import ROOT
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

sys.path.append(str(ROOT / "examples/distributed"))
from train import make_batch, make_model, make_optimizer


def losses_of(model, steps, device="sim", optimizer=None, is_divided=True):
    optimizer, losses = optimizer or make_optimizer(model), []
    is_divided = is_divided and device != "cpu"
    for step in steps:
        batch = make_batch(step)
        tokens = batch.chunk(dist.get_world_size())[dist.get_rank()] if is_divided else batch
        loss = model(tokens.to(device), labels=tokens.to(device)).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
        if is_divided:
            dist.all_reduce(losses[-1], dist.ReduceOp.AVG)
    return torch.stack(losses).cpu()


def assert_like_one_process(losses, steps=range(3), make=make_model, rtol=1e-5):
    alone = losses_of(make(), range(steps.stop), "cpu")[steps.start :]
    torch.testing.assert_close(losses, alone, rtol=rtol, atol=0)


def sharded(mesh):
    model = make_model()
    for part in (*model.transformer.h, model):
        fully_shard(part, mesh=mesh)
    return model


@in_ranks()
def test_fsdp2(rank):
    assert_like_one_process(losses_of(sharded(init_device_mesh("sim", (2,))), range(3)))


@in_ranks(4)
def test_fsdp2_with_replicas(rank):
    mesh = init_device_mesh("sim", (2, 2), mesh_dim_names=("replicate", "shard"))
    assert_like_one_process(losses_of(sharded(mesh), range(3)))


def with_linear_layers():
    """Tensor parallelism knows nn.Linear, and not GPT-2's own layer."""
    model = make_model()
    for block in model.transformer.h:
        block.mlp = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32))
    return model


def tensor_parallel_losses(prepare):
    model, mesh = with_linear_layers().to("sim"), init_device_mesh("sim", (2,))
    for block in model.transformer.h:
        parallelize_module(block.mlp, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
        assert block.mlp[0].weight.to_local().shape == (32, 32)
        prepare(block.mlp)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2, momentum=0.9, foreach=False)
    return losses_of(model, range(3), optimizer=optimizer, is_divided=False)


@in_ranks()
def test_tensor_parallel(rank):
    assert_like_one_process(tensor_parallel_losses(lambda mlp: None), make=with_linear_layers)


@in_ranks()
def test_collectives_within_a_compiled_graph(rank):
    losses = tensor_parallel_losses(lambda mlp: mlp.compile(fullgraph=True))
    assert_like_one_process(losses, make=with_linear_layers)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"]


def with_one_block():
    model = make_model()
    del model.transformer.h[1:]
    return model


@in_ranks()
def test_compiled_ddp(rank):
    dist._DEFAULT_FIRST_BUCKET_BYTES = 10_000
    model = DistributedDataParallel(with_one_block().to("sim"), bucket_cap_mb=0.03)
    assert_like_one_process(losses_of(torch.compile(model), range(3)), make=with_one_block)
    assert torch._dynamo.utils.counters["aot_autograd"]["ok"] > 1  # It is cut at the buckets.


@in_ranks()
def test_ddp_options_and_hooks(rank):
    def wrap(**options):
        return DistributedDataParallel(make_model().to("sim"), bucket_cap_mb=0.03, **options)

    for option in ("find_unused_parameters", "gradient_as_bucket_view", "static_graph"):
        assert_like_one_process(losses_of(wrap(**{option: True}), range(3)))
    model = wrap()
    model.register_comm_hook(None, default_hooks.fp16_compress_hook)
    assert_like_one_process(losses_of(model, range(3)), rtol=1e-3)

    model = wrap()
    state = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2, min_compression_rate=1)
    model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    losses_of(model, range(4))
    mine = nn.utils.parameters_to_vector(model.parameters()).detach()
    dist.broadcast(first := mine.clone(), 0)
    assert torch.equal(mine, first) and state.total_numel_after_compression


def state_of(model, optimizer):
    return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))


def train_and_save(folder, rank):
    model = sharded(init_device_mesh("sim", (2,)))
    losses_of(model, range(2), optimizer=(optimizer := make_optimizer(model)))
    checkpoints.save(state_of(model, optimizer), checkpoint_id=folder)


def load_and_train(folder, rank):
    model = make_model().to("sim")
    state = state_of(model, optimizer := make_optimizer(model))
    checkpoints.load(state, checkpoint_id=folder)
    set_state_dict(
        model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
    )
    assert_like_one_process(losses_of(model, range(2, 4), optimizer=optimizer), range(2, 4))


def test_a_checkpoint_of_two_ranks_loads_in_one(tmp_path):
    run_ranks(functools.partial(train_and_save, tmp_path), 2)
    assert len(list(tmp_path.glob("*.distcp"))) == 2
    run_ranks(functools.partial(load_and_train, tmp_path), 1)
