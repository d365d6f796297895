"""Seeded random programs give the same results fused, unfused and in PyTorch on the CPU."""

import random

import pytest
import torch
from compare import assert_same, noise

library = torch.library.Library("graft", "FRAGMENT")
for name in ("_fused", "_unfused"):
    library.define(f"{name}(Tensor(a!) y, Tensor[] x, str formula) -> ()")

# All are continuous or exact, so that rounding cannot send the two sides different ways.
UNARY = {
    "tanh({})": torch.tanh,
    "-{}": torch.neg,
    "abs({})": torch.abs,
    "sin({}) * 0.5": lambda x: x.sin() * 0.5,
    "where({0} > 0, {0}, {0} * 0.25)": lambda x: torch.where(x > 0, x, x * 0.25),
    "cast(cast({}, float64), float32)": torch.clone,
}
BINARY = {
    "{} + {}": torch.add,
    "{} - {}": torch.sub,
    "{} * tanh({})": lambda a, b: a * b.tanh(),
    "max({}, {})": torch.maximum,
}


def random_step(chance, values):
    """A formula on some of the named values, and what it gives."""
    name, x = chance.choice([*values.items()][-4:])
    dim, other = chance.randrange(3), chance.randrange(3)
    kind = chance.randrange(12)
    if kind < 2:
        text, function = chance.choice([*UNARY.items()])
        return text.format(name), function(x)
    if kind < 6:
        fitting = [
            (key, y)
            for key, y in values.items()
            if all(1 in pair or pair[0] == pair[1] for pair in zip(x.shape, y.shape, strict=True))
        ]
        (key, y), (text, function) = chance.choice(fitting), chance.choice([*BINARY.items()])
        return text.format(name, key), function(x, y)
    if kind < 9:
        dims, reduction = sorted({dim, other}), chance.choice(["mean", "amax", "amin"])
        return f"{reduction}({name}, {dims})", getattr(x, reduction)(dims, keepdim=True)
    first = chance.randrange(x.shape[dim])
    shape = chance.sample(list(x.shape), 3)
    return chance.choice(
        [
            (f"transpose({name}, {dim}, {other})", x.transpose(dim, other)),
            (f"flip({name}, {dim})", x.flip(dim)),
            (
                f"narrow({name}, {dim}, {first}, {x.shape[dim] - first})",
                x.tensor_split([first], dim)[1],
            ),
            (f"reshape({name}, {shape})", x.reshape(shape)),
            (f"concatenate({name}, {dim}, [{name}, -{name}])", torch.cat([x, -x], dim)),
            (f"scan({name}, {dim}, 'max')", x.cummax(dim).values),
            (f"take_along({name}, {dim}, argsort({name}, {dim}, 0))", x.sort(dim).values),
            (f"matmul({name}, transpose({name}, 1, 2)) * 0.125", x @ x.mT * 0.125),
        ]
    )


def random_program(seed):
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
    values, statements = {f"x[{i}]": x for i, x in enumerate(inputs)}, []
    for number in range(9):
        text, values[f"v{number}"] = random_step(chance, values)
        statements.append(f"v{number} = {text};")
    total = " + ".join(f"mean({name}, none)" for name in chance.sample([*values], 2))
    want = values["v8"] + sum(values[name[5:-7]].mean() for name in total.split(" + "))
    return inputs, f"{' '.join(statements)} v8 + {total}", want


def evaluate(op, module, dev, inputs, formula, like):
    """The result, and how many kernels it took."""
    moved, result = [x.to(dev) for x in inputs], torch.empty(like.shape, device=dev)
    before = module.program_stats()["launched"]
    op(result, moved, formula)
    return result, module.program_stats()["launched"] - before


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:  # The others take ten times as long to compile.
        metafunc.parametrize(
            "seed", range(40 if metafunc.config.getoption("device") == "plain" else 3)
        )


def test_a_random_program(dev, module, seed):
    inputs, formula, want = random_program(seed)
    fused, few = evaluate(torch.ops.graft._fused, module, dev, inputs, formula, want)
    unfused, many = evaluate(torch.ops.graft._unfused, module, dev, inputs, formula, want)
    assert few < many or dev == "pjrt", formula  # That takes each program whole.
    for got in (fused, unfused):
        assert_same(got, want, rtol=1e-5, atol=1e-5, msg=lambda text: f"{formula}\n{text}")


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
