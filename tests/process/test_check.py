"""`graft check` passes correct devices, and names what is wrong with the others."""

import json
import re
import shlex
import textwrap
from xml.etree import ElementTree

import pytest
from starting import distribution, forked, graft_check
from support import ROOT, compile_plugin

HOSTILE = '</script><img src=x onerror="alert(1)"><!-- ]]> & \x1b[2J'


@pytest.fixture(scope="module")
def flawed(tmp_path_factory):
    library = tmp_path_factory.mktemp("check") / "flawed.so"
    return compile_plugin(ROOT / "tests/plugins/flawed.c", library)


@pytest.fixture
def check(tmp_path):
    """Returns the process, and the tests by name."""

    def run(*arguments, description=None, **variables):
        report = tmp_path / "report.json"
        report.unlink(missing_ok=True)
        if description:
            (tmp_path / "device.toml").write_text(description)
            arguments += ("--description", tmp_path / "device.toml")
        done = graft_check(*arguments, "--json", report, **variables)
        assert report.exists(), done.stdout + done.stderr
        return done, {test["id"]: test for test in json.loads(report.read_text())["tests"]}

    return run


def only(*patterns):
    return [word for pattern in patterns for word in ("--only", pattern)]


def failures(tests):
    return {name: test["message"] for name, test in tests.items() if test["status"] == "failed"}


PROBES = only(
    *(f"ops/{op}/float32/{variant}" for op in ("add", "mul") for variant in ("forward", "offset")),
    *(f"ops/{op}/float32/{variant}" for op in ("add", "mul") for variant in ("strided", "out")),
    *("ops/mm/float32/forward", "dtypes/float32/to_bfloat16", "runtime/random/uniform"),
    *("ops/float/bool/odd_bools", "ops/mm/float32/deterministic"),
)


def test_a_correct_plugin_passes(check, flawed):
    done, tests = check(flawed, *PROBES, *only("runtime", "models", "contract/events/query"))
    assert done.returncode == 0 and not failures(tests), done.stdout
    assert {tests[name]["status"] for name in PROBES[1::2]} == {"passed"}


@pytest.mark.parametrize(
    ("flaw", "test", "phrase", "innocent"),
    [
        ("kernel_ignores_stride", "ops/add/float32/strided", "strides are", "ops/mul/float32/out"),
        ("kernel_ignores_offset", "ops/mul/float32/offset", "offset 3", "ops/add/float32/out"),
        ("kernel_ignores_offset", "contract/kernels/mul", "offset", "contract/kernels/add"),
        ("kernel_ignores_alpha", "ops/add/float32/forward", "alpha=", "ops/mul/float32/forward"),
        ("kernel_writes_past_end", "ops/mul/float32/out", "past the end", "ops/add/float32/out"),
        ("kernel_clobbers_input", "ops/mul/float32/forward", "its input", "ops/add/float32/out"),
        ("wrong_rounding", "dtypes/float32/to_bfloat16", "wrong rounding", "ops/add/float32/out"),
        ("bool_as_byte", "ops/float/bool/odd_bools", "any byte but 0", "ops/float/bool/forward"),
        ("unordered_sum", "ops/mm/float32/deterministic", "bits", "ops/mm/float32/forward"),
        ("biased_random", "runtime/random/uniform", "distribution", "ops/mm/float32/forward"),
        ("kernel_crashes", "ops/mm/float32/forward", "crashed with SIG", "ops/mul/float32/out"),
        ("kernel_hangs", "ops/mm/float32/forward", "hung", "ops/mul/float32/out"),
        ("early_event", "contract/events/query", "event_query", "ops/add/float32/offset"),
        ("write_ignores_offset", "contract/memory/write", "offset", "contract/memory/query"),
    ],
)
def test_a_flaw_is_named_and_the_run_goes_on(check, flawed, flaw, test, phrase, innocent):
    limit = ("--timeout", 10) if flaw == "kernel_hangs" else ()
    done, tests = check(flawed, "-j1", *limit, *only(test, innocent), GRAFT_OPTIONS=f"flaw={flaw}")
    assert done.returncode == 1 and list(failures(tests)) == [test], done.stdout
    assert phrase in tests[test]["message"] and f"FAILED {test}" in done.stdout
    assert tests[innocent]["status"] == "passed"
    assert tests[test]["command"].endswith(" --timeout 10") == bool(limit)


