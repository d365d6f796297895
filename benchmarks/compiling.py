"""torch.compile on `host` against Inductor on the CPU.

Each cold compile has a process and caches of its own. Run times are then taken in this process.
"""

import copy
import inspect
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from timing import Figure, describe, ratio, seconds
from torch import Tensor, nn

Work = Callable[[], Any]

LEARNING_RATE = 0.001


def distilgpt2_forward(device: str) -> Work:
    import transformers

    transformers.logging.disable_progress_bar()
    loaded = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    model = torch.compile(copy.deepcopy(loaded).to(device).eval())
    tokens = torch.arange(1000, 1128)[None].to(device)
    return torch.no_grad()(lambda: model(tokens, use_cache=False).logits)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.mix, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Any:
        query, key, value = self.mix(self.norm(x)).unflatten(2, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        heard = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.merge(heard.transpose(1, 2).flatten(2))
        return x + self.feed(x)


def training(
    model: nn.Module, inputs: Tensor, labels: Tensor, prepare: Any, is_whole: bool = False
) -> Work:
    """`prepare` gets the loss, and with `is_whole` the step of AdamW. Otherwise SGD steps."""
    kind = torch.optim.AdamW if is_whole else torch.optim.SGD
    optimizer = kind(model.parameters(), lr=LEARNING_RATE)
    update = prepare(optimizer.step) if is_whole else optimizer.step
    loss_of = prepare(
        lambda x, y: nn.functional.cross_entropy(model(x).flatten(0, -2), y.flatten())
    )

    def step() -> Any:
        optimizer.zero_grad()
        loss = loss_of(inputs, labels)
        loss.backward()
        update()
        return loss

    return step


def transformer(width: int, layers: int = 4) -> nn.Module:
    blocks = [Block(width) for _ in range(layers)]
    ends = nn.LayerNorm(width), nn.Linear(width, 1000)
    return nn.Sequential(nn.Embedding(1000, width), *blocks, *ends)


def transformer_step(
    device: str, layers: int = 4, prepare: Any = torch.compile, is_whole: bool = False
) -> Work:
    model = transformer(128, layers)
    tokens = torch.randint(1000, (8, 64)).to(device)
    return training(model.to(device), tokens, tokens, prepare, is_whole)


def mlp_step(device: str) -> Work:
    layers = nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10)
    inputs, labels = torch.randn(64, 256).to(device), torch.randint(10, (64,)).to(device)
    return training(nn.Sequential(*layers).to(device), inputs, labels, torch.compile)


def chain(device: str) -> Work:
    @torch.compile
    def compute(x: Tensor, y: Tensor) -> Tensor:
        return ((x * y + 1).sigmoid() * (x - y).tanh() + x.abs().sqrt()).sum(1)

    x, y = torch.randn(2048, 1024).to(device), torch.randn(2048, 1024).to(device)
    return lambda: compute(x, y)


def shallow(device: str) -> Work:
    return transformer_step(device, layers=3)


def deep(device: str) -> Work:
    return transformer_step(device, layers=30)


WORKS: dict[Callable[[str], Work], int] = {  # And how often each is repeated.
    distilgpt2_forward: 1,
    transformer_step: 3,
    mlp_step: 100,
    chain: 10,
}


def peak_bytes() -> int:
    """Not getrusage's, which starts at the parent's."""
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def first_call(makers: dict[str, Any]) -> None:
    """The other side of `cold`. Prints its seconds, and the bytes that it added to the peak."""
    name, device = sys.argv[1:]
    work = makers[name](device)
    before = peak_bytes()
    print(seconds(work), peak_bytes() - before)


def cold(make: Callable[..., Work], device: str, folder: str) -> tuple[float, float]:
    from torch_graft._startup import bridge_build

    Path(folder).mkdir()
    Path(folder, bridge_build.ensure().name).symlink_to(bridge_build.ensure())
    caches = "GRAFT_CACHE_DIR", "POCL_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR"
    settings = dict.fromkeys(caches, folder)
    settings |= {"GRAFT_DEVICE": device if device != "cpu" else "", "CXX": "g++", "CC": "gcc"}
    command = [sys.executable, inspect.getfile(make), make.__name__, device]
    done = subprocess.run(command, env=os.environ | settings, stdout=subprocess.PIPE, check=True)
    duration, size_bytes = map(float, done.stdout.split())
    return duration, size_bytes


def timed(work: Work, repeats: int) -> Callable[[], float]:
    def run() -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        return (time.perf_counter() - start) / repeats

    return run


def run_time(make: Callable[[str], Work]) -> Figure:
    works = []
    for device in ("host", "cpu"):
        torch.manual_seed(0)
        works.append(make(device))
    got, want = (work() for work in works)
    torch.testing.assert_close(got, want, check_device=False, rtol=1e-4, atol=1e-3)
    ours, theirs = (timed(work, WORKS[make]) for work in works)
    return ratio(f"{make.__name__}, run time", 1.15, ours, theirs, rounds=41)


def figures() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as root:
        run_times = []
        for make in WORKS:
            name = make.__name__
            ours, theirs = (cold(make, on, f"{root}/{name}-{on}")[0] for on in ("host", "cpu"))
            yield Figure(
                f"{name}, cold compile",
                ours / theirs,
                0.5 if make is chain else 0.25,
                f"{describe(ours)} against {describe(theirs)}",
            )
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{root}/{name}-cpu"
            run_times.append(run_time(make))
            yield run_times[-1]
        mean = statistics.geometric_mean(figure.value for figure in run_times)
        yield Figure("run time, geometric mean", mean, 1.0, "")
        mean = statistics.geometric_mean(figure.value for figure in run_times[:-1])
        yield Figure("run time, geometric mean of the three models", mean, 0.95, "")

        few, many = (cold(make, "host", f"{root}/{make.__name__}") for make in (shallow, deep))
        detail = f"{describe(many[0])} against {describe(few[0])}"
        yield Figure("ten times the layers, cold compile", many[0] / few[0], 10, detail)
        detail = f"{many[1] / 2**20:.0f} MiB against {few[1] / 2**20:.0f} MiB"
        yield Figure("ten times the layers, memory", many[1] / few[1], 10, detail)


if __name__ == "__main__":
    first_call(globals())
