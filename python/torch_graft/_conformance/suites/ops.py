"""PyTorch's OpInfo database against the CPU."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from torch_graft._conformance import colliding_samples, databases, hard_samples, layouts
from torch_graft._conformance.cases import Case, NotApplicableError
from torch_graft._conformance.compare import same_way, spectra, trees
from torch_graft._conformance.compare.agreement import MismatchError
from torch_graft._conformance.compare.placement import Placement
from torch_graft._conformance.context import Context, first_line, seed_everything
from torch_graft._conformance.description import DTYPES, Description, dtype_name
from torch_graft._conformance.gradients import gradients
from torch_graft._conformance.odd_bools import OddBoolContext, may_occur

MOVING_OPS = {"aten::copy_", "aten::fill_.Scalar", "aten::zero_"}
REPEATS = 3


class Call(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    sample: Any

    def __str__(self) -> str:
        return trees.call_summary(self.args, self.kwargs)

    def laid_out(self, layout: Callable[[torch.Tensor], torch.Tensor]) -> "Call":
        args, kwargs = trees.map_tensors(layout, (self.args, self.kwargs))
        return Call(args, kwargs, self.sample)


def cases(description: Description) -> Iterator[Case]:
    for name, op in databases.OPS.items():
        runnable = op.supported_dtypes("cpu") & description.dtypes_for(name)
        for dtype in (dtype for dtype in DTYPES.values() if dtype in runnable):
            checks = [forward, offset] + [strided] * (name not in same_way.NEEDS_CONTIGUOUS)
            checks += [out] * op.supports_out + [inplace] * bool(op.inplace_variant)
            checks += [odd_bools] * may_occur(name, dtype)
            checks += [backward] * (dtype in op.supported_backward_dtypes("cpu"))
            checks += [extremes] * bool(op.reference_inputs_func or hard_samples.covers(name))
            checks += [deterministic] * (
                dtype == torch.float32 and name not in same_way.UNINITIALISED
            )
            for check in checks:
                yield Case(
                    f"ops/{name}/{dtype_name(dtype)}/{check.__name__}",
                    functools.partial(check, op=op, dtype=dtype),
                    name,
                    dtype,
                    is_quick=_is_quick(check, dtype),
                )
        if op.error_inputs_func:
            yield Case(f"ops/{name}/errors", functools.partial(errors, op=op), name)


def _is_quick(check: Callable[..., None], dtype: torch.dtype) -> bool:
    if check is forward or (check is odd_bools and dtype == torch.bool):
        return True
    return check is not extremes and dtype == torch.float32


def _call_of(op: Any, sample: Any) -> Call:
    kwargs = {**sample.kwargs, "device": "cpu"} if op.is_factory_function else sample.kwargs
    return Call((sample.input, *sample.args), kwargs, sample)


def _generate(op: Any, source: Any, dtype: torch.dtype, requires_grad: bool) -> list[Call]:
    seed_everything()
    return [_call_of(op, sample) for sample in source(op, "cpu", dtype, requires_grad)]


@functools.lru_cache(1)
def _samples(name: str, dtype: torch.dtype, requires_grad: bool) -> list[Call]:
    op = databases.OPS[name]
    return _generate(op, op.sample_inputs_func, dtype, requires_grad)


def _calls(
    context: Context, op: Any, dtype: torch.dtype, requires_grad: bool = False
) -> list[Call]:
    calls: list[Call] = context.on_cpu(_samples, databases.name_of(op), dtype, requires_grad)
    seed_everything()
    return calls


def _place(op: Any, call: Call, place: Placement) -> tuple[Any, Any]:
    if op.name in same_way.HOST_ARGUMENTS:
        return (place(call.args[0]), *call.args[1:]), place(call.kwargs)
    args, kwargs = place((call.args, call.kwargs))
    return args, kwargs


def _through_contiguous(op: Any, *args: Any, out: Any, **kwargs: Any) -> Any:
    """Unless they are elementwise, the CPU's kernels may go wrong if `out` is not contiguous."""
    contiguous = trees.map_tensors(torch.Tensor.contiguous, out)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = op.op(*args, **kwargs, out=contiguous)
    pairs = list(zip(trees.tensors(out), trees.tensors(contiguous), strict=True))
    if any(a is not b for a, b in pairs) and any("was resized" in str(w.message) for w in caught):
        raise NotApplicableError("PyTorch resizes `out` on the way, which drops its strides")
    for target, source in pairs:
        target.copy_(source)
    return result


