"""Sparse and jagged tensors on any device. tests/programs holds the same cases to no fallback."""

import copy
import io
import pickle

import pytest
import torch
import torch.nn.functional as F
from compare import assert_same, noise
from sparse_cases import (
    CASES,
    LAYOUTS,
    assert_agrees,
    assert_bad_index_raises,
    dense,
    holed,
    jagged,
    matrix,
    repeated,
    with_index,
)
from torch import nn
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*nested tensors",
    "ignore:Sparse .* (beta state|implicitly disabled)",
    "ignore:Validating sparse",
)


@pytest.mark.on("sim", "host", "minimal")
@pytest.mark.parametrize("name", CASES)
def test_like_the_cpu(dev, name):
    assert_agrees(dev, CASES[name])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_printing_copying_and_saving(dev, layout):
    original, x, file = matrix("cpu", layout), matrix(dev, layout), io.BytesIO()
    assert repr(x).replace(f"device='{dev}:0',", "").split() == repr(original).split()
    torch.save(x, file)
    with torch.sparse.check_sparse_tensor_invariants():
        loaded = torch.load(io.BytesIO(file.getvalue()))
        on_cpu = torch.load(io.BytesIO(file.getvalue()), map_location="cpu")
        torch.save(original, file := io.BytesIO())
        moved = torch.load(io.BytesIO(file.getvalue()), map_location=dev)
    assert on_cpu.is_cpu
    for each in (loaded, moved, copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        assert each.device == x.device
        assert_same(each, original)
    assert_same(on_cpu, original)


@pytest.mark.parametrize("layout", ["coo", "csr"])
def test_a_model_with_sparse_members_moves(dev, layout):
    model = nn.Module()
    model.register_buffer("edges", matrix("cpu", layout))
    model.weight = nn.Parameter(matrix("cpu", layout, seed=1))
    state = {name: x.clone() for name, x in model.state_dict().items()}
    model.to(dev).load_state_dict(state)
    assert model.edges.device.type == model.weight.device.type == dev
    torch.testing.assert_close(model.cpu().state_dict(), state)


@pytest.mark.on("sim")
@pytest.mark.parametrize("name", [name for name in CASES if "coo" in name or "csr" in name])
def test_on_a_device_that_is_not_the_current_one(name):
    results = []
    assert_agrees("sim:1", lambda device: results.append(CASES[name](device)) or results[-1])
    assert {x.device.index for x in torch.utils._pytree.tree_leaves(results[0])} == {1}


FALLBACKS = {
    "hspmm": lambda d: torch.hspmm(repeated(d), dense(d, 6, 2)),
    "sspaddmm.out": lambda d: torch.smm(repeated(d), dense(d, 6, 2)),
    "_sparse_csr_prod.dim_dtype": lambda d: torch._sparse_csr_prod(matrix(d, "csr"), 0, True),
    "mul.out": lambda d: repeated(d, 2).mul_(repeated(d, 1)),
    "triangular_solve.X": lambda d: torch.triangular_solve(
        dense(d, 4, 2), (holed(4, 4).triu() + 3 * torch.eye(4)).to_sparse_csr().to(d)
    )[0],
}


@pytest.mark.on("sim", "host")
@pytest.mark.filterwarnings("ignore:.*triangular_solve is deprecated")
@pytest.mark.parametrize("op", FALLBACKS)
def test_other_ops_are_counted_fallbacks(dev, module, op):
    module.reset_route_counts()
    assert_agrees(dev, FALLBACKS[op])
    assert module.route_counts()["fallback"][f"sparse::{op}"] == 1


def test_the_policy_refuses_a_fallback_before_it_writes(dev, module):
    x, y, out = repeated(dev), dense(dev, 6, 2), matrix(dev, seed=1)
    refusal = pytest.raises(RuntimeError, match=r"sparse::hspmm\.out falls back")
    with module.fallback_policy("error"), refusal:
        torch.hspmm(x, y, out=out)
    assert_same(out, matrix("cpu", seed=1))
    assert torch.hspmm(x, y, out=out) is out
    assert_same(out.to_dense(), repeated("cpu") @ y.cpu())


def test_alpha_scales_the_second_operand(dev):
    """The CPU's kernel scales the sparse one."""
    total = torch.add(matrix(dev, "csr"), dense(dev, 4, 6), alpha=2)
    assert_same(total, holed(4, 6) + 2 * dense("cpu", 4, 6))


def test_values_are_a_view(dev):
    values = dense(dev, 2)
    x = torch.sparse_coo_tensor(torch.tensor([[0, 2]], device=dev), values, (3,), is_coalesced=True)
    x.neg_()
    x.values()[1:].zero_()
    assert values.tolist() == [-noise(2, seed=1)[0], 0]


def test_a_result_shares_nothing_with_its_operands(dev):
    x, empty = matrix(dev), torch.zeros(4, 6, layout=torch.sparse_coo, device=dev)
    results = x + empty, empty + x, torch.sparse.softmax(x, 1)
    for result in (*results, dense(dev, 4, 6).sparse_mask(x), x.sparse_mask(x.clone())):
        result._indices().zero_()
        result._values().zero_()
    assert_same(x, matrix("cpu"))


@pytest.mark.parametrize(
    "misuse",
    [
        lambda d: matrix(d) @ dense(d, 5, 2),
        lambda d: matrix(d) + matrix(d, shape=(4, 5)),
        lambda d: matrix(d) + dense(d, 4, 6),
        lambda d: matrix(d, "csr") @ dense(d, 6, 2).half(),
        lambda d: dense(d, 4, 6).long().add_(matrix(d)),
        lambda d: torch.sparse.softmax(matrix(d), 2),
        lambda d: matrix(d).to_sparse_bsr((3, 3)),
        lambda d: torch.sparse_csr_tensor([0, 2], [1, 0], [1, 2], device=d, check_invariants=True),
    ],
)
def test_errors_are_the_cpus(dev, misuse):
    with pytest.raises((RuntimeError, IndexError)) as expected:
        misuse("cpu")
    with pytest.raises(expected.type) as raised:
        misuse(dev)
    assert str(raised.value) == str(expected.value)


def test_under_a_mode_that_is_turned_off(dev):
    x, y = matrix(dev), dense(dev, 6, 2)
    with TorchDispatchMode(), no_dispatch():
        product = x @ y
    assert_same(product, holed(4, 6) @ y.cpu())


def test_devices_do_not_mix(dev):
    for mixed in (lambda: matrix(dev) @ noise(6, 2), lambda: dense(dev, 4, 6).add_(matrix("cpu"))):
        with pytest.raises(RuntimeError, match="same device"):
            mixed()


@pytest.mark.parametrize("column", [6, -1, 2**40])
def test_a_bad_index_raises_and_touches_nothing(dev, module, column):
    assert_bad_index_raises(dev, module, column)
    with pytest.raises(RuntimeError, match="out of range"):
        torch.hspmm(with_index(dev, column), dense(dev, 6, 2))


def test_a_nan_stays_in_its_sequence(dev):
    values = noise(5, 2, 4)
    values[0] = torch.nan
    x = jagged(values.to(dev), [1, 3, 0, 1]).transpose(1, 2)
    result = F.scaled_dot_product_attention(x, x, x).transpose(1, 2).values().cpu()
    assert result[1:].isfinite().all()


@pytest.mark.on("sim")
def test_compiled_attention_takes_any_lengths(dev):
    def attend(x):
        return F.scaled_dot_product_attention(*[x.transpose(1, 2)] * 3).transpose(1, 2).values()

    compiled = torch.compile(attend, backend="aot_eager")
    for lengths in ([2, 3], [5, 3]):
        sequences = [noise(length, 2, 4) for length in lengths]
        x = torch.nested.nested_tensor(sequences, layout=torch.jagged)
        with torch.compiler.set_stance("default" if lengths == [2, 3] else "fail_on_recompile"):
            assert_same(compiled(x.to(dev)), attend(x))


def test_attention_skips_the_gaps_between_sequences(dev):
    padded, starts, lengths = noise(2, 5, 2, 4), torch.tensor([1, 2]), torch.tensor([3, 2])
    x = torch.nested.narrow(padded.to(dev), 1, starts.to(dev), lengths.to(dev), layout=torch.jagged)
    results = F.scaled_dot_product_attention(*[x.transpose(1, 2)] * 3).unbind()
    for result, sequence in zip(results, (padded[0, 1:4], padded[1, 2:4]), strict=True):
        assert_same(result, F.scaled_dot_product_attention(*[sequence.transpose(0, 1)] * 3))
