"""Rules for devices, subclasses and modes; add-ons; and PyTorch's own ways to extend an op."""

import contextlib
import ctypes
import gc
import importlib.util
import itertools
import os
import sys
import sysconfig
import threading
from pathlib import Path

import pytest
import torch
from support import ROOT, compile_plugin
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only
from torch_graft import (
    GraftError,
    _ops,
    _runtime,
    _torch,
    call_next,
    explain,
    load_addon,
    modes,
    register_rule,
)
from torch_graft._conformance.cases import Result, Status
from torch_graft._rules import refusals
from torch_graft._startup import activation
from torch_graft._tools.trace.verify import Verification

pytestmark = pytest.mark.on("sim")
aten = torch.ops.aten
RULE = "-DFLAGS=GRAFT_KERNEL_RULE"
_numbers = itertools.count()


@pytest.fixture
def x(module):
    made = torch.tensor([1.0, 2.0], device="sim")
    module.reset_route_counts()
    return made


@pytest.fixture
def library():
    with torch.library._scoped_library(f"ruled{next(_numbers)}", "FRAGMENT") as made:
        yield made


@pytest.fixture
def addon(tmp_path):
    def build(*flags, schema=None):
        flags += (f'-DSCHEMA="{schema}"',) * bool(schema)
        return compile_plugin(
            ROOT / "tests/plugins/addon.c", tmp_path / f"{next(_numbers)}.so", *flags
        )

    return build


def kinds(*call, **kwargs):
    return [step.kind for step in explain(*call, **kwargs).steps]


def plus(amount):
    def rule(*args, **kwargs):
        return aten.sub.Tensor(call_next(*args, **kwargs), -amount)

    return rule


def times(factor):
    return lambda owner, func, types, args, kwargs: call_next(*args, **kwargs) * factor


class Box(torch.Tensor):
    def __new__(cls, inner):
        box = cls._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype, device=inner.device)
        box.inner = inner
        return box

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return func(*tree_map_only(Box, lambda box: box.inner, args), **kwargs)


class Crate(Box):
    pass


