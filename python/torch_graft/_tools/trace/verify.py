"""Repeats each op of the device on the CPU, from the device's own inputs, and compares."""

import contextlib
import functools
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import torch

from torch_graft import _ops, _runtime, _torch
from torch_graft._conformance import description as descriptions
from torch_graft._conformance.compare import agreement, same_way, spectra, trees
from torch_graft._conformance.compare.agreement import MismatchError
from torch_graft._conformance.compare.placement import Placement
from torch_graft._conformance.description import Tolerance
from torch_graft._errors import printable
from torch_graft._fused import attention, rms_norm
from torch_graft._startup import activation
from torch_graft._torch import TorchDispatchMode

aten = torch.ops.aten

COMPOSITE = _torch.DispatchKey.CompositeImplicitAutograd

# These compute no values.
BOOKKEEPING = {
    *same_way.UNINITIALISED,
    *same_way.RESIZING,
    *("is_pinned", "_pin_memory", "record_stream", "set_", "is_set_to"),
    *("_has_compatible_shallow_copy_type", "_fused_sdp_choice", "_unsafe_view"),
}


class WrongResultError(BaseException):
    """Stops the script, even one that catches Exception."""


class Verification:
    """What the modes of all threads have found."""

    def __init__(self) -> None:
        self.agreed = 0
        self.unverified: Counter[str] = Counter()
        self.first_difference: str | None = None
        self._calls: list[threading.Event] = []

    @property
    def has_passed(self) -> bool:
        return bool(self.agreed) and not self.first_difference

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """A mode holds for one thread, so each thread that starts gets its own."""
        start = threading.Thread.start

        def start_watched(thread: threading.Thread) -> None:
            run = thread.run

            def run_watched() -> None:
                with VerifyMode(self):
                    run()

            thread.run = run_watched  # type: ignore[method-assign]
            start(thread)

        threading.Thread.start = start_watched  # type: ignore[method-assign, assignment]
        try:
            with VerifyMode(self):
                yield
        finally:
            threading.Thread.start = start  # type: ignore[method-assign]

    @contextlib.contextmanager
    def calling(self) -> Iterator[threading.Event]:
        """Gives an event that is set once a call of another thread overlaps this one."""
        self._calls.append(overlap := threading.Event())
        try:
            if len(calls := self._calls.copy()) > 1:
                for each in calls:
                    each.set()
            yield overlap
        finally:
            self._calls.remove(overlap)

    def verdict(self) -> str:
        lines = [f"not verified: {op}, {count} times" for op, count in self.unverified.items()]
        if self.first_difference:
            lines.append(f"After {self.agreed} calls that agree, {self.first_difference}")
        elif self.agreed:
            lines.append(f"All {self.agreed} verified calls agree with the CPU.")
        else:
            lines.append("No call was verified.")
        return "\n".join(map(printable, "\n".join(lines).splitlines()))


class VerifyMode(TorchDispatchMode):
    def __init__(self, verification: Verification) -> None:
        super().__init__()
        self.verification = verification

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if any(kind is not torch.Tensor for kind in types):
            return NotImplemented  # The subclass goes first, and its plain ops come back here.
        device = activation.active.name if activation.active else ""
        # Under inference_mode, `to` and `reshape` come whole, marked as views though they may copy.
        if func.is_view and _ops.has_kernel(func, COMPOSITE.name):
            with self:
                return _torch.caller_by_key(func)(COMPOSITE, *args, **kwargs)
        if not _computes_on(device, func, (args, kwargs)):
            return func(*args, **kwargs)
        with self.verification.calling() as overlap:
            return self._run(func, args, kwargs, device, overlap)

    def _run(self, func: Any, args: Any, kwargs: Any, device: str, overlap: threading.Event) -> Any:
        before = Placement("cpu", source=device)
        with _unmetered():
            inputs = Placement("cpu")(before((args, kwargs)))
        result = func(*args, **kwargs)
        description, scopes = _describe(device), _scopes(func, (result, args))
        try:
            with _unmetered():
                excuse = _first(description.skip_reason, scopes)
                if not excuse:
                    _check_surroundings(func, before, (args, kwargs), overlap)
                    tolerance = _first(description.tolerance, scopes)
                    excuse = _compare(func, inputs, _outcome(func, result, args, kwargs), tolerance)
        except MismatchError as error:
            if not (excuse := _first(description.expected_failure_reason, scopes)):
                call = f"{func.name()}{trees.call_summary(args, kwargs)}"
                text = f"the first op that differs from the CPU is\n{call}\n{error}"
                self.verification.first_difference = self.verification.first_difference or text
                raise WrongResultError(f"{func.name()} differs from the CPU") from None
        if excuse:
            self.verification.unverified[f"{func.name()} ({excuse})"] += 1
        else:
            self.verification.agreed += 1
        return result


@contextlib.contextmanager
def _unmetered() -> Iterator[None]:
    was_paused = _runtime.pause_meter(True)
    try:
        yield
    finally:
        _runtime.pause_meter(was_paused)


def _computes_on(device: str, func: Any, inputs: Any) -> bool:
    if func.is_view or (func.namespace == "aten" and func.overloadpacket.__name__ in BOOKKEEPING):
        return False
    places = (
        leaf.device if isinstance(leaf, torch.Tensor) else leaf for _, leaf in trees.leaves(inputs)
    )
    return any(isinstance(place, torch.device) and place.type == device for place in places)


