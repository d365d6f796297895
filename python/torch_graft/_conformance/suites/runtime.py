"""What programs expect beyond ops: streams, memory, generators, saving and autocast."""

import copy
import functools
import gc
import io
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from torch_graft._conformance.cases import Case
from torch_graft._conformance.compare import agreement
from torch_graft._conformance.compare.agreement import MismatchError
from torch_graft._conformance.compare.placement import Placement
from torch_graft._conformance.context import Context
from torch_graft._conformance.description import Description, Tolerance, dtype_name
from torch_graft._fused.attention import kept_weights

Check = Callable[[Context], None]
_checks: dict[str, Check] = {}

LARGE = 1 << 20  # Elements: enough for an asynchronous device to fall behind the host.


def cases(description: Description) -> Iterator[Case]:
    for name, check in _checks.items():
        yield Case(f"runtime/{name}", check)


def _about(topic: str) -> Callable[[Check], Check]:
    return lambda check: _checks.setdefault(f"{topic}/{check.__name__}", check)


def _expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise MismatchError(otherwise)


def _expect_equal(got: torch.Tensor, want: torch.Tensor, otherwise: str) -> None:
    _expect(got.dtype == want.dtype and torch.equal(got.cpu(), want.cpu()), otherwise)


def _slowly(context: Context, values: torch.Tensor) -> torch.Tensor:
    """The values on the device, after a chain of copies on the current stream."""
    moved = values.pin_memory().to(context.device, non_blocking=True)
    for _ in range(8):
        moved = moved.clone()
    return moved


@_about("streams")
def synchronize_waits(context: Context) -> None:
    values, stream = torch.rand(LARGE), torch.Stream(context.device)
    with stream:
        back = _slowly(context, values).to("cpu", non_blocking=True)
    stream.synchronize()
    _expect_equal(back, values, "synchronize returned before the stream's copies were done")
    _expect(stream.query(), "the stream is busy after synchronize")


@_about("streams")
def event_marks_finished_work(context: Context) -> None:
    for wait in (torch.Event.synchronize, _poll):
        values, landing = torch.rand(LARGE), torch.zeros(LARGE).pin_memory()
        landing.copy_(_slowly(context, values), non_blocking=True)
        event = torch.Event(context.device)
        event.record()
        wait(event)
        _expect_equal(landing, values, "an event completed before the work that it follows")


def _poll(event: torch.Event) -> None:
    while not event.query():
        pass


@_about("streams")
def wait_orders_streams(context: Context) -> None:
    values, first, second = torch.rand(LARGE), *(torch.Stream(context.device) for _ in range(2))
    with first:
        produced = _slowly(context, values)
    second.wait_stream(first)
    with second:
        _expect_equal(produced, values, "a stream ran ahead of the event that it waits for")


@_about("streams")
def record_stream_keeps_memory(context: Context) -> None:
    values, side = torch.rand(LARGE), torch.Stream(context.device)
    source = values.to(context.device)
    side.wait_stream(torch.accelerator.current_stream())
    with side:
        _slowly(context, values)
        kept = source.clone()
    source.record_stream(side)
    del source
    torch.zeros(LARGE).to(context.device)
    side.synchronize()
    _expect_equal(kept, values, "memory was reused while another stream still read it")


