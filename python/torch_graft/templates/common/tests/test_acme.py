"""For what is particular to this device. `graft check acme` tests all that PyTorch expects."""

import torch


def test_a_tensor_comes_back_as_it_went() -> None:
    values = torch.arange(12.0).view(3, 4)
    assert torch.equal(values.to("acme").t().cpu(), values.t())


def test_backward() -> None:
    weight = torch.tensor([1.0, -2.0], device="acme", requires_grad=True)
    (weight * weight + weight).sum().backward()
    assert weight.grad is not None and weight.grad.tolist() == [3.0, -3.0]
