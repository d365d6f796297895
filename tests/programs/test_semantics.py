"""Programs mean what PyTorch's ops do, where C would do otherwise."""

import pytest
import torch
from compare import assert_like_cpu, assert_same, noise

NAN, INF = float("nan"), float("inf")
EXACTLY = {"rtol": 0, "atol": 0}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_16_bit_float_converts_both_ways(dev, dtype):
    every = torch.arange(-(2**15), 2**15).short().view(dtype)
    assert_like_cpu(dev, lambda device: every.to(device).float(), **EXACTLY)
    ties = every.float()[:-1] / 2 + every.float()[1:] / 2
    beside = [ties.nextafter(torch.tensor(end)) for end in (-INF, INF)]
    values = torch.cat(
        [every.float(), ties, *beside, torch.tensor([65519.9, 65520, 1e-30, 3.4e38])]
    )
    assert_like_cpu(dev, lambda device: values.to(device).to(dtype), **EXACTLY)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.bfloat16])
def test_positions_hold_to_the_end_of_a_row_of_narrow_elements(dev, dtype):
    """LLVM 15 miscompiles such loops, unless it is told how to vectorise them."""
    for columns in (27, 59, 187):
        ones = torch.ones(200, columns, dtype=dtype)
        assert_like_cpu(dev, lambda device, ones=ones: ones.to(device).tril(-3), **EXACTLY)


def test_ctc_starts_only_in_its_first_states(dev):
    log_probs = noise(50, 16, 20).log_softmax(2)
    targets = torch.arange(16 * 29).view(16, 29) % 19 + 1

    def compute(device):
        alpha = torch._ctc_loss(log_probs.to(device), targets.to(device), [50] * 16, [29] * 16)[1]
        return alpha[:, 0]

    assert_like_cpu(dev, compute)


def test_growing_an_input_as_the_result_raises(dev, module):
    empty = torch.empty(0, device=dev)
    with (
        module.fallback_policy("allow"),
        pytest.raises(RuntimeError, match="single memory location"),
    ):
        torch.cat([empty, noise(2, 3).to(dev)], out=empty)


@pytest.mark.parametrize("length", [27, 768, 70_001])
def test_equal_values_have_no_spread(dev, length):
    rows = (noise(8, 1) * 300).expand(8, length).contiguous()
    x = rows.to(dev)
    spread, mean = torch.std_mean(x, 1)
    assert not spread.any() and torch.equal(mean.cpu(), rows[:, 0])
    assert not torch.layer_norm(x, [length], eps=1e-12).any()


def test_running_totals_do_not_fall_and_running_products_do_not_overflow(dev):
    chances = noise(5000).mul(5).softmax(0)
    assert chances.to(dev).cumsum(0).diff().min() >= 0
    down_and_up = torch.tensor([0.1] * 30 + [10.0] * 60)
    through_zero = torch.tensor([3, 0, *[-1e30] * 87, INF])
    for x in (down_and_up, through_zero):
        assert_same(x.to(dev).cumprod(0), x.cumprod(0), rtol=1e-6, atol=0)


def test_running_totals_and_products_need_no_wider_dtype(dev):
    """As float32 on a device without float64."""
    chances = noise(5000, dtype=torch.float64).mul(12).softmax(0)
    totals = chances.to(dev).cumsum(0)
    assert totals.diff().min() >= 0
    assert_same(totals, chances.cumsum(0), rtol=1e-13, atol=0)
    terms = [[-1e308, 1e308, 1e308, -1e308, 0], [1, INF, 2, -INF, 3], [1e-300, 1, 2, NAN, 3]]
    factors = [[1e-300, -1e300, 1e300, 1e-300, 3], [1e300, 1e-300, 1e-300, 1e300, INF]]
    factors += [[2, 0, 1e300, -1e300, INF], [1e300, 1e300, 2, NAN, 0]]
    terms, factors = (torch.tensor(rows, dtype=torch.float64) for rows in (terms, factors))
    assert_like_cpu(dev, lambda device: terms.to(device).cumsum(1), **EXACTLY)
    assert_like_cpu(dev, lambda device: factors.to(device).cumprod(1), rtol=1e-14, atol=0)


