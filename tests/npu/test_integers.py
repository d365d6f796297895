"""int64 is exact on a library that refuses the type. int64_test.c tries far more programs."""

import pytest
import torch
from compare import assert_like_cpu

LONGS = torch.tensor([0, 1, -1, 2**31, -(2**31) - 1, 2**32 + 1, 2**40 + 2**16 + 1, 5 - 2**62])
NAN, INF = float("nan"), float("inf")


def assert_exact(dev, function, *inputs):
    """As one program on the device, since each costs a compile."""

    def compute(device):
        run = function if device == "cpu" else torch.compile(function, fullgraph=True)
        return run(*(each.to(device) for each in inputs))

    assert_like_cpu(dev, compute, rtol=0, atol=0)


def test_a_sum_passes_32_bits(dev):
    assert torch.full((3,), 2**31 - 1, device=dev).sum().item() == 3 * (2**31 - 1)
    assert torch.arange(100_000, device=dev).sum().item() == 4_999_950_000


def test_arithmetic(dev):
    def function(a, b):
        return a + b, a * b, a // (b | 1), a >> (b & 63), a < b, a.maximum(b), a.float(), a.sum()

    assert_exact(dev, function, LONGS[:, None], LONGS)


def test_sorts_scans_and_scatters(dev):
    def function(x, index):
        moved = x.index_add(0, index, x), x.scatter_reduce(0, index, x, "amin"), x[index]
        return *moved, *x.sort(descending=True), x.cumsum(0), x.argmax(), x[1:].prod()

    assert_exact(dev, function, LONGS, torch.tensor([3, 3, 0, 7, 3, 1, 0, 3]))


def test_long_runs_of_divisions_and_products(dev):
    def compute(device):
        x = LONGS.to(device)
        return torch.gcd(x * 6, x[:, None]), 3 ** (x & 127)

    assert_like_cpu(dev, compute, rtol=0, atol=0)


@pytest.mark.sweep
def test_sizes_that_keep_changing(dev):
    def compute(device):
        x, results = LONGS.to(device), []
        for step in range(20):
            x = torch.cat([x, x[step : step + 1] * -3])
            results += [x.sum(), x.max(), x.argmin(), x + step, x[x & 7], x.sort().values]
        return results

    assert_like_cpu(dev, compute, rtol=0, atol=0)


def test_floats_are_truncated(dev):
    x = torch.tensor([0.75, 1.5, 2.5, 255.9, -0.75, -1.5, 3e9, -1e18])
    assert_exact(dev, lambda x: (x.long(), x[:6].int(), x[:4].to(torch.uint8)), x)


def test_floats_are_not_taken_for_real_numbers(dev):
    x, big = torch.tensor([1e38, NAN]), torch.tensor([1e30, 1e30])
    assert_exact(dev, lambda x, a, b: (x / a / b, x * (a < 0)), x, big, big * 2)


def test_an_index_is_not_cut_to_32_bits(dev):
    with pytest.raises((RuntimeError, IndexError), match="out of range"):
        torch.arange(3.0, device=dev)[torch.tensor([2**32 + 1], device=dev)].cpu()


def test_part_of_a_large_tensor_is_written(dev):
    def compute(device):
        x = (torch.arange(20_000) << 30).to(device)
        x[5:13].copy_(LONGS)
        x[100::7] += 2**33
        return x

    assert_like_cpu(dev, compute, rtol=0, atol=0)


def test_a_new_number_compiles_nothing(dev, module):
    x = LONGS.to(dev)
    x * 3
    before = module.program_stats()
    for number in (0, -1, 2**31, -(2**40)):
        assert torch.equal((x * number).cpu(), LONGS * number)
    after = module.program_stats()
    assert (after["compiled"], after["loaded"]) == (before["compiled"], before["loaded"])


@pytest.mark.on("pjrt")
def test_a_storage_past_32_bit_indices_is_refused(dev):
    huge = torch.empty(2**31, dtype=torch.uint8, device=dev)  # It gets memory only when written.
    with pytest.raises(RuntimeError, match=r"2147483648 elements.*no 64-bit integers"):
        huge[:4] + 1


def test_random_bits_depend_on_all_of_the_seed_and_the_offset(dev):
    seed, offset = 0x7123456789ABCDEF, 0x0FEDCBA987654320
    key, words = [seed % 2**32, seed >> 32], [0, 0, offset % 2**32, offset >> 32]
    for _ in range(10):  # Philox
        a, b = divmod(words[2] * 0xCD9E8D57, 2**32)
        c, d = divmod(words[0] * 0xD2511F53, 2**32)
        words = [a ^ words[1] ^ key[0], b, c ^ words[3] ^ key[1], d]
        key = [(key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32]
    generator = torch.Generator(dev).manual_seed(seed).set_offset(offset)
    assert (
        torch.empty(1, device=dev).uniform_(generator=generator).item() == (words[1] >> 8) / 2**24
    )


def test_floats_print_as_on_the_cpu(dev):
    x = torch.tensor([0.5, 1e-6, 3.0])
    assert str(x.to(dev)) == str(x).replace("])", f"], device='{dev}:0')")
