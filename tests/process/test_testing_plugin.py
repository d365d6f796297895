"""torch_graft.testing on small suites. Each run has many cases, as torch loads slowly."""

import textwrap
from xml.etree import ElementTree

from support import python, run


def run_suite(folder, source, *options, description=None, **variables):
    """Each test's outcome, as "passed" or as "<kind>: <message>"."""
    (folder / "pytest.ini").write_text("[pytest]\naddopts = --strict-markers\n")
    (folder / "test_suite.py").write_text(textwrap.dedent(source))
    if description:
        (folder / "device.toml").write_text(textwrap.dedent(description))
        options = (*options, "--graft-description=device.toml")
    variables = {"GRAFT_DEVICE": None, **variables}
    done = run("-m", "pytest", "--junit-xml=out.xml", *options, cwd=folder, **variables)
    assert done.returncode in (0, 1) and (folder / "out.xml").exists(), done.stdout + done.stderr
    outcomes = {}
    for case in ElementTree.parse(folder / "out.xml").iter("testcase"):
        outcome = "passed"
        for detail in case:
            kind = "xfailed" if detail.get("type") == "pytest.xfail" else detail.tag
            outcome = f"{kind}: {detail.get('message')}"
        assert case.get("name") not in outcomes
        outcomes[case.get("name")] = outcome
    return outcomes


def assert_outcomes(outcomes, expected):
    """Only the start of a failure's message has to match."""
    for name, outcome in outcomes.items():
        if outcome.startswith("failure") and outcome.startswith(expected.get(name, "?")):
            outcomes[name] = expected[name]
    assert outcomes == expected


PLUGIN = ("-p", "torch_graft.testing")
NOT_CLOSE = "failure: AssertionError: Tensor-likes are not"


def test_plain_tests_follow_the_decorators_and_the_description(tmp_path):
    suite = """
        import unittest
        import pytest, torch
        from torch_graft import testing

        def test_fixtures(device, devices, device_description):
            assert device == torch.device("sim:1") == torch.ones(1, device="sim").device
            assert devices == [device, torch.device("sim:0")]
            assert torch.float64 not in device_description.dtypes
            assert not torch.cuda.is_available()

        @testing.skip_if(True, on="sim", reason="not here")
        def test_skip_here(): pass
        @testing.skip_if(True, on=["cpu", "cuda"], reason="not there")
        def test_skip_elsewhere(): pass
        @testing.skip_if(False, reason="never")
        def test_skip_never(): pass
        @testing.skip_if(lambda description: "streams" in description.capabilities, reason="racy")
        def test_skip_by_description(): pass
        @testing.only_on("cpu", "sim")
        def test_only_here(): pass
        @testing.only_on("cuda")
        class TestElsewhere:
            def test_only_elsewhere(self): pass
        @testing.requires("streams", torch.float32)
        def test_has(): pass
        @testing.requires("streams", "quantized", torch.float64)
        def test_lacks(): pass
        @testing.requires_devices(2)
        def test_two(): pass
        @testing.requires_devices(3)
        def test_three(): pass
        def test_compile(compile_backend): pass
        @testing.dtypes()
        def test_declared(dtype): pass
        @testing.dtypes("int64", cuda=["bool"], sim=[torch.float32, "float64"])
        def test_listed(dtype): pass
        @pytest.mark.parametrize("device", ["cpu", "sim"])
        @pytest.mark.parametrize("dtype", [torch.float64], ids=["double"])
        def test_own_parameters(device, dtype): pass

        @pytest.mark.parametrize("x", [1, 2])
        def test_excused(x): pass
        def test_known_wrong(): assert False
        def test_known_mended(): pass
        class TestUnit(unittest.TestCase):
            def test_known_unit(self): self.fail()

        def compare(dtype, error):
            values = torch.full((2,), 100, dtype=dtype)
            torch.testing.assert_close(values + error, values)
        def test_loose_within(): compare(torch.float32, 1)
        def test_loose_beyond(): compare(torch.float32, 3)
        def test_loose_integers(): compare(torch.int64, 1)
        def test_strict(): compare(torch.float32, 1)
        def test_by_compared_dtype(): compare(torch.float16, 5)

        @pytest.mark.parametrize("typo, hint", [
            (lambda: testing.requires("stream"), "nearest is 'streams'"),
            (lambda: testing.dtypes("flaot32"), "nearest is 'float32'"),
            (lambda: testing.dtypes(cuda=["half"]), "nearest is 'float16'"),
            (lambda: testing.only_on("cuda:0"), "not a device type"),
            (lambda: testing.requires_devices(0), "not a number of devices"),
        ], ids="abcde")
        def test_typo(typo, hint):
            with pytest.raises(ValueError, match=hint):
                typo()
    """
    description = """
        dtypes = ["int64", "float16", "float32"]
        skip = [{tests = ["test_excused[2]"], reason = "hangs"}]
        expected_failure = [{tests = ["test_known_*", "TestUnit.*"], reason = "wrong"}]
        tolerance = [
            {tests = ["test_loose_*"], rtol = 0, atol = 2, reason = "coarse"},
            {dtypes = ["float16"], rtol = 0.1, atol = 0, reason = "coarse"},
        ]
    """
    outcomes = run_suite(
        tmp_path,
        suite,
        *PLUGIN,
        "--graft-device=sim:1",
        description=description,
        GRAFT_DEVICE="host",
    )
    passing = "fixtures skip_elsewhere skip_never only_here has two excused[1] loose_within"
    passing += " by_compared_dtype listed[float32] own_parameters[double-cpu]"
    passing += " declared[int64] declared[float16] declared[float32]"
    assert_outcomes(
        outcomes,
        {
            **{f"test_{name}": "passed" for name in passing.split()},
            **{f"test_typo[{letter}]": "passed" for letter in "abcde"},
            "test_skip_here": "skipped: not here",
            "test_skip_by_description": "skipped: racy",
            "test_only_elsewhere": "skipped: only on cuda",
            "test_lacks": "skipped: sim lacks quantized, float64",
            "test_three": "skipped: needs 3 devices, and sim has 2",
            "test_compile[graft]": "passed",
            "test_listed[float64]": "skipped: sim has no float64",
            "test_own_parameters[double-sim]": "skipped: sim has no float64",
            "test_excused[2]": "skipped: hangs",
            "test_known_wrong": "xfailed: wrong",
            "test_known_unit": "xfailed: wrong",
            "test_known_mended": "failure: [XPASS(strict)] wrong",
            "test_loose_beyond": NOT_CLOSE,
            "test_loose_integers": NOT_CLOSE,
            "test_strict": NOT_CLOSE,
        },
    )


