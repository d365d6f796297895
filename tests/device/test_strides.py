"""Views, offsets, strides and pending signs."""

import pytest
import torch
from compare import assert_like_cpu, assert_same, noise, ramp

VIEWS = {
    "slice": lambda t: t[1:, 2:],
    "row": lambda t: t[3],
    "column": lambda t: t[:, 1],
    "element": lambda t: t[2, 3],
    "transposed": torch.t,
    "diagonal": torch.diagonal,
    "flat": lambda t: t.view(-1),
    "steps": lambda t: t[::2, 1::3],
    "windows": lambda t: t.unfold(1, 2, 2),
    "as_strided": lambda t: t.as_strided((2, 2), (8, 1), 5),
    "negated": torch._neg_view,
    "empty": lambda t: t[6:],
}
each_view = pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)


@each_view
@pytest.mark.parametrize("dtype", [torch.float32, torch.int16, torch.complex64])
def test_writes_reach_the_base_and_nothing_else(dev, view, dtype):
    def compute(device):
        results = []
        for write in (
            lambda v: v.mul_(-2),
            lambda v: v.fill_(7),
            lambda v: v.zero_(),
            lambda v: v.addcmul_(v.clone(), v.clone(), value=3),
            lambda v: v.copy_(ramp(v.numel()).view(v.shape).double()),
            lambda v: torch.add(v.clone(), 1, out=v),
            lambda v: v.masked_fill_(v == 8, 0),
            lambda v: v.cumsum_(0),
        ):
            base = ramp(6, 6, dtype=dtype).to(device)
            window = view(base)
            write(window)
            base.add_(100)
            results += [base, window]
        return results

    assert_like_cpu(dev, compute)


@each_view
def test_reads_start_at_the_offset(dev, view):
    def compute(device):
        x = view(ramp(6, 6).to(device))
        return x.clone(), x.contiguous(), x + x, x * 0.5, x.sum(), x.relu(), -x, x.half()

    assert_like_cpu(dev, compute)
    assert [t.stride() for t in compute(dev)] == [t.stride() for t in compute("cpu")]


def test_matmul_and_gather_of_views(dev):
    def compute(device):
        x, index = ramp(6, 6).to(device), torch.tensor([9, 2, 9, 0, 9, 1], device=device)
        product = x[1:, ::2].t() @ x[0, :5, None].expand(5, 2)
        return product, x.t().index_select(1, index[1::2]), (x > 20).t().nonzero()

    assert_like_cpu(dev, compute)


def test_pending_conjugation(dev):
    def compute(device):
        z = torch.complex(ramp(2, 2), noise(2, 2)).to(device)
        c = z.conj()
        written = torch.empty_like(z)
        written.conj().copy_(z)
        reads = c.resolve_conj(), c.clone(), c + z, c @ c.t(), c.imag.clone(), c.imag * 2
        return c, reads, written, torch.empty_like(z).copy_(c), c.to(torch.complex128)

    assert_like_cpu(dev, compute)
    z = torch.tensor([1 + 2j])
    assert z.to(dev).conj().item() == 1 - 2j and z.to(dev).conj().imag.item() == -2
    assert_same(z.conj().to(dev), z.conj().resolve_conj())
    assert_same(torch.empty_like(z).conj().copy_(z.to(dev)).conj(), z.conj().resolve_conj())


def test_reinterpreted_dtypes(dev):
    def compute(device):
        x = ramp(4, 4).to(device)
        x.view(torch.uint8)[1, 3] = 0
        torch.view_as_complex(x.view(4, 2, 2))[2].mul_(1j)
        return x, x.view(torch.int64)[1:], x.view(torch.int16)[:, 1::2] + 1

    assert_like_cpu(dev, compute)


@pytest.mark.parametrize(
    "write",
    [
        lambda t: t.add_(1),
        lambda t: t.sin_(),
        lambda t: t.bernoulli_(0.5),
        lambda t: t.copy_(torch.ones(6)),
        lambda t: torch.mul(t.clone(), 2, out=t),
    ],
)
def test_repeating_destination_raises(dev, write):
    with pytest.raises(RuntimeError, match="single memory location"):
        write(torch.zeros(1, device=dev).expand(6))


def test_repeating_destination_can_be_filled(dev):
    assert_like_cpu(dev, lambda d: ramp(3, 1).to(d).expand(3, 4).fill_(2))


@pytest.mark.parametrize("write", [torch.Tensor.add_, torch.Tensor.copy_, torch.Tensor.atan2_])
def test_partial_overlap_raises(dev, write):
    x = ramp(8).to(dev)
    with pytest.raises(RuntimeError, match="single memory location"):
        write(x[1:], x[:-1])
    assert_same(x, ramp(8))


def test_interleaved_views_do_not_overlap(dev):
    def compute(device):
        x = ramp(40, 3).to(device)
        x[:, 0].copy_(x[:, 1])
        x[:, 1].mul_(x[:, 2])
        return x

    assert_like_cpu(dev, compute)


def test_resize_and_set(dev):
    def compute(device):
        x = ramp(6).to(device)
        view = x[2:]
        view.resize_(2, 50)[1] = -1
        other = torch.empty(0, device=device).set_(x.untyped_storage(), 1, (2, 100), (100, 1))
        assert other.is_set_to(other.new_empty(0).set_(other)) and not other.is_set_to(x)
        return x, other[0, :5], other[0, 51:], x.clone().set_()

    assert_like_cpu(dev, compute)


def test_shrunken_storage_raises(dev):
    x = ramp(8).to(dev)
    x.untyped_storage().resize_(4)
    for use in (x.cpu, x.sin, x.neg, lambda: x.fill_(0)):
        with pytest.raises(RuntimeError, match="outside its storage of 4 bytes"):
            use()
    x.untyped_storage().resize_(32)
    assert x[0].item() == 1


def test_more_dimensions_than_a_kernel_could_walk(dev):
    x = ramp(2, 3).view(2, *[1] * 70, 3)
    assert x.to(dev).transpose(0, -1).cpu().view(3, 2).tolist() == ramp(2, 3).t().tolist()
