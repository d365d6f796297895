"""Computations on sparse and jagged tensors that a device with programs runs with no fallback.

Each takes a device and returns tensors.
"""

import functools
import itertools

import pytest
import torch
import torch.nn.functional as F
from compare import assert_same, noise
from torch import nn
from torch.utils._pytree import tree_leaves
from torch_graft._sparse.entries import members_of

LAYOUTS = {
    "coo": {"layout": torch.sparse_coo},
    "csr": {"layout": torch.sparse_csr},
    "csc": {"layout": torch.sparse_csc},
    "bsr": {"layout": torch.sparse_bsr, "blocksize": (2, 3)},
    "bsc": {"layout": torch.sparse_bsc, "blocksize": (2, 3)},
}
CASES = {}


def holed(*shape, seed=0):
    """About half of it is zeros, and so is all of its second row."""
    values = noise(*shape, seed=seed)
    values[1] = 0
    return values.where(noise(*shape, seed=seed + 100) > 0, 0)


def matrix(device, layout="coo", seed=0, shape=(4, 6)):
    return holed(*shape, seed=seed).to_sparse(**LAYOUTS[layout]).to(device)


def repeated(device, *dense_shape, dtype=torch.float32):
    """Of sizes 4, 6 and then the dense ones, with its entries out of order and some repeated."""
    indices = torch.tensor([[3, 0, 3, 2, 0, 3, 2], [5, 1, 5, 0, 4, 1, 0]])
    values = (noise(7, *dense_shape) * 4).to(dtype)
    return torch.sparse_coo_tensor(indices, values, (4, 6, *dense_shape)).to(device)


def dense(device, *shape, seed=1):
    return noise(*shape, seed=seed).to(device)


def assert_is_valid(x):
    if x.is_sparse:
        torch._validate_sparse_coo_tensor_args(x._indices(), x._values(), x.shape, x.is_coalesced())
    else:
        torch._validate_sparse_compressed_tensor_args(*members_of(x), x.shape, x.layout)


def assert_agrees(dev, compute):
    """Sparse results are valid, and have the CPU's layout and elements."""
    results = tree_leaves(compute(dev))
    assert results
    for got, want in zip(results, tree_leaves(compute("cpu")), strict=True):
        assert (got.device.type, got.layout) == (torch.device(dev).type, want.layout)
        got = got.detach().cpu()
        if want.layout != torch.strided:
            assert got.dense_dim() == want.dense_dim()
            assert got.is_coalesced() >= want.is_coalesced() if want.is_sparse else True
            assert_is_valid(got)
        assert_same(got.to_dense(), want.to_dense(), rtol=1e-4, atol=1e-5)


def with_index(device, column):
    indices, values = torch.tensor([[0, 1, 2], [3, column, 1]]), torch.ones(3)
    return torch.sparse_coo_tensor(
        indices.to(device), values.to(device), (4, 6), check_invariants=False
    )


def assert_bad_index_raises(dev, module, column):
    """Column 6 of row 1 would be column 0 of row 2, and -1 the last of row 0."""
    coo, target, factor = with_index(dev, column), dense(dev, 4, 6), dense(dev, 6, 2)
    members = [[0, 1, 2, 3, 3], [3, column, 1]], [[0, 1, column, 3, 3], [3, 2, 1]]
    csrs = [
        torch.sparse_csr_tensor(*indices, [1.0] * 3, (4, 6), device=dev, check_invariants=False)
        for indices in members
    ]
    uses = target.add_, torch.Tensor.to_dense, target.sparse_mask, lambda x: x @ factor
    for x, use in [*itertools.product([coo, *csrs], uses), (coo, torch.Tensor.coalesce)]:
        with pytest.raises(RuntimeError, match=r"out of range|do not rise"):
            use(x)
            module.synchronize()
        module.synchronize()
    assert_same(target, dense("cpu", 4, 6), rtol=0, atol=0)


def case(**choices):
    """Adds the function once for each combination of its other arguments."""

    def add(function):
        for values in itertools.product(*choices.values()):
            name = "-".join([function.__name__, *map(str, values)])
            CASES[name] = functools.partial(function, **dict(zip(choices, values, strict=True)))
        return function

    return add


