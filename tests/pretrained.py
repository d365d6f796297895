"""Pretrained models, on the CPU and in evaluation mode."""

import functools

import transformers as hf
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn

GPT2 = "distilbert/distilgpt2"


@functools.cache
def distilgpt2():
    """With a prompt. Copy it before changing it."""
    tokens = hf.AutoTokenizer.from_pretrained(GPT2)("The old gardener said", return_tensors="pt")
    return hf.AutoModelForCausalLM.from_pretrained(GPT2).eval(), tokens.input_ids


class Residual(nn.Module):
    def __init__(self, given, width, activation):
        super().__init__()
        self.activation = activation()
        step = width // given
        self.conv1, self.bn1 = (
            nn.Conv2d(given, width, 3, step, 1, bias=False),
            nn.BatchNorm2d(width),
        )
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width)
        shortcut = nn.Conv2d(given, width, 1, step, bias=False), nn.BatchNorm2d(width)
        self.downsample = nn.Sequential(*shortcut * (step > 1))

    def forward(self, x):
        inner = self.activation(self.bn1(self.conv1(x)))
        return self.activation(self.bn2(self.conv2(inner)) + self.downsample(x))


def resnet18(activation=nn.ReLU):
    model = nn.Sequential()
    model.conv1, model.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
    model.shrink = nn.Sequential(activation(), nn.MaxPool2d(3, 2, 1))
    for number, (given, width) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        blocks = Residual(given, width, activation), Residual(width, width, activation)
        model.add_module(f"layer{number}", nn.Sequential(*blocks))
    model.pool, model.fc = (
        nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        nn.Linear(512, 1000),
    )
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return model.eval()
