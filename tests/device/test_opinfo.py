"""Every float32 entry of PyTorch's OpInfo database, against the CPU."""

import math

import pytest
import torch
from compare import Mover
from torch.testing._internal import common_methods_invocations as database
from torch.utils._pytree import tree_leaves, tree_map

pytestmark = [pytest.mark.on("sim"), pytest.mark.filterwarnings("ignore")]

UNINITIALISED = {
    *("empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided")
}
MATMUL_TOLERANCE = {"rtol": 1e-5, "atol": 1e-5}  # All else has PyTorch's default.
DRAWS = 100
RANDOM_SAMPLES_BY_DISTRIBUTION = 8


def dense_samples(op):
    torch.manual_seed(0)
    for sample in op.sample_inputs("cpu", torch.float32):
        if all(t.layout == torch.strided for t in tensors_in((sample.input, sample.args))):
            yield sample


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def entry_name(op):
    return f"{op.name}.{op.variant_test_name}".rstrip(".")


def runs_on_cpu_with_dense_inputs(op):
    if op.name.startswith("jiterator"):  # Listed for the CPU, but they assert that they have CUDA.
        return False
    return torch.float32 in op.supported_dtypes("cpu") and next(dense_samples(op), None) is not None


def call(op, sample, device):
    """Returns the results, and the arguments as the op left them."""
    move = Mover(device)
    args, kwargs = tree_map(
        lambda leaf: move(leaf) if isinstance(leaf, torch.Tensor) else leaf,
        ([sample.input, *sample.args], sample.kwargs),
        is_leaf=lambda node: isinstance(node, torch.Size),
    )
    args = [
        device if isinstance(arg, str | torch.device) and str(arg) == "cpu" else arg for arg in args
    ]
    if "device" in kwargs or op.is_factory_function:
        kwargs["device"] = device
    if op.name == "tensor_split":
        args[1:] = sample.args  # PyTorch wants the indices on the CPU.
    return op(*args, **kwargs), (args, kwargs)


def assert_same_metadata(got, want, dev):
    for ours, theirs in zip(tensors_in(got), tensors_in(want), strict=True):
        assert (ours.device.type, ours.layout) == (dev, theirs.layout)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)


def assert_same_values(got, want, **tolerance):
    for ours, theirs in zip(tree_leaves(got), tree_leaves(want), strict=True):
        if isinstance(theirs, torch.Tensor | float | complex):
            torch.testing.assert_close(
                ours, theirs, equal_nan=True, check_device=False, **tolerance
            )
        else:
            assert ours == theirs


def pooled_draws(op, sample, device):
    draws = [tensors_in(call(op, sample, device)[0]) for _ in range(DRAWS)]
    return [torch.stack(result).cpu().double().flatten() for result in zip(*draws, strict=True)]


def assert_same_distribution(op, sample, dev):
    """Kolmogorov-Smirnov at one in a million. The elements of a draw need not be independent."""
    bound = math.sqrt(math.log(2 / 1e-6) / DRAWS)
    for pair in zip(pooled_draws(op, sample, dev), pooled_draws(op, sample, "cpu"), strict=True):
        ours, theirs = (values.nan_to_num(1e30, 1e30, -1e30).sort().values for values in pair)
        for a, b in ((ours, theirs), (theirs, ours)):
            # Values that are equal but for rounding must not count as lower or higher.
            below_in_a = torch.searchsorted(a, a, right=True)
            below_in_b = torch.searchsorted(b, a + 1e-4 * (1 + a.abs()), right=True)
            assert ((below_in_a - below_in_b) <= bound * len(a)).all()


ENTRIES = [op for op in database.op_db if runs_on_cpu_with_dense_inputs(op)]
SPARSE_RESULTS = [op for op in ENTRIES if op.name == "to_sparse"]


@pytest.mark.parametrize("op", SPARSE_RESULTS, ids=entry_name)
def test_sparse_result_is_refused(op, dev):
    for sample in dense_samples(op):
        with pytest.raises(NotImplementedError, match="sim has only dense tensors"):
            call(op, sample, dev)


@pytest.mark.parametrize("op", [op for op in ENTRIES if op not in SPARSE_RESULTS], ids=entry_name)
def test_matches_cpu(op, dev, module, monkeypatch):
    # The database pins the seed of random ops, which would hide that they are random.
    monkeypatch.setattr(database, "wrapper_set_seed", lambda f, *args, **kwargs: f(*args, **kwargs))
    random_count = 0
    for sample in dense_samples(op):
        state = torch.get_rng_state()
        want, want_args = call(op, sample, "cpu")
        is_random = not torch.equal(state, torch.get_rng_state())
        module.reset_route_counts()
        got, got_args = call(op, sample, dev)
        assert_same_metadata(got, want, dev)
        if is_random:
            random_count += 1
            if random_count <= RANDOM_SAMPLES_BY_DISTRIBUTION:
                assert_same_distribution(op, sample, dev)
        elif op.name in ("resize_", "resize_as_"):
            kept = min(sample.input.numel(), want.numel())  # The rest is uninitialised.
            assert_same_values(got.flatten()[:kept], want.flatten()[:kept])
        elif op.name not in UNINITIALISED:
            adds_in_own_order = any("mm" in name for name in module.route_counts()["kernel"])
            assert_same_values(got, want, **(MATMUL_TOLERANCE if adds_in_own_order else {}))
            assert_same_values(tensors_in(got_args), tensors_in(want_args))