def _compare(context: Context, op: Any, call: Call, function: Any = None, **how: bool) -> None:
    is_elementwise = databases.is_elementwise(op)

    def compute(place: Placement) -> dict[str, Any]:
        args, kwargs = _place(op, call, place)
        is_reference_out = "out" in kwargs and place.device.type == "cpu" and not is_elementwise
        run = functools.partial(_through_contiguous, op) if is_reference_out else function or op.op
        result = place.function(run)(*args, **kwargs)
        if op.name in same_way.RESIZING:  # The rest is uninitialised.
            kept = result.cpu().flatten()[: call.args[0].numel()].to(result.device)
            return {"the shape": result.shape, "the result": kept}
        settled = same_way.settle(op.name, result, args, kwargs)
        inputs = {key: item for key, item in kwargs.items() if key != "out"}
        outcome = {"the result": settled}
        if "out" in kwargs:
            outcome["out"] = same_way.settle(op.name, kwargs["out"], args, kwargs)
        if op.name not in same_way.HOST_ARGUMENTS:
            outcome["afterwards, argument"] = trees.tensors((args, inputs))
        return outcome

    context.require_dtypes((call.args, call.kwargs))
    names_device = "device" in call.kwargs or bool(trees.tensors((call.args, call.kwargs)))
    context.compare(
        compute,
        by_metadata=op.name in same_way.UNINITIALISED,
        is_elementwise=is_elementwise,
        stays_on_device=names_device and op.name != "to",
        **how,
    )


def forward(context: Context, op: Any, dtype: torch.dtype) -> None:
    context.each(
        _calls(context, op, dtype), lambda c: _compare(context, op, c, by_distribution=True), str
    )


def _relaid(context: Context, op: Any, dtype: torch.dtype, layout: Any, culprit: str) -> None:
    def check(call: Call) -> None:
        try:
            _compare(context, op, call.laid_out(layout), by_distribution=layout is layouts.strided)
        except MismatchError as error:
            try:
                _compare(context, op, call)
            except MismatchError:
                raise error from None
            raise MismatchError(f"{culprit} mishandled: {error}") from None

    context.each(
        [call for call in _calls(context, op, dtype) if trees.tensors((call.args, call.kwargs))],
        check,
        lambda call: str(call.laid_out(layout)),
    )


def strided(context: Context, op: Any, dtype: torch.dtype) -> None:
    _relaid(context, op, dtype, layouts.strided, "strides are")


def offset(context: Context, op: Any, dtype: torch.dtype) -> None:
    _relaid(context, op, dtype, layouts.offset, "an offset is")


def odd_bools(context: Context, op: Any, dtype: torch.dtype) -> None:
    def check(call: Call) -> None:
        try:
            _compare(OddBoolContext(context, context.device), op, call)
        except MismatchError as error:
            _compare(context, op, call)  # It may be wrong on plain bools too.
            context.on_cpu(
                _compare, OddBoolContext(context, "cpu"), op, call
            )  # So may an old PyTorch.
            raise MismatchError(f"any byte but 0 has to count as true: {error}") from None

    def has_bools(call: Call) -> bool:
        return any(each.dtype == torch.bool for each in trees.tensors((call.args, call.kwargs)))

    context.each([*filter(has_bools, _calls(context, op, dtype))], check, str)


def out(context: Context, op: Any, dtype: torch.dtype) -> None:
    """Into a tensor with guards around it, one with gaps, and one that has to be resized."""

    def check(call: Call) -> None:
        args, kwargs = _place(op, call, Placement("cpu"))
        result = context.on_cpu(op.op, *args, **kwargs)
        is_tensors = all(isinstance(leaf, torch.Tensor) for _, leaf in trees.leaves(result))
        context.require(is_tensors and all(map(trees.is_dense, trees.tensors(result))), "tensors")
        stale = trees.map_tensors(lambda tensor: torch.ones(tensor.shape).to(tensor.dtype), result)

        def into(layout: Callable[[torch.Tensor], torch.Tensor]) -> Call:
            outs = trees.map_tensors(layout, stale)
            if op.name in same_way.NORMALISATIONS:  # The device sizes its own statistics.
                outs = (outs[0], *(statistic.new_empty(0) for statistic in outs[1:]))
            return call._replace(kwargs={**call.kwargs, "out": outs})

        _compare(context, op, into(layouts.offset), writes_inputs=True, by_distribution=True)
        for layout in (layouts.strided, lambda tensor: tensor.new_empty(0)):
            try:
                _compare(context, op, into(layout), writes_inputs=True)
            except NotApplicableError:
                continue
            except RuntimeError:
                args, kwargs = _place(op, into(layout), Placement("cpu"))
                context.on_cpu(op.op, *args, **kwargs)  # The fault may be in PyTorch's composite.
                raise

    context.each(_calls(context, op, dtype), check, str)


