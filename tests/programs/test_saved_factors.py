"""Autograd reads the LU factors that solve, det and slogdet save as those of the matrix or of its
transpose, by a rule that depends on PyTorch's version. So `make versions` runs these too."""

import pytest
import torch
from compare import assert_like_cpu, noise
from torch import linalg

LAYOUTS = {"rows": lambda a: a, "columns": lambda a: a.mT, "gaps": lambda a: a[:3, :3]}


def loss(x, layout):
    a = LAYOUTS[layout](2 * x)
    b = x[: len(a), : len(a)].square()
    solutions = linalg.solve(a, b) + 2 * linalg.solve(a, b, left=False)
    return linalg.det(a) / 1e3 + linalg.slogdet(a)[1] + solutions.square().sum()


@pytest.mark.parametrize("is_compiled", [False, pytest.param(True, marks=pytest.mark.sweep)])
@pytest.mark.parametrize(
    "layout", ["rows", *(pytest.param(x, marks=pytest.mark.sweep) for x in ("columns", "gaps"))]
)
def test_gradients_that_use_the_saved_factors(dev, is_compiled, layout):
    def gradient(device):
        x = (noise(4, 4) / 2 + 3 * torch.eye(4)[[2, 0, 1, 3]]).to(device).requires_grad_()
        compute = torch.compile(loss) if is_compiled and device != "cpu" else loss
        return torch.autograd.grad(compute(x, layout), x)

    assert_like_cpu(dev, gradient, rtol=1e-4, atol=1e-5)
