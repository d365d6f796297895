"""`graft check` accepts each choice that PyTorch leaves open in a factorisation, and no mistake."""

import pytest
import torch
from compare import noise
from torch_graft._conformance.compare import agreement, same_way
from torch_graft._conformance.compare.agreement import MismatchError
from torch_graft._conformance.compare.placement import ExactPlacement, Placement

BASIS = torch.linalg.qr(noise(5, 5, dtype=torch.complex64)).Q
REPEATED = BASIS * torch.tensor([1, 1, 2, 3, 4]) @ BASIS.mH
DEFICIENT = noise(5, 2, dtype=torch.complex64) @ noise(2, 3, seed=1, dtype=torch.complex64)
PHASES = torch.polar(torch.ones(5), torch.arange(1.0, 6.0))
OPS = {
    "linalg.eigh": (torch.linalg.eigh, REPEATED),
    "_linalg_svd": (torch.linalg.svd, DEFICIENT),
    "linalg.eig": (torch.linalg.eig, noise(5, 5)),
}


def turned(vectors, i, j, angle=0.6):
    """Rotates two columns, which keeps all of them orthonormal."""
    rotation, turn = torch.eye(5, dtype=vectors.dtype), torch.polar(*torch.tensor([1, angle]))
    rotation[[i, j], [i, j]], rotation[i, j], rotation[j, i] = turn.real + 0j, turn.imag, -turn.imag
    return vectors @ rotation


def judge(name, change):
    op, matrix = OPS[name]

    def compute(place, change=lambda *parts: parts):
        given = place(matrix)
        return {"the result": same_way.settle(name, change(*op(given)), (given,), {})}

    got, want = compute(Placement("cpu"), change), compute(Placement("cpu"))
    agreement.check_metadata(got, want, None)
    agreement.check_values(got, want, compute)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("linalg.eigh", lambda w, v: (w, turned(v * PHASES, 0, 1))),
        ("_linalg_svd", lambda u, s, vh: (u * PHASES, s, vh / PHASES[:3, None])),
        ("_linalg_svd", lambda u, s, vh: (turned(u, 2, 4), s, vh)),
        ("linalg.eig", lambda w, v: (w.flip(0), v.flip(1) * PHASES)),
    ],
)
def test_another_valid_result_agrees(name, change):
    judge(name, change)


@pytest.mark.parametrize(
    ("name", "change", "culprit"),
    [
        ("linalg.eigh", lambda w, v: (w.flip(0), v.flip(1)), "eigenvalues"),
        ("linalg.eigh", lambda w, v: (w * 1.0001, v), "eigenvalues"),
        ("linalg.eigh", lambda w, v: (w, v.conj()), "V diag"),
        ("linalg.eigh", lambda w, v: (w, turned(v, 1, 4, 1e-4)), "V diag"),
        ("linalg.eigh", lambda w, v: (w, v.to(torch.complex128)), "forms"),
        ("_linalg_svd", lambda u, s, vh: (u * PHASES, s, vh), "U diag"),
        ("_linalg_svd", lambda u, s, vh: (u, -s, -vh), "singular values"),
        ("_linalg_svd", lambda u, s, vh: (u * (torch.arange(5) < 4), s, vh), r"U\^H U"),
        ("_linalg_svd", lambda u, s, vh: (u, s, vh[[0, 1, 1]]), r"V\^H V"),
        ("_linalg_svd", lambda u, s, vh: (u[:, :3], s, vh), r"U\^H U"),
        ("linalg.eig", lambda w, v: (w.flip(0), v), "A V"),
        ("linalg.eig", lambda w, v: (w[[0, 1, 2, 3, 3]], v[:, [0, 1, 2, 3, 3]]), "eigenvalues"),
        ("linalg.eig", lambda w, v: (w, v * 0), "norms"),
        ("linalg.eig", lambda w, v: (w * torch.nan, v), "eigenvalues"),
    ],
)
def test_a_wrong_result_does_not(name, change, culprit):
    with pytest.raises(MismatchError, match=culprit):
        judge(name, change)


def test_only_a_true_overflow_is_accepted_where_the_cpu_gives_nan():
    """As its matrix_exp does in 16 bits."""

    def check(got, exact):
        ours, theirs = ({"it": torch.tensor([value]).half()} for value in (got, torch.nan))
        true = {"it": torch.tensor([exact], dtype=torch.float64)}
        agreement.check_values(
            ours, theirs, lambda place: true if isinstance(place, ExactPlacement) else theirs
        )

    check(torch.inf, 1e6)
    for got, exact in ((-torch.inf, 1e6), (torch.inf, 1e4), (torch.inf, torch.inf)):
        with pytest.raises(MismatchError):
            check(got, exact)
