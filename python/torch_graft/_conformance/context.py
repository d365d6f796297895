"""The context of a running test: its device, its tolerance and its share of the samples."""

import contextlib
import functools
import itertools
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy
import torch

from torch_graft._conformance.cases import MissingLayoutError, NotApplicableError
from torch_graft._conformance.compare import agreement, trees
from torch_graft._conformance.compare.agreement import Computation, MismatchError
from torch_graft._conformance.compare.distribution import check_distribution
from torch_graft._conformance.compare.placement import ExactPlacement, Placement
from torch_graft._conformance.description import DTYPES, Description, Tolerance, dtype_name
from torch_graft._tools.worker import TimeLimit

Sample = TypeVar("Sample")

QUICK_SAMPLES = 6
SAMPLES_BY_DISTRIBUTION = 4


def seed_everything() -> None:
    """So that a test does not depend on those before it."""
    random.seed(0)
    numpy.random.seed(0)
    torch.default_generator.manual_seed(0)


def first_line(error: BaseException) -> str:
    error = getattr(error, "inner_exception", error)  # Dynamo wraps what a backend raises.
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


def spread(count: int, most: int) -> Sequence[int]:
    """Up to `most` of `count` indices: one from each equal part, and the last from the last part.

    Samples come from nested loops, so a fixed stride might meet only the empty tensors.
    """
    if count <= most:
        return range(count)
    chance = random.Random(count)
    starts = [part * count // most for part in range(most)]
    return [*itertools.starmap(chance.randrange, itertools.pairwise(starts)), count - 1]


class Context:
    def __init__(
        self,
        description: Description,
        tolerance: Tolerance | None,
        is_quick: bool,
        limit: TimeLimit,
    ) -> None:
        self.limit = limit
        self.description = description
        self.device = description.device
        self.module = torch.get_device_module(self.device)
        self.tolerance = tolerance
        self.is_quick = is_quick
        self.routes_elsewhere: dict[str, set[str]] = {}  # The ops of other processes.
        self.max_samples = QUICK_SAMPLES if is_quick else sys.maxsize
        self._lacking = frozenset(DTYPES.values()) - description.dtypes
        self._distributions_left = 1 if is_quick else SAMPLES_BY_DISTRIBUTION

    def placement(self) -> Placement:
        """For the side under test."""
        return Placement(self.device)

    def require(self, is_met: bool, what: str) -> None:
        if not is_met:
            raise NotApplicableError(f"it needs {what}")

    def require_dtypes(self, tree: Any) -> None:
        for _, leaf in trees.leaves(tree):
            dtype = leaf.dtype if isinstance(leaf, torch.Tensor) else leaf
            if isinstance(dtype, torch.dtype) and dtype in self._lacking:
                raise NotApplicableError(f"it needs {dtype_name(dtype)}")

    def each(
        self,
        samples: Sequence[Sample],
        check: Callable[[Sample], None],
        show: Callable[[Sample], str],
    ) -> None:
        """Checks each sample. The test applies if any of them does."""
        skip_reason: Exception | None = NotApplicableError("there is no such sample")
        for number in spread(len(samples), self.max_samples):
            self.limit.renew()
            try:
                check(samples[number])
                skip_reason = None
            except (NotApplicableError, MissingLayoutError) as error:
                skip_reason = error if isinstance(skip_reason, NotApplicableError) else skip_reason
            except Exception as error:
                cause = str(error) if isinstance(error, MismatchError) else first_line(error)
                raise MismatchError(f"{cause}\nin sample {number}: {show(samples[number])}") from (
                    error
                )
        if skip_reason:
            raise skip_reason

    def compare(
        self,
        compute: Computation,
        *,
        by_metadata: bool = False,
        by_distribution: bool = False,
        is_elementwise: bool = False,
        writes_inputs: bool = False,
        stays_on_device: bool = True,
    ) -> None:
        """Random results are compared by metadata, and `by_distribution` on the first samples."""
        on_cpu, on_device = Placement("cpu"), self.placement()
        state = torch.get_rng_state()
        want = self.on_cpu(compute, on_cpu)
        is_random = not torch.equal(state, torch.get_rng_state())
        self.require_dtypes([want, [copied.views for copied in on_cpu.storages.values()]])
        with self.refusing_layouts([want, on_cpu.irregular]):
            got = compute(on_device)
        self.module.synchronize()
        agreement.check_metadata(got, want, self.device if stays_on_device else None)
        agreement.check_memory(on_device, on_cpu, writes_inputs)
        if not (by_metadata or is_random):
            promoted = functools.partial(_promoting_to_double, compute)
            agreement.check_values(got, want, promoted, self.tolerance, is_elementwise)
        if is_random and by_distribution and self._distributions_left:
            self._distributions_left -= 1
            check_distribution(lambda: compute(self.placement()), lambda: compute(Placement("cpu")))

    def compare_errors(self, compute: Callable[[Placement], object]) -> None:
        """The device must raise what the CPU does, or fail at the next wait."""
        on_cpu = Placement("cpu")
        try:
            compute(on_cpu)
        except Exception as error:
            expected = error
        else:
            raise NotApplicableError("the CPU accepts it")
        self.require_dtypes([copied.views for copied in on_cpu.storages.values()])
        try:
            compute(self.placement())
        except Exception as error:
            # A kernel finds a bad index as it runs, and can then only fail.
            is_bad_index = isinstance(expected, IndexError) and "index" in str(expected)
            if not isinstance(error, (type(expected), *[RuntimeError] * is_bad_index)):
                raise MismatchError(
                    f"it raised {first_line(error)}\nThe CPU raises {first_line(expected)}"
                ) from error
            return
        try:
            self.module.synchronize()
        except RuntimeError:
            return
        raise MismatchError(f"it raised nothing. The CPU raises {first_line(expected)}")

    def on_cpu(self, compute: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            return compute(*args, **kwargs)
        except Exception as error:
            raise NotApplicableError(f"the CPU raises {first_line(error)}") from None

    @contextlib.contextmanager
    def refusing_layouts(self, involved: Any) -> Iterator[None]:
        """A layout that the device lacks must get an error that says so."""
        layouts = {_layout_of(t) for t in trees.tensors(involved) if not trees.is_dense(t)}
        try:
            yield
        except NotImplementedError as error:
            missing = layouts - self.description.capabilities
            if missing and "has no quantized or strided nested tensors" in str(error):
                kind = missing.pop().replace("nested", "strided nested")
                raise MissingLayoutError(f"Graft has no {kind} tensors") from None
            raise


def _promoting_to_double(compute: Computation, place: Placement) -> dict[str, Any]:
    """Makes float64 the default for the reference, for ops that turn integers into floats."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64 if isinstance(place, ExactPlacement) else before)
    try:
        return compute(place)
    finally:
        torch.set_default_dtype(before)


def _layout_of(tensor: torch.Tensor) -> str:
    return "quantized" if tensor.is_quantized else "nested" if tensor.is_nested else "sparse"
