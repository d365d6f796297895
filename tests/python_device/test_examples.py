"""The two examples, selected by their paths."""

import pytest
from scenes import JAX, NUMPY, scene
from support import ROOT, run

LIKE_THE_CPU = """
    import copy, io
    name = torch.accelerator.current_accelerator().type

    def work(device):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
        model, x = copy.deepcopy(model.to(device)), torch.randn(5, 4).to(device)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(2):
            optimizer.zero_grad()
            (model(x) * x + x).sum().backward()
            optimizer.step()
        file = io.BytesIO()
        torch.save(model.state_dict(), file)
        file.seek(0)
        results = list(torch.load(file).values())

        view, before = x[1:3], x.clone()
        view.add_(1)
        x[:, 1] = 7
        x.view(torch.uint8)[4, 1] = 3
        wide = torch.tensor([2**40 + 1, -3]).to(device)
        wide[1:].add_(2**33)
        results += [x, view, before, wide, x.double() / 3, x > 0, x[:0] + x[:0], x.t() @ x]
        results += [x[:, :0] @ x[:0], x.add(x, alpha=3), x * 3, x[0, 0] + x[0, 0].double()]
        assert {result.device.type for result in results} == {device}
        return [result.cpu() for result in results]

    torch.testing.assert_close(work(name), work("cpu"))
    kernels = torch.get_device_module(name).route_counts()["kernel"]
    assert {"aten::add.Tensor", "aten::add_.Tensor", "aten::mul.Tensor", "aten::mm"} <= set(kernels)
"""


def test_numpy_computes_as_the_cpu_does():
    assert len(NUMPY.read_text().splitlines()) <= 60
    extremes = """
    big = torch.tensor([3e38, float("inf")], device="npy")
    assert (big + big).isinf().all() and (big * 0).isnan().tolist() == [False, True]
    square = torch.ones(2, 2, device="npy")
    assert "dtype" in str(raised(RuntimeError, torch.mm, square, square.double()))
    """
    assert scene(LIKE_THE_CPU + extremes, GRAFT_DEVICE=NUMPY).stderr == ""


def test_jax_computes_as_the_cpu_does():
    holds_jax_arrays = """
    import jax
    x = torch.ones(123).jax()
    assert any(array.shape == (123,) for array in jax.live_arrays())
    del x
    torch.jax.synchronize()
    assert not any(array.shape == (123,) for array in jax.live_arrays())
    """
    scene(LIKE_THE_CPU + holds_jax_arrays, GRAFT_DEVICE=JAX, JAX_PLATFORMS="cpu")


# The demo as it is, but for its model. Large weights make the generated tokens vary.
WITH_A_SMALL_MODEL = """
import sys, torch, transformers
sys.path.append("examples")
import finetune
folder = sys.argv[1]
torch.manual_seed(0)
config = transformers.GPT2Config(n_embd=32, n_layer=2, n_head=4, initializer_range=0.3)
transformers.GPT2LMHeadModel(config).save_pretrained(folder)
transformers.AutoTokenizer.from_pretrained(finetune.MODEL).save_pretrained(folder)
finetune.MODEL = folder
finetune.main()
"""


def test_numpy_fine_tunes_a_small_gpt2(tmp_path):
    assert_the_demo_passes("-c", WITH_A_SMALL_MODEL, tmp_path)


@pytest.mark.sweep
def test_numpy_fine_tunes_distilgpt2():
    assert_the_demo_passes("examples/finetune.py")


def assert_the_demo_passes(*arguments):
    done = run(*arguments, cwd=ROOT, GRAFT_DEVICE=NUMPY.relative_to(ROOT))
    assert done.returncode == 0, done.stdout + done.stderr
    assert "aten::mm" in done.stdout.partition("\nkernel: ")[2].partition("\n\n")[0]
    assert done.stdout.endswith("The tokens and the losses on npy agree with the CPU's.\n")