def test_pytorchs_templates_follow_the_description(tmp_path):
    suite = """
        import pytest, torch
        assert not torch.backends.flags_frozen()
        from torch.testing._internal import common_device_type as generic
        from torch.testing._internal.common_methods_invocations import op_db
        from torch.testing._internal.common_modules import module_db, modules
        from torch.testing._internal.common_optimizers import optim_db, optims
        from torch.testing._internal.common_utils import TestCase
        from torch_graft import testing

        def entries(database, *names):
            return [e for e in database if getattr(e, "full_name", e.name) in names]
        FLOATS = [torch.float16, torch.float32, torch.float64]

        class TestFirst(TestCase):
            @generic.ops(entries(op_db, "sin", "cos", "div.floor_rounding"), allowed_dtypes=FLOATS)
            def test_op(self, device, dtype, op):
                x = torch.ones(2, device=device, dtype=dtype)
                self.assertEqual(x + 0.25, x)
            @generic.ops(entries(op_db, "cos"), dtypes=generic.OpDTypes.any_one)
            def test_one(self, device, dtype, op): pass
            @modules(entries(module_db, "nn.Linear"))
            def test_module(self, device, dtype, module_info, training): pass
            @optims(entries(optim_db, "Adam", "SGD"))
            def test_optim(self, device, dtype, optim_info):
                with self.subTest():
                    self.assertEqual(optim_info.name, "SGD")
            @generic.dtypes((torch.float32, torch.float16), (torch.float32, torch.float64))
            def test_pair(self, device, dtypes): pass
        generic.instantiate_device_type_tests(TestFirst, globals(), include_lazy=True)

        class TestSecond(TestCase):
            @generic.deviceCountAtLeast(2)
            def test_devices(self, devices):
                self.assertEqual(devices, ["sim:0", "sim:1"])
                self.assertEqual(generic.get_all_device_types(), ["cpu", "sim"])
            def test_mended(self, device): pass
            @generic.largeTensorTest(1 << 20)
            def test_small(self, device): pass
            @generic.largeTensorTest("100GB")
            def test_large(self, device): pass
            @generic.onlyCUDA
            def test_cuda(self, device): pass
            @testing.requires("quantized")
            def test_marked(self, device): pass
        generic.instantiate_device_type_tests(TestSecond, globals(), only_for=["cpu", "sim"])

        class TestThird(TestCase):
            def test_excluded(self, device): pass
        generic.instantiate_device_type_tests(TestThird, globals(), except_for=["sim"])

        @pytest.mark.parametrize("op", ["sin", "cos"])
        @testing.dtypes("float32")
        def test_plain(op, dtype): pass
    """
    description = """
        op_dtypes = [{ops = ["cos"], dtypes = ["float16"]}]
        skip = [{ops = ["div.floor_rounding"], dtypes = ["float16"], reason = "hangs"}]
        expected_failure = [
            {ops = ["optim.Adam"], reason = "diverges"},
            {tests = ["TestSecondSIM.test_mended_sim"], reason = "wrong"},
        ]
        tolerance = [{ops = ["sin", "cos"], rtol = 0, atol = 0.5, reason = "a table"}]
    """
    outcomes = run_suite(
        tmp_path,
        suite,
        *PLUGIN,
        description=description,
        GRAFT_DEVICE="sim",
        GRAFT_OPTIONS="missing_dtypes=float64",
    )
    passing = "op_sin_sim_float16 op_sin_sim_float32 op_cos_sim_float16 one_cos_sim_float16"
    passing += " module_nn_Linear_sim_float32 optim_SGD_sim_float32 pair_sim_float32_float16"
    passing += " devices_sim small_sim plain[float32-sin]"
    assert_outcomes(
        outcomes,
        {
            **{f"test_{name}": "passed" for name in passing.split()},
            "test_op_div_floor_rounding_sim_float16": "skipped: hangs",
            "test_op_div_floor_rounding_sim_float32": NOT_CLOSE,
            "test_module_nn_Linear_sim_float64": "skipped: sim has no float64",
            "test_pair_sim_float32_float64": "skipped: sim has no float64",
            "test_optim_Adam_sim_float32": "xfailed: diverges",
            "test_mended_sim": "failure: Failed: Unexpected success",
            "test_large_sim": "skipped: Insufficient sim:0 memory",
            "test_cuda_sim": "skipped: Only runs on cuda",
            "test_marked_sim": "skipped: sim lacks quantized",
            "test_plain[float32-cos]": "skipped: sim has no float32 for cos",
        },
    )


