"""Models train and generate like the CPU, with no 64-bit type and no fallback."""

import copy

import pytest
import torch
import transformers as hf
from compare import noise
from models import OPTIMIZERS, TEXT, TOKENS, assert_trains_like_cpu, gpt2


@pytest.fixture
def same_dropout(dev, module, monkeypatch):
    """The CPU gets the masks that the device drew, in their order."""
    dropout, masks = torch.nn.functional.dropout, []

    def replayed(x, p=0.5, training=True, inplace=False):
        if x.device.type == "cpu":
            return x * masks.pop(0)
        state = module.get_rng_state()
        masks.append(dropout(torch.ones_like(x), p).cpu())
        assert 0 < (masks[-1] == 0).float().mean() < 2 * p
        module.set_rng_state(state)
        return dropout(x, p)

    monkeypatch.setattr(torch.nn.functional, "dropout", replayed)
    yield
    assert not masks


def gpt2_with_dropout():
    config = hf.GPT2Config(vocab_size=50, n_embd=32, n_layer=2, n_head=4)
    config._attn_implementation = "eager"  # Whose dropout is a call of its own.
    return hf.GPT2LMHeadModel(config), TEXT


def resnet18():
    """Its layers, with an eighth of the channels."""
    sizes = {"embedding_size": 8, "hidden_sizes": [8, 16, 32, 64], "depths": [2] * 4}
    model = hf.ResNetForImageClassification(hf.ResNetConfig(layer_type="basic", **sizes))
    return model, {"pixel_values": noise(4, 3, 64, 64), "labels": torch.tensor([0, 1, 1, 0])}


def gentle_sgd(parameters):
    return torch.optim.SGD(parameters, lr=0.002, momentum=0.9)


@pytest.mark.sweep
@pytest.mark.usefixtures("same_dropout")
def test_gpt2_trains(dev):
    assert_trains_like_cpu(dev, gpt2_with_dropout, OPTIMIZERS["SGD"])


@pytest.mark.sweep
def test_gpt2_trains_compiled(dev):
    assert_trains_like_cpu(dev, gpt2, OPTIMIZERS["AdamW"], compiles=True)


@pytest.mark.sweep
@pytest.mark.parametrize("compiles", [False, True], ids=["eager", "compiled"])
def test_resnet18_trains(dev, compiles):
    assert_trains_like_cpu(dev, resnet18, gentle_sgd, compiles)


@pytest.mark.sweep_unless_on("pjrt")
def test_gpt2_generates(dev):
    torch.manual_seed(0)
    config = hf.GPT2Config(vocab_size=50, n_embd=32, n_layer=2, n_head=4, initializer_range=0.5)
    model = hf.GPT2LMHeadModel(config).eval()

    def generate(device):
        prompt = TOKENS[:, :5].to(device)
        settings = {"max_new_tokens": 4, "pad_token_id": 0, "eos_token_id": 49}
        moved = copy.deepcopy(model).to(device)
        return moved.generate(prompt, attention_mask=torch.ones_like(prompt), **settings).tolist()

    expected = generate("cpu")
    assert len({*expected[0][5:], *expected[1][5:]}) > 2
    assert generate(dev) == expected
