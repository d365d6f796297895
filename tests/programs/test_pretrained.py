"""Pretrained models on OpenCL, with no fallback."""

import copy

import pytest
import torch
import transformers as hf
from compare import assert_like_cpu, noise
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn

pytestmark = pytest.mark.on("ocl")

GPT2, BERT = "distilbert/distilgpt2", "google-bert/bert-base-uncased"


@pytest.fixture(scope="module")
def gpt2():
    tokens = hf.AutoTokenizer.from_pretrained(GPT2)("The old gardener said", return_tensors="pt")
    return hf.AutoModelForCausalLM.from_pretrained(GPT2).eval(), tokens.input_ids


def test_distilgpt2_generates_and_soon_compiles_nothing(dev, module, gpt2):
    model, prompt = gpt2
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


def test_distilgpt2_fine_tunes(dev, gpt2):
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


class Residual(nn.Module):
    def __init__(self, given, width):
        super().__init__()
        step = width // given
        self.conv1, self.bn1 = (
            nn.Conv2d(given, width, 3, step, 1, bias=False),
            nn.BatchNorm2d(width),
        )
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width)
        shortcut = nn.Conv2d(given, width, 1, step, bias=False), nn.BatchNorm2d(width)
        self.downsample = nn.Sequential(*shortcut * (step > 1))

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


def resnet18():
    model = nn.Sequential()
    model.conv1, model.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
    model.shrink = nn.Sequential(nn.ReLU(), nn.MaxPool2d(3, 2, 1))
    for number, (given, width) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        model.add_module(
            f"layer{number}", nn.Sequential(Residual(given, width), Residual(width, width))
        )
    model.pool, model.fc = (
        nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        nn.Linear(512, 1000),
    )
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return model.eval()


@torch.no_grad()
def test_resnet18_classifies(dev):
    model, image = resnet18(), noise(1, 3, 224, 224)
    assert_like_cpu(dev, lambda device: model.to(device)(image.to(device)), rtol=1e-4, atol=1e-4)