SLIPSHOD = """
import numpy as np
from numpy_device import NumpyDevice
from torch_graft import kernel

class Slipshod(NumpyDevice):
    def array(self, x):
        return np.ndarray(x.shape, x.dtype, x.storage, x.offset_bytes, x.strides_bytes)

    @kernel("aten::copy_", dtypes=["int32", "float64"], takes_strides=True)
    def convert(self, dst, src):
        dst[...] = src if dst.dtype == src.dtype else src.astype(np.int16)

    @kernel("aten::sub.Tensor", dtypes=["int64"])
    def through_floats(self, out, a, b):
        out[...] = a.astype(np.float32) - b.astype(np.float32)

    @kernel("aten::_softmax", dtypes=["float32"])
    def overflowing(self, out, x, dim, half_to_float):
        if not x.ndim:
            return NotImplemented
        with np.errstate(all="ignore"):
            out[...] = np.exp(x) / np.exp(x).sum(dim, keepdims=True)

    @kernel("aten::mv", dtypes=["float32"])
    def first_tile(self, out, a, b):
        out[...] = a[:, :64] @ b[:64]
"""


def test_faults_that_tame_samples_hide_are_found(check, tmp_path):
    (tmp_path / "slipshod.py").write_text(SLIPSHOD)
    ops = ["ops/sub/int64", "ops/softmax/float32", "ops/mv/float32"]
    hard = {"dtypes/int32/to_float64", *(f"{op}/extremes" for op in ops)}
    tested = only(*hard, *(f"{op}/forward" for op in ops))
    done, tests = check(tmp_path / "slipshod.py", *tested, PYTHONPATH=ROOT / "examples/python")
    assert failures(tests).keys() == hard, done.stdout
    assert all("differs from the CPU's" in text for text in failures(tests).values())


def test_a_slow_test_has_not_hung(check, tmp_path):
    slow = (ROOT / "examples/python/numpy_device.py").read_text()
    slow = "import time\n" + slow.replace("np.multiply(", "time.sleep(1.2); np.multiply(")
    (tmp_path / "slow.py").write_text(slow)
    done, tests = check(tmp_path / "slow.py", "--timeout", 10, *only("ops/mul/float32/forward"))
    assert done.returncode == 0 and tests["ops/mul/float32/forward"]["seconds"] > 10, done.stdout


def test_a_failure_is_reproduced_by_its_command_and_by_failed(check, flawed):
    options = {"GRAFT_OPTIONS": "flaw=kernel_ignores_stride"}
    check(flawed, *PROBES)  # Clears the record of other tests.
    done, tests = check(flawed, *PROBES, **options)
    name = "ops/add/float32/strided"
    assert f"$ {tests[name]['command']}\n" in done.stdout
    setting, program, command, *arguments = shlex.split(tests[name]["command"])
    assert (program, command) == ("graft", "check")
    _, again = check(*arguments, **dict([setting.split("=", 1)]))
    assert failures(again) == {name: tests[name]["message"]} and len(again) == 1

    _, rerun = check(flawed, "--failed", "--only", "ops", **options)
    assert rerun.keys() == failures(rerun).keys() == failures(tests).keys()
    assert check(flawed, "--failed", "--only", "ops")[0].returncode == 0
    done = graft_check(flawed, "--failed", "--only", "ops")
    assert done.returncode == 1 and "no test ran" in done.stderr


def test_a_fallback_is_not_support(check):
    ops = ["--op", "mm", "--op", "sin", "--op", "t", "--op", "nn.functional.linear"]
    done, tests = check(
        "sim", *ops, "--only", "ops/*/forward", "--dtype", "float32", "--dtype", "int8"
    )
    routes = {name.removeprefix("ops/"): test["route"] for name, test in tests.items()}
    assert routes["mm/float32/forward"] == "kernel"
    assert routes["mm/int8/forward"] == routes["sin/float32/forward"] == "fallback"
    assert routes["t/float32/forward"] == "none"
    mixed = tests["ops/nn.functional.linear/float32/forward"]
    assert mixed["route"] == "fallback" and "aten::mm" in mixed["ops_by_route"]["kernel"]
    assert re.search(r"^float32 +1 +0 +0 +0 +2 +1$", done.stdout, re.MULTILINE)
    assert (
        "float32: 2 of 4 ops pass with no fallback, forward and backward\n  nn.functional.linear: "
        in done.stdout
    )
    assert "\n  sin: aten::sin\n" in done.stdout


BACKENDS = """
    import torch

    def sound(module, inputs):
        return torch._dynamo.lookup_backend("graft")(module, inputs)

    def wrong(module, inputs):
        for node in module.graph.find_nodes(op="call_function", target=torch.sin):
            node.target = torch.tanh
        module.recompile()
        return sound(module, inputs)

    def broken(module, inputs):
        raise ValueError("no licence")
"""


