"""Each collective gives every rank what arithmetic on the CPU says, in each dtype and layout."""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist

from torch_graft import _torch
from torch_graft._conformance import ranks
from torch_graft._conformance.cases import Case
from torch_graft._conformance.description import DTYPES, Description, dtype_name
from torch_graft._conformance.ranks import Rank
from torch_graft._conformance.suites import groups

Shape = tuple[int, ...]

SHAPES: tuple[Shape, ...] = ((), (0,), (7, 5), (70_001,))
QUICK_DTYPES = (torch.float32, torch.bfloat16, torch.int64)
FACTOR = 0.5
COMBINE: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    **{"SUM": operator.add, "AVG": operator.add, "PREMUL_SUM": operator.add},
    **{"PRODUCT": operator.mul, "MIN": torch.minimum, "MAX": torch.maximum},
    **{"BAND": operator.and_, "BOR": operator.or_, "BXOR": operator.xor},
}


def cases(description: Description) -> Iterator[Case]:
    if not dist.is_available():
        return
    for test in TESTS:
        for dtype in DTYPES.values():
            if test in REDUCING and not _reductions(dtype):
                continue
            yield Case(
                f"collectives/{test.__name__}/{dtype_name(dtype)}",
                functools.partial(ranks.run, test=functools.partial(_each_form, test, dtype)),
                dtype=dtype,
                is_quick=dtype in QUICK_DTYPES,
                needs_new_process=True,
            )
    for check in groups.CHECKS:
        run = functools.partial(ranks.run, test=check)
        yield Case(f"collectives/groups/{check.__name__}", run, needs_new_process=True)


def _each_form(test: Callable[..., None], dtype: torch.dtype, rank: Rank) -> None:
    values = functools.partial(_terms if test in REDUCING else _any_bits, dtype)
    for shape in SHAPES:
        for _ in rank.layouts():
            for reduction in _reductions(dtype) if test in REDUCING else [None]:
                rank.variant = f"sizes {list(shape)}" + (f", {reduction}" if reduction else "")
                test(rank, values, shape, *filter(None, [reduction]))


def _generator(seed: tuple[int, ...]) -> torch.Generator:
    return torch.Generator().manual_seed(hash(seed) % 2**32)


def _any_bits(dtype: torch.dtype, shape: Shape, *seed: int) -> torch.Tensor:
    top, count = 2 if dtype == torch.bool else 256, math.prod(shape) + 1  # No view of none.
    bits = torch.randint(top, [count * dtype.itemsize], generator=_generator(seed))
    return bits.byte().view(dtype)[:-1].view(shape).clone()


def _terms(dtype: torch.dtype, shape: Shape, *seed: int) -> torch.Tensor:
    """Terms whose sums are exact. Some have the top bit set, and no narrower dtype holds them."""
    whole = torch.randint(-2, 4, (2, *shape), generator=_generator(seed))
    if dtype == torch.bool:
        return whole[0] > 0
    bits = 8 * dtype.to_real().itemsize
    if not (dtype.is_floating_point or dtype.is_complex):
        return whole[0].mul((1 << (bits - 8)) | 1).to(dtype)
    parts = whole.double() * (1 + 2**-12 * (bits >= 32))
    return (torch.complex(*parts) if dtype.is_complex else parts[0]).to(dtype)


def _reductions(dtype: torch.dtype) -> list[str]:
    if dtype.is_complex:
        return ["SUM", "AVG"]
    if dtype.is_floating_point:  # Sums of 8-bit floats may round in any way.
        return ["SUM", "AVG", "PREMUL_SUM", "PRODUCT", "MIN", "MAX"] * (dtype.itemsize > 1)
    ordered = ["MIN", "MAX"] * (dtype != torch.uint64)
    averaged = ["AVG"] * (dtype not in (torch.bool, torch.uint64))
    return ["SUM", "PRODUCT", "BAND", "BOR", "BXOR", *ordered, *averaged]


def _op(name: str) -> Any:
    if name == "PREMUL_SUM":
        return _torch.premul_sum(FACTOR)
    return getattr(dist.ReduceOp, name)


def _reduced(parts: list[torch.Tensor], name: str) -> torch.Tensor:
    dtype = parts[0].dtype
    fraction = torch.complex128 if dtype.is_complex else torch.float64
    wide = fraction if dtype.is_complex or dtype.is_floating_point else torch.int64
    total = functools.reduce(COMBINE[name], [part.to(wide) for part in parts])
    if name == "AVG":
        total = total.div(len(parts), rounding_mode="trunc" if wide == torch.int64 else None)
    return (total * FACTOR if name == "PREMUL_SUM" else total).to(dtype)


def _expect_reduced(rank: Rank, got: torch.Tensor, parts: list[torch.Tensor], name: str) -> None:
    want = _reduced(parts, name)
    rank.expect(got, want, is_exact=not (want.is_floating_point() or want.is_complex()))


Values = Callable[..., torch.Tensor]  # Of a shape, and of some numbers that tell them apart.


def all_reduce(rank: Rank, values: Values, shape: Shape, name: str) -> None:
    parts = [values(shape, r) for r in rank.all]
    mine = rank.place(parts[rank.index])
    dist.all_reduce(mine, _op(name))
    _expect_reduced(rank, mine, parts, name)


