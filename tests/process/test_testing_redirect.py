"""Programs that were written for CUDA run on another device."""

import re
import textwrap

from support import python, run

# Each check is a test of a suite of its own, so that one failure does not hide the rest.
SUITE = """
    import copy, io, operator, pickle, threading
    from unittest import mock
    import pytest, torch
    from torch import nn
    from torch.cuda import Stream, synchronize

    def place(tensor):
        return str(tensor.device)

    def test_naming_the_device():
        x = torch.ones(2)
        current = [
            torch.ones(2, device="cuda"), torch.ones(2, device=torch.device("cuda")), x.cuda(),
            x.to("cuda"), x.to(device="cuda"), x.new_ones(2, device="cuda"), x.to(0),
            torch.tensor([1], device=0), x.type("torch.cuda.FloatTensor"),
            torch.empty(2, device=torch.device(type="cuda")), nn.Linear(1, 1).cuda().weight,
            nn.Linear(1, 1, device="cuda").weight, x.untyped_storage().cuda(),
            torch.UntypedStorage(4, device="cuda"), torch.ops.aten.ones([1], device="cuda"),
            nn.utils.rnn.pack_sequence([x]).cuda().data, x.type(dtype="torch.cuda.FloatTensor"),
        ]
        assert list(map(place, current)) == ["sim:0"] * len(current)
        second = [
            torch.ones(2, device="cuda:1"), x.cuda(1), x.cuda("cuda:1"), x.to("cuda:1", torch.half),
            x.to(torch.device("cuda", 1)), nn.Linear(1, 1).to("cuda:1").weight,
            nn.Linear(1, 1).cuda(1).weight, x.to(torch.device("cuda", index=1)),
        ]
        with torch.cuda.device("cuda:1"):
            second.append(x.cuda())
        with torch.device("cuda:1"):
            second.append(torch.ones(1))
        assert list(map(place, second)) == ["sim:1"] * len(second)
        with pytest.raises(RuntimeError, match="must be cuda device"):
            x.cuda("cpu")

    def test_default_device():
        torch.set_default_device("cuda")
        try:
            assert place(torch.ones(1)) == "sim:0"
        finally:
            torch.set_default_device(None)
        assert (place(torch.ones(1)), place(torch.ones(1, device="cuda"))) == ("cpu", "sim:0")

    def test_legacy_types():
        x = torch.cuda.LongTensor([1, 2])
        assert (place(x), x.dtype, x.tolist()) == ("sim:0", torch.int64, [1, 2])
        assert torch.cuda.FloatTensor(2, 3).shape == (2, 3)
        assert isinstance(x, torch.cuda.LongTensor) and not isinstance(x, torch.cuda.FloatTensor)
        assert isinstance(torch.ones(1).type(torch.cuda.HalfTensor), torch.cuda.HalfTensor)
        torch.set_default_tensor_type(torch.cuda.DoubleTensor)
        inside = torch.ones(1)
        torch.set_default_tensor_type("torch.FloatTensor")
        assert (place(inside), inside.dtype) == ("sim:0", torch.float64)
        assert torch.ones(1).type() == "torch.FloatTensor"

    def test_asking_where_a_tensor_is():
        x = torch.ones(1).cuda()
        assert x.is_cuda and not x.cpu().is_cuda and x.cpu().device.type == "cpu"
        assert x.device == torch.device("cuda:0") and x.device.type in {"cuda"}
        assert x.device.type == "sim" and not x.device.type != "cuda" and x.device.type != "cpu"
        assert place(torch.ones(1, device=x.device.type)) == "sim:0"
        assert pickle.loads(pickle.dumps(x.device)) == copy.deepcopy(x).device == x.device

    def test_pytorch_is_told_the_truth():
        question = "torch.cuda.is_available(), x.is_cuda, x.device.type == 'cuda'"
        scope = {"torch": torch, "x": torch.ones(1).cuda()}
        assert eval(question, {**scope, "__name__": "torch.optim"}) == (False, False, False)
        assert eval(question, {**scope, "__name__": "torchvision"}) == (True, True, True)

    def test_the_module():
        assert torch.cuda.device_count() == 2
        side, done = Stream(), torch.cuda.Event()
        with torch.cuda.stream(side):
            assert torch.cuda.current_stream() == side != torch.cuda.default_stream()
            torch.cuda._sleep(1)
            x = torch.ones(1000, device="cuda")
            done.record()
        synchronize("cuda:0")
        assert done.query() and isinstance(side, torch.cuda.streams.Stream)
        assert torch.cuda.memory.memory_allocated() == torch.sim.memory_allocated() >= x.nbytes
        assert str(torch.Stream("cuda:1").device) == "sim:1"
        assert isinstance(side, torch.Stream) and torch.Event("cuda").device.type == "sim"

    def test_what_has_no_counterpart():
        import torch.cuda.comm
        for name in ("CUDAGraph", "comm.gather", "profiler.start"):
            with pytest.raises(NotImplementedError, match=f"torch.cuda.{name} has no counterpart"):
                operator.attrgetter(name)(torch.cuda)()
        with pytest.raises(torch.cuda.OutOfMemoryError):
            torch.empty(1 << 40, device="cuda")

    def test_no_cuda_kernel_suits_the_hardware():
        assert torch.cuda.get_device_capability() == (0, 0) and torch.cuda.get_arch_list() == []
        first, second = map(torch.cuda.get_device_properties, (0, "cuda:1"))
        assert (first.major, first.minor, first.name) == (0, 0, torch.sim.get_device_name())
        assert first.total_memory == torch.cuda.mem_get_info()[1] and first.uuid != second.uuid

    def test_a_custom_ops_cuda_kernel():
        @torch.library.custom_op("mine::tag", mutates_args=(), device_types="cpu")
        def tag(x: torch.Tensor) -> torch.Tensor:
            return x + 1
        @tag.register_kernel("cuda")
        def _(x):
            assert x.is_cuda
            return x + torch.full_like(x, 2, device="cuda")
        x = torch.zeros(1)
        assert (tag(x).item(), tag(x.cuda()).item()) == (1, 2)
        tag.register_autocast("cuda", torch.half)
        with torch.autocast("cuda"):
            assert tag(x.cuda()).dtype == torch.half
        tag.register_kernel("sim")(lambda x: x + 3)
        assert tag(x.cuda()).item() == 3

    def test_a_librarys_cuda_kernel():
        definitions = torch.library.Library("ours", "DEF")
        for name in ("plain", "ported", "builtin"):
            definitions.define(f"{name}(Tensor x) -> Tensor")
            definitions.impl(name, lambda x: x + 1, "CPU")
        definitions.impl("ported", lambda x: x + 3, "PrivateUse1")
        kernels = torch.library.Library("ours", "FRAGMENT")
        torch.library.register_kernel("ours::plain", "cuda", lambda x: x + 2, lib=kernels)
        kernels.impl("ported", lambda x: x + 2, "CUDA")
        exec("kernels.impl('builtin', abs, 'CUDA')", {"kernels": kernels, "__name__": "torch.nn"})
        x, ops = torch.zeros(1).cuda(), torch.ops.ours
        assert [op(x).item() for op in (ops.plain, ops.ported, ops.builtin)] == [2, 3, 1]
        del kernels
        assert ops.plain(x).item() == 1

    def test_what_an_optimizer_calls():
        weight, places = torch.ones(1, device="cuda", requires_grad=True), []
        def closure(*_):
            places.append(place(torch.ones(1, device="cuda")))
        def fail():
            raise KeyError
        optimizer = torch.optim.SGD([weight], lr=1)
        optimizer.register_step_post_hook(closure)
        optimizer.step(closure)
        optimizer.step(closure=closure)
        with pytest.raises(KeyError):
            optimizer.step(fail)
        closure()
        assert places == ["sim:0"] * 5

    def test_mocks():
        with mock.patch("torch.cuda.is_available", return_value=False):
            assert not torch.cuda.is_available()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(torch.cuda, "is_available", lambda: False)
            assert not torch.cuda.is_available()
        test_pytorch_is_told_the_truth()

    def test_generators():
        def draw(**options):
            return torch.rand(4, device="cuda", **options).tolist()
        seeded = torch.Generator("cuda").manual_seed(1)
        assert isinstance(seeded, torch.Generator)
        assert isinstance(torch.default_generator, torch.Generator)
        want = draw(generator=seeded)
        assert draw(generator=torch.Generator(device="cuda").manual_seed(1)) == want
        torch.cuda.manual_seed(1)
        with torch.random.fork_rng(devices=[0]):
            assert draw() == want
        assert draw() == want

    @pytest.mark.filterwarnings("ignore::FutureWarning")
    @pytest.mark.parametrize("autocast, scaler", [
        (lambda: torch.autocast("cuda"), lambda: torch.amp.GradScaler()),
        (lambda: torch.cuda.amp.autocast(), lambda: torch.cuda.amp.GradScaler()),
    ])
    def test_mixed_precision(autocast, scaler):
        class Full(torch.autograd.Function):
            @staticmethod
            @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.float32)
            def forward(ctx, x):
                return x.clone()
        model, scaler = nn.Linear(2, 1, bias=False).cuda(), scaler()
        optimizer = torch.optim.SGD(model.parameters(), lr=1)
        before = model.weight.detach().clone()
        with autocast():
            assert torch.is_autocast_enabled() and torch.is_autocast_enabled("cuda")
            y = model(torch.ones(1, 2).cuda())
            assert y.dtype == torch.get_autocast_dtype("cuda") == torch.half
            assert Full.apply(y).dtype == torch.float32
        scaler.scale(y.float().sum() / 4).backward()
        assert model.weight.grad.tolist() == [[2**14] * 2]
        scaler.step(optimizer)
        torch.testing.assert_close(model.weight, before - 0.25)

    def test_loading():
        def load(tensor, **options):
            file = io.BytesIO()
            torch.save(tensor, file)
            return place(torch.load(io.BytesIO(file.getvalue()), **options))
        x = torch.ones(1)
        assert load(x, map_location="cuda:1") == load(x.cuda(1)) == "sim:1"
        assert load(x, map_location=torch.device("cuda")) == "sim:0"
        assert load(x.cuda(), map_location={"cuda:0": "cuda:1"}) == "sim:1"
        with mock.patch("torch.serialization.location_tag", return_value="cuda:1"):
            assert load(x) == "sim:1"

    def test_threads_and_backward():
        places = []
        def note(*_):
            places.append(place(torch.ones(1, device="cuda:1")))
        thread = threading.Thread(target=note)
        thread.start()
        thread.join()
        for x in (torch.ones(1, requires_grad=True), torch.ones(1).cuda().requires_grad_()):
            y = x * 2
            y.register_hook(note)
            y.backward(retain_graph=True)
            torch.autograd.grad(y, x)
        assert places == ["sim:1"] * 5

    def test_data_parallel():
        model, x = nn.Linear(2, 1).cuda(), torch.arange(8.0).view(4, 2).cuda()
        output = nn.DataParallel(model)(x)
        torch.testing.assert_close(output, model(x))
        output.sum().backward()
        assert model.weight.grad.tolist() == [[12, 16]]

    def test_data_loader():
        loader = torch.utils.data.DataLoader(torch.arange(4), 4, pin_memory=True, num_workers=1)
        (batch,) = loader
        assert batch.is_pinned() and batch.cuda(non_blocking=True).tolist() == [0, 1, 2, 3]

    def test_what_is_saved_loads():
        torch.save(torch.ones(1).cuda().device.type, file := io.BytesIO())
        assert torch.load(io.BytesIO(file.getvalue())) == "cuda"
        assert pickle.loads(pickle.dumps(torch.Generator().manual_seed(3))).initial_seed() == 3

    def test_dynamo():
        def step(x):
            return torch.sin(x) + torch.ones(2, device="cuda") + torch.ones(2).to("cuda")
        compiled = torch.compile(step, backend="eager", fullgraph=True)
        assert compiled(torch.zeros(2).cuda()).tolist() == [2, 2]

    def test_dynamo_gets_the_programs_answers():
        class Asking(nn.Module):
            def forward(self, x):
                return x + torch.cuda.is_available() + 2 * torch.is_autocast_enabled()
        graphs = []
        def backend(graph, inputs):
            graphs.append(graph)
            return graph
        model, x = Asking(), torch.zeros(1).cuda()
        model.compile(backend=backend, fullgraph=True)
        for _ in range(2):
            assert model(x).item() == 1
            with torch.autocast("cuda"):
                assert model(x).item() == 3
        assert len(graphs) == 2
"""


