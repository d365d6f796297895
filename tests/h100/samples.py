"""Runs the samples that its arguments name, and prints which programs each compiled, as JSON."""

import copy
import ctypes
import json
import os
import sys

import torch
from torch import nn
from torch.nn import functional


def like_cpu(function, *inputs, **tolerances):
    found = function(*(value.to("pjrt") for value in inputs))
    torch.testing.assert_close(found.cpu(), function(*inputs), equal_nan=True, **tolerances)


def linear_operands():
    return [torch.randint(-2, 3, shape).bfloat16() for shape in [(256, 512), (384, 512), (384,)]]


def linear():
    like_cpu(functional.linear, *linear_operands())


def widened_linear():
    """As Graft wrote a bfloat16 product before it gave dot_general 16-bit operands."""
    widened = torch.compile(lambda x, weight: (x.float() @ weight.float().T).bfloat16())
    widened(*(value.to("pjrt") for value in linear_operands()[:2]))


def quotient():
    like_cpu(torch.div, torch.randn(64), torch.randn(64))


def quotients():
    torch.compile(lambda a, b, c: a / b / c)(*(torch.randn(64).to("pjrt") for _ in range(3)))


def masked():
    like_cpu(torch.mul, torch.tensor([torch.nan, 1] * 32), torch.arange(64) % 3 == 0)


def scaled():
    def gaps(x, scale):
        return x * scale - (x * scale).amax(1, keepdim=True), x * x + 3

    given = [torch.randn(24, 24) for _ in range(2)]
    found = torch.compile(gaps)(*(each.to("pjrt") for each in given))
    torch.testing.assert_close([each.cpu() for each in found], gaps(*given), rtol=0, atol=0)


def common_ops():
    x, indices = torch.randn(32, 64), torch.randint(32, (16,))
    like_cpu(lambda x: x.softmax(1), x)
    like_cpu(lambda x: x.cumsum(1), x)
    like_cpu(lambda x: x.sort(1).indices, x)
    like_cpu(lambda x: x.topk(3).indices, x)
    like_cpu(lambda x: x.half().erf(), x)
    like_cpu(lambda x, indices: x.index_add(0, indices, x[:16]), x, indices)
    like_cpu(lambda x: functional.max_pool2d(x[None], 2), x)
    assert 0 < functional.dropout(x.to("pjrt")).count_nonzero().item() < x.numel()


def training_step():
    block = nn.TransformerEncoderLayer(64, 4, 128, dropout=0, activation="gelu", batch_first=True)
    model = nn.Sequential(nn.Embedding(96, 64), block, nn.Linear(64, 96))
    tokens = torch.randint(96, (4, 16))

    def step(model, tokens, wrap):
        def loss(tokens):
            return functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())

        wrap(loss)(tokens).backward()
        torch.optim.SGD(model.parameters(), lr=0.1).step()
        return [parameter.detach().cpu() for parameter in model.parameters()]

    found = step(copy.deepcopy(model).to("pjrt"), tokens.to("pjrt"), torch.compile)
    torch.testing.assert_close(found, step(model, tokens, lambda loss: loss))


def count(name):
    return ctypes.c_int.in_dll(ctypes.CDLL(os.environ["PJRT_LIBRARY_PATH"]), name).value


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.empty(1, device="pjrt")  # The probes come first.
    programs = {}
    for sample in sys.argv[1:]:
        first = count("compiled_count")
        globals()[sample]()
        programs[sample] = [*range(first, count("compiled_count"))]
    print(json.dumps({"programs": programs, "refused": count("refused_count")}))
