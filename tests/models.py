"""Small models with random weights, and their training on a device beside the CPU."""

import copy

import torch
import transformers as hf
from compare import assert_like_cpu, noise
from torch import nn

TOKENS = torch.arange(24).view(2, 12) * 7 % 50
PADDING = (torch.arange(12) < torch.tensor([[12], [9]])).long()
TEXT = {"input_ids": TOKENS, "attention_mask": PADDING, "labels": TOKENS}
IMAGES = {"pixel_values": noise(4, 3, 32, 32), "labels": torch.tensor([0, 1, 1, 0])}
BLOCKS = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
BLOCKS |= {"num_attention_heads": 4}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(50, 16), nn.Linear(32, 50)
        self.lstm = nn.LSTM(16, 16, num_layers=2, bidirectional=True, batch_first=True)

    def forward(self, input_ids, attention_mask, labels):
        logits = self.head(self.lstm(self.embed(input_ids))[0])
        return {"loss": nn.functional.cross_entropy(logits.transpose(1, 2), labels)}


def gpt2():
    dropouts = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0)
    config = hf.GPT2Config(vocab_size=50, n_embd=32, n_layer=2, n_head=4, **dropouts)
    return hf.GPT2LMHeadModel(config), TEXT


def bert():
    return hf.BertForMaskedLM(hf.BertConfig(vocab_size=50, **BLOCKS, **NO_DROPOUT)), TEXT


def llama():
    return hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=50, num_key_value_heads=2, **BLOCKS)), TEXT


def resnet():
    config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[2, 1])
    return hf.ResNetForImageClassification(config), IMAGES


def vit():
    config = hf.ViTConfig(image_size=32, patch_size=8, **BLOCKS, **NO_DROPOUT)
    return hf.ViTForImageClassification(config), IMAGES


def lstm():
    return Tagger(), TEXT


BUILDERS = [gpt2, bert, llama, resnet, vit, lstm]
OPTIMIZERS = {
    "SGD": lambda params: torch.optim.SGD(params, lr=0.05, momentum=0.9),
    # With the usual epsilon, Adam turns the rounding noise of a zero gradient into whole steps.
    "AdamW": lambda params: torch.optim.AdamW(params, lr=0.01, eps=1e-3),
}


def assert_trains_like_cpu(dev, build, make_optimizer, compiles=False):
    torch.manual_seed(0)
    template, batch = build()

    def train(device):
        model = copy.deepcopy(template).to(device).train()
        optimizer, losses = make_optimizer(model.parameters()), []
        run = torch.compile(model) if compiles and device != "cpu" else model
        for _ in range(3):
            optimizer.zero_grad()
            losses.append(run(**{key: value.to(device) for key, value in batch.items()})["loss"])
            losses[-1].backward()
            optimizer.step()
        assert losses[2] < losses[0]
        return losses, list(model.parameters()), list(model.buffers())

    assert_like_cpu(dev, train, rtol=1e-4, atol=1e-5)