def test_a_package_adds_compile_backends(check, tmp_path):
    names = ["sound", "wrong", "broken"]
    entries = "\n".join(f"{name} = acme_compiler:{name}" for name in names)
    distribution(tmp_path, "acme_compiler", "torch_dynamo_backends", entries, BACKENDS)
    done, tests = check(
        *("sim", "-j1", "--op", "sin", "--op", "cos", "--only", "compile/*/forward"),
        description=f"compile_backends = {names}",
        PYTHONPATH=tmp_path,
    )
    failed = {name.removeprefix("compile/"): message for name, message in failures(tests).items()}
    assert done.returncode == 1 and len(tests) == 6 and len(failed) == 3, done.stdout
    assert "differs from the CPU's" in failed["wrong/ops/sin/forward"]
    assert "ValueError: no licence" in failed["broken/ops/cos/forward"]
    assert {test["status"] for test in tests.values()} == {"passed", "failed"}


def test_a_python_device_adds_a_compile_backend(check, tmp_path):
    device = (ROOT / "examples/python/numpy_device.py").read_text() + textwrap.dedent(BACKENDS)
    (tmp_path / "npy.py").write_text(device + "torch._dynamo.register_backend(sound)")
    (tmp_path / "npy.toml").write_text("compile_backends = ['sound']")
    done, tests = check(tmp_path / "npy.py", "-j1", "--only", "compile/sound/functions")
    assert {test["status"] for test in tests.values()} == {"passed"}, done.stdout


def test_what_was_not_compiled_does_not_pass(check):
    tested = only("compile/graft/functions/offsets", "compile/graft/ops/sin/forward")
    _, tests = check("sim", "-j1", *tested, TORCHDYNAMO_DISABLE=1)
    assert [test["status"] for test in tests.values()] == ["failed", "not applicable"]
    assert all("no graph" in test["message"] for test in tests.values())


def test_what_pytorch_cannot_trace_is_no_failure(check):
    ops = ["--op", "narrow", "--op", "equal", "--op", "nn.functional.grid_sample"]
    done, tests = check("sim", "-j1", *ops, "--only", "compile/*/forward")
    assert len(tests) == 3 and not failures(tests), done.stdout


def test_the_description_is_honoured(check, flawed):
    description = """
        dtypes = ["float32", "int64", "bool", "bfloat16"]
        [[op_dtypes]]
        ops = ["sin"]
        dtypes = ["int64"]
        [[skip]]
        ops = ["cos"]
        reason = "no time"
        [[expected_failure]]
        tests = ["ops/mm/*"]
        dtypes = ["float32"]
        reason = "it crashes"
    """
    arguments = [flawed, "--op", "sin", "--op", "cos", "--op", "mm", "--only", "ops/*/forward"]
    done, tests = check(*arguments, description=description, GRAFT_OPTIONS="flaw=kernel_crashes")
    assert done.returncode == 0, done.stdout
    assert {test["dtype"] for test in tests.values()} == {"float32", "int64", "bool", "bfloat16"}
    assert [name for name in tests if "/sin/" in name] == ["ops/sin/int64/forward"]
    assert tests["ops/cos/bool/forward"]["status"] == "skipped"
    assert tests["ops/mm/float32/forward"]["status"] == "expected failure"
    assert tests["ops/mm/int64/forward"]["status"] == "passed"

    done, tests = check(*arguments, description=description)
    assert done.returncode == 1
    assert "it passed, but" in failures(tests)["ops/mm/float32/forward"]


def test_a_tolerance_applies_only_where_it_is_given(check, flawed):
    description = """
        [[tolerance]]
        tests = ["*/strided"]
        rtol = 0
        atol = 1e30
        reason = "anything goes"
    """
    tested = only("ops/add/float32/strided", "ops/add/float32/forward")
    options = {"GRAFT_OPTIONS": "flaw=kernel_ignores_alpha"}
    assert len(failures(check(flawed, *tested, **options)[1])) == 2
    _, tests = check(flawed, *tested, description=description, **options)
    assert list(failures(tests)) == ["ops/add/float32/forward"]


