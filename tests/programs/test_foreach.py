"""The foreach ops and the fused optimizers take many tensors to a launch."""

import pytest
import torch
from compare import Mover, assert_like_cpu, assert_same, noise

SHAPES = [(3, 5), (0, 2), (70_001,), (4, 3, 2), (129,)]
COUNT = len(SHAPES)
has_dialect = pytest.mark.on("ocl", "plain", "nv")


def tensors(device, seed=0, shapes=SHAPES, dtype=torch.float32):
    made = (noise(*shape, seed=seed + i).abs() + 0.5 for i, shape in enumerate(shapes))
    return [each.to(device, dtype) for each in made]


def count_launches(module, work):
    before = module.program_stats()["launched"]
    work()
    return module.program_stats()["launched"] - before


# The op's name, and its arguments after the first list.
CALLS = {
    "sqrt": lambda device: [],
    "add": lambda device: [2],
    "sub": lambda device: [tensors(device, 10)],
    "mul": lambda device: [torch.tensor(0.3, dtype=torch.float16).to(device)],
    "div": lambda device: [[0.5 + i for i in range(COUNT)]],
    "addcdiv": lambda device: [tensors(device, 10), tensors(device, 20), [*range(COUNT)]],
    "lerp": lambda device: [tensors(device, 10), 0.9],
    "maximum": lambda device: [tensors(device, 10)],
    "pow": lambda device: [1.7],
}


@has_dialect
@pytest.mark.parametrize("name", CALLS)
def test_a_list_of_mixed_sizes_is_one_launch(dev, module, name):
    for op in (getattr(torch, f"_foreach_{name}"), getattr(torch, f"_foreach_{name}_")):
        ours, theirs = ([tensors(device), *CALLS[name](device)] for device in (dev, "cpu"))
        made = []
        assert count_launches(module, lambda: made.extend(op(*ours) or ours[0])) == 1  # noqa: B023
        for got, want in zip(made, op(*theirs) or theirs[0], strict=True):
            assert_same(got, want)


@pytest.mark.parametrize("alpha", [0.25, 0.75])
def test_the_two_forms_of_an_op_do_not_share_a_program(dev, alpha):
    """Each order has its own number, so that neither finds the other's programs."""
    forms = [torch._foreach_add_, torch._foreach_add][:: 1 if alpha < 0.5 else -1]

    def compute(device):
        first, second = tensors(device), tensors(device, 10)
        made = [form(first, second, alpha=alpha) for form in forms]
        return [each.cpu() for each in (*first, *second, *made[0], *made[1])]

    for got, want in zip(compute(dev), compute("cpu"), strict=True):
        assert_same(got, want)


@has_dialect
def test_a_long_list_takes_few_launches_and_new_sizes_compile_nothing(dev, module):
    def scale(sizes):
        flat = torch.arange(float(sum(sizes) + len(sizes)))
        on_device = flat.to(dev)
        factors = [1 + i / 8 for i in range(len(sizes))]
        ours, theirs = (
            [part[1:] for part in whole.split([size + 1 for size in sizes])]
            for whole in (on_device, flat)
        )
        launches = count_launches(module, lambda: torch._foreach_mul_(ours, factors))
        torch._foreach_mul_(theirs, factors)
        assert_same(on_device, flat, rtol=0, atol=0)
        return launches

    assert scale(range(2, 202)) <= 20
    before = module.program_stats()
    assert scale([40_000, 17]) == 1
    after = module.program_stats()
    assert (after["compiled"], after["loaded"]) == (before["compiled"], before["loaded"])


OVERLAPS = {
    "the same tensor twice": lambda x: ([x, x], [x + 1, x + 2]),
    "windows": lambda x: ([x[:8], x[4:]], [x[:8] + 1, x[4:] + 1]),
    "the same strided view twice": lambda x: ([x[::2], x[::2]], [x[:6] + 1, x[6:] + 1]),
    "a later input": lambda x: ([x[:4], x[4:8]], [x[8:], x[:4]]),
    "interleaved": lambda x: ([x[::2], x[1::2]], [x[1::2], x[::2]]),
    "itself": lambda x: ([x[:6], x[6:]], [x[:6], x[6:]]),
    "the ends of a long list": lambda x: ([*x, x[0]], [*(x + 1), x[0] + 2]),
}