def with_gradients(function, *inputs):
    inputs = [x.detach().requires_grad_() for x in inputs]
    result = function(*inputs)
    weights = noise(*result.shape, seed=9).to(result.device)
    return result, torch.autograd.grad((result.to_dense() * weights).sum(), inputs)


# ---------------------------------------------------------------------------- Converting


@case(layout=LAYOUTS)
def from_and_to_dense(device, layout):
    x = holed(4, 6).to(device)
    return [(y := each.to_sparse(**LAYOUTS[layout]), y.to_dense()) for each in (x, x * 0)]


@case(source=LAYOUTS)
def between_layouts(device, source):
    targets = LAYOUTS if "b" not in source else ["coo", "bsr", "bsc"]
    return [matrix(device, source).to_sparse(**LAYOUTS[target]) for target in targets]


@case(layout=["csr", "bsc"])
def batched_with_dense_dimensions(device, layout):
    x = (holed(4, 6)[None, :, :, None] * noise(3, 1, 1, 2)).to(device)
    y = x.to_sparse(**LAYOUTS[layout], dense_dim=1)
    flipped = y.to_sparse(**LAYOUTS[{"csr": "csc", "bsc": "bsr"}[layout]])
    return y, y.to_dense(), (x + 1).sparse_mask(y), flipped


@case(dtype=[torch.float32, torch.bfloat16, torch.int16, torch.bool])
def coalescing(device, dtype):
    return [
        (x.coalesce().indices(), x.coalesce().values(), x.to_dense())
        for x in (repeated(device, dtype=dtype), repeated(device, 3, dtype=dtype))
    ]


@case()
def checked_construction(device):
    coo, csr = matrix(device), matrix(device, "csr")
    members = csr.crow_indices().int(), csr.col_indices().int(), csr.values()
    with torch.sparse.check_sparse_tensor_invariants():
        return (
            torch.sparse_coo_tensor(coo.indices(), coo.values(), (4, 6), is_coalesced=True),
            torch.sparse_coo_tensor(coo.indices(), coo.values()),
            torch.sparse_csr_tensor(*members, (4, 6)).to_sparse_csc(),
        )


@case()
def rearranging(device):
    x, index = repeated(device, 2), torch.tensor([1, -1, 0, 1], device=device)
    chosen = [x.index_select(dim, index) for dim in (0, 1)], x.index_select(2, index.abs())
    return (
        chosen,
        x.transpose(0, 1),
        x[3],
        x.unsqueeze(1),
        torch.cat([x, x], 1),
        x.narrow_copy(0, 1, 3),
    )


# ---------------------------------------------------------------------------- Arithmetic


@case(layout=LAYOUTS)
def scaling_and_functions(device, layout):
    x = matrix(device, layout)
    return x * 3, -x, x.abs().sqrt(), x.clone().relu_().mul_(2), x.half().float()


@case()
def adding_to_dense(device):
    x, y = repeated(device), dense(device, 4, 6)
    turned, hybrid = dense(device, 6, 4).T, dense(device, 4, 6, 3)
    return (
        torch.add(y, x, alpha=2),
        y - x,
        y.half() + x,
        torch.add(y, x, out=y.new_empty(0)),
        turned.add_(x, alpha=-3),
        hybrid.add_(repeated(device, 3)),
        y + matrix(device, "csr"),
        matrix(device, "csr") + y,
    )


@case(layout=["coo", "csr"])
def two_sparse_operands(device, layout):
    x, y, out = (matrix(device, layout, seed) for seed in range(3))
    results = torch.add(x, y, alpha=2), x * y, x * x.clone().zero_(), x * dense(device, 4, 6)
    return results, torch.add(x, y, out=out), out, x.add_(x), y.mul_(x)


@case()
def uncoalesced_operands(device):
    x, y = repeated(device), matrix(device)
    return x + y, y - x, x * y, x * x, x / 2, x * dense(device, 6), x.pow(2)


@case(layout=["coo", "csr", "csc", "bsr"])
def masking(device, layout):
    mask = matrix(device, layout)
    return dense(device, 6, 4).T.sparse_mask(mask), dense(device, 6).expand(4, 6).sparse_mask(mask)


