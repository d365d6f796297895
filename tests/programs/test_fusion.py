"""Seeded random programs give the same results as one graph, op by op, and on the CPU."""

import functools
import random

import pytest
import torch
import torch.nn.functional as F
from compare import assert_same, noise
from torch.fx.experimental.proxy_tensor import make_fx
from torch_graft._compile.runner import GraphRunner

# All are continuous or exact, so that rounding cannot send the two sides different ways.
UNARY = [
    torch.tanh,
    torch.neg,
    torch.abs,
    lambda x: x.sin() * 0.5,
    lambda x: torch.where(x > 0, x, x * 0.25),
    lambda x: x.double().float(),
]
BINARY = [torch.add, torch.sub, lambda a, b: a * b.tanh(), torch.maximum]


def random_step(chance, values):
    """A function, and the places of its operands among the values."""
    place = chance.choice(range(len(values))[-4:])
    x, dim, other = values[place], chance.randrange(3), chance.randrange(3)
    kind = chance.randrange(13)
    if kind < 2:
        return chance.choice(UNARY), [place]
    if kind < 6:
        fitting = [
            i
            for i, y in enumerate(values)
            if all(1 in pair or pair[0] == pair[1] for pair in zip(x.shape, y.shape, strict=True))
        ]
        second = chance.choice(fitting)
        return chance.choice(BINARY), [place, second]
    if kind < 9:
        reduce = chance.choice([torch.mean, torch.amax, torch.amin])
        return functools.partial(reduce, dim=sorted({dim, other}), keepdim=True), [place]
    first = chance.randrange(x.shape[dim])
    shape = chance.sample(list(x.shape), 3)
    stride, count = chance.choice([1, 2]), 1 + first // 2
    moves = [
        lambda x: x.transpose(dim, other),
        lambda x: x.flip(dim),
        lambda x: x.tensor_split([first], dim)[1],
        lambda x: x.reshape(shape),
        lambda x: torch.cat([x, -x], dim),
        lambda x: x.cummax(dim).values,
        lambda x: x.sort(dim).values,
        lambda x: x @ x.mT * 0.125,
        lambda x: x.cumsum(dim) / x.shape[dim],
        lambda x: x.topk(count, dim).values,
        lambda x: x.softmax(dim),
        lambda x: x.index_select(dim, torch.arange(count, device=x.device) * 3 % x.shape[dim]),
        lambda x: F.pad(x, (2, 1, 0, 1), value=0.5),
        lambda x: F.max_pool2d(x, 3, stride, 1),
        lambda x: F.avg_pool2d(x, 2, stride, 1),
        lambda x: F.conv1d(x, x[:3, :, :3].tanh(), None, stride, 1) / x.shape[1],
        lambda x: (
            F.conv_transpose1d(x, x.transpose(0, 1)[:, :3, :3].tanh(), None, stride) / x.shape[1]
        ),
    ]
    return chance.choice(moves), [place]


def random_program(seed):
    """Inputs, and a function of them."""
    chance = random.Random(seed)
    sizes = [chance.choice([1, 2, 3, 7]), chance.choice([2, 5, 8]), chance.choice([3, 33, 70])]
    if seed % 2:  # Past the sizes at which loops are specialised, and work is divided.
        sizes = [chance.choice([3, 7, 12]), chance.choice([9, 40]), chance.choice([130, 257])]
    chance.shuffle(sizes)
    inputs = [
        noise(*sizes, seed=seed),
        noise(*reversed(sizes), seed=seed + 1).permute(2, 1, 0),
        noise(sizes[0], 1, sizes[2], seed=seed + 2),
    ]
    steps = []

    def all_values(values):
        for function, places in steps:
            values = [*values, function(*(values[place] for place in places))]
        return values

    for _ in range(9):
        steps.append(random_step(chance, all_values(inputs)))
    first, second = chance.sample(range(len(inputs) + len(steps)), 2)

    def program(*tensors):
        values = all_values(tensors)
        return [values[-1] + values[first].mean() + values[second].mean()]

    return inputs, program


def count_launches(module, function, inputs):
    before = module.program_stats()["launched"]
    (result,) = function(*inputs)
    return result, module.program_stats()["launched"] - before


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:  # The others take ten times as long to compile.
        option = metafunc.config.getoption
        usual = {"interpreting": 30, "plain": 40}.get(option("device"), 3)
        metafunc.parametrize("seed", range(option("seeds") or usual))


def test_a_random_program(dev, module, seed):
    inputs, program = random_program(seed)
    moved = [x.to(dev) for x in inputs]
    # As torch.compile runs a graph, without the seconds that Dynamo takes.
    graph = make_fx(program, tracing_mode="fake")(*moved)
    graph.graph.eliminate_dead_code()
    graph.recompile()
    runner = GraphRunner(graph, frees_inputs=False)
    fused, few = count_launches(module, lambda *tensors: runner([*tensors]), moved)
    unfused, many = count_launches(module, graph, moved)
    assert few < many, graph.code
    for got in (fused, unfused):
        want = program(*inputs)[0]
        assert_same(got, want, rtol=1e-5, atol=1e-5, msg=lambda text: f"{graph.code}\n{text}")


@pytest.mark.parametrize(
    "compute",
    [
        lambda x: torch.softmax(x, 1),
        lambda x: torch.native_layer_norm(x, [70], x[0], x[1], 1e-5),
        lambda x: torch.max(x, 0),
        lambda x: torch.var_mean(x, 1),
    ],
    ids=["softmax", "layer_norm", "max", "var_mean"],
)
def test_reductions_and_their_consumers_are_one_kernel(dev, module, compute):
    x = noise(5, 70)
    moved, before = x.to(dev), module.program_stats()["launched"]
    got = compute(moved)
    assert module.program_stats()["launched"] == before + 1
    torch.testing.assert_close(got, compute(x), check_device=False)


@pytest.mark.parametrize("sizes", [(1, 300_007), (2, 2**17), (70_001, 3), (9, 40, 500)], ids=str)
def test_long_reductions_in_two_stages(dev, sizes):
    x = noise(*sizes) + 3
    for dim in (None, int(torch.tensor(sizes).argmax())):
        for reduce in (torch.sum, torch.var):
            assert_same(reduce(x.to(dev), dim), reduce(x.double(), dim).float(), rtol=2e-6, atol=0)
        assert_same(x.to(dev).argmax(dim), x.argmax(dim))
