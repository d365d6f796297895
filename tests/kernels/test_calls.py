"""What a plugin's kernels are given, and what becomes of their results."""

import ast

import pytest
import torch
import torch.nn.functional as F
from compare import assert_like_cpu, assert_same, noise, ramp
from support import python

pytestmark = pytest.mark.on("lab")

INT64, FLOAT32, FLOAT64 = 9, 12, 13
READ, READ_WRITE = 1, 3


@pytest.fixture
def library(dev):
    """The ops are defined long after the plugin was loaded, as another library's would be."""
    with torch.library._scoped_library("lab", "FRAGMENT") as scoped:
        yield scoped


@pytest.fixture
def routes(module):
    module.reset_route_counts()
    return module.route_counts


def seen(description):
    return ast.literal_eval(bytes(description.tolist()).decode())


def test_every_schema_type_arrives(library):
    library.define(
        "describe(Tensor t, Tensor? maybe, Tensor[] many, Tensor?[] gappy, int i, SymInt n,"
        " float f, bool b, complex c, Scalar s, Scalar[] ss, str text, str[] texts, int[] ints,"
        " SymInt[]? sizes, float[] reals, bool[] flags, int[][] nested, ScalarType? dtype,"
        " Layout layout, MemoryFormat format, Device device, Generator? generator,"
        " Dict(str, int) table) -> Tensor"
    )
    t, index = torch.ones(2, 3, device="lab:1"), torch.arange(4, device="lab:1")
    matrix, vector = (FLOAT32, [2, 3], [3, 1], READ), (INT64, [4], [1], READ)
    plain = [-(2**63), 7, 0.1, True, 1 - 2j, 3, [True, 2, 0.5, 1j], "pé", ["a", ""], [1, -1]]
    plain += [[5, 6], [1.5], [False, True], [[1], []]]
    special = [torch.float64, torch.strided, torch.channels_last, t.device, torch.Generator("lab")]
    got = torch.ops.lab.describe(t, None, [t, index], [None, index], *plain, *special, {"a": 1})

    assert got.device == t.device
    want = [matrix, None, [matrix, vector], [None, vector], *plain, ("dtype", FLOAT64)]
    want += [("layout", 0), ("format", 2), ("device", 1), None, "opaque"]
    assert repr(seen(got)) == repr(want)  # So that True is not 1.


def test_operands_are_contiguous_unless_the_row_takes_strides(library):
    library.define("dense(Tensor a, Tensor(a!) b) -> Tensor")
    library.define("strided(Tensor a, Tensor b) -> Tensor")
    x, y = ramp(4, 6).to("lab"), ramp(4, 6).to("lab")
    assert seen(torch.ops.lab.dense(x.t(), y[:, 1])) == [
        (FLOAT32, [6, 4], [4, 1], READ),
        (FLOAT32, [4], [1], READ_WRITE),
    ]
    assert_same(y, ramp(4, 6))
    assert seen(torch.ops.lab.strided(x.t(), torch.tensor(0.5))) == [
        (FLOAT32, [6, 4], [1, 6], READ),
        0.5,
    ]


def test_row_outlives_changes_to_its_schema(library, routes):
    library.define("evolving(Tensor x, *, int[2] added=1, int? kept=None) -> Tensor")
    library.impl("evolving", lambda x, **_: x.neg(), "CPU")
    x = torch.ones(1, device="lab")
    assert seen(torch.ops.lab.evolving(x, kept=4))[1:] == [4, 2.5]
    assert torch.ops.lab.evolving(x, kept=4, added=[1, 2]).item() == -1
    assert torch.ops.lab.evolving(x, kept=None).item() == -1
    assert routes()["fallback"]["lab::evolving"] == 2


def test_one_row_serves_three_forms(dev, routes):
    def compute(device):
        x, y = ramp(3, 4).to(device), noise(3, 4).to(device)
        outs = [torch.empty(shape, device=device) for shape in (0, (3, 4))]
        for out in outs:
            assert torch.add(x, y, out=out) is out
        return x + y, x.clone().add_(y), outs

    assert_like_cpu(dev, compute)
    assert routes()["kernel"] == {"aten::add.Tensor": 1, "aten::add_.Tensor": 1, "aten::add.out": 2}