@_about("streams")
def threads_share_the_device(context: Context) -> None:
    inputs, outputs = torch.rand(4, 1000), {}

    def work(number: int) -> None:
        with torch.Stream(context.device):
            moved = inputs[number].to(context.device)
            for _ in range(50):
                moved = moved.flip(0).clone()
            outputs[number] = moved.cpu()

    threads = [threading.Thread(target=work, args=(number,)) for number in range(len(inputs))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    _expect(len(outputs) == len(inputs), "a thread raised")
    for number, output in outputs.items():
        _expect_equal(output, inputs[number], "threads disturbed each other's tensors")


@_about("devices")
def copies_between_devices(context: Context) -> None:
    count = context.module.device_count()
    context.require(count > 1, "two devices")
    values = torch.rand(300, 200)
    moved = values.to(f"{context.device}:0")
    for index in (*range(1, count), 0):
        moved = (moved.to(f"{context.device}:{index}") * 2).t()
        values = (values * 2).t()
        _expect(moved.device.index == index, f"a result left {context.device}:{index}")
        _expect_equal(moved, values, f"the values changed on their way to {context.device}:{index}")


@_about("memory")
def live_tensors_do_not_overlap(context: Context) -> None:
    live: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
    for size in (2 ** torch.rand(400).mul(21)).long().tolist():
        values = torch.randint(256, (size,), dtype=torch.uint8)
        live[int(torch.randint(24, ()))] = values.to(context.device), values
    for moved, values in live.values():
        _expect_equal(moved, values, "a tensor changed while others came and went")


@_about("memory")
def is_given_back(context: Context) -> None:
    gc.collect()  # Or what earlier tests left might go in the middle of this one.
    before = context.module.memory_allocated()
    tensor = torch.empty(LARGE, dtype=torch.uint8, device=context.device)
    _expect(context.module.memory_allocated() >= before + LARGE, "a tensor is not counted")
    del tensor
    _expect(context.module.memory_allocated() <= before, "a released tensor is still counted")
    free, total = context.module.mem_get_info()
    _expect(0 < free <= total, f"it reports {free} bytes free of {total}")


@_about("memory")
def running_out_is_an_error(context: Context) -> None:
    try:
        torch.empty(1 << 60, dtype=torch.uint8, device=context.device)
    except torch.OutOfMemoryError:
        _expect_equal(torch.ones(3, device=context.device), torch.ones(3), "it did not recover")
    else:
        raise MismatchError("it allocated 2^60 bytes")


DRAWS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "uniform": lambda empty: empty.uniform_(-1, 3),
    "normal": lambda empty: empty.normal_(1, 2),
    "bernoulli": lambda empty: empty.bernoulli_(0.3),
    "exponential": lambda empty: empty.exponential_(2),
    "integers": lambda empty: empty.random_(3, 40),
    "dropout": lambda empty: torch.nn.functional.dropout(empty.fill_(1), 0.3),
}


def _random(context: Context, draw: Callable[[torch.Tensor], torch.Tensor]) -> None:
    def sample() -> torch.Tensor:
        return draw(torch.empty(20_000, device=context.device)).cpu()

    torch.manual_seed(7)
    first, state, second = sample(), context.module.get_rng_state(), sample()
    pairs = {"two draws": (first, second), "neighbouring elements": (first[1:], first[:-1])}
    for what, pair in pairs.items():
        correlation = torch.corrcoef(torch.stack(pair))[0, 1].abs()
        _expect(correlation < 7 / len(first) ** 0.5, f"{what} are not independent")
    context.module.set_rng_state(state)
    _expect_equal(sample(), second, "restoring the generator's state does not repeat a draw")
    torch.manual_seed(7)
    _expect_equal(sample(), first, "the same seed gives other numbers")
    torch.manual_seed(8)
    _expect(not torch.equal(sample(), first), "another seed gives the same numbers")
    context.compare(lambda place: {"it": draw(place(torch.zeros(5000)))}, **_RANDOM)


_RANDOM = {"by_distribution": True, "writes_inputs": True}
for _name, _draw in DRAWS.items():
    _checks[f"random/{_name}"] = functools.partial(_random, draw=_draw)


@_about("random")
def dropout_gives_the_mask_that_it_used(context: Context) -> None:
    result, mask = torch.native_dropout(torch.ones(5000).to(context.device), 0.5, True)
    _expect_equal(result, mask.cpu() * 2.0, "the result is not the input times the mask")


@_about("random")
def permutation(context: Context) -> None:
    def draw(place: Placement) -> dict[str, Any]:
        return {"it": torch.randperm(1031, device=place.device)}

    ordered = draw(context.placement())["it"].cpu().sort().values
    _expect_equal(ordered, torch.arange(1031), "randperm does not give each number once")
    context.compare(draw, by_distribution=True)


@_about("random")
def generators_are_apart(context: Context) -> None:
    state = context.module.get_rng_state()
    first, second = (
        torch.rand(
            99, device=context.device, generator=torch.Generator(context.device).manual_seed(3)
        )
        for _ in range(2)
    )
    _expect_equal(first, second, "two generators with one seed give different numbers")
    _expect_equal(context.module.get_rng_state(), state, "the default generator moved")


def _check_copy(context: Context, duplicate: Callable[[Any], Any], lands_on: str) -> None:
    values = torch.rand(6, 5)
    moved = values.to(context.device)
    whole, part = duplicate([moved, moved[1:, 2]])
    _expect(whole.device.type == lands_on, f"the copy is on {whole.device}")
    _expect_equal(whole, values, "the values changed")
    part.zero_()
    _expect_equal(moved, values, "the copy shares memory with the original")
    values[1:, 2] = 0
    _expect_equal(whole, values, "a view no longer shares its base's memory")