def reduce(rank: Rank, values: Values, shape: Shape, name: str) -> None:
    parts, root = [values(shape, r) for r in rank.all], rank.size - 1
    mine = rank.place(parts[rank.index])
    dist.reduce(mine, root, _op(name))
    if rank.index == root:
        _expect_reduced(rank, mine, parts, name)


def reduce_scatter(rank: Rank, values: Values, shape: Shape, name: str) -> None:
    for shapes in _even_and_uneven(rank, shape):
        parts = [values(shapes[rank.index], r, rank.index) for r in rank.all]
        given = [values(shapes[r], rank.index, r) for r in rank.all]
        inputs, output = [rank.place(each) for each in given], rank.blank(parts[0])
        dist.reduce_scatter(output, inputs, _op(name))
        _expect_reduced(rank, output, parts, name)
        rank.expect(inputs[0], given[0])

    rows = [values((rank.size * math.prod(shape),), r) for r in rank.all]
    parts = [row.tensor_split(rank.size)[rank.index] for row in rows]
    whole, output = rank.place(rows[rank.index]), rank.blank(parts[0])
    dist.reduce_scatter_tensor(output, whole, _op(name))
    _expect_reduced(rank, output, parts, name)
    rank.expect(whole, rows[rank.index])


def _even_and_uneven(rank: Rank, shape: Shape) -> list[list[Shape]]:
    return [[shape] * rank.size, [(math.prod(shape) * r,) for r in rank.all]]


def _expect_each(rank: Rank, outputs: list[torch.Tensor], parts: list[torch.Tensor]) -> None:
    for output, part in zip(outputs, parts, strict=True):
        rank.expect(output, part)


def all_gather(rank: Rank, values: Values, shape: Shape) -> None:
    for shapes in _even_and_uneven(rank, shape):
        parts = [values(shapes[r], r) for r in rank.all]
        outputs = [rank.blank(part) for part in parts]
        dist.all_gather(outputs, rank.place(parts[rank.index]))
        _expect_each(rank, outputs, parts)

    row = values((rank.size * math.prod(shape),), 0)
    mine = row.tensor_split(rank.size)[rank.index]
    output = rank.blank(row)
    dist.all_gather_into_tensor(output, rank.place(mine))
    rank.expect(output, row)

    start = torch.ones(row.shape).to(row.dtype)  # In place, as sharded training does it.
    start.tensor_split(rank.size)[rank.index].copy_(mine)
    output = rank.place(start)
    dist.all_gather_into_tensor(output, output.tensor_split(rank.size)[rank.index])
    rank.expect(output, row)


def broadcast(rank: Rank, values: Values, shape: Shape) -> None:
    for root in (0, rank.size - 1):
        mine = rank.place(values(shape, rank.index))
        dist.broadcast(mine, root)
        rank.expect(mine, values(shape, root))


def gather(rank: Rank, values: Values, shape: Shape) -> None:
    parts, root = [values(shape, r) for r in rank.all], rank.size - 1
    outputs = [rank.blank(part) for part in parts] if rank.index == root else None
    dist.gather(rank.place(parts[rank.index]), outputs, root)
    if outputs:
        _expect_each(rank, outputs, parts)


def scatter(rank: Rank, values: Values, shape: Shape) -> None:
    parts, root = [values(shape, r) for r in rank.all], rank.size - 1
    output = rank.blank(parts[0])
    dist.scatter(output, [rank.place(part) for part in parts] if rank.index == root else None, root)
    rank.expect(output, parts[rank.index])


def all_to_all(rank: Rank, values: Values, shape: Shape) -> None:
    def part(sender: int, receiver: int) -> torch.Tensor:
        return values((math.prod(shape) * ((sender + 2 * receiver + 1) % 3),), sender, receiver)

    sent, parts = [part(rank.index, r) for r in rank.all], [part(r, rank.index) for r in rank.all]
    outputs = [rank.blank(each) for each in parts]
    dist.all_to_all(outputs, [rank.place(each) for each in sent])
    _expect_each(rank, outputs, parts)

    output, whole = rank.blank(torch.cat(parts)), rank.place(torch.cat(sent))
    dist.all_to_all_single(output, whole, [*map(len, parts)], [*map(len, sent)])
    rank.expect(output, torch.cat(parts))

    squares = [values((rank.size, *shape), r) for r in rank.all]
    output = rank.blank(squares[0])
    dist.all_to_all_single(output, rank.place(squares[rank.index]))
    rank.expect(output, torch.stack([square[rank.index] for square in squares]))


def send(rank: Rank, values: Values, shape: Shape) -> None:
    """Round a ring, with every rank's receive posted first."""
    after, before = (rank.index + 1) % rank.size, (rank.index - 1) % rank.size
    mine, theirs = rank.place(values(shape, rank.index)), rank.blank(values(shape, before))
    ring = [dist.P2POp(dist.irecv, theirs, before), dist.P2POp(dist.isend, mine, after)]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    rank.expect(theirs, values(shape, before))


REDUCING: tuple[Callable[..., None], ...] = (all_reduce, reduce, reduce_scatter)
TESTS = (*REDUCING, all_gather, broadcast, gather, scatter, all_to_all, send)
