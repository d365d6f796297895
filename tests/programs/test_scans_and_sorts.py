"""The kernel templates for scans, sorts and selections, and the ops that rest on them."""

import pytest
import torch
from compare import assert_same, noise

pytestmark = pytest.mark.on("ocl", "plain")

# Around the sizes at which another kernel or another launch is needed.
LENGTHS = [2, 7, 32, 33, 63, 65, 128, 129, 257, 1025, 9001]
SPECIALS = [float("nan"), -float("nan"), float("inf"), -float("inf"), 0.0, -0.0, 1e-40, -1e-40]


def with_ties(*sizes, dtype=torch.float32):
    """Floats also have NaNs, infinities, both zeros and subnormal numbers."""
    values = (noise(*sizes) * 30).round()
    if not dtype.is_floating_point:
        return values.long().to(dtype)
    values[..., ::2] += noise(*sizes, seed=1)[..., ::2]
    flat = values.view(-1)
    picks = torch.randint(len(flat), (len(flat) // 4,), generator=torch.Generator().manual_seed(0))
    flat[picks] = torch.tensor(SPECIALS)[torch.arange(len(picks)) % len(SPECIALS)]
    return values.to(dtype)


def assert_exact(got, want):
    assert_same(got, want, rtol=0, atol=0)


def check_sort(x, given, dim, ks=()):
    """A topk leaves the order of ties open, but a template's is that of the stable sort."""
    for descending in (False, True):
        want = x.sort(dim=dim, descending=descending, stable=True)
        got = given.sort(dim=dim, descending=descending, stable=True)
        assert_exact(got.indices, want.indices)
        assert_exact(got.values, want.values)
        for k in ks:
            got = given.topk(k, dim, largest=descending)
            assert_exact(got.indices, want.indices.narrow(dim, 0, k))
            assert_exact(got.values, want.values.narrow(dim, 0, k))


def launches(module, compute):
    before = module.program_stats()["launched"]
    compute()
    return module.program_stats()["launched"] - before


def test_sorts_of_any_length(dev):
    for length in LENGTHS:
        x = with_ties(3, length)
        check_sort(x, x.to(dev), 1, {1, min(50, length), length // 2, length - 1})


@pytest.mark.parametrize(
    "dtype", [torch.bfloat16, torch.float16, torch.float64, torch.int8, torch.uint8, torch.int64]
)
def test_sorts_of_other_dtypes(dev, dtype):
    x = with_ties(2, 100, dtype=dtype)
    if not dtype.is_floating_point:
        x[0, 3:5] = torch.tensor([torch.iinfo(dtype).max, torch.iinfo(dtype).min])
    check_sort(x, x.to(dev), 1, [5])


def test_wide_keys_whose_leading_bits_are_equal(dev):
    """In the first row a few are, and in the second all but one."""
    x = (noise(2, 3000) * 2**12).long()
    x[0] += (noise(3000, seed=1) * 2**11).long() << 48
    x[1, 7] = 2**62
    check_sort(x, x.to(dev), 1, [40])


def test_sorts_of_strided_rows(dev):
    x = with_ties(3, 300, 10)
    for view in (lambda t: t[:, ::2, 1:], lambda t: t[:1].expand(2, -1, -1)):
        check_sort(view(x), view(x.to(dev)), 1, [9])


def test_the_best_of_rows_in_the_worst_order(dev):
    x = torch.stack([torch.arange(5000.0), -torch.arange(5000.0), torch.full((5000,), torch.nan)])
    check_sort(x, x.to(dev), 1, [3, 100])


def test_scans_of_any_length(dev):
    for length in [*LENGTHS, 70_001]:
        x = noise(2, length)
        assert_same(x.to(dev).cumsum(1), x.double().cumsum(1).float(), rtol=2e-7, atol=1e-9)
        counts = (x * 1000).long()
        assert_exact(counts.to(dev).cumsum(1), counts.cumsum(1))


def test_sums_with_no_wider_dtype_are_compensated(dev):
    """A plain sum would be some thousand units in the last place off."""
    x = torch.full((2, 70_001), 0.1, dtype=torch.float64)
    x[1, 900], x[1, 5000] = torch.inf, -torch.inf
    want = torch.arange(1, 70_002).double().mul(0.1).repeat(2, 1)
    want[1, 900:], want[1, 5000:] = torch.inf, torch.nan
    assert_same(x.to(dev).cumsum(1), want, rtol=3e-16, atol=0)


def test_scans_of_columns_and_strided_rows(dev):
    x = (noise(700, 3, 50) * 9).int()
    for dim in range(3):
        assert_exact(x.to(dev)[:, :, ::2].cumsum(dim), x[:, :, ::2].cumsum(dim))


def test_scans_keep_a_nan_and_round_once(dev):
    x = noise(2, 3000)
    x[0, 1500], x[1, 700], x[1, 2000] = torch.nan, torch.inf, -torch.inf
    for got, want in zip(x.to(dev).cummax(1), x.cummax(1), strict=True):
        assert_exact(got, want)
    whole = (x * 4).round().bfloat16()
    assert_exact(whole.to(dev).cumsum(1), whole.float().cumsum(1).bfloat16())


def test_logcumsumexp_over_any_range(dev):
    x = noise(3, 9001) * torch.tensor([[1], [300], [1]])
    x[0, :3], x[2, 50:52], x[2, 7000] = -torch.inf, torch.inf, torch.nan
    assert_same(x.to(dev).logcumsumexp(1), x.double().logcumsumexp(1).float())


def test_a_vocabulary_takes_a_few_launches_and_little_memory(dev, module):
    x = noise(2, 50_257).to(dev)
    assert launches(module, lambda: x.cumsum(1)) <= 2
    assert launches(module, lambda: x.sort()) <= 7
    assert launches(module, lambda: x.topk(50)) <= 5
    module.synchronize()
    module.reset_peak_memory_stats()
    before = module.memory_allocated()
    x.topk(5)
    assert module.max_memory_allocated() - before < x.nbytes / 2


def test_new_lengths_and_orders_compile_nothing(dev, module):
    def work(rows, length):
        x = noise(rows, length).to(dev)
        return x.sort(descending=bool(length % 2)), x.topk(length // 9), x.cumsum(1)

    work(2, 900)
    before = module.program_stats()
    work(1, 999), work(5, 701)
    after = module.program_stats()
    assert (after["compiled"], after["loaded"]) == (before["compiled"], before["loaded"])


def test_isin_searches_rather_than_compares_all_pairs(dev):
    """That would be 9e10 comparisons."""
    ids, wanted = ((noise(300_000, seed=seed) * 1e5).long() for seed in range(2))
    assert_exact(torch.isin(ids.to(dev), wanted.to(dev)), torch.isin(ids, wanted))
    x, candidates = with_ties(5, 60), with_ties(90)
    want = (x.unsqueeze(-1) != candidates).all(-1)
    assert_exact(torch.isin(x.to(dev), candidates.to(dev), invert=True), want)
    assert not torch.isin(x.new_zeros(70).to(dev), (-1 - noise(70).abs()).to(dev)).any()


def test_selections_of_long_rows(dev):
    x = noise(3, 1001)
    x[1, 500] = torch.nan
    for select in (lambda t: t.median(1), lambda t: t.nanmedian(1), lambda t: t.kthvalue(300, 1)):
        for got, want in zip(select(x.to(dev)), select(x), strict=True):
            assert_exact(got, want)
    assert_exact(torch.randperm(1001, device=dev).sort().values, torch.arange(1001))
