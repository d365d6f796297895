"""A plugin that claims a factorization receives it whole, whatever its size."""

import pytest
import torch
from compare import assert_like_cpu, noise
from torch import linalg

A = noise(2, 70, 70, dtype=torch.float64)
POSITIVE = A @ A.mT + torch.eye(70)
CALLS = {
    "triangular_solve": (lambda a: linalg.solve_triangular(a, a.mT, upper=True), POSITIVE, 2),
    "cholesky": (linalg.cholesky_ex, POSITIVE, 1),
    "lu": (linalg.lu_factor_ex, A[:, :50], 1),
    "geqrf": (torch.geqrf, A[..., :50], 1),
    "ldl": (linalg.ldl_factor_ex, A, 1),
}


@pytest.mark.parametrize("name", CALLS)
def test_it_arrives_whole_with_no_copy(dev, library, name):
    call, a, input_count = CALLS[name]
    assert_like_cpu(dev, lambda device: call(a.contiguous().to(device)))
    assert library.calls() == [(name, "float64", "float64", input_count)]
    assert library["launch_count"] == 0


def test_a_solve_is_made_of_claimed_parts(dev, library, mode):
    def solve(device):
        function = linalg.solve_ex if device == "cpu" else mode(linalg.solve_ex)
        return function(A.to(device), A[0].to(device))

    assert_like_cpu(dev, solve)
    assert [call[0] for call in library.calls()] == ["lu", *["triangular_solve"] * 2]


def test_a_declined_one_is_blocked_over_products_that_are_not_rounded(dev, library):
    library.decline("cholesky")
    a = (POSITIVE[0, :66, :66] + 70 * torch.eye(66)).float()
    torch.set_float32_matmul_precision("high")
    try:
        got = linalg.cholesky_ex(a.to(dev)).L.cpu()
        assert library["precision"] == 0
        a.to(dev) @ a.to(dev)
        assert library["precision"] == 1
    finally:
        torch.set_float32_matmul_precision("highest")
    torch.testing.assert_close(got, linalg.cholesky(a))
    assert [call[0] for call in library.calls()] == ["triangular_solve", "dot", "dot"]