class Passing(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return func(*args, **kwargs)


# ------------------------------------------------------------------------------------ Devices


def test_device_rules_stack_decline_and_go(x, module):
    first = register_rule("aten::add.Tensor", "sim", plus(10))
    with first, register_rule(aten.add, torch.device("sim"), lambda a, b: call_next(a, b) * 2):
        assert (x + x).tolist() == [24, 28]
        assert (x + 1).tolist() == [24, 26]
        assert torch.add(x, x, alpha=2).tolist() == [13, 16]  # The second has no `alpha`.
        assert (x.cpu() + 1).tolist() == [2, 3]
        first.remove()
        assert (x + x).tolist() == [4, 8]
    assert module.route_counts()["rule"] == {"aten::add.Tensor": 4}
    with register_rule("add", "sim", lambda *args, **kwargs: NotImplemented):
        assert (x + x).tolist() == [2, 4]
    assert module.route_counts()["rule"] == {"aten::add.Tensor": 4}


def test_a_rule_is_not_counted_as_the_devices_support(x, module):
    with register_rule("sin", "sim", lambda a: a * a), module.fallback_policy("error"):
        assert x.sin().tolist() == [1, 4]
    counts = module.route_counts()
    assert (counts["rule"], counts["kernel"]) == ({"aten::sin": 1}, {"aten::mul.Tensor": 1})
    assert (
        Result("", None, None, Status.PASSED, ops_by_route={"kernel": [], "rule": []}).route
        == "rule"
    )


@pytest.mark.parametrize("name", ["mul", "aten.mul", "aten::mul", "torch.ops.aten.mul", aten.mul])
def test_a_name_with_no_overload_covers_all(x, name):
    with register_rule(name, "sim", lambda a, b, **out: call_next(a, a, **out)) as handle:
        assert {"aten::mul.Tensor", "aten::mul.Scalar", "aten::mul.out"} <= set(handle.ops)
        assert torch.mul(x, 5, out=torch.empty_like(x)).tolist() == (x * 5).tolist() == [1, 4]


def test_call_next_keeps_a_number_a_number(x):
    with register_rule("remainder.Tensor", "sim", lambda a, b: call_next(a, b)):
        assert (x % 2).tolist() == [1, 0]
        assert (x[0].half() % 0.75).dtype == torch.half and (x[0].int() % 2).dtype == torch.int32


def test_the_decorator_leaves_a_handle_that_is_still_the_function(x):
    @register_rule("neg.default", "sim")
    def same(a):
        return a.clone()

    assert (-x).tolist() == same(x).tolist() == [1, 2] and same.ops == ("aten::neg",)
    same.remove()
    assert (-x).tolist() == [-1, -2]


def test_rules_for_composites_factories_and_several_results(x):
    with (
        register_rule("ones_like.default", "sim", plus(1)),
        register_rule("zeros.default", "sim", plus(3)),
    ):
        assert torch.ones_like(x).tolist() == [2, 2] and torch.zeros(1, device="sim").item() == 3
    assert torch.ones_like(x).tolist() == [1, 1] and torch.zeros(1, device="sim").item() == 0
    with register_rule("max.dim", "sim", lambda a, dim: a.min(dim)):
        assert [each.item() for each in x.max(0)] == [1, 0]
    with register_rule("_foreach_neg_", "sim", lambda tensors: call_next(tensors[1:])):
        torch._foreach_neg_([x[:1], x[1:]])
    assert x.tolist() == [1, -2]


def test_a_rule_fires_in_backward_and_its_exception_arrives(x):
    def fail(a):
        raise KeyError("from the rule")

    x.requires_grad_()
    with register_rule("cos", "sim", lambda a: a * 3):
        x.sin().sum().backward()
    assert x.grad.tolist() == [3, 6]
    with register_rule("cos", "sim", fail), pytest.raises(KeyError, match="from the rule"):
        x.sin().sum().backward()


@pytest.mark.parametrize(
    ("op", "rule", "text"),
    [
        ("add_.Tensor", lambda a, b: a + b, "return the given `self`"),
        ("add_.Tensor", lambda a, b: (call_next(a, b), NotImplemented)[1], "would write twice"),
        ("eq.Tensor", lambda a, b: None, "returned NoneType"),
        ("eq.Tensor", lambda a, b: 1, "returned int"),
        ("eq.Tensor", lambda a, b: len(3), "raised TypeError"),
    ],
)
def test_a_rule_that_misbehaves_is_named(x, op, rule, text):
    with register_rule(op, "sim", rule), pytest.raises(GraftError, match=f"test_rules.py.*{text}"):
        x.add_(x) == x  # noqa: B015


def test_call_next_needs_a_rule(x):
    with pytest.raises(GraftError, match="only while a rule runs"):
        call_next(x)


class Plain(torch.Tensor):
    pass


@pytest.mark.parametrize(
    ("op", "target", "rule", "text"),
    [
        ("aten::addd", "sim", plus(1), "no op 'aten::addd'; did you mean 'aten::add"),
        ("add.Tensr", Box, times(1), "did you mean 'aten::add.Tensor'"),
        ("add.int", Box, times(1), "there is no op"),
        (torch.add, Box, times(1), "is not an op.*'aten::add'"),
        ("linear", "sim", plus(1), "splits the op.*'aten::addmm' or 'aten::mm'"),
        (aten.linear, Box, times(1), "splits the op"),
        ("softmax", Passing, times(1), "splits the op.*'aten::_softmax'"),
        ("zeros", Box, times(1), "takes no tensor"),
        ("add", Plain, times(1), "no __torch_dispatch__"),
        ("add", Passing(), times(1), "not an instance"),
        ("add", int, times(1), "no Tensor"),
        ("add", Box, lambda a, b: a, r"must take \(cls, func, types, args, kwargs\)"),
        ("add", "sim", lambda a: a, "must take the arguments of aten::add.Tensor"),
        ("add", "sim", 3, "not a function"),
        ("add", "smi", plus(1), "did you mean 'sim'"),
        ("add", "host", plus(1), "has 'sim' as its one such device"),
        ("add", "sim:1", plus(1), "all of 'sim'"),
        ("add", "cuda", plus(1), "register_kernel"),
        ("t", "sim", plus(1), "makes a view"),
        ("unsafe_split.Tensor", "sim", plus(1), "makes a view"),
        ("copy_", modes.Trace, times(1), "Graft implements"),
        (
            "_scaled_dot_product_fused_attention_overrideable",
            "sim",
            plus(1),
            "with a kernel for it",
        ),
    ],
)
def test_a_rule_that_could_never_fire_is_refused(op, target, rule, text):
    with pytest.raises(GraftError, match=text):
        register_rule(op, target, rule)


def test_every_op_that_the_bridge_implements_is_refused():
    names = torch._C._dispatch_get_all_op_names()
    own = [
        n
        for n in names
        if "\nPrivateUse1: registered at Graft's bridge" in torch._C._dispatch_dump(n)
    ]
    assert len(own) > 20
    assert [name for name in own if not refusals.for_device(_ops.find(name))] == []


# ------------------------------------------------------------------------------------ Classes


def test_subclass_rules_are_inherited_and_end_in_pytorchs_rule(x, library):
    def upstream(cls, func, types, args, kwargs):
        return args[0].inner + 100

    with register_rule("neg", Crate, times(3)), register_rule("neg", Box, times(2)):
        assert (-Box(x)).tolist() == [-2, -4] and (-Crate(x)).tolist() == [-6, -12]
        with torch.library._scoped_library("aten", "FRAGMENT") as fragment:
            torch.library.register_torch_dispatch("aten::neg", Box, upstream, lib=fragment)
            assert (-Box(x)).tolist() == [202, 204]
            assert kinds("neg", Box(x)) == ["subclass rule", "subclass rule", "subclass"]
        assert (-Box(x)).tolist() == [-2, -4]
    assert (-Crate(x)).tolist() == [-1, -2]


def test_a_subclass_that_declines_leaves_the_call_to_the_next(x):
    class Shy(Box):
        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            return NotImplemented

    with register_rule("add", Shy, lambda *call: NotImplemented):
        assert (Shy(x) + Box(x)).tolist() == [2, 4]


def test_dynamo_traces_no_rule_of_an_op_that_it_left_eager(x):
    def on_device(x):
        return x * torch.compiler.is_compiling()

    def on_subclass(cls, func, types, args, kwargs):
        return on_device(args[0].inner)

    eager = torch.compiler.disable(lambda x, box: (x.neg(), box.sin()), recursive=False)
    with register_rule("neg", "sim", on_device), register_rule("sin", Box, on_subclass):
        results = torch.compile(lambda *given: eager(*given), backend="eager")(x, Box(x))
    assert [result.tolist() for result in results] == [[0, 0], [0, 0]]


def test_a_mode_rule_gets_the_mode(x):
    seen = []

    def note(mode, func, types, args, kwargs):
        seen.append((mode, func))
        return call_next(*args, **kwargs) * 2

    with register_rule("ones", TorchDispatchMode, note), register_rule("ones", "sim", plus(1)):
        with Passing() as mode:
            made = torch.ones(1, device="sim")
        assert made.item() == 4 and seen == [(mode, aten.ones.default)]


# ------------------------------------------------------------------------------------ Graft's modes


@contextlib.contextmanager
def tracing():
    was_on = _runtime.enable_meter(True)
    try:
        yield
    finally:
        _runtime.enable_meter(was_on)


def traced(op):
    return sum(count for name, _, count, *_ in activation.active.backend.costs() if name == op)


def test_a_trace_rule_runs_untraced_and_only_while_tracing(x):
    def rule(mode, func, types, args, kwargs):
        assert isinstance(mode, modes.Trace)
        return func(call_next(*args))  # One is traced, and one is not.

    before = traced("aten::neg")
    with register_rule("neg", modes.Trace, rule):
        assert (-x).tolist() == [-1, -2]
        with tracing():
            assert (-x).tolist() == [1, 2]
            assert kinds("neg", x) == ["mode rule", "fallback"]
    assert traced("aten::neg") == before + 1
    with register_rule("tan", "sim", lambda a: a * 2), tracing():
        x.tan()
    assert ("aten::tan", "rule") in [cost[:2] for cost in activation.active.backend.costs()]


def test_a_stream_check_rule_can_excuse_an_op(x, module):
    def race():
        with module.check_streams():
            x.mul_(1)
            with module.stream(module.Stream()):
                x.neg()

    with register_rule("neg", modes.StreamCheck, lambda mode, func, types, args, _: func(*args)):
        race()
    with register_rule("neg", modes.StreamCheck, times(2)):
        assert (-x).tolist() == [-1, -2]
        with pytest.raises(RuntimeError, match="stream race: aten::neg"):
            race()
    module.synchronize()


def test_a_verify_rule_can_excuse_an_op(x):
    verification = Verification()
    unverified = register_rule("neg", modes.Verify, lambda mode, func, types, args, _: func(*args))
    with unverified, register_rule("neg", "sim", plus(1)), verification.watching():
        result = x.neg() * x
    assert result.tolist() == [0, -2] and verification.agreed == 1 and verification.has_passed


# ------------------------------------------------------------------------------------ PyTorch's own


def test_custom_op_works_with_autograd_fake_and_a_device_kernel(x, library):
    @torch.library.custom_op(f"{library.ns}::triple", mutates_args=(), device_types="cpu")
    def triple(a: torch.Tensor) -> torch.Tensor:
        return a * 3

    triple.register_fake(torch.empty_like)
    triple.register_autograd(lambda context, grad: grad * 3)
    assert triple(x).tolist() == [3, 6] and kinds(triple, x) == ["fallback"]
    torch.library.register_kernel(triple, "sim", lambda a: a + a + a)
    assert kinds(triple, x) == ["foreign kernel"]
    torch.library.opcheck(
        triple, (x.requires_grad_(),), test_utils=("test_schema", "test_faketensor")
    )
    with register_rule(triple, "sim", plus(1)):
        assert kinds(triple, x) == ["device rule", "foreign kernel"]
        result = triple(x)
    result.sum().backward()
    assert result.tolist() == [4, 7] and x.grad.tolist() == [3, 3] and triple(x).tolist() == [3, 6]


@pytest.mark.filterwarnings("ignore:Warning only once")
def test_rules_lie_over_register_kernel_and_outlast_it(x):
    grafts = torch.library.get_kernel("aten::floor", "PrivateUse1")

    def kernel(keys, a):
        return grafts.call_boxed(keys, a) * 10

    with torch.library._scoped_library("aten", "IMPL") as overrides:
        overrides.impl("floor", kernel, "PrivateUse1", with_keyset=True)
        handle = register_rule("floor.default", "sim", plus(1))
        assert x.floor().tolist() == [11, 21]
    assert x.floor().tolist() == [2, 3] and kinds("floor", x) == ["device rule", "fallback"]
    handle.remove()
    assert x.floor().tolist() == [1, 2]


@pytest.mark.filterwarnings("ignore:Warning only once")
@pytest.mark.parametrize("is_addon", [False, True])
def test_a_later_kernel_does_not_hide_a_rule(x, addon, library, is_addon):
    library.define("late(Tensor a) -> Tensor")
    library.impl("late", torch.zeros_like, "Meta")
    late = getattr(torch.ops, library.ns).late.default
    with (
        load_addon(addon(RULE, schema=str(late._schema)))
        if is_addon
        else register_rule(late, "sim", plus(1))
    ):
        torch.library.register_kernel(late, "sim", lambda a: a * 6, lib=library)
        assert late(x).tolist() == ([7, 7] if is_addon else [7, 13])
    assert late(x).tolist() == [6, 12]


def import_extension(path):
    spec = importlib.util.spec_from_file_location("late_extension", path)
    spec.loader.exec_module(importlib.util.module_from_spec(spec))


def late_extension(space, folder):
    flags = [f'-DNAMESPACE="{space}"', "-I", sysconfig.get_path("include")]
    flags += ["-Wl,--no-as-needed", "-L", Path(torch.__file__).parent / "lib", "-ltorch_cpu"]
    return str(compile_plugin(ROOT / "tests/plugins/late_extension.c", folder / "late.so", *flags))


def load_unseen(path):
    """As a library does that opens another, or registers its kernels at its first use."""
    assert ctypes.CDLL(None).dlopen(path.encode(), os.RTLD_NOW)


@pytest.mark.parametrize("load", [import_extension, torch.ops.load_library, load_unseen])
def test_a_library_that_is_loaded_later_does_not_hide_a_rule(x, library, tmp_path, load):
    library.define("late(Tensor a) -> Tensor")
    late = getattr(torch.ops, library.ns).late.default
    with register_rule(late, "sim", plus(1)):
        load(late_extension(library.ns, tmp_path))
        assert late(x).tolist() == [2, 3]
    assert late(x).tolist() == [1, 2]


def test_nor_a_rule_of_an_addon_that_came_before_the_op(x, addon, library, tmp_path):
    with load_addon(addon(RULE, schema=f"{library.ns}::late(Tensor a) -> Tensor")):
        library.define("late(Tensor a) -> Tensor")
        library.impl("late", torch.zeros_like, "Meta")
        load_unseen(late_extension(library.ns, tmp_path))
        assert getattr(torch.ops, library.ns).late(x).tolist() == [7, 7]


def test_nor_a_rule_of_a_factory():
    def twos(size, **options):
        return call_next(size, **options) + 1

    kernels = _torch.dispatch_library("IMPL", "aten", "", __file__, 0)
    with register_rule("hann_window.default", "sim", twos):
        kernels.impl(
            "hann_window",
            _torch.DispatchKey.PrivateUse1,
            lambda n, **_: torch.ones(n, device="sim"),
            False,
        )
        try:
            assert torch.hann_window(2, device="sim").tolist() == [2, 2]
            assert torch.hann_window(2).tolist() == [0, 1]
        finally:
            kernels.reset()


def test_a_removed_rule_leaves_a_composite_kernel_in_charge(x, library):
    library.define("which(Tensor a) -> Tensor")
    library.impl("which", lambda a: a * 2, "CompositeExplicitAutograd")
    library.impl("which", lambda a: a * 3, "CPU")
    which = getattr(torch.ops, library.ns).which
    with register_rule(which, "sim", plus(1)):
        assert which(x).tolist() == [3, 5] and kinds(which, x) == ["device rule", "parts"]
    assert which(x).tolist() == [2, 4]


def test_a_rule_may_come_before_the_ops_own_kernel(x, library):
    library.define("early(Tensor a) -> Tensor")
    early = getattr(torch.ops, library.ns).early
    with register_rule(early, "sim", plus(1)):
        library.impl("early", lambda a: a * 2, "CompositeExplicitAutograd")
        assert early(x).tolist() == [3, 5]


def test_call_next_takes_lazy_conjugates_and_negations(dev):
    z = torch.tensor([1 + 2j, 3 - 1j]).to(dev)
    with register_rule("mul.Tensor", dev, lambda a, b: call_next(a, b.conj())):
        assert (z * z).tolist() == [5, 10]
    with register_rule("cat.default", dev, lambda parts: call_next([parts[0].conj().imag])):
        assert torch.cat([z]).tolist() == [-2, 1]

    def add_to_conjugate(a, b):
        conjugate = a.conj()
        assert call_next(conjugate, b) is conjugate
        return a

    with register_rule("add_.Tensor", dev, add_to_conjugate):
        assert z.add_(z.clone()).tolist() == [2, 6]


def test_a_rule_cannot_pass_off_another_argument_as_its_result(x, dev):
    with (
        register_rule("sin.out", dev, lambda a, *, out: a),
        pytest.raises(GraftError, match="`out`"),
    ):
        torch.sin(x, out=x.clone())
    with register_rule("relu.default", dev, lambda a: a):
        x.relu().add_(1)
    with register_rule("aminmax.default", dev, lambda a: [a.sum()] * 2):
        least, most = x.aminmax()
        assert (least.zero_().item(), most.item()) == (0, 3)
    assert x.tolist() == [1, 2]


def test_an_option_gets_no_other_argument_in_another_overload(x, dev):
    with register_rule("sum", dev, lambda a, dtype=None: a.new_zeros(())):
        assert x[None].sum(1).tolist() == [3]


def test_a_finalizer_may_remove_a_rule_while_another_is_removed(x, dev):
    class Owner:
        def __del__(self):
            self.handle.remove()

    usual = gc.get_threshold()
    for allocations in range(1, 60):
        gc.collect(0)
        other, owner = register_rule("neg.default", dev, plus(0)), Owner()
        handle = owner.handle = register_rule("neg.default", dev, torch.zeros_like)
        owner.cycle = owner
        del owner
        gc.set_threshold(gc.get_count()[0] + allocations)
        other.remove()
        gc.set_threshold(*usual)
        handle.remove()
        assert x.neg().tolist() == [-1, -2]


def test_explain_knows_a_default_that_is_given_as_one_number(x, dev):
    with register_rule("avg_pool2d.default", dev, lambda a, kernel: a):
        assert kinds("avg_pool2d", x[None, None], [1, 1], [], 0)[0] == "device rule"


# ------------------------------------------------------------------------------------ Add-ons


def test_an_addons_rows_go_behind_the_devices_and_its_rules_ahead(x, addon, module):
    with load_addon(addon()):
        assert (x + x).tolist() == [2, 4]
        with load_addon(addon(RULE)), load_addon(newest := addon(RULE, "-DVALUE=8")) as handle:
            assert (x + x).tolist() == x.clone().add_(x).tolist() == [8, 8]
            assert kinds("add", x, x) == [*["kernel rule"] * 2, *["kernel"] * 2, "fallback"]
            assert explain("add", x, x).steps[0].origin == str(newest)
            handle.remove()
            assert (x + x).tolist() == [7, 7]
    assert (x + x).tolist() == [2, 4] and not module.route_counts()["fallback"]


def test_an_addon_serves_a_composite_a_later_op_and_a_foreign_kernel(x, addon, library):
    with load_addon(addon(schema="aten::repeat(Tensor self, SymInt[] repeats) -> Tensor")):
        assert x.repeat(2).tolist() == [7] * 4
    assert x.repeat(2).tolist() == [1, 2, 1, 2]

    with load_addon(addon(schema=f"{library.ns}::later(Tensor a) -> Tensor")):
        library.define("later(Tensor a) -> Tensor")
        library.impl("later", torch.zeros_like, "CompositeExplicitAutograd")
        assert getattr(torch.ops, library.ns).later(x).tolist() == [7, 7]

    library.define("taken(Tensor a) -> Tensor")
    for key in ("PrivateUse1", "Meta"):
        library.impl("taken", torch.zeros_like, key)
    taken, schema = getattr(torch.ops, library.ns).taken, f"{library.ns}::taken(Tensor a) -> Tensor"
    with load_addon(addon(schema=schema)):
        assert taken(x).tolist() == [0, 0]
        with load_addon(addon(RULE, "-DVALUE=8", schema=schema)):
            assert taken(x).tolist() == [8, 8] and taken(x.double()).tolist() == [0, 0]
        assert taken(x).tolist() == [0, 0]


TO_COPY = str(aten._to_copy.default._schema)


@pytest.mark.parametrize("flags", [(), (RULE,)], ids=["row", "rule"])
def test_a_row_gets_no_call_that_changes_device(x, addon, flags):
    with load_addon(addon(*flags, schema=TO_COPY)):
        assert x.to("sim:0", copy=True).cpu().tolist() == [7, 7]
        for moved in (x.to("sim:1"), torch.tensor([1.0, 2.0]).to("sim:1")):
            assert moved.device.index == 1 and moved.tolist() == [1, 2]


def test_a_capture_sees_a_rule_over_a_foreign_kernel(x, addon, library):
    library.define("taken(Tensor a) -> Tensor")
    for key in ("PrivateUse1", "Meta"):
        library.impl("taken", torch.zeros_like, key)
    taken, graph = getattr(torch.ops, library.ns).taken.default, torch.accelerator.Graph()
    with load_addon(addon(RULE, schema=str(taken._schema))):
        with graph:
            result = taken(x)
        result.zero_()
        graph.replay()
    assert result.tolist() == [7, 7]


def test_a_replay_gives_a_foreign_kernel_its_autocast_and_its_cpu_tensors(x, library):
    library.define("square(Tensor a, Tensor lengths) -> Tensor")
    library.impl("square", lambda a, _: a[None] @ a[:, None], "PrivateUse1")
    square, graph = getattr(torch.ops, library.ns).square.default, torch.accelerator.Graph()
    with register_rule(square, "sim", call_next):
        with torch.autocast("sim", torch.half), graph:
            result = square(x, torch.ones(2)).float()
        x.fill_(256)
        graph.replay()
    assert result.isinf().all() and not torch.is_autocast_enabled("sim")


def test_a_rule_does_not_hide_a_read_from_a_capture(x):
    with (
        register_rule("_to_copy", "sim", call_next),
        pytest.raises(RuntimeError, match="cannot be captured"),
        torch.accelerator.Graph(),
    ):
        x.cpu()


def test_a_useless_addon_is_refused(addon, tmp_path):
    for path, text in [
        (tmp_path / "none.so", "No such file"),
        (activation.active.path, "not a Graft add-on"),
        (addon('-DDEVICE="host"'), "kernels for 'host', and the device in use is sim"),
        (addon(schema="aten::add.Tensor("), "row 0 is malformed"),
        (addon(schema="aten::tahn(Tensor self) -> Tensor"), "did you mean 'aten::tan"),
        (addon(schema="aten::linear(Tensor input, Tensor weight) -> Tensor"), "splits the op"),
    ]:
        with pytest.raises(GraftError, match=text):
            load_addon(path)


# ------------------------------------------------------------------------------------ explain


def test_explain_lists_what_would_be_tried_and_runs_nothing(x, module):
    wide, gapped = x.double(), x.expand(2, 2).t()
    module.reset_route_counts()
    line = sys._getframe().f_lineno + 1
    unused = register_rule("add", "sim", pytest.fail)
    with unused, register_rule("add", Passing, times(1)), Passing():
        explanation = explain("add", gapped, 2)
    assert [s.kind for s in explanation.steps] == [
        "mode rule",
        "mode",
        "device rule",
        "kernel",
        "fallback",
    ]
    assert explanation.op == "aten::add.Tensor" and f"{__file__}:{line}" in str(explanation)
    assert explanation.steps[3].origin.endswith("sim.so")
    assert kinds("add", wide, wide) == kinds(aten.add.Tensor, x, wide) == ["fallback"]
    assert kinds("add_", x, x, alpha=2) == ["kernel", "fallback"]
    assert kinds("linear", x, x) == kinds("repeat", x, [2]) == ["parts"]
    assert kinds("t", x) == kinds("add", torch.ones(1), 1) == ["built-in"]
    with module.fallback_policy("error"):
        assert kinds("sin", x) == ["error"]
    assert not any(module.route_counts().values()) and x.tolist() == [1, 2]
    with pytest.raises(GraftError, match="not the arguments"):
        explain(aten.add.Tensor, x)


# ------------------------------------------------------------------------------------ Threads


def test_rules_come_and_go_while_eight_threads_dispatch(x, addon):
    library = addon(RULE)
    done, seen, errors = threading.Event(), [set() for _ in range(8)], []

    def dispatch(found):
        try:
            while not done.is_set():
                found.add(("add", *(x + x).tolist()))
                found.add(("neg", *(-Box(x)).tolist()))
                found.add(("full", *x.new_ones(2).tolist()))
        except BaseException as error:
            errors.append(error)

    threads = [threading.Thread(target=dispatch, args=(found,)) for found in seen]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    for thread in threads:
        thread.start()
    try:
        wanted = {("add", 12, 14), ("add", 17, 17), ("neg", -2, -4), ("full", 2, 2)}
        for number in itertools.count():
            with (
                register_rule("add.Tensor", "sim", plus(10)),
                register_rule("neg.default", Box, times(2)),
                register_rule("new_ones.default", "sim", plus(1)),
                load_addon(library),
            ):
                assert (x + x).tolist() == [17, 17]
            if errors or number > 5000 or (number > 50 and wanted <= set().union(*seen)):
                break
    finally:
        done.set()
        for thread in threads:
            thread.join()
        sys.setswitchinterval(interval)
    plain = {("add", 2, 4), ("add", 7, 7), ("neg", -1, -2), ("full", 1, 1)}
    assert not errors and wanted <= set().union(*seen) <= wanted | plain


@pytest.mark.parametrize(
    ("op", "function", "phrase"),
    [
        ("topk", lambda x, k, largest=True: x, "`largest` would get the `dim`"),
        ("sum.dim_IntList", lambda x, dim, dtype=None: x, "`dtype` would get the `keepdim`"),
        ("convolution_overrideable", lambda *args: None, "did you mean 'aten::convolution'"),
    ],
)
def test_a_rule_that_would_get_other_arguments_or_no_call_is_refused(dev, op, function, phrase):
    with pytest.raises(GraftError, match=phrase):
        register_rule(op, torch.device(dev).type, function)


def test_an_operator_does_not_swallow_the_type_error_of_a_modes_rule():
    class Plain(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            return func(*args, **kwargs)

    x, y = torch.ones(2), torch.ones(2)
    rule = register_rule("eq", Plain, lambda *call: len(1))
    with rule, Plain(), pytest.raises(GraftError, match="raised TypeError"):
        x == y  # noqa: B015
