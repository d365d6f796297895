"""Rules for a device, and for the modes inside the runtime. The bridge's half is rules.cpp."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from torch_graft import _ops, _requests, _runtime, _torch
from torch_graft._errors import GraftError, nearest, tell
from torch_graft._ops import Op
from torch_graft._rules import handle, refusals
from torch_graft._rules.chain import Arguments, Chain, Keywords, Rule, items_of
from torch_graft._rules.stages import RuntimeMode, Stage, StreamCheck, Trace
from torch_graft._startup import activation, discovery

Key = _torch.DispatchKey
Place = tuple[int, str]  # An argument's position and name.

MODES: dict[int, RuntimeMode] = {mode.stage: mode for mode in (Trace(), StreamCheck())}
NUMBER_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.cdouble}
FUSED_ATTENTION = "aten::_scaled_dot_product_fused_attention_overrideable"


def name_of(target: str | torch.device) -> str:
    """The device's name, if it is the active one or could still become that."""
    name, _, index = str(target).partition(":")
    active = activation.active
    known = {str(each.name) for each in discovery.bundled()} | ({active.name} if active else set())
    if name not in known:
        known |= {str(each.name) for each in discovery.installed()}
    if name not in known:
        try:
            torch.device(name)
        except RuntimeError:
            raise GraftError(
                f"there is no device '{name}'; did you mean '{nearest(name, known)}'? One that is "
                "not installed has to be selected first"
            ) from None
        raise GraftError(f"{name} is not a device of Graft's; use torch.library.register_kernel")
    slot = _torch.slot_name()
    if slot not in (name, activation.UNNAMED_SLOT):
        raise GraftError(f"this process has '{slot}' as its one such device")
    if index:
        raise GraftError(f"a rule holds for all of '{name}'; it can decline the other indices")
    return name


def refusal(op: Op) -> str | None:
    active = activation.active if op.name().startswith(FUSED_ATTENTION) else None
    if active and not (
        active.backend.has_programs() or FUSED_ATTENTION in dict(active.backend.kernel_entries())
    ):
        return f"PyTorch calls the op only on a device with a kernel for it, unlike {active.name}"
    return refusals.for_device(op)


class _Signature(NamedTuple):
    """What each call needs of a schema, which is slow to read."""

    tensor_args: tuple[Place, ...]
    result_count: int
    tensor_results: tuple[tuple[int, Place | None], ...]  # Position, and the argument that it is.
    written_args: tuple[Place, ...]


@functools.cache
def _signature(op: Op) -> _Signature:
    args, results = _torch.schema_of(op).arguments, _torch.schema_of(op).returns
    written = {
        (i, a.name): a.alias_info.before_set
        for i, a in enumerate(args)
        if a.alias_info and a.alias_info.is_write
    }

    def source(result: torch.Argument) -> Place | None:
        aliases = result.alias_info and result.alias_info.before_set
        return next((place for place in written if written[place] == aliases), None)

    return _Signature(
        tuple(
            (i, a.name) for i, a in enumerate(args) if str(a.type) in ("Tensor", "Optional[Tensor]")
        ),
        len(results),
        tuple((i, source(r)) for i, r in enumerate(results) if str(r.type) == "Tensor"),
        tuple(written),
    )


def _given(place: Place, args: Arguments, kwargs: Keywords) -> Any:
    position, name = place
    return args[position] if position < len(args) else kwargs.get(name)


def _as_tensor(number: Any) -> torch.Tensor:
    is_huge = type(number) is int and number >= 2**63
    return torch.tensor(number, dtype=torch.uint64 if is_huge else NUMBER_DTYPES[type(number)])


