"""The comparisons of `graft check` accept rounding and chance, and nothing more."""

import pytest
import torch
from compare import noise
from torch_graft._conformance.compare.agreement import MismatchError, check_metadata, check_values
from torch_graft._conformance.compare.distribution import check_distribution
from torch_graft._conformance.compare.placement import ExactPlacement
from torch_graft._conformance.compare.same_way import settle, settle_gradients
from torch_graft._conformance.context import spread

pytestmark = pytest.mark.on("sim")

NAN, INF = float("nan"), float("inf")


def compare(got, want, exact=None, **how):
    def compute(place):
        return {"it": exact if isinstance(place, ExactPlacement) else want}

    check_values({"it": got}, {"it": want}, compute, **how)


@pytest.mark.parametrize(
    ("got", "want", "dtype"),
    [
        (1.00002, 1, torch.float32),
        (1.000001, 1, torch.float64),
        (NAN, 1, torch.float32),
        (1, NAN, torch.float16),
        (INF, -INF, torch.bfloat16),
        (3e38, INF, torch.float32),
        (1 + 1j, 1 - 1j, torch.complex64),
        (2**62 + 1, 2**62, torch.int64),
        (2, 1, torch.uint16),
        (1.125, 1, torch.float8_e4m3fn),
        (True, False, torch.bool),
    ],
)
def test_a_difference_is_found(got, want, dtype):
    got, want = (torch.tensor([0, value], dtype=dtype) for value in (got, want))
    compare(want.clone(), want)
    with pytest.raises(MismatchError, match=r"in 1 of 2 elements, most at \[1\]"):
        compare(got, want, want.to(torch.complex128))


def test_another_order_of_summing_is_accepted_but_less_precision_is_not():
    a, b = noise(64, 4096) * 10, noise(4096, 64, seed=1)
    exact, want = a.double() @ b.double(), a @ b
    with pytest.raises(MismatchError):
        compare(exact.float(), want)
    compare(exact.float(), want, exact)
    compare(a.flip(1) @ b.flip(0), want, exact)
    with pytest.raises(MismatchError):
        compare(a.half().float() @ b, want, exact)


def test_the_cpus_luck_on_one_input_does_not_count():
    def compute(place):
        left, right = place(torch.full((2, 32), 1000.0)) * 3.3
        return {"it": left.sum() - right.sum()}

    want = compute(lambda x: x)
    assert want["it"] == 0
    check_values({"it": want["it"] + 2e-3}, want, compute)
    with pytest.raises(MismatchError):
        check_values({"it": want["it"] + 0.1}, want, compute)


def test_a_large_element_excuses_no_other_in_an_elementwise_op():
    exact = torch.tensor([80.0, 0.0], dtype=torch.float64).exp()
    with pytest.raises(MismatchError):
        compare(exact.float() + 1, exact.float(), exact, is_elementwise=True)


def test_a_masked_element_excuses_no_other():
    exact = noise(8, 8, dtype=torch.float64) - 1e9 * torch.ones(8, 8).triu(1)
    compare(exact.float().nextafter(torch.tensor(0.0)), exact.float(), exact)
    with pytest.raises(MismatchError):
        compare(exact.float() + 1, exact.float(), exact)


def test_what_cancels_among_vanishing_elements_may_keep_the_rounding_of_the_rest():
    """As in the gradient of attention whose weights are nearly all 0 or 1."""
    exact = torch.cat([noise(64, dtype=torch.float64) * 1000, torch.full([64], 1e-30)])
    compare(exact.float() + 3e-5 * (exact == exact[-1]), exact.float(), exact)
    with pytest.raises(MismatchError):
        compare(exact.float() + 1e-2 * (exact == exact[-1]), exact.float(), exact)


@pytest.mark.parametrize(
    ("function", "given"),
    [
        (torch.nan_to_num, torch.tensor([INF])),
        (lambda x: x.as_strided([2], [1], 0), torch.tensor([0.0, 0, 50, 60])[2:]),
    ],
    ids=["limits", "storage"],
)
def test_only_rounding_differs_in_double_precision(function, given):
    def compute(place):
        return {"it": function(place(given))}

    with pytest.raises(MismatchError):
        check_values({"it": torch.ones_like(given)}, {"it": function(given)}, compute)


def test_argsort_may_order_ties_in_any_way_unless_it_is_stable():
    def settled(indices, **how):
        return settle("argsort", torch.tensor(indices), (torch.tensor([5, 1, 5]),), how)

    compare(settled([1, 2, 0]), settled([1, 0, 2]))
    for wrong, how in (([1, 2, 0], {"stable": True}), ([1, 0, 0], {}), ([0, 1, 2], {})):
        with pytest.raises(MismatchError):
            compare(settled(wrong, **how), settled([1, 0, 2], **how))


@pytest.mark.parametrize("keepdim", [False, True])
@pytest.mark.parametrize(("name", "args"), [("kthvalue", (2, 0)), ("mode", (0,)), ("median", (0,))])
def test_any_of_equal_values_may_be_chosen(name, args, keepdim):
    def settled(index):
        shape = [1] * (1 + keepdim)
        result = torch.full(shape, 5), torch.full(shape, index)
        return settle(name, result, (torch.tensor([[5], [1], [5]]), *args, keepdim), {})

    compare(settled(0), settled(2))
    with pytest.raises(MismatchError):
        compare(settled(1), settled(2))