def test_the_redirect_reaches_conftest_decorators_and_ranks(tmp_path):
    (tmp_path / "conftest.py").write_text("import torch\nassert torch.cuda.is_available()\n")
    suite = """
        import unittest, torch, torch.distributed as dist
        from torch.testing._internal import common_device_type as generic
        from torch.testing._internal.common_cuda import TEST_CUDA, TEST_MULTIGPU
        from torch.testing._internal.common_utils import TestCase
        from torch_graft import testing

        class TestCuda(TestCase):
            @unittest.skipUnless(TEST_CUDA and TEST_MULTIGPU, "no CUDA")
            @generic.onlyCUDA
            @generic.skipCUDAIfNoMagma
            def test_only(self, device):
                self.assertEqual(str(torch.ones(1).cuda().device), device)
            @generic.onlyCPU
            def test_cpu(self, device): pass
            @generic.skipCUDAIf(True, "slow")
            def test_skip(self, device): pass
            @generic.dtypes(torch.int8)
            @generic.dtypesIfCUDA(torch.half)
            def test_dtypes(self, device, dtype): pass
        generic.instantiate_device_type_tests(TestCuda, globals(), only_for="cuda")

        @testing.only_on("cuda")
        @testing.dtypes("int8", cuda=["bool"])
        def test_ours(dtype): pass

        def gather(device, tensor):
            places = [None, None]
            group = dist.new_group(backend="nccl")
            dist.all_gather_object(places, str(torch.ones(1).cuda().device), group)
            assert dist.init_device_mesh("cuda", (2,)).device_type == "sim"
            dist.all_reduce(total := tensor.to(device), group=group)
            return places, total
        def test_devices(device):
            first, second = testing.run_ranks(gather, torch.ones(1, device=device))
            assert first[0] == second[0] == ["sim:0", "sim:1"]
            assert (str(second[1].device), second[1].item()) == ("sim:1", 2)
        def test_too_many():
            testing.run_ranks(print, world_size=3)
    """
    options = (*PLUGIN, "--graft-device=sim", "--graft-redirect-cuda")
    outcomes = run_suite(tmp_path, suite, *options)
    assert outcomes == {
        "test_only_sim": "passed",
        "test_cpu_sim": "skipped: Only runs on cpu",
        "test_skip_sim": "skipped: slow",
        "test_dtypes_sim_float16": "passed",
        "test_ours[bool]": "passed",
        "test_devices": "passed",
        "test_too_many": "skipped: needs 3 devices, and sim has 2",
    }