def _scopes(func: Any, values: Any) -> list[tuple[str, str, torch.dtype | None]]:
    """The call as a description may name it: `gelu_` is "nn.functional.gelu" there."""
    name = func.overloadpacket.__name__
    bare = name.strip("_").removeprefix("native_")
    dtype = next((tensor.dtype for tensor in trees.tensors(values)), None)
    spellings = name, name.rstrip("_"), bare, f"nn.functional.{bare}", bare.replace("_", ".", 1)
    return [("trace", spelling, dtype) for spelling in spellings]


def _first(look_up: Callable[..., Any], scopes: list[Any]) -> Any:
    return next(filter(None, (look_up(*scope) for scope in scopes)), None)


def _check_surroundings(
    func: Any, before: Placement, inputs: Any, overlap: threading.Event
) -> None:
    """Checks for writes outside the operands, which later ops would take as valid input."""
    if not _torch.schema_of(func).is_mutable:
        return
    dense = [tensor for tensor in trees.tensors(inputs) if trees.is_dense(tensor)]
    for storage, copied in before.storages.items():
        if storage.nbytes() != copied.copy.nbytes:
            continue  # It was resized.
        changed = copied.original.cpu().view(torch.uint8) != copied.copy.view(torch.uint8)
        views = [tensor for tensor in dense if tensor.untyped_storage() is storage]
        if views and not overlap.is_set():  # Another thread may own the rest of the storage.
            agreement.check_surroundings(changed, views)


def _outcome(func: Any, result: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    name = func.overloadpacket.__name__ if func.namespace == "aten" else ""
    if name in same_way.ORDERINGS or spectra.covers(name):  # Its tensors by keyword are results.
        result, kwargs = same_way.settle(name, result, args, kwargs), {}
    elif name == "_ctc_loss":  # The second result is in part uninitialised.
        result, kwargs = result[0], {}
    return {"the result": result, "afterwards, argument": trees.tensors((args, kwargs))}


def _compare(
    func: Any, inputs: Any, got: dict[str, Any], tolerance: Tolerance | None
) -> str | None:
    """Runs the call on the CPU and compares. Returns the reason if that is not possible."""
    reference = REFERENCES.get(func, func)

    def compute(place: Placement) -> dict[str, Any]:
        args, kwargs = place(inputs)
        return _outcome(func, reference(*args, **kwargs), args, kwargs)

    if any(isinstance(leaf, torch.Generator) for _, leaf in trees.leaves(inputs)):
        return "random"
    state = torch.get_rng_state()
    try:
        want = compute(Placement("cpu"))
    except Exception as error:
        if isinstance(error, IndexError) or re.search("out of (range|bounds)", str(error)):
            torch.accelerator.current_stream().synchronize()  # The device may raise only now.
            raise MismatchError(f"it raised nothing. The CPU raises: {error}") from None
        return f"the CPU raises {type(error).__name__}"
    if torch.Tag.nondeterministic_seeded in func.tags and not torch.get_rng_state().equal(state):
        torch.set_rng_state(state)  # The script must draw what it would have.
        return "random"
    if func in REFERENCES:  # Only its first results mean the same everywhere.
        pairs = [
            p for p in zip(got["the result"], want["the result"], strict=False) if p[0] is not None
        ]
        got["the result"], want["the result"] = zip(*pairs, strict=True)
    torch.accelerator.current_stream().synchronize()  # The result may be a copy under way.
    agreement.check_metadata(got, want, None)
    is_elementwise = torch.Tag.pointwise in func.tags
    try:
        agreement.check_values(got, want, compute, tolerance, is_elementwise)
    except MismatchError:
        name = func.overloadpacket.__name__
        if func.namespace == "aten" and same_way.writes_an_element_twice(name, *inputs):
            return "duplicate indices"
        raise
    return None


_describe = functools.cache(descriptions.describe)


def _attention(*args: Any, scale: float | None = None) -> Any:
    return attention.forward(*args, scale=scale)[:2]


def _cudnn_attention(*args: Any, scale: float | None = None) -> Any:
    output, logsumexp = _attention(*args[:4], *args[5:], scale=scale)
    return output, logsumexp.unsqueeze(-1)


def _cudnn_attention_backward(*args: Any, scale: float | None = None) -> Any:
    return aten._scaled_dot_product_flash_attention_for_cpu_backward(
        *args[:5], args[5].squeeze(-1), *args[13:15], attn_mask=args[8], scale=scale
    )


def _efficient_attention(*args: Any, scale: float | None = None) -> Any:
    return _cudnn_attention(*args, scale=scale)[:1]  # Its logsumexp is padded.


def _efficient_attention_backward(*args: Any, scale: float | None = None) -> Any:
    logsumexp, is_causal = args[6][..., : args[1].size(2)], any(args[11:])
    return aten._scaled_dot_product_flash_attention_for_cpu_backward(
        *args[:4], args[5], logsumexp, args[9], is_causal, attn_mask=args[4], scale=scale
    )


# For ops that the CPU has under another name.
REFERENCES: dict[Any, Callable[..., Any]] = {
    aten._fused_rms_norm_backward.default: rms_norm.backward,
    aten._scaled_dot_product_fused_attention_overrideable.default: _attention,
    aten._scaled_dot_product_fused_attention_overrideable_backward.default: attention.backward,
    aten._scaled_dot_product_cudnn_attention.default: _cudnn_attention,
    aten._scaled_dot_product_cudnn_attention_backward.default: _cudnn_attention_backward,
    aten._scaled_dot_product_efficient_attention.default: _efficient_attention,
    aten._scaled_dot_product_efficient_attention_backward.default: _efficient_attention_backward,
}
