"""Runs distilgpt2 on sim with int8 weights, and compares it with float32 on the CPU.

Build the add-on as int8_sim.c says, then run `python examples/rules/int8_gpt2.py int8_sim.so`.
"""

import sys
from typing import Any

import int8_weight
import torch
import torch_graft
import transformers
from transformers.pytorch_utils import Conv1D

MODEL = "distilbert/distilgpt2"
TEXT = (
    "A graft joins a young shoot to old roots, so that the two grow as one tree. "
    "The gardener took a cutting from the apple tree and bound it to the stock."
)


@torch.no_grad()
def main(addon: str) -> None:
    device = torch_graft.use("sim")
    torch_graft.load_addon(addon)
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(MODEL).eval()
    tokens = transformers.AutoTokenizer.from_pretrained(MODEL)(TEXT, return_tensors="pt").input_ids
    want = model(tokens, labels=tokens)

    layers: list[Any] = [each for each in model.to(device).modules() if isinstance(each, Conv1D)]
    for layer in layers:
        int8_weight.quantize(layer)
    got = model(tokens.to(device), labels=tokens.to(device))

    bias, weight = layers[0].bias, layers[0].weight
    row = torch.ones(1, weight.shape[0], device=device)
    print(torch_graft.explain("addmm", bias, row, weight))
    print(torch_graft.explain(int8_weight.addmm, bias, row, weight.codes, weight.scales))

    # Adding a constant to a position's logits changes nothing, so compare them less their mean.
    ours, theirs = (each - each.mean(-1, keepdim=True) for each in (got.logits.cpu(), want.logits))
    calls = torch.get_device_module(device).route_counts()["kernel"]["int8::addmm"]
    print(f"int8 layers: {len(layers)}\ncalls of the add-on's kernel: {calls}")
    print(f"relative error of the logits: {(ours - theirs).norm() / theirs.norm():.4f}")
    print(f"loss in int8: {got.loss:.4f}\nloss in float32: {want.loss:.4f}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    main(sys.argv[1])