def test_unknown_argument_off_its_default_passes_the_row_over(dev, routes):
    assert_like_cpu(dev, lambda d: torch.add(ramp(4).to(d), noise(4).to(d), alpha=2))
    assert not routes()["kernel"]


LAYOUTS = {
    "broadcast": lambda x, y: x[:, :1] + y[0],
    "transposed": lambda x, y: x.t() + y,
    "both transposed": lambda x, y: x.t() + y.t(),
    "offset": lambda x, y: x[2] + y[3],
    "number": lambda x, y: x + 0.1,
    "number first": lambda x, y: torch.tensor(2) + x,
    "negated": lambda x, y: torch._neg_view(x) + y,
    "empty": lambda x, y: x[:0] + y[:0],
    "into a column": lambda x, y: x[:, 1].add_(y[0]),
    "into a negated view": lambda x, y: torch._neg_view(x).add_(y),
    "into itself": lambda x, y: x.add_(x),
    "from the next column": lambda x, y: x[:, 0].add_(x[:, 1]),
    "out transposed": lambda x, y: torch.add(x, x, out=y.t()),
}


@pytest.mark.parametrize("add", LAYOUTS.values(), ids=LAYOUTS)
def test_naive_kernel_is_right_in_any_layout(dev, routes, add):
    def compute(device):
        x, y = ramp(4, 4).to(device), noise(4, 4).to(device)
        return add(x, y), x, y

    assert_like_cpu(dev, compute)
    assert compute(dev)[0].stride() == compute("cpu")[0].stride()
    assert routes()["kernel"].total() == 2


def test_copies_that_a_kernel_needs_are_counted_if_the_host_makes_them(module, routes):
    x = ramp(3, 3).to("lab")
    x + x.t()
    assert routes()["fallback"] == {"aten::copy_": 1}
    with module.fallback_policy("error"), pytest.raises(RuntimeError, match="aten::copy_"):
        x + x.t()


@pytest.mark.parametrize(
    "misuse",
    [
        lambda x: x + x[:, :3],
        lambda x: x[0].add_(x),
        lambda x: x[0].expand(2, 4).add_(1),
        lambda x: x.view(-1)[1:].add_(x.view(-1)[:-1]),
        lambda x: torch.add(x, x, out=x.long()),
    ],
)
def test_errors_are_the_cpus_also_with_a_plan_at_hand(misuse):
    with pytest.raises(RuntimeError) as on_cpu:
        misuse(ramp(4, 4))
    x = ramp(4, 4).to("lab")
    x.view(-1)[1:].clone().add_(x.view(-1)[:-1])
    for _ in range(2):
        with pytest.raises(RuntimeError) as on_device:
            misuse(x)
        assert str(on_device.value).splitlines()[0] == str(on_cpu.value).splitlines()[0]
    assert_same(x, ramp(4, 4))


def test_custom_op_uses_the_next_row_then_its_own_code(dev, routes):
    @torch.library.custom_op("lab::flip", mutates_args=())
    def flip(x: torch.Tensor) -> torch.Tensor:
        return x.flip(0)

    flip.register_fake(torch.empty_like)
    flip.register_autograd(lambda _, grad: flip(grad))
    x = ramp(5).to(dev).requires_grad_()
    flip(x).backward(ramp(5).to(dev))
    assert_same(x.grad, ramp(5).flip(0))
    assert_same(flip(ramp(5).long().to(dev)), ramp(5).long().flip(0))
    assert routes()["kernel"]["lab::flip"] == 2


def test_float_that_decides_a_size_is_part_of_the_plan(library):
    library.define("tile(Tensor x, float times) -> Tensor")
    library.impl("tile", lambda x, times: x.new_empty(int(len(x) * times)), "Meta")
    x = ramp(2).to("lab")
    assert torch.ops.lab.tile(x, 1.5).tolist() == [1, 2, 1]
    assert torch.ops.lab.tile(x, 2.5).tolist() == [1, 2, 1, 2, 1]