def test_a_suite_written_for_cuda_passes(tmp_path):
    (tmp_path / "test_cuda.py").write_text(textwrap.dedent(SUITE))
    options = ("-p", "torch_graft.testing", "--graft-redirect-cuda", "--tb=short")
    done = run("-m", "pytest", *options, cwd=tmp_path, GRAFT_DEVICE="sim")
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"\b22 passed", done.stdout), done.stdout


def test_a_script_runs_with_its_arguments_and_its_children(tmp_path):
    (tmp_path / "beside.py").write_text("import torch\nX = torch.ones(1).cuda()\n")
    script = """
        import sys, torch
        from beside import X

        def child(rank):
            print("child", X.device, torch.cuda.is_available())

        if __name__ == "__main__":
            print("parent", X.device, sys.argv[1:], flush=True)
            torch.multiprocessing.spawn(child)
            sys.exit(7)
    """
    (tmp_path / "train.py").write_text(textwrap.dedent(script))
    command = ("-m", "torch_graft.testing", "--device=host", tmp_path / "train.py", "--device", "x")
    done = run(*command, GRAFT_DEVICE=None)
    assert done.stdout == "parent host:0 ['--device', 'x']\nchild host:0 True\n", done.stderr
    assert done.returncode == 7 and "Traceback" not in done.stderr, done.stderr