@pytest.mark.parametrize(
    ("spread", "centre"),
    [(1e-30, 0), (1e-24, 1e-21), (1e-9, 0), (1e9, 0), (1e18, 0), (1e30, 0), (1e36, -2e38)],
)
def test_a_spread_is_right_wherever_it_fits(dev, spread, centre):
    rows = (noise(9, 700, dtype=torch.float64) * spread + centre).float()
    for op, dim in ((torch.std_mean, 0), (torch.std_mean, 1), (torch.var_mean, None)):
        (got, mean), (want, exact_mean) = op(rows.to(dev), dim), op(rows.double(), dim)
        assert_same(got, want.float(), rtol=1e-5, atol=1e-38)
        assert_same(mean, exact_mean.float(), rtol=1e-6, atol=1e-6 * spread)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_the_largest_values_have_a_mean_and_no_spread(dev, dtype):
    rows = torch.tensor([[1.0], [-1.0]], dtype=dtype).expand(2, 77) * torch.finfo(dtype).max
    assert_like_cpu(dev, lambda device: torch.std_mean(rows.to(device), 1), **EXACTLY)


@pytest.mark.parametrize("spread", [1e18, 1e30])
def test_large_values_are_normalised(dev, spread):
    def normalised(x):
        batch = torch.nn.functional.batch_norm(x, None, None, training=True)
        return torch.layer_norm(x, [700]), torch.group_norm(x, 2), batch

    x = noise(3, 4, 700) * spread
    for got, want in zip(normalised(x.to(dev)), normalised(x.double()), strict=True):
        assert_same(got, want.float())


def test_a_long_range_is_exact_near_zero(dev):
    assert torch.arange(-1000, 1000, 0.001, device=dev)[10**6].abs() < 1e-9


def test_integers_wrap_and_divide_as_in_python(dev):
    a = torch.tensor([7, -7, 7, -7, -(2**63), 2**63 - 1, 0])
    b = torch.tensor([2, 2, -2, -2, 3, 2, -5])

    def compute(device):
        x, y = a.to(device), b.to(device)
        return x // y, x % y, x.fmod(y), x.div(y, rounding_mode="trunc"), x * y, x << y * 30, x >> y

    assert_like_cpu(dev, compute)


def test_promotion_goes_by_rank_and_kind(dev):
    def compute(device):
        single, large = torch.tensor([0.1]).to(device), torch.tensor([2**24 + 1]).to(device)
        double = torch.tensor(0.1, dtype=torch.float64).to(device)
        small = torch.tensor([200], dtype=torch.uint8).to(device)
        compared = single == double, single == double[None], large == 2.0**24, large == 2**24
        return *compared, small + small.char(), small + 100, large / 2

    assert_like_cpu(dev, compute)


def test_dtypes_that_pytorch_does_not_promote_raise(dev, module):
    mask, number = torch.tensor([True]), torch.tensor(1, dtype=torch.uint16)
    for device in ("cpu", dev):
        with module.fallback_policy("allow"), pytest.raises(RuntimeError, match="Promotion for"):
            torch.logical_and(mask.to(device), number.to(device))


def test_nan_and_infinity_propagate(dev):
    values = torch.tensor(
        [[1, NAN, 3, NAN], [INF, 1, INF, 0], [-INF, -INF, -INF, -INF], [0, 2, 2, 1]]
    )

    def compute(device):
        x = values.to(device)
        return x.sum(1), *x.max(1), x.relu(), x.softmax(1), *x.sort(stable=True)

    assert_like_cpu(dev, compute)


def test_a_long_sum_is_accurate(dev):
    x = torch.full((2**25 + 3,), 0.1)
    assert_same(x.to(dev).sum(), x.double().sum().float(), rtol=1e-6, atol=0)


def test_empty_tensors_launch_no_harm(dev):
    def compute(device):
        x = torch.empty(3, 0, device=device)
        return x + 1, x.sum(1), x.sum(0), x @ x.t(), torch.cat([x, x]), x.all(1)

    assert_like_cpu(dev, compute)


def test_more_elements_than_32_bits_count(dev):
    ones = torch.ones(1, dtype=torch.bool).to(dev).expand(2**16 + 1, 2**15)
    assert ones.sum().item() == 2**31 + 2**15


@pytest.mark.parametrize("index", [5, -6, 2**40])
@pytest.mark.parametrize(
    "use",
    [
        lambda x, i: x[i],
        lambda x, i: x.index_select(0, i),
        lambda x, i: x.index_put_((i,), x[:2] * 0, accumulate=True),
        lambda x, i: x.scatter_(0, i, 1.0),
    ],
    ids=["index", "index_select", "index_put", "scatter"],
)
def test_an_index_out_of_range_touches_nothing_and_raises_once(dev, module, use, index):
    whole = torch.ones(15).to(dev)
    with pytest.raises(RuntimeError, match=r"aten::.*an index is out of range"):
        use(whole[5:10], torch.tensor([0, index]).to(dev))
        module.synchronize()
    assert whole.tolist() == [1] * 15


