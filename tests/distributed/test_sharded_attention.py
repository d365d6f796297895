"""Attention on DTensors, and under context parallelism, equals attention on whole tensors."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from compare import assert_same, noise
from ranks import in_ranks
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.experimental import context_parallel
from torch.distributed.tensor.experimental._attention import context_parallel_unshard
from torch.nn.attention import SDPBackend, sdpa_kernel

CLOSE = {"rtol": 1e-4, "atol": 1e-5}


def make_mesh():
    return init_device_mesh(torch.accelerator.current_accelerator().type, (2,))


def inputs(shared_heads=4, value_width=8):
    """Heads lie inside positions, as a projection leaves them."""
    shapes = [(4, 8), (shared_heads, 8), (shared_heads, value_width)]
    return [noise(2, 12, *shape, seed=i).transpose(1, 2) for i, shape in enumerate(shapes)]


def results(tensors, place, attend=None, **options):
    """The output, and the gradient of each input of floating point."""
    placed = [place(each.detach()).requires_grad_(each.is_floating_point()) for each in tensors]
    out = (attend or F.scaled_dot_product_attention)(*placed, **options)
    out.backward(place(noise(*out.shape, seed=7).to(out.dtype)))
    return [out, *(each.grad for each in placed if each.requires_grad)]


def compare(mesh, dim, tensors, attend=None, tolerance=CLOSE, **options):
    def shard(tensor):
        placement = Shard(dim) if tensor.dim() == 4 else Replicate()
        return distribute_tensor(tensor.to(mesh.device_type), mesh, [placement])

    got = results(tensors, shard, attend, **options)
    assert got[0].placements == (Shard(dim),)
    for each, want in zip(got, results(tensors, torch.clone, **options), strict=True):
        assert_same(each.full_tensor(), want, **tolerance)


@in_ranks()
def test_sharded_by_batch_or_head(rank):
    mesh, hidden = make_mesh(), noise(12, 12) > 0
    hidden[3] = False
    for dim in (0, 1):
        compare(mesh, dim, inputs(), is_causal=True)
        compare(mesh, dim, inputs(shared_heads=2), enable_gqa=True, scale=0.7)
        compare(mesh, dim, inputs(value_width=5))
        compare(mesh, dim, [*inputs(), hidden])
        compare(mesh, dim, [*inputs(), noise(2, 4, 12, 12)])
    compare(mesh, 0, [each.double() for each in inputs()])

    def with_uneven_shards(shared_heads):
        tensors = [noise(2, 12, 5, 8), *(noise(2, shared_heads, 5, 8, seed=i) for i in (1, 2))]
        parts = [distribute_tensor(each.to(mesh.device_type), mesh, [Shard(1)]) for each in tensors]
        got, want = (F.scaled_dot_product_attention(*x, enable_gqa=True) for x in (parts, tensors))
        assert_same(got.full_tensor(), want, **CLOSE)

    with_uneven_shards(1)
    with pytest.raises(RuntimeError, match="unevenly sharded"):
        with_uneven_shards(3)
    halves = [each.bfloat16() for each in inputs()]
    compare(mesh, 1, halves, tolerance={"rtol": 3e-2, "atol": 3e-2})
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        compare(mesh, 1, inputs())


@in_ranks()
def test_compiled(rank):
    attend = torch.compile(F.scaled_dot_product_attention, fullgraph=True, dynamic=False)
    mesh = make_mesh()
    compare(mesh, 1, inputs(), attend, is_causal=True)
    compare(mesh, 1, [*inputs(), noise(2, 4, 12, 12)], attend)


@in_ranks()
def test_backward_drops_what_forward_dropped(rank):
    mesh, (query, key, _) = make_mesh(), inputs()
    tensors = [query, key, torch.eye(12).repeat(2, 4, 1, 1)]  # So the output is the weights.

    def shard(tensor):
        return distribute_tensor(tensor.to(mesh.device_type), mesh, [Shard(1)])

    got = [each.full_tensor().cpu() for each in results(tensors, shard, dropout_p=0.25)]
    kept = got[0] != 0
    assert 0.68 < kept.float().mean() < 0.82
    again = results(tensors, shard, dropout_p=0.25)[0].full_tensor().cpu()
    assert not torch.equal(again != 0, kept)

    def by_hand(query, key, value):
        return (query @ key.mT / 8**0.5).softmax(-1) * kept / 0.75 @ value

    torch.testing.assert_close(got, results(tensors, torch.clone, by_hand), **CLOSE)


@in_ranks()
def test_context_parallelism(rank):
    mesh = make_mesh()
    for shared_heads, value_width in itertools.product((4, 2), (8, 5)):
        tensors = inputs(shared_heads, value_width)
        want = results(tensors, torch.clone, is_causal=True, enable_gqa=True)
        grad = noise(*want[0].shape, seed=7)
        parts = [each.contiguous().to(mesh.device_type) for each in (*tensors, grad)]
        with context_parallel(mesh, buffers=parts, buffer_seq_dims=[2] * 4):
            leaves = [each.clone().requires_grad_() for each in parts[:3]]
            out = F.scaled_dot_product_attention(*leaves, is_causal=True, enable_gqa=True)
            out.backward(parts[3])
            with pytest.raises(NotImplementedError, match="cannot train with dropout"):
                F.scaled_dot_product_attention(*leaves, None, 0.1, True, enable_gqa=True)
        got = context_parallel_unshard(mesh, [out, *(each.grad for each in leaves)], [2] * 4)
        torch.testing.assert_close(got, want, check_device=False, **CLOSE)