@case()
def masking_a_sparse_tensor(device):
    return repeated(device).sparse_mask(matrix(device)), matrix(device).sparse_mask(
        repeated(device)
    )


@case(accumulates=[False, True])
def projecting(device, accumulates):
    return torch.ops.aten._sparse_mask_projection(matrix(device), repeated(device), accumulates)


@case(dims=[(0,), (1, 2), (0, 1), (2,), (0, 1, 2)])
def sums(device, dims):
    return with_gradients(lambda x: torch.sparse.sum(x, dims), repeated(device, 3))


@case()
def sums_of_csr(device):
    x = matrix(device, "csr")
    return x.sum(), [x.sum(dims, keepdim=True) for dims in (0, -1, (0, 1))]


@case(name=["softmax", "log_softmax"], dim=[0, 1, 2])
def softmaxes(device, name, dim):
    return with_gradients(lambda x: getattr(torch.sparse, name)(x, dim), repeated(device, 3))


# ---------------------------------------------------------------------------- Products


@case(layout=["coo", "csr"])
def product_with_gradients(device, layout):
    x, y, term = matrix(device, layout), dense(device, 6, 5), dense(device, 4, 5, seed=2)
    add_product = functools.partial(torch.sparse.addmm, beta=0.5, alpha=3)
    return with_gradients(torch.sparse.mm, x, y), with_gradients(add_product, term, x, y)


@case(layout=["coo", "csr", "csc"])
def products(device, layout):
    x, y = matrix(device, layout), dense(device, 5, 6).T
    nans = torch.full((4, 5), torch.nan, device=device)
    return x @ y, dense(device, 3, 4) @ x, x @ y[:, 0], torch.addmm(nans, x, y, beta=0)


@case()
def other_products(device):
    x, y, blocks = repeated(device), dense(device, 6, 5), holed(4, 6).to_sparse_bsr(2)
    batch = holed(3, 4, 6).to_sparse().to(device)
    return (
        dense(device, 4, 5).addmm_(x, y, beta=2),
        torch.mm(x, y, out=y.new_empty(0)),
        repeated(device, dtype=torch.int32) @ (y * 4).int(),
        x @ y[:, :0],
        torch.bmm(batch, dense(device, 3, 6, 2)),
        blocks.to(device) @ y,
        matrix(device, "csr") @ matrix(device, "csr", 1, (6, 5)),
    )


@case()
def complex_products(device):
    x, y = matrix(device).cfloat() * (1 + 2j), dense(device, 6, 2) * 1j + 1
    sampled = torch.sparse.sampled_addmm(x.to_sparse_csr(), y[:4], y.mH)
    return torch.addmm(y[:4], x, y, beta=1j, alpha=2 - 1j), sampled, (x + x).to_dense()


@case()
def product_of_two_sparse_matrices(device):
    return with_gradients(torch.sparse.mm, matrix(device), matrix(device, seed=1, shape=(6, 5)))


@case()
def sampled_products(device):
    sample = functools.partial(torch.sparse.sampled_addmm, beta=0.5, alpha=2)
    x, left, right = matrix(device, "csr"), dense(device, 2, 4, 3), dense(device, 2, 3, 6, seed=2)
    return with_gradients(sample, x, left[0], right[0]), sample(x, left, right)


@case(reduce=["sum", "mean", "amax", "amin"])
def reduced_products(device, reduce):
    multiply = functools.partial(torch.sparse.mm, reduce=reduce)
    return with_gradients(multiply, matrix(device, "csr"), dense(device, 6, 5))


@case()
def product_in_16_bits(device):
    x = holed(4, 6).mul(4).round().bfloat16().to_sparse_csr().to(device)
    multiply = functools.partial(torch.sparse.mm, reduce="sum")
    return with_gradients(multiply, x, dense(device, 6, 5).round().bfloat16())


# ---------------------------------------------------------------------------- Models


class GraphConvolution(nn.Module):
    def __init__(self, layout):
        super().__init__()
        edges = (holed(12, 12) > 0.5) | torch.eye(12, dtype=torch.bool)
        self.register_buffer("edges", edges.float().to_sparse())
        self.first, self.second, self.layout = nn.Linear(5, 8), nn.Linear(8, 3), layout

    def forward(self, features):
        scales = torch.sparse.sum(self.edges, 1).to_dense().rsqrt()
        adjacency = (self.edges * scales * scales.unsqueeze(1)).to_sparse(**LAYOUTS[self.layout])
        hidden = torch.sparse.mm(adjacency, self.first(features)).relu()
        return adjacency @ self.second(hidden)


