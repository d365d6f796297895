"""Whole models run on programs alone."""

import pytest
import torch
from models import BUILDERS, OPTIMIZERS, assert_trains_like_cpu, gpt2


@pytest.mark.parametrize("build", BUILDERS)
def test_three_steps_match_the_cpu(dev, build):
    assert_trains_like_cpu(dev, build, OPTIMIZERS["AdamW"])


def test_sampling_with_dropout_repeats_under_a_seed(dev):
    model, batch = gpt2()
    model.transformer.drop.p = 0.3
    model.to(dev).train()

    def generate(seed):
        torch.manual_seed(seed)
        prompt = batch["input_ids"][:1].to(dev)
        return model.generate(prompt, max_new_tokens=8, do_sample=True, top_k=20).tolist()

    assert generate(1) == generate(1) != generate(2)