@pytest.mark.parametrize("polls", [False, True], ids=["synchronize", "query"])
def test_waiting_for_an_event_reports_an_index_out_of_range(dev, polls):
    x, index, landed = noise(5).to(dev), torch.tensor([5]).to(dev), torch.empty(1).pin_memory()
    with pytest.raises(RuntimeError, match="an index is out of range"):
        landed.copy_(x[index], non_blocking=True)
        event = torch.accelerator.current_stream().record_event()
        while polls and not event.query():
            pass
        if not polls:
            event.synchronize()


@pytest.mark.parametrize("length", [3, 4, 37, 70])
def test_large_columns_are_reduced_and_transposed_to_their_ends(dev, length):
    def compute(device):
        x = noise(length, 3, 701).to(device)
        totals = x.sum(0), x.amax(0), x[:, ::2].sum((0, 1)), (x > 2).any(0), x.softmax(0)
        return *totals, x.flatten(0, 1).t().contiguous()

    assert_like_cpu(dev, compute, rtol=1e-5, atol=1e-5)


def test_dividing_integers_by_zero_raises(dev, module):
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        (torch.tensor([7]).to(dev) // torch.tensor([0]).to(dev)).cpu()


def test_updates_to_one_element_all_count(dev):
    index = torch.arange(100_000) % 3
    for dtype in (torch.float32, torch.int64):
        assert_like_cpu(
            dev,
            lambda device, dtype=dtype: torch.zeros(3, dtype=dtype, device=device).index_add(
                0, index.to(device), torch.ones(len(index), dtype=dtype, device=device)
            ),
        )


@pytest.mark.parametrize("lengths", [(5, 6, 64, 1000), (9000, 9001, 20_000)], ids=["short", "long"])
@pytest.mark.on("ocl", "plain")  # It is about the kernels that Graft writes.
def test_new_sizes_and_numbers_compile_nothing(dev, module, lengths):
    def work(length):
        x = noise(3, length).to(dev)
        return torch.cat([x * (length / 7), x], 1).softmax(1)[:, 1:].sum(1)

    work(lengths[0])
    before = module.program_stats()
    for length in lengths[1:]:
        work(length)
    after = module.program_stats()
    assert (after["compiled"], after["loaded"]) == (before["compiled"], before["loaded"])


def test_random_bits_are_those_of_philox(dev):
    """The published answer for a counter and a key of zeros starts 6627e8d5 e169c58d."""
    generator = torch.Generator(dev).manual_seed(0)
    first = torch.empty(1, device=dev).uniform_(generator=generator).item()
    assert first == (0xE169C58D >> 8) / 2**24


def test_four_trials_take_the_four_words_of_one_philox_call(dev):
    words = [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    for bound in [word + step for word in words for step in (0, 1)]:
        generator = torch.Generator(dev).manual_seed(0)
        trials = torch.empty(4, device=dev).bernoulli_(bound / 2**32, generator=generator)
        assert trials.tolist() == [word < bound for word in words]


def test_sampling_follows_the_probabilities(dev):
    torch.manual_seed(0)
    chances = torch.tensor([0.5, 0, 0.3, 0.2])
    draws = torch.multinomial(chances.to(dev).expand(20_000, 4), 1).cpu()
    assert_same(draws.flatten().bincount() / 20_000, chances, rtol=0.06, atol=0)


@pytest.mark.parametrize("name", ["exp", "log", "tanh", "erf"])
@pytest.mark.on("ocl", "plain")  # It is about the kernels that Graft writes.
def test_common_functions_are_within_two_units_in_the_last_place(dev, name):
    spread = torch.arange(-(2**31), 2**31, 8191).int().view(torch.float32)
    x = torch.cat(
        [
            spread,
            torch.linspace(-110, 90, 99_999),
            noise(99_999),
            torch.tensor([0.0, -0.0, INF, -INF]),
        ]
    )
    got, exact = getattr(x.to(dev), name)().cpu(), getattr(x.double(), name)()
    want = exact.float()
    unit = (want.abs().nextafter(torch.tensor(INF)) - want.abs()).double()
    finite, known = want.isfinite(), ~want.isnan()
    assert ((got - exact).abs() / unit)[finite].max() <= 2
    assert_same(got[~finite], want[~finite])
    assert torch.equal(got.signbit()[known], want.signbit()[known])


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8, torch.bool])
def test_a_stable_sort_keeps_ties_in_order(dev, dtype, descending):
    values = torch.tensor([0.0, -0.0, 2, -3, 1] + [NAN, -NAN, INF, -INF] * dtype.is_floating_point)
    x = values[(noise(3, 70, 2) * 999).long() % len(values)].to(dtype)
    assert_like_cpu(dev, lambda d: x.to(d).argsort(dim=1, descending=descending, stable=True))
