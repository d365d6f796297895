"""`graft trace` tells what a script's ops cost, and which of them is wrong."""

import re
import textwrap

import pytest
from starting import graft
from support import ROOT, compile_plugin, run


@pytest.fixture(scope="module")
def flawed(tmp_path_factory):
    library = tmp_path_factory.mktemp("trace") / "flawed.so"
    return str(compile_plugin(ROOT / "tests/plugins/flawed.c", library))


@pytest.fixture
def trace(tmp_path):
    def start(source, *options, arguments=(), **variables):
        script = tmp_path / "my script.py"
        preamble = "import sys, threading, torch\ndev = torch.accelerator.current_accelerator()\n"
        script.write_text(preamble + textwrap.dedent(source))
        before = "import warnings; warnings.resetwarnings()"
        return graft("trace", *options, str(script), *arguments, before=before, **variables)

    return start


def rows(done):
    """{(op, route): (count, bytes moved)}"""
    found = re.findall(r"^(\S+) +(\w+) +([\d,]+) +[\d,.]+ +([\d,]+)$", done.stderr, re.MULTILINE)
    return {(op, route): (int(n), int(size.replace(",", ""))) for op, route, n, size in found}


WORK = """
    x = torch.ones(1000).to(dev)
    worker = threading.Thread(target=lambda: x.sin().cos())
    worker.start()
    for _ in range(3):
        (x + x).sin()
    torch.get_device_module().reset_route_counts()
    print(__name__, sys.argv[1:])
"""


@pytest.mark.parametrize("options", [(), ("--verify",)])
def test_ops_are_listed_by_route_with_their_bytes(trace, options):
    done = trace(WORK, "--device", "sim", *options, arguments=["--device", "a b"])
    assert (done.returncode, done.stdout) == (0, "__main__ ['--device', 'a b']\n"), done.stderr
    assert rows(done) == {
        ("aten::copy_", "transfer"): (1, 4000),
        ("aten::add.Tensor", "kernel"): (3, 0),
        ("aten::sin", "fallback"): (4, 32000),
        ("aten::cos", "fallback"): (1, 8000),
        ("all", "transfer"): (1, 4000),
        ("all", "kernel"): (3, 0),
        ("all", "fallback"): (5, 40000),
    }
    advice = done.stderr.partition("write next")[2]
    assert sorted(re.findall(r"aten::\w+", advice)) == ["aten::cos", "aten::sin"]
    assert ("All 9 verified calls agree" in done.stderr) == bool(options)


@pytest.mark.parametrize(
    ("ending", "status", "phrase"),
    [("sys.exit(3)", 3, ""), ("sys.exit('why')", 1, "why"), ("1 / 0", 1, 'script.py", line 4')],
)
def test_the_scripts_ending_is_kept(trace, ending, status, phrase):
    done = trace(f"torch.ones(2, device=dev).exp()\n{ending}", GRAFT_DEVICE="host")
    assert done.returncode == status and phrase in done.stderr and "runpy" not in done.stderr
    assert rows(done)["aten::exp", "fallback"] == (1, 0)


def test_a_script_may_choose_its_own_device(tmp_path):
    (tmp_path / "helper.py").write_text("NAME = 'host'")
    source = "import helper, torch_graft, torch\ntorch.ones(1).to(torch_graft.use(helper.NAME)) * 2"
    (tmp_path / "script.py").write_text(source)
    done = run("-m", "torch_graft", "trace", "--verify", tmp_path / "script.py", GRAFT_DEVICE=None)
    assert done.returncode == 0 and rows(done)["aten::mul.Tensor", "kernel"] == (1, 0), done.stderr


def test_a_missing_script_or_device_is_explained(trace):
    assert "there is no script" in graft("trace", "/no/such.py").stderr
    assert "no Graft device was active" in trace("").stderr
    done = trace("", "--verify", "--device", "sim")
    assert done.returncode == 1 and "No call was verified" in done.stderr


TRAINING = """
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True)
    model = torch.nn.Sequential(layer, torch.nn.BatchNorm1d(5), torch.nn.Dropout()).to(dev)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(2):
        model(torch.randn(3, 5, 8).to(dev)).square().mean().backward()
        optimizer.step()
    print(torch.rand(1).item(), sum(p.sum().item() for p in model.parameters()))
"""


def test_verifying_changes_no_result_and_owns_up_to_what_it_left_out(trace):
    plain, verified = (trace(TRAINING, "--device", "sim", *more) for more in ((), ("--verify",)))
    assert verified.returncode == 0, verified.stderr
    numbers = [[float(word) for word in done.stdout.split()] for done in (plain, verified)]
    assert numbers[1] == pytest.approx(numbers[0], rel=1e-5)
    left_out = re.findall(r"not verified: (\S+ \(.*\))", verified.stderr)
    assert left_out == ["aten::native_dropout (random)"]


@pytest.mark.parametrize(
    ("flaw", "line", "op"),
    [
        ("kernel_ignores_stride", "x[:, :2] + x[:, 2:]", "aten::add.Tensor(float32[4, 2] strides"),
        ("kernel_ignores_alpha", "x.add_(x.cos(), alpha=2)", "aten::add_.Tensor("),
        ("kernel_clobbers_input", "x * x.cos()", "aten::mul.Tensor("),
        ("kernel_clobbers_input", "x.requires_grad_().exp().sum().backward()", "aten::mul.Tensor("),
    ],
)
def test_the_first_wrong_op_is_named(trace, flawed, flaw, line, op):
    source = f"""
        x = torch.rand(4, 4).to(dev).sin()
        try:
            {line}
        except Exception:
            pass
        print("went on")
    """
    done = trace(source, "--verify", "--device", flawed, GRAFT_OPTIONS=f"flaw={flaw}")
    assert (done.returncode, done.stdout) == (1, "")
    assert f"the first op that differs from the CPU is\n{op}" in done.stderr
    assert 'script.py", line 6' in done.stderr