def _reload(tensors: Any, **how: Any) -> Any:
    file = io.BytesIO()
    torch.save(tensors, file)
    return torch.load(io.BytesIO(file.getvalue()), **how)


@_about("saving")
def save_and_load(context: Context) -> None:
    _check_copy(context, _reload, context.device)
    _check_copy(context, functools.partial(_reload, map_location="cpu"), "cpu")


@_about("saving")
def deepcopy(context: Context) -> None:
    _check_copy(context, copy.deepcopy, context.device)


def attention_dropout(context: Context, dtype: torch.dtype) -> None:
    """With the identity as values, the output and the values' gradient show the weights."""
    context.require_dtypes([dtype, torch.int64])
    identity = torch.eye(64, dtype=dtype).repeat(2, 2, 1, 1).to(context.device)
    query, value = torch.zeros_like(identity), identity.clone().requires_grad_()
    attend = torch.ops.aten._scaled_dot_product_fused_attention_overrideable
    output, *_, seed, offset, _ = attend(query, query, value, dropout_p=0.25)
    (gradient,) = torch.autograd.grad(output, value, identity)
    kept = kept_weights(identity.cpu(), seed.cpu(), offset.cpu(), 0.25)
    for direction, weights in (("forward", output), ("backward", gradient.mT)):
        problem = f"{direction} drops other weights than graft/attention.h defines"
        _expect_equal(weights.detach().cpu() != 0, kept, problem)


def _autocast(context: Context, dtype: torch.dtype) -> None:
    context.require_dtypes(dtype)
    template, inputs = torch.nn.Linear(16, 8), torch.randn(4, 16)
    layer = Placement(context.device).module(template)
    with torch.autocast(context.device, dtype):
        output = layer(inputs.to(context.device))
        loss = torch.nn.functional.mse_loss(output, torch.zeros_like(output))
    _expect(output.dtype == dtype, f"linear ran in {output.dtype}")
    _expect(loss.dtype == torch.float32, f"the loss is in {loss.dtype}")
    loss.backward()
    template(inputs).square().mean().backward()
    got, want = ({"the gradient": next(m.parameters()).grad} for m in (layer, template))
    agreement.check_metadata(got, want, context.device)
    few_roundings = 2 * torch.finfo(dtype).eps
    agreement.check_values(got, want, lambda place: {}, Tolerance(few_roundings, few_roundings))


for _dtype in (torch.float16, torch.bfloat16):
    _checks[f"autocast/{dtype_name(_dtype)}"] = functools.partial(_autocast, dtype=_dtype)
for _dtype in (torch.float16, torch.bfloat16, torch.float32):
    _checks[f"attention_dropout/{dtype_name(_dtype)}"] = functools.partial(
        attention_dropout, dtype=_dtype
    )


@_about("autocast")
def scaler_skips_overflow(context: Context) -> None:
    weight = torch.ones(3, device=context.device, requires_grad=True)
    optimizer, scaler = torch.optim.SGD([weight], lr=0.5), torch.GradScaler(context.device, 1024)
    for factor, scale in ((1.0, 1024), (torch.inf, 512)):
        optimizer.zero_grad()
        scaler.scale((weight * factor).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        _expect_equal(weight.detach(), torch.full((3,), 0.5), f"a gradient of {factor} went wrong")
        _expect(scaler.get_scale() == scale, f"the scale is {scaler.get_scale()}, not {scale}")


LAYOUTS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "sparse": torch.Tensor.to_sparse,
    "quantized": lambda dense: torch.quantize_per_tensor(dense, 0.1, 0, torch.qint8),
    "nested": lambda dense: torch.nested.as_nested_tensor([dense[0], dense[1, :2]]),
}


def _layout(context: Context, convert: Callable[[torch.Tensor], torch.Tensor]) -> None:
    ones = torch.ones(2, 3)
    with context.refusing_layouts(context.on_cpu(convert, ones)):
        converted = convert(ones.to(context.device)).cpu()
    _expect(repr(converted) == repr(convert(ones)), f"it gave {converted!r}")


for _name, _convert in LAYOUTS.items():
    _checks[f"layouts/{_name}"] = functools.partial(_layout, convert=_convert)