def test_the_file_beside_the_plugin_is_read_and_a_run_of_skips_fails(flawed, tmp_path):
    (tmp_path / "acme.so").write_bytes(flawed.read_bytes())
    patterns = ["ops/*", "opps/add/*", "ops/sin", "models"]
    (tmp_path / "acme.toml").write_text(f"[[skip]]\ntests = {patterns}\nreason = 'why'")
    done = graft_check(tmp_path / "acme.so", "--only", "ops/add", "--junit", tmp_path / "junit.xml")
    assert done.returncode == 1 and "every test was skipped" in done.stdout
    assert "'opps/add/*' names no test; did you mean 'ops/add" in done.stderr
    for start in ("ops/sin", "models"):
        assert f"'{start}' names no test; did you mean '{start}/*'?" in done.stderr
    assert ElementTree.parse(tmp_path / "junit.xml").find(".//failure") is not None


def test_a_quick_check_meets_more_than_empty_matrices(check):
    """Every fourth sample of these is empty."""
    _, tests = check("sim", "--quick", *only("ops/linalg.eigh/float32/forward"))
    assert tests["ops/linalg.eigh/float32/forward"]["route"] == "fallback"


def test_workers_are_replaced_before_they_grow():
    source = """
        import os
        from torch_graft._conformance import workers
        from torch_graft._conformance.cases import Case, Result, Status

        def run(case, limit):
            return Result(case.id, None, None, Status.PASSED, message=str(os.getpid()))

        cases = [Case(f"group/{n}", None) for n in range(2 * workers.TESTS_PER_WORKER + 1)]
        results = [result for _, result in workers.run_all(cases, run, 1, 60)]
        assert [result.id for result in results] == [case.id for case in cases]
        assert len({result.message for result in results}) == 3
    """
    forked(source)


def test_a_missing_dtype_is_not_tested(check):
    tested = only("ops/sum", "ops/double", "dtypes/float32")
    done, tests = check("sim", "--quick", *tested, GRAFT_OPTIONS="missing_dtypes=float64")
    assert done.returncode == 0, done.stdout
    assert not any("float64" in name for name in tests)
    assert tests["ops/double/float32/forward"]["status"] == "not applicable"


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["sim", "--only", "ops/addd"], "did you mean 'ops/add'"),
        (["sim", "--op", "softmaxx"], "did you mean 'softmax'"),
        (["sim", "--dtype", "flaot32"], "did you mean 'float32'"),
        (["sim", "--op", "sin", "--only", "models"], "no test ran"),
        (["sim", "--html", "/no/such/folder/page.html"], "cannot write"),
        (["sim", "--description", "/no/such.toml"], "cannot read /no/such.toml"),
        (["simm"], "no device named 'simm'"),
        ([], "name a device"),
    ],
)
def test_bad_arguments_are_explained(arguments, phrase):
    done = graft_check(*arguments)
    assert done.returncode == 1 and phrase in done.stderr and "Traceback" not in done.stderr


def test_bytes_are_never_missing(check):
    done, _ = check("sim", *only("runtime/saving"), GRAFT_OPTIONS="missing_dtypes=uint8")
    assert done.returncode == 0, done.stdout


def test_a_device_that_does_not_open_is_explained():
    done = graft_check("sim", GRAFT_OPTIONS="fail=open:1+")
    assert done.returncode == 1 and "opening sim failed" in done.stderr


def test_the_page_lists_ops_by_name_and_knows_their_routes(tmp_path):
    page = tmp_path / "page.html"
    tested = only(*(f"ops/{op}/float32/forward" for op in ("sub", "mm", "cos", "T", "ceil")))
    done = graft_check("host", "--quick", *tested, "--html", page, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    (data,) = re.findall(r'<script type="application/json">([^<]*)</script>', page.read_text())
    run = json.loads(data)
    assert [test[1] for test in run["tests"]] == ["ceil", "cos", "mm", "sub", "T"]
    assert "borrowed" in {test[4] for test in run["tests"]} <= run["routes"].keys()


def test_foreign_text_stays_text_in_every_report(check, flawed, tmp_path):
    description = f"[[expected_failure]]\nops = ['add']\nreason = {json.dumps(HOSTILE)}"
    page, junit = tmp_path / "page.html", tmp_path / "junit.xml"
    tested = only("ops/add/float32/forward", "ops/mul/float32/forward")
    done, tests = check(flawed, *tested, "--html", page, "--junit", junit, description=description)
    message = tests["ops/add/float32/forward"]["message"]
    assert HOSTILE in message and "\x1b" not in done.stdout

    suite = ElementTree.parse(junit).find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    assert HOSTILE.replace("\x1b", "\\x1b") in suite.find("testcase/failure").text

    html = page.read_text()
    (data,) = re.findall(r'<script type="application/json">([^<]*)</script>', html)
    assert json.loads(data)["tests"][0][6] == message
    assert "innerHTML" not in html and not re.search(r"https?:|<link|<img", html)
