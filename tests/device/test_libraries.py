"""Other people's code runs on the device. tests/libraries tries it with its defaults."""

import pytest
import torch
import transformers
from compare import assert_same
from models import TOKENS, gpt2
from support import ROOT, python, run


def watch(model):
    devices = set()
    model.transformer.wte.register_forward_hook(lambda _, args, y: devices.add(y.device.type))
    return devices


@pytest.mark.on("sim", "host")
def test_pipeline_generates_the_cpus_text(dev):
    def generate(device):
        pipeline = transformers.pipeline("text-generation", "distilbert/distilgpt2", device=device)
        devices = watch(pipeline.model)
        text = pipeline("A graft is", max_new_tokens=5, do_sample=False)[0]["generated_text"]
        assert devices == {device}
        return text

    assert generate(dev) == generate("cpu")


@pytest.mark.on("host")
@pytest.mark.parametrize("first_import", ["torch", "transformers.modeling_utils"])
def test_pretrained_model_loads_onto_the_device_and_trains(dev, first_import):
    python(
        f"""
        import {first_import}
        import torch, transformers
        load = transformers.AutoModelForCausalLM.from_pretrained
        model = load("distilbert/distilgpt2", device_map="{dev}").train()
        tokens = torch.arange(8, device="{dev}")[None]
        model(tokens, labels=tokens).loss.backward()
        assert model.lm_head.weight is model.transformer.wte.weight
        assert model.lm_head.weight.grad.device.type == "{dev}"
        """,
        USE_HUB_KERNELS=None,
    )


@pytest.mark.on("minimal")
def test_the_demo(dev):
    done = run(ROOT / "examples/finetune.py")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "minimal:0: losses" in done.stdout and "aten::addmm" in done.stdout
    assert done.stdout.endswith("The tokens and the losses on minimal agree with the CPU's.\n")


def test_trainer_trains_and_resumes(dev, tmp_path, monkeypatch):
    from accelerate.state import AcceleratorState

    def train(device, folder, resume=None):
        AcceleratorState._reset_state(reset_partial_state=True)
        monkeypatch.setenv("ACCELERATE_TORCH_DEVICE", device)
        torch.manual_seed(0)
        model, _ = gpt2()
        devices = watch(model)
        settings = {"max_steps": 4, "save_steps": 2, "learning_rate": 0.01, "adam_epsilon": 1e-3}
        settings |= {"per_device_train_batch_size": 2, "disable_tqdm": True, "report_to": []}
        arguments = transformers.TrainingArguments(str(tmp_path / folder), **settings)
        rows = [{"input_ids": row, "labels": row} for row in TOKENS]
        transformers.Trainer(model, arguments, train_dataset=rows).train(resume)
        assert devices == {device}
        return list(model.parameters())

    want = train("cpu", "cpu")
    for got in (train(dev, "whole"), train(dev, "rest", str(tmp_path / "whole/checkpoint-2"))):
        for ours, theirs in zip(got, want, strict=True):
            assert_same(ours, theirs, rtol=1e-4, atol=1e-5)


@pytest.mark.on("sim", "minimal")  # The templates know a device by its name alone.
def test_pytorchs_test_templates_run_on_the_device(dev):
    python(
        f"""
        import torch, unittest
        from torch.testing._internal.common_device_type import instantiate_device_type_tests
        from torch.testing._internal.common_utils import TestCase
        places = []
        for _ in range(2):
            class TestPlace(TestCase):
                def test_place(self, device):
                    places.append(torch.ones(1, device=device).device.type)
            scope = {{"TestPlace": TestPlace}}
            instantiate_device_type_tests(TestPlace, scope, only_for=["{dev}"])
            for case in scope.values():
                unittest.defaultTestLoader.loadTestsFromTestCase(case).debug()
        assert places == ["{dev}"] * 2, places
        """
    )