def test_cpu_scalar_that_decides_a_size_is_part_of_the_plan(library):
    library.define("tile_by(Tensor x, Tensor[] times) -> Tensor")
    library.impl("tile_by", lambda x, times: x.new_empty(len(x) * int(times[0])), "Meta")
    x = ramp(2).to("lab")
    for times in (1, 3, 2):
        assert torch.ops.lab.tile_by(x, [torch.tensor(times)]).tolist() == [1, 2] * times


def test_mutable_list_is_written_back(library):
    library.define("bump(Tensor(a!)[] xs) -> ()")
    x, want = ramp(3, 3).to("lab"), ramp(3, 3)
    torch.ops.lab.bump([x[:, 0], x[:, 2]])
    want[:, ::2] += 1
    assert_same(x, want)


def test_results_of_every_kind(library):
    library.define("measure(Tensor x) -> (int, float, bool, Scalar)")
    library.define("prefixes(Tensor x) -> (Tensor[], Tensor?)")
    x = ramp(3).to("lab")
    assert repr(torch.ops.lab.measure(x)) == repr((3, 1.0, True, 1 - 2j))
    prefixes, nothing = torch.ops.lab.prefixes(x)
    assert [p.tolist() for p in prefixes] == [[1], [1, 2], [1, 2, 3]] and nothing is None
    assert torch.ops.lab.prefixes(x[:0]) == ([], None)


def test_fallback_reads_only_what_its_operands_span_and_that_once(library):
    library.define("take_bytes_read(Tensor x) -> int")
    x = ramp(1000, 10).to("lab")
    torch.ops.lab.take_bytes_read(x)
    torch.addcmul(x[1, :3], x[1, 1:4], x[-3:, 0], out=x[500, :3])
    assert torch.ops.lab.take_bytes_read(x) == (4 + 21) * 4


def test_failure_names_the_op_and_the_device(library):
    library.define("burn(Tensor(a!) x) -> ()")
    with pytest.raises(RuntimeError, match="lab::burn on lab:1: the board is on fire"):
        torch.ops.lab.burn(torch.ones(1, device="lab:1"))


def test_call_that_nothing_takes_says_so(library):
    library.define("measure(Tensor x) -> (int, float, bool, Scalar)")
    with pytest.raises(NotImplementedError, match=r"lab::measure.*no CPU kernel"):
        torch.ops.lab.measure(torch.arange(2, device="lab"))


def test_declined_composite_op_runs_as_its_parts(dev, routes):
    x = ramp(3).to(dev)
    torch._foreach_neg_([x])
    assert_same(x, -ramp(3))
    assert routes()["fallback"] == {"aten::neg_": 1}


def test_random_kernel_gets_seed_and_offset():
    torch.manual_seed(11)
    x = torch.empty(2, device="lab")
    assert [x.uniform_().tolist(), x.uniform_().tolist()] == [[11, 0], [11, 4]]
    assert x.uniform_(generator=torch.Generator("lab").manual_seed(5)).tolist() == [5, 0]


def test_refused_rows_are_named_and_never_run(dev):
    refusals = python("import torch").stderr.splitlines()
    reasons = {
        "aten::linear": "splits the op above autograd",
        "aten::convolution_overrideable": "write aten::convolution",
        "aten::t": "makes a view",
        "aten::neg.out": "give it the functional one",
        "aten::_local_scalar_dense": "Graft implements the op itself",
    }
    for line, (op, reason) in zip(refusals, reasons.items(), strict=True):
        assert f"kernel for {op} is refused" in line and reason in line

    def compute(device):
        weight = noise(2, 3).to(device).requires_grad_()
        F.linear(ramp(3, 4).to(device).t(), weight).sum().backward()
        return torch.neg(weight.grad, out=torch.empty(0, device=device))

    assert_like_cpu(dev, compute)


def test_row_for_a_late_op_that_is_split_above_autograd_is_refused(library):
    library.define("split_above_autograd(Tensor x) -> Tensor")
    library.impl("split_above_autograd", lambda x: x * 2, "CompositeImplicitAutograd")
    with pytest.raises(RuntimeError, match="is refused: PyTorch splits the op above autograd"):
        torch.ops.lab.split_above_autograd(torch.ones(2, device="lab"))
