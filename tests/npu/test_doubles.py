"""The chip holds float64 tensors, which PyTorch makes in passing. Their ops fall back."""

import pytest
import torch

OPS = {
    "quantile": lambda x: x.quantile(0.3, dim=1),
    "pinv": torch.linalg.pinv,
    "renorm": lambda x: x.renorm(2, 0, 0.5),
    "a wide sum": lambda x: (x.double().t()[1:] + 1e-12).cumsum(0).sub(1).float(),
    "singular values": lambda x: torch.linalg.svdvals(x.double()),
    "eigenvalues": lambda x: torch.linalg.eigvalsh(x.double() @ x.double().T),
    "complex": lambda x: x.to(torch.complex128).mul(1j).exp().imag,
}


@pytest.mark.parametrize("name", OPS)
def test_values_and_gradients_are_the_cpus(dev, module, name):
    def outcome(device):
        x = torch.tensor([[1.0, 4, 2], [8, -3, 5]], device=device, requires_grad=True)
        result = OPS[name](x)
        return result, *torch.autograd.grad(result.square().sum(), x)

    with module.fallback_policy("allow"):
        torch.testing.assert_close(outcome(dev), outcome("cpu"), check_device=False)


def test_no_bit_is_lost_and_the_fallback_is_not_hidden(dev, module):
    values = torch.tensor([[1 + 2.0**-50, 1e300], [-1e-300, 0.1]], dtype=torch.float64)
    x = values.to(dev)
    with pytest.raises(RuntimeError, match="falls back"):
        x + x
    with module.fallback_policy("allow"):
        assert torch.equal((x.t() * 3).cpu(), values.t() * 3)
        assert torch.equal(x.t().contiguous().cpu(), values.t())


def test_a_compiled_graph_may_pass_through_float64(dev, module):
    def function(x):
        return ((x.sin().double() + 1e10) - 1e10).float().cos()

    x = torch.arange(6.0)
    with module.fallback_policy("allow"):
        torch.testing.assert_close(torch.compile(function)(x.to(dev)).cpu(), function(x))


def test_a_scaled_step(dev, module):
    weight = torch.nn.Parameter(torch.tensor([1.0, -2.0], device=dev))
    scaler, optimizer = torch.amp.GradScaler(weight.device.type), torch.optim.SGD([weight], 0.25)
    with module.fallback_policy("allow"):
        scaler.scale(weight.square().sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    assert weight.tolist() == [0.5, -1.0]


def test_printing_needs_no_float64(dev):
    assert "[0.5000, 2.0000]" in repr(torch.tensor([0.5, 2.0], device=dev))