def test_equal_values_may_swap_gradients_unless_the_sort_is_stable():
    def settled(gradient, **how):
        source = torch.tensor([5.0, 1, 5])
        return settle_gradients("sort", {"x": torch.tensor(gradient)}, (source,), how)["x"]

    compare(settled([3.0, 1, 2]), settled([2.0, 1, 3]))
    for wrong, how in (([3.0, 1, 2], {"stable": True}), ([1.0, 2, 3], {})):
        with pytest.raises(MismatchError):
            compare(settled(wrong, **how), settled([2.0, 1, 3], **how))


@pytest.mark.parametrize("got", [torch.ones(2, 1), torch.ones(2).double(), None, [1.0, 1.0]])
def test_other_metadata_is_found(got):
    with pytest.raises(MismatchError):
        check_metadata(got, torch.ones(2), None)


def test_a_result_must_be_on_the_device(dev):
    with pytest.raises(MismatchError, match="not on sim"):
        check_metadata(torch.ones(2), torch.ones(2), dev)


@pytest.mark.parametrize("size", [1, 1000])
def test_one_distribution_passes(size):
    torch.manual_seed(0)
    for draw in (torch.randn, lambda n: torch.rand(1).expand(n) < 0.3, lambda n: torch.ones(n)):
        for _ in range(10):
            check_distribution(lambda draw=draw: draw(size), lambda draw=draw: draw(size))


@pytest.mark.parametrize(
    "draw",
    [
        lambda: torch.randn(1000) * 1.15,
        lambda: torch.randn(1000) + 0.1,
        lambda: (torch.rand(1000) - 0.5) * 12**0.5,
        lambda: torch.zeros(1000),
        lambda: torch.full((1000,), NAN),
    ],
)
def test_another_distribution_fails(draw):
    torch.manual_seed(0)
    with pytest.raises(MismatchError, match="another distribution"):
        check_distribution(draw, lambda: torch.randn(1000))


def test_the_right_values_in_the_wrong_places_fail():
    chances = torch.tensor([0.05, 0.95])
    torch.manual_seed(0)
    check_distribution(chances.bernoulli, chances.bernoulli)
    with pytest.raises(MismatchError, match="an element of"):
        check_distribution(chances.flip(0).bernoulli, chances.bernoulli)


def test_rounding_among_mostly_zeros_is_no_other_distribution():
    def dropped(tiny):
        return lambda: torch.tensor([0, 0, 0, 1, 1, tiny]) * (torch.rand(6) < 0.5)

    torch.manual_seed(0)
    check_distribution(dropped(1.0001e-11), dropped(1e-11))
    with pytest.raises(MismatchError, match="another distribution"):
        check_distribution(lambda: dropped(0)() + 1e-3, dropped(1e-11))


def test_the_finite_part_of_a_complex_infinity_has_the_usual_tolerance():
    want = torch.tensor([complex(INF, 0.5)])
    compare(torch.tensor([complex(INF, 0.5 + 1e-7)]), want, want.to(torch.complex128))
    for got in (complex(INF, 0.501), complex(-INF, 0.5), complex(3e38, 0.5), complex(INF, NAN)):
        with pytest.raises(MismatchError):
            compare(torch.tensor([got]), want, want.to(torch.complex128))


def test_only_in_products_are_complex_infinities_alike():
    def settled(name, value, exponent=2):
        return settle(name, torch.tensor([value], dtype=torch.complex64), (None, exponent), {})

    infinity, other = complex(-INF, INF), complex(NAN, INF)
    for name in ("mul", "pow"):
        compare(settled(name, other), settled(name, infinity))
        for got, want in ((3e38j, infinity), (NAN, infinity), (infinity, 1j), (NAN, 1j), (2j, 1j)):
            with pytest.raises(MismatchError):
                compare(settled(name, got), settled(name, want))
    for name, exponent in (("div", 2), ("__rpow__", 2), ("pow", 2.5), ("pow", torch.tensor(2))):
        with pytest.raises(MismatchError):
            compare(settled(name, other, exponent), settled(name, infinity, exponent))

    compare(settled("pow", -infinity, 2.5), settled("pow", infinity, 2.5))
    for name, got in (("exp", -infinity), ("pow", complex(INF, 1)), ("pow", NAN), ("pow", 3e38)):
        with pytest.raises(MismatchError):
            compare(settled(name, got, 2.5), settled(name, infinity, 2.5))


@pytest.mark.parametrize("count", [0, 1, 6, 7, 12, 30, 684])
@pytest.mark.parametrize("most", [1, 3, 6])
def test_a_quick_check_takes_its_full_share_of_samples(count, most):
    chosen = list(spread(count, most))
    assert len(chosen) == min(count, most) and chosen == sorted({*chosen} & {*range(count)})
    assert count - 1 in chosen or not count
