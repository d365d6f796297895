"""A plugin that claims eigh or the SVD gets whole batches, and its info is raised."""

import pytest
import torch
from compare import assert_same, noise
from torch import linalg


def names_of(library):
    return [name for name, *_ in library.calls()]


def test_eigh_is_one_call_on_scaled_matrices(dev, library):
    a = noise(2, 3, 5, 5, dtype=torch.complex64)
    a = a + a.mH
    values, vectors = (each.cpu() for each in linalg.eigh((a.tril() * 2.0**100).to(dev)))
    assert names_of(library) == ["eigh"]
    assert_same(values / 2.0**100, linalg.eigvalsh(a))
    assert_same(vectors * (values / 2.0**100).unsqueeze(-2) @ vectors.mH, a)


@pytest.mark.parametrize(("shape", "is_full"), [((2, 90, 3), False), ((2, 3, 6), True)])
def test_an_svd_is_one_call_on_tall_matrices(dev, library, shape, is_full):
    a = noise(*shape)
    u, values, vh = (each.cpu() for each in linalg.svd(a.to(dev), full_matrices=is_full))
    assert names_of(library) == ["svd"]
    assert_same(u * values.unsqueeze(-2) @ vh[:, :3], a)
    assert_same(vh @ vh.mT, torch.eye(vh.size(1)).expand(2, -1, -1))


def test_a_matrix_that_did_not_converge_raises(dev, library):
    library["last_info"] = 3
    try:
        with pytest.raises(linalg.LinAlgError, match=r"element 1\).*converge.*error code: 3"):
            linalg.svd(noise(2, 90, 3).to(dev), full_matrices=False)
    finally:
        library["last_info"] = 0


def test_a_declined_svd_stays_on_the_device(dev, library):
    library.decline("svd")
    a = noise(2, 7, 4)
    assert_same(linalg.svdvals(a.to(dev)), linalg.svdvals(a))
    assert library["offer_count"] and not library.calls()