@case(layout=["coo", "csr"])
def graph_convolution(device, layout):
    torch.manual_seed(0)
    model = GraphConvolution(layout).to(device)
    features, labels = dense(device, 12, 5), (torch.arange(12) % 3).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for _ in range(3):
        optimizer.zero_grad()
        F.cross_entropy(model(features), labels).backward()
        optimizer.step()
    return [*model.parameters()]


TABLES = {
    "Embedding": functools.partial(nn.Embedding.from_pretrained, padding_idx=2),
    "EmbeddingBag": nn.EmbeddingBag.from_pretrained,
}
OPTIMIZERS = {
    "SGD": functools.partial(torch.optim.SGD, momentum=0.5),
    "SparseAdam": torch.optim.SparseAdam,
    "Adagrad": torch.optim.Adagrad,
}


@case(table=TABLES, optimizer=OPTIMIZERS)
def training(device, table, optimizer):
    model = TABLES[table](noise(9, 4), freeze=False, sparse=True).to(device)
    steps = OPTIMIZERS[optimizer](model.parameters(), lr=0.1)
    for step in range(3):
        steps.zero_grad()
        for tokens in ([[1, 4, 1], [2, 0, step]], [[8, 4, 4]]):  # Gradients accumulate.
            model(torch.tensor(tokens, device=device)).square().sum().backward()
        steps.step()
    return model.weight, model.weight.grad


@case(norm_first=[False, True], masks=["", "padding", "causal", "causal and padding"])
def encoder_in_inference(device, norm_first, masks):
    """The CPU takes its fast path, and with only padding, nested tensors."""
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, norm_first=norm_first)
    model = nn.TransformerEncoder(layer, 2, enable_nested_tensor=not norm_first).eval().to(device)
    causal = torch.ones(3, 3, dtype=torch.bool).triu(1).to(device) if "causal" in masks else None
    padding = torch.tensor([[False, False, True], [False] * 3], device=device)
    with torch.no_grad():
        return model(dense(device, 2, 3, 8), causal, padding if "padding" in masks else None)


# ---------------------------------------------------------------------------- Jagged tensors


def jagged(values, lengths):
    offsets = torch.tensor([0, *itertools.accumulate(lengths)], device=values.device)
    return torch.nested.nested_tensor_from_jagged(values, offsets)


@case()
def padding(device):
    def there_and_back(values):
        batch = jagged(values, [2, 0, 5])
        padded = batch.to_padded_tensor(-1.0)
        back = torch.ops.aten._padded_dense_to_jagged_forward(padded.detach(), [batch.offsets()])
        return padded + back.sum()

    return with_gradients(there_and_back, dense(device, 7, 3, 2))


@case(key_lengths=[None, (4, 1, 2)], is_causal=[False, True])
def jagged_attention(device, key_lengths, is_causal):
    """The CPU has no causal attention for jagged tensors, so it takes one sequence at a time."""
    lengths = (2, 4, 1)
    attend = functools.partial(F.scaled_dot_product_attention, is_causal=is_causal, scale=0.3)

    def whole(*values):
        query, key = jagged(values[0], lengths), jagged(values[1], key_lengths or lengths)
        key_offsets = (key if key_lengths else query).offsets()
        others = (torch.nested.nested_tensor_from_jagged(x, key_offsets) for x in values[1:])
        attended = attend(*(x.transpose(1, 2) for x in (query, *others))).transpose(1, 2)
        return (attended + query).values()

    def one_by_one(*values):
        pieces = map(torch.split, values, [lengths, *[key_lengths or lengths] * 2])
        results = [
            attend(*(x.transpose(0, 1) for x in three)) for three in zip(*pieces, strict=True)
        ]
        return torch.cat(results, 1).transpose(0, 1) + values[0]

    inputs = (dense(device, 7, 2, 8, seed=seed) for seed in range(3))
    return with_gradients(one_by_one if device == "cpu" else whole, *inputs)