def resume(op: Op, stage: int, args: Arguments, kwargs: Keywords) -> Any:
    """Send a call on its way from this stage."""
    with _torch.DisableTorchFunction():
        # PyTorch hands a rule numbers in place of some tensors, and takes them back for few ops.
        args, kwargs, numbers = list(args), dict(kwargs), 0
        for position, name in _signature(op).tensor_args:
            if position < len(args) and type(args[position]) in NUMBER_DTYPES:
                args[position] = _as_tensor(args[position])
            elif type(kwargs.get(name)) in NUMBER_DTYPES:
                kwargs[name] = _as_tensor(kwargs[name])
            else:
                continue
            numbers |= 1 << position
        _requests.find("resume_at")(int(stage), numbers)
        return _torch.caller_by_key(op)(Key.PrivateUse3, *args, **kwargs)


class _ChainInBridge(Chain):
    def __init__(self, op: Op, rules: tuple[Rule, ...], signature: _Signature) -> None:
        super().__init__(op, rules)
        self.signature = signature

    def run_anew(self, args: Arguments, kwargs: Keywords, start: int) -> Any:
        """Resolves lazy conj and neg bits first, as the call resumes below their keys."""
        copies = {
            item: item.resolve_conj().resolve_neg()
            for item in items_of(*args, *kwargs.values())
            if isinstance(item, torch.Tensor) and (item.is_conj() or item.is_neg())
        }
        if not copies:
            return self.run(args, kwargs, start)
        written = (_given(place, args, kwargs) for place in self.signature.written_args)
        targets = {copies[item]: item for item in items_of(*written) if item in copies}
        result = self.run(_replaced(args, copies), _replaced(kwargs, copies), start)
        for copy, target in targets.items():
            target.resize_as_(copy).copy_(copy)
        return _replaced(result, targets)


def _replaced(tree: Any, by: dict[torch.Tensor, torch.Tensor]) -> Any:
    return _torch.tree_map_only(torch.Tensor, lambda tensor: by.get(tensor, tensor), tree)


class _DeviceChain(_ChainInBridge):
    def call_rule(self, rule: Rule, args: Arguments, kwargs: Keywords) -> Any:
        if not rule.takes(args, kwargs):
            return NotImplemented
        return _call_checked(self, rule, rule.function, args, kwargs)

    def finish(self, args: Arguments, kwargs: Keywords) -> Any:
        return resume(self.op, Stage.USUAL_ROUTE, args, kwargs)


class _ModeChain(_ChainInBridge):
    def __init__(
        self, op: Op, rules: tuple[Rule, ...], signature: _Signature, mode: RuntimeMode
    ) -> None:
        super().__init__(op, rules, signature)
        self.mode = mode

    def call_rule(self, rule: Rule, args: Arguments, kwargs: Keywords) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            return rule.function(self.mode, self.op, (), args, kwargs)

        return self._while_paused(True, lambda: _call_checked(self, rule, call, args, kwargs))

    def finish(self, args: Arguments, kwargs: Keywords) -> Any:
        return self._while_paused(False, lambda: resume(self.op, self.mode.stage + 1, args, kwargs))

    def _while_paused(self, is_paused: bool, call: Callable[[], Any]) -> Any:
        was_paused = self.mode.pause(is_paused)
        try:
            return call()
        finally:
            self.mode.pause(was_paused)


def _call_checked(
    chain: _ChainInBridge,
    rule: Rule,
    function: Callable[..., Any],
    args: Arguments,
    kwargs: Keywords,
) -> Any:
    """Calls a rule, and raises on mistakes that PyTorch would silently ignore."""
    try:
        result = function(*args, **kwargs)
    except TypeError as error:  # Its operators turn that into NotImplemented: `x == y` is False.
        raise chain.blame(rule, f"raised TypeError: {error}") from error
    if result is NotImplemented:
        return result
    _, count, tensor_results, _ = chain.signature
    values = _as_tuple(result, count)
    # Among several results, None stands for a tensor that is not produced.
    if values is None or (result is None and tensor_results):
        raise chain.blame(
            rule, f"returned {type(result).__name__}, and the op is {_torch.schema_of(chain.op)}"
        )
    for position, source in tensor_results:
        value = values[position]
        if value is not None and not isinstance(value, torch.Tensor):
            raise chain.blame(rule, f"returned {type(value).__name__} for a Tensor")
        if source and value is not _given(source, args, kwargs):
            raise chain.blame(rule, f"must write and return the given `{source[1]}`, and no other")
    return result