@pytest.mark.parametrize("name", OVERLAPS)
def test_items_that_overlap_run_in_order(dev, name):
    def run(device):
        x = noise(12).to(device)
        torch._foreach_mul_(*OVERLAPS[name](x))
        return x

    assert_like_cpu(dev, run, rtol=0, atol=0)


def test_a_factor_that_is_also_an_item_is_read_in_order(dev):
    def run(device):
        x = noise(3).to(device)
        torch._foreach_mul_([*x], x[1])
        return x

    assert_like_cpu(dev, run, rtol=0, atol=0)


def test_strides_are_followed_and_results_get_those_of_the_cpu(dev):
    image = noise(2, 3, 4, 5).to(memory_format=torch.channels_last)
    alike = [image, noise(4, 6).t(), noise(1)[0], noise(1, 1)]
    lists = [(alike, alike), ([noise(4, 6)[:, ::2], noise(3, 3)], [noise(4, 3), noise(3, 3).t()])]
    for left, right in lists:
        right = [each + 1 for each in right]
        ours = [*map(Mover(dev), left)], [*map(Mover(dev), right)]
        for got, want in zip(
            torch._foreach_sub(*ours), torch._foreach_sub(left, right), strict=True
        ):
            assert_same(got, want)
            assert got.stride() == want.stride()
        torch._foreach_sub_(*ours)
        torch._foreach_sub_(left, right)
        for got, want in zip(ours[0], left, strict=True):
            assert_same(got, want)


def test_dtypes_are_mixed_and_promoted_as_on_the_cpu(dev):
    def run(device):
        floats = [noise(9).to(device, dtype) for dtype in (torch.float32, torch.bfloat16)]
        integers = [torch.arange(9).to(device)] * 2
        point = torch.tensor(2.0).to(device)
        return [
            torch._foreach_add(floats, 2),
            torch._foreach_add(floats, floats[::-1]),
            torch._foreach_mul(integers, 0.5),
            torch._foreach_add(floats, [each[:1] for each in floats]),
            torch._foreach_mul([point.half(), point], point),
            torch._foreach_mul(floats, torch.tensor(2.0)),
        ]

    assert_like_cpu(dev, run)


def test_bad_lists_raise_and_change_nothing(dev):
    x = [torch.ones(2).to(dev), torch.ones(3).to(dev)]
    with pytest.raises(RuntimeError, match="same number of tensors"):
        torch._foreach_add_(x, [x[0] + 1])
    with pytest.raises(RuntimeError, match="same number of elements"):
        torch._foreach_add_(x, [1.0])
    with pytest.raises(RuntimeError, match=r"must match the size|broadcast"):
        torch._foreach_add_(x, [x[1] + 1, x[0] + 1])
    assert torch.cat(x).tolist() == [1] * 5


def test_a_list_may_span_devices(dev):
    x = [torch.ones(2).to(dev), torch.ones(3)]
    torch._foreach_add_(x, 1)
    torch._foreach_copy_(x[:1], [x[1][:2] * 2])
    assert [each.tolist() for each in x] == [[4] * 2, [2] * 3]


def test_a_write_is_seen_by_autograd(dev):
    weight = torch.ones(3).to(dev).requires_grad_()
    loss = (weight * weight).sum()
    with torch.no_grad():
        torch._foreach_mul_([weight], 2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_copies_zeros_and_reductions(dev):
    shapes = [(3, 5), (100_001,), (4, 3, 2)]

    def run(device):
        x, narrow = tensors(device, shapes=shapes), tensors(device, 9, shapes, torch.bfloat16)
        torch._foreach_copy_(narrow, x)
        norms = torch._foreach_norm(x, dtype=torch.float64), torch._foreach_max(x[:1])
        torch._foreach_zero_(x)
        return x, narrow, norms

    assert_like_cpu(dev, run)


@has_dialect
@pytest.mark.parametrize(("settings", "passes"), [({}, 8), ({"fused": True}, 2)])
def test_adamw_takes_many_parameters_to_a_launch(dev, module, settings, passes):
    shapes = [(i + 2, 3) for i in range(24)]
    launches = {}

    def run(device):
        weights = [each.requires_grad_() for each in tensors(device, shapes=shapes)]
        optimizer = torch.optim.AdamW(weights, lr=0.1, **settings)
        for step in range(3):
            for weight, grad in zip(weights, tensors(device, 100 * step, shapes), strict=True):
                weight.grad = grad
            launches[device] = count_launches(module, optimizer.step)
        return weights

    assert_like_cpu(dev, run)
    assert launches[dev] <= passes * len(shapes) // 4