def inplace(context: Context, op: Any, dtype: torch.dtype) -> None:
    def check(call: Call) -> None:
        first = trees.map_tensors(layouts.offset, call.args[0])
        guarded = call._replace(args=(first, *call.args[1:]))
        _compare(context, op, guarded, op.inplace_variant, writes_inputs=True, by_distribution=True)

    calls = _calls(context, op, dtype)
    context.each([call for call in calls if not call.sample.broadcasts_input], check, str)


def backward(context: Context, op: Any, dtype: torch.dtype) -> None:
    def check(call: Call) -> None:
        def compute(place: Placement) -> dict[str, Any]:
            args, kwargs = _place(op, call, place)
            result = place.function(op.op)(*args, **kwargs)
            place.irregular += [t for t in trees.tensors(result) if not trees.is_dense(t)]
            result = spectra.in_one_order(op.name, result, args[0])
            result = call.sample.output_process_fn_grad(result)
            found = gradients(result, {"argument": args, **kwargs}, place)
            return same_way.settle_gradients(op.name, found, args, kwargs)

        context.require_dtypes((call.args, call.kwargs))
        # The gradient of an argument that is broadcast is a sum.
        is_unary = len(trees.tensors((call.args, call.kwargs))) == 1
        context.compare(compute, is_elementwise=is_unary and databases.is_elementwise(op))

    context.each(_calls(context, op, dtype, requires_grad=True), check, str)


def extremes(context: Context, op: Any, dtype: torch.dtype) -> None:
    """Large tensors, NaN, infinities and the ends of each range. Slow, so not for the fallback."""
    forward(context, op, dtype)
    counts = context.module.route_counts()
    on_device = {*counts["kernel"], *counts.get("program", ())} - MOVING_OPS
    context.require(bool(on_device), "a kernel of the plugin")
    seed_everything()
    calls = [Call(args, {}, None) for args in hard_samples.arguments(databases.name_of(op), dtype)]
    if op.reference_inputs_func:
        calls += context.on_cpu(_generate, op, op.reference_inputs_func, dtype, False)
    context.each(calls, lambda call: _compare(context, op, call), str)


@contextlib.contextmanager
def _deterministic_mode() -> Iterator[None]:
    torch.set_deterministic_debug_mode("error")  # Unlike the usual switch, it imports no compiler.
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode("default")


def _bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    values = tensor.detach().cpu().to_dense()
    return torch.empty(values.shape, dtype=values.dtype).copy_(values).view(-1).view(torch.uint8)


def deterministic(context: Context, op: Any, dtype: torch.dtype) -> None:
    """Results and gradients repeat bit for bit. A fallback is PyTorch's own, and is left out."""
    name = databases.name_of(op)

    def outcome(call: Call) -> list[torch.Tensor]:
        place = context.placement()
        args, kwargs = _place(op, call, place)
        torch.manual_seed(0)
        found = {"the result": place.function(op.op)(*args, **kwargs)}
        if any(each.requires_grad for each in trees.tensors(found)):
            found |= gradients(found, {"argument": args, **kwargs}, place)
        return [_bytes_of(each) for each in trees.tensors(found)]

    def check(call: Call) -> None:
        context.require_dtypes((call.args, call.kwargs))
        try:
            first = outcome(call)
        except Exception as error:  # The other variants report that.
            raise NotApplicableError(f"it raises {first_line(error)}") from None
        counts = context.module.route_counts()
        on_device = {*counts["kernel"], *(counts.get("program", ()) if hard else ())}
        context.require(bool(on_device - MOVING_OPS), "a kernel of the plugin")
        with _deterministic_mode():
            try:
                first = outcome(call)
            except RuntimeError as error:
                if f"on {context.device} does not have a deterministic" in str(error):
                    raise NotApplicableError("deterministic mode refuses it, as on CUDA") from None
                raise
            for _ in range(REPEATS):
                if not all(map(torch.equal, first, outcome(call))):
                    raise MismatchError(
                        "in deterministic mode, two runs gave different bits. A kernel that cannot "
                        "repeat its result has to decline if settings->is_deterministic"
                    )

    seed_everything()
    hard = [Call(args, {}, None) for args in hard_samples.arguments(name, dtype)][:2]
    if name in colliding_samples.SAMPLES:
        hard += [Call(*colliding_samples.SAMPLES[name](), None)]
    has_gradient = dtype in op.supported_backward_dtypes("cpu")
    context.each(hard or _calls(context, op, dtype, has_gradient)[-2:], check, str)


def errors(context: Context, op: Any) -> None:
    def check(call: Call) -> None:
        def compute(place: Placement) -> None:
            args, kwargs = _place(op, call, place)
            op.op(*args, **kwargs)

        context.require_dtypes((call.args, call.kwargs))
        context.compare_errors(compute)

    samples = context.on_cpu(lambda: list(op.error_inputs_func(op, "cpu")))
    context.each([_call_of(op, error.sample_input) for error in samples], check, str)