def _as_tuple(result: Any, count: int) -> tuple[Any, ...] | None:
    if count == 1:
        return (result,)
    if count == 0:
        return () if result is None else None
    return tuple(result) if isinstance(result, tuple | list) and len(result) == count else None


def _stage_of(rule: Rule) -> Stage:
    return getattr(rule.target, "stage", Stage.DEVICE)


class _Diversion:
    """The rules of one op. Once made it stays, and the bridge calls it while it has any."""

    def __init__(self, op: Op) -> None:
        self.name: str = op.name()
        self.signature = _signature(op)
        self.rules: tuple[Rule, ...] = ()  # Newest first.
        self.by_stage: dict[int, tuple[Rule, ...]] = {}  # What calls see.
        self.library: Any = None
        # Another library's op may be defined anew, so it is looked up at each call.
        self.op = op if op.namespace == "aten" else None

    def __call__(self, stage: int, /, *args: Any, **kwargs: Any) -> Any:
        """The kernel of the op's twin. Returns whether a rule took the call, then the results."""
        call = self.op or _ops.find(self.name), self.by_stage.get(stage, ()), self.signature
        chain = _ModeChain(*call, MODES[stage]) if stage in MODES else _DeviceChain(*call)
        result, count = chain.run(args, kwargs), self.signature.result_count
        if not count:
            return chain.was_taken
        return (chain.was_taken, result) if count == 1 else (chain.was_taken, *result)

    def publish(self, has_grown: bool) -> None:
        self.by_stage = {
            int(stage): tuple(rule for rule in self.rules if _stage_of(rule) == stage)
            for stage in map(_stage_of, self.rules)
        }
        if not _is_active or not _is_current(self):
            return
        if not self.library:
            twin = _requests.send("make_twin", self.name)
            # Not a torch.library.Library, which would be gone before the last exit handler ran.
            self.library = _torch.dispatch_library("IMPL", "graft_rules", "", __file__, 0)
            self.library.impl(twin, Key.CPU, _runtime.untraced(self), False)
        if has_grown:
            _requests.send("intercept", self.name)
        _requests.send("divert", self.name, sum(1 << stage for stage in self.by_stage))


# By schema, since another library's op may be defined anew.
_diversions: dict[str, _Diversion] = {}
_is_active = activation.active is not None


def _is_current(diversion: _Diversion) -> bool:
    return _diversions.get(str(_ops.live_schema(diversion.name))) is diversion


def rules_at(op: Op, stage: int) -> tuple[Rule, ...]:
    diversion = _diversions.get(str(_torch.schema_of(op)))
    return diversion.by_stage.get(stage, ()) if diversion else ()


def add(op: Op, rule: Rule) -> Callable[[], None]:
    """Adds a rule, and returns a function that removes it. Both need the lock."""
    diversion = _diversions.setdefault(str(_torch.schema_of(op)), _Diversion(op))

    def undo() -> None:
        diversion.rules = tuple(other for other in diversion.rules if other is not rule)
        diversion.publish(has_grown=False)

    diversion.rules = (rule, *diversion.rules)
    diversion.publish(has_grown=True)
    return undo


def activate(device: str) -> None:
    """Puts into effect the rules that were waiting for a device."""
    global _is_active
    with handle.lock:
        _is_active = True
        for diversion in filter(_is_current, _diversions.values()):
            for rule in diversion.rules:
                is_for_other = isinstance(rule.target, str) and rule.target != device
                reason = f"it is for {rule.target}, and {device} is active" * is_for_other
                if reason := reason or refusal(_ops.find(diversion.name)) or "":
                    tell(f"the rule for {diversion.name} from {rule.place} is unused: {reason}")
                    diversion.rules = tuple(other for other in diversion.rules if other is not rule)
            diversion.publish(has_grown=bool(diversion.rules))
