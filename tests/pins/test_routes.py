"""The route of each OpInfo entry in float32, forward and backward."""

import contextlib
import sys
import warnings

import pytest
import torch
from torch_graft._conformance import databases
from torch_graft._conformance.cases import NO_ROUTE, ROUTES
from torch_graft._conformance.compare import same_way, trees
from torch_graft._conformance.context import seed_everything


def samples_of(op, dtype):
    seed_everything()
    differentiates = dtype in op.supported_backward_dtypes("cpu")
    return list(op.sample_inputs_func(op, "cpu", dtype, differentiates))


def forward(op, sample, device):
    def place(tensor):
        return tensor.detach().to(device).requires_grad_(tensor.requires_grad)

    first = trees.map_tensors(place, sample.input)
    args, kwargs = sample.args, trees.map_tensors(place, sample.kwargs)
    if op.name not in same_way.HOST_ARGUMENTS:
        args = trees.map_tensors(place, args)
    if op.is_factory_function or "device" in kwargs:
        kwargs = {**kwargs, "device": device}
    return op.op(first, *args, **kwargs)


def backward(result):
    outputs = [tensor for tensor in trees.tensors(result) if tensor.requires_grad]
    seeds = [torch.ones(each.shape, dtype=each.dtype).to(each.device) for each in outputs]
    torch.autograd.backward(outputs, seeds)


def run_each(function, items):
    """On `dry` every result is zeros, which some ops refuse. Their routes count all the same."""
    results = []
    for item in items:
        with contextlib.suppress(RuntimeError, IndexError, ValueError, AssertionError):
            results.append(function(item))
    return results


def take_route(module):
    """The worst route since the last call, and the ops that ran."""
    counts = module.route_counts()
    module.reset_route_counts()
    worst = next((route for route in ROUTES if counts.get(route)), NO_ROUTE)
    return worst, sorted({op for ops in counts.values() for op in ops})


def routes_of(op, module, device):
    samples = samples_of(op, torch.float32)
    module.reset_route_counts()
    results = run_each(lambda sample: forward(op, sample, device), samples)
    forward_route, forward_ops = take_route(module)
    run_each(backward, results)
    backward_route, backward_ops = take_route(module)
    calls = [trees.call_summary((each.input, *each.args), each.kwargs) for each in samples]
    return (forward_route, backward_route), (sorted(calls), forward_ops, backward_ops)


class DynamoRefuser:
    @staticmethod
    def find_spec(name, *_):
        if name == "torch._dynamo":
            pytest.fail("an eager op imports Dynamo, which takes seconds")


@pytest.fixture
def without_dynamo(monkeypatch):
    """The samples have imported it, so this makes it look as if they had not."""
    for name in [name for name in sys.modules if name.startswith("torch._dynamo")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.delattr(torch, "_dynamo")
    monkeypatch.setattr(sys, "meta_path", [DynamoRefuser, *sys.meta_path])


@pytest.mark.usefixtures("without_dynamo")
def test_each_entry_keeps_its_routes_and_imports_no_dynamo(dev, module, assert_pinned):
    with warnings.catch_warnings(), module.fallback_policy("allow"):
        warnings.simplefilter("ignore")
        rows = {
            name: routes_of(op, module, dev)
            for name, op in databases.OPS.items()
            if torch.float32 in op.supported_dtypes("cpu")
        }
    assert_pinned("routes.txt", rows, ["torch"])