def test_ranks_and_compile_backends_on_the_cpu(tmp_path):
    (tmp_path / "conftest.py").write_text(
        "from torch_graft.testing import run_ranks\npytest_plugins = ['torch_graft.testing']\n"
    )
    suite = """
        import functools, multiprocessing, os, signal, sys, time, unittest
        import pytest, torch, torch.distributed as dist
        from torch_graft._distributed import processes
        from torch_graft.testing import run_ranks

        @pytest.fixture(autouse=True)
        def forked_ranks(request, monkeypatch):
            "A spawned rank takes seconds to start, so only these two tests have them."
            if request.node.name not in ("test_results", "test_exception"):
                forking = functools.partial(processes.run_all, start_method="fork")
                monkeypatch.setattr(processes, "run_all", forking)

        def total(device, base):
            value = torch.tensor([base + dist.get_rank()], device=device)
            dist.all_reduce(value)
            result = dist.get_rank(), value.item(), dist.get_backend()
            if dist.get_rank():
                dist.destroy_process_group()
            return result
        def test_results():
            assert run_ranks(total, 10) == [(0, 21, "gloo"), (1, 21, "gloo")]

        def fail_in_last(device):
            if dist.get_rank() == 1:
                raise KeyError("lost")
            dist.barrier()
        def test_exception():
            with pytest.raises(KeyError, match="lost") as caught:
                run_ranks(fail_in_last)
            assert "in rank 1" in str(caught.value.__cause__)
            assert "fail_in_last" in str(caught.value.__cause__)
            assert not multiprocessing.active_children()

        def skip_or_fail(device):
            if dist.get_rank() == 0:
                pytest.skip("not here")
            time.sleep(0.5)
            assert False
        def test_skip_beside_failure():
            with pytest.raises(AssertionError):
                run_ranks(skip_or_fail)

        def skip_or_wait(device):
            if dist.get_rank() == 0:
                pytest.skip("not here")
            dist.barrier()
        def test_skip_beside_wait():
            with pytest.raises(unittest.SkipTest, match="not here"):
                run_ranks(skip_or_wait)

        def leave(device):
            dist.barrier()
            return dist.get_rank() or sys.exit(0)
        def test_exit():
            assert run_ranks(leave) == [None, 1]

        def die(device):
            os.kill(os.getpid(), signal.SIGKILL)
        def test_death():
            with pytest.raises(RuntimeError, match="rank 0 ended by SIGKILL"):
                run_ranks(die, world_size=1)

        def hang(device):
            time.sleep(1000)
        def test_hang():
            with pytest.raises(TimeoutError, match=r"(?s)ranks .0. did not finish.*File"):
                run_ranks(hang, world_size=1, timeout=4)
            assert not multiprocessing.active_children()

        def test_compile(device, compile_backend):
            x = torch.arange(3.0, device=device)
            double = torch.compile(lambda x: x * 2, backend=compile_backend, fullgraph=True)
            assert double(x).tolist() == [0, 2, 4]

        class TestOwnFixtures:
            @pytest.fixture
            def device(self): return "mine"
            @pytest.fixture
            def compile_backend(self): return "mine"
            def test_own(self, device, compile_backend):
                assert device == compile_backend == "mine"
    """
    description = 'compile_backends = ["eager", "aot_eager"]'
    outcomes = run_suite(tmp_path, suite, "-Werror::pytest.PytestWarning", description=description)
    names = "results exception death hang compile[eager] compile[aot_eager] own"
    names += " skip_beside_failure skip_beside_wait exit"
    assert outcomes == {f"test_{name}": "passed" for name in names.split()}


def test_the_redirect_is_refused_once_conftest_has_been_read(tmp_path):
    (tmp_path / "conftest.py").write_text("pytest_plugins = ['torch_graft.testing']")
    done = run("-m", "pytest", "--graft-device=sim", "--graft-redirect-cuda", cwd=tmp_path)
    assert done.returncode == 4 and "needs -p torch_graft.testing" in done.stderr


def test_a_device_that_is_not_there_stops_the_run(tmp_path):
    done = python(
        """
        import pytest
        for options in ([], ["--graft-device=hots"], ["--graft-device=sim:2"]):
            status = pytest.main(["-p", "torch_graft.testing", *options])
            assert status == pytest.ExitCode.USAGE_ERROR
        """,
        cwd=tmp_path,
        GRAFT_DEVICE="smi",
    )
    errors = done.stderr.split("ERROR: graft: ")[1:]
    for error, name in zip(errors, ["smi", "hots", "cannot use sim:2"], strict=True):
        assert name in error


def test_nothing_is_loaded_unasked(tmp_path):
    suite = """
        import sys
        def test_alone():
            assert not {"torch", "torch_graft"} & set(sys.modules)
    """
    assert run_suite(tmp_path, suite) == {"test_alone": "passed"}
    python("import sys, torch_graft.testing; assert not {'torch', 'pytest'} & set(sys.modules)")