def test_the_context_leaves_nothing_behind():
    python(
        """
        import threading, pytest, torch
        from torch_graft import GraftError
        from torch_graft.testing import redirect_cuda

        def state():
            owners = [torch, torch.cuda, torch.Tensor, torch.device, threading.Thread]
            members = [{k: id(v) for k, v in vars(o).items() if k[:2] != "__"} for o in owners]
            return members, list(map(type, owners)), torch._C._len_torch_function_stack()

        x = torch.ones(1, device="sim")
        before = state()
        with pytest.raises(KeyError), redirect_cuda():
            with redirect_cuda("sim:1"):
                assert str(x.cuda().device) == "sim:1"
            assert x.is_cuda and torch.device("cuda:0") == x.device
            with pytest.raises(GraftError, match="already redirected to sim"), redirect_cuda("cpu"):
                pass
            raise KeyError
        assert state() == before
        assert not x.is_cuda and x.device.type != "cuda" and str(torch.device("cuda")) == "cuda"

        with redirect_cuda("cpu"):
            y = torch.ones(1, device=0).cuda().to("cuda:1")
            assert torch.cuda.is_available() and y.device.type == "cpu" and not y.is_cuda
            torch.cuda.manual_seed_all(0)
            torch.cuda.synchronize()
            store = torch.distributed.HashStore()
            torch.distributed.init_process_group("NCCL", store=store, rank=0, world_size=1)
            assert torch.distributed.get_backend() == "gloo"
            torch.distributed.destroy_process_group()
        """,
        GRAFT_DEVICE="sim",
        GLOO_SOCKET_IFNAME="lo",
    )
