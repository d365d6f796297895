"""Pretrained models on OpenCL, with no fallback."""

import copy

import pytest
import torch
import transformers as hf
from compare import assert_like_cpu, noise
from pretrained import distilgpt2, resnet18

pytestmark = pytest.mark.on("ocl")

BERT = "google-bert/bert-base-uncased"


def test_distilgpt2_generates_and_soon_compiles_nothing(dev, module):
    model, prompt = distilgpt2()
    made = []

    def note(tokens, scores):
        stats = module.program_stats()
        made.append(stats["compiled"] + stats["loaded"])
        return scores

    def generate(device):
        tokens, lengths = prompt.to(device), {"min_new_tokens": 64, "max_new_tokens": 64}
        settings = {"attention_mask": torch.ones_like(tokens), "logits_processor": [note]}
        return copy.deepcopy(model).to(device).generate(tokens, **lengths, **settings)

    assert_like_cpu(dev, generate)
    assert made[0] < made[3] == made[-1]


@pytest.mark.sweep
def test_distilgpt2_fine_tunes(dev):
    gpt2 = distilgpt2()

    def train(device):
        model, tokens = copy.deepcopy(gpt2[0]).to(device), gpt2[1].to(device)
        optimizer, losses = torch.optim.AdamW(model.parameters(), lr=1e-5), []
        for _ in range(3):
            optimizer.zero_grad()
            losses.append(model(tokens, labels=tokens).loss)
            losses[-1].backward()
            optimizer.step()
        assert losses[2] < losses[0]
        return losses

    assert_like_cpu(dev, train, rtol=1e-4, atol=1e-4)


@pytest.mark.sweep
@torch.no_grad()
def test_bert_fills_a_gap(dev):
    tokenizer, model = (
        hf.AutoTokenizer.from_pretrained(BERT),
        hf.BertForMaskedLM.from_pretrained(BERT),
    )
    batch = tokenizer(
        ["Paris is the [MASK] of France.", "Hello."], padding=True, return_tensors="pt"
    )
    want = model(**batch).logits
    got = model.to(dev)(**batch.to(dev)).logits
    assert tokenizer.decode(got[0, 4].argmax()) == "capital"
    torch.testing.assert_close(got.cpu(), want, rtol=1e-4, atol=1e-3)


@torch.no_grad()
def test_resnet18_classifies(dev):
    model, image = resnet18(), noise(1, 3, 224, 224)
    assert_like_cpu(dev, lambda device: model.to(device)(image.to(device)), rtol=1e-4, atol=1e-4)
