"""Equal kernels of a graph share launches, where a launch goes through a driver."""

import pytest
from compare import assert_same, noise
from torch.fx.experimental.proxy_tensor import make_fx
from torch_graft._compile.runner import GraphRunner

pytestmark = pytest.mark.on("ocl", "nv")


def run_as_graph(dev, module, program, inputs):
    """Compares results and inputs with the CPU. Returns the launches and the peak's growth."""
    moved = [x.to(dev) for x in inputs]
    runner = GraphRunner(make_fx(program, tracing_mode="fake")(*moved), frees_inputs=False)
    module.reset_peak_memory_stats()
    allocated, launched = module.memory_allocated(), module.program_stats()["launched"]
    results = runner([*moved])
    launched = module.program_stats()["launched"] - launched
    for got, want in zip([*results, *moved], [*program(*inputs), *inputs], strict=True):
        assert_same(got, want, rtol=1e-5, atol=1e-4)
    return launched, module.max_memory_allocated() - allocated


def chain_with_side_results(x, *weights):
    """As in a backward pass: each step waits for the last, and nothing waits for the sums."""
    sums = []
    for weight in weights:
        x = (x.flip(0) * weight).softmax(1)
        sums.append(x.sum(0))
    return sums


def test_what_nothing_waits_for_is_put_off_and_launched_together(dev, module):
    inputs = [noise(40, 130, seed=seed) for seed in range(7)]
    launched, _ = run_as_graph(dev, module, chain_with_side_results, inputs)
    assert launched <= 6 + 2  # OpenCL promises a kernel only 1 KiB of arguments.


def test_large_temporaries_are_not_kept_for_a_batch(dev, module):
    x = noise(2100, 1030)
    inputs = [x, *(noise(1030, seed=seed) for seed in range(6))]
    _, peak_bytes = run_as_graph(dev, module, chain_with_side_results, inputs)
    assert peak_bytes < 3.5 * x.nbytes


def test_batched_products(dev, module):
    def program(*factors):
        return [left.T @ right for left, right in zip(factors[::2], factors[1::2], strict=True)]

    inputs = [noise(50, 64 + 3 * seed, seed=seed) for seed in range(8)]
    assert run_as_graph(dev, module, program, inputs)[0] < 4


def test_no_input_is_overwritten_before_its_last_read(dev, module):
    def program(*rows):
        sums = [row.sum() for row in rows]
        new = [row * total for row, total in zip(rows, sums[1:] + sums[:1], strict=True)]
        return [row.copy_(value) for row, value in zip(rows, new, strict=True)][:0] + sums

    inputs = [noise(200 + 9 * seed, seed=seed) for seed in range(6)]
    assert run_as_graph(dev, module, program, inputs)[0] <= 4  # Of 12.
