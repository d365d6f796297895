"""Trainer and Accelerate, in one process and in two."""

import json
import multiprocessing
import os
from pathlib import Path

import accelerate
import pytest
import torch
import transformers
from forks import FOLDER, VARIABLES, free_port, in_a_fork
from hugging_face import (
    DEVICE,
    accelerate_losses,
    in_ranks,
    llama,
    outputs_of,
    trainer,
    trainer_losses,
    weights_of,
)
from support import run
from torch_graft import GraftError

EXACT = {"rtol": 0, "atol": 0}


def on_the_cpu(tool):
    """The losses of one process on the whole batch. This process can still fork ranks after it."""

    def train():
        if tool == "trainer":
            losses = trainer_losses(trainer(llama(), "cpu", use_cpu=True))
        else:
            losses = accelerate_losses(accelerate.Accelerator(cpu=True), llama())
        Path("losses.json").write_text(json.dumps(losses))

    process = multiprocessing.get_context("fork").Process(target=train)
    process.start()
    process.join()
    return pytest.approx(json.loads(Path("losses.json").read_text()), rel=1e-4)


@pytest.mark.parametrize(
    ("options", "dtype"), [({}, "float32"), ({"bf16": True}, "bfloat16"), ({"fp16": True}, "half")]
)
@in_a_fork
def test_trainer_trains_on_the_device(options, dtype):
    want = on_the_cpu("trainer")
    seen = outputs_of((model := llama()).lm_head)
    losses = trainer_losses(training := trainer(model, **options))
    assert seen == {(f"{DEVICE}:0", getattr(torch, dtype))}, seen
    assert losses == (pytest.approx(want.expected, rel=0.01) if options else want), losses
    assert training.evaluate()["eval_loss"] < losses[0]
    assert (training.accelerator.scaler is not None) == ("fp16" in options)


@pytest.mark.parametrize(
    ("options", "variables", "device"),
    [
        ({"use_cpu": True}, {}, "cpu"),
        ({}, {"ACCELERATE_USE_CPU": "true"}, "cpu"),
        ({}, {"ACCELERATE_TORCH_DEVICE": "cpu"}, "cpu"),
        ({}, {"ACCELERATE_TORCH_DEVICE": f"{DEVICE}:1"}, f"{DEVICE}:1"),
    ],
)
@in_a_fork
def test_trainer_goes_where_it_is_told(options, variables, device):
    os.environ.update(variables)
    seen = outputs_of((model := llama()).lm_head)
    trainer(model, max_steps=1, **options).train()
    assert seen == {(device, torch.float32)}, seen


@in_a_fork
def test_accelerate_stays_on_the_cpu_when_told():
    seen = outputs_of((model := llama()).lm_head)
    accelerate_losses(accelerate.Accelerator(cpu=True), model)
    assert seen == {("cpu", torch.float32)}, seen


def check_trainer_resumes(**options):
    (whole := trainer(llama(0.5), "whole", **options)).train()
    (rest := trainer(llama(0.5), "rest", **options)).train("whole/checkpoint-2")
    assert rest.model.device.type == DEVICE
    torch.testing.assert_close(weights_of(rest.model), weights_of(whole.model), **EXACT)


def check_accelerate_resumes(make_accelerator):
    accelerate_losses(make_accelerator(), whole := llama(0.5))
    accelerate_losses(make_accelerator(), rest := llama(0.5), resume=True)
    assert rest.device.type == DEVICE
    torch.testing.assert_close(weights_of(rest), weights_of(whole), **EXACT)


@in_a_fork
def test_one_process_resumes_to_the_same_weights():
    check_accelerate_resumes(accelerate.Accelerator)
    check_trainer_resumes()


@pytest.mark.parametrize(
    "options", [{}, {"fsdp": True}, {"fsdp": True, "fsdp_config": {"version": 1}}], ids=str
)
@in_a_fork
def test_trainer_in_two_ranks(options):
    want = on_the_cpu("trainer")

    def rank():
        training = trainer(llama(), ranks=2, **options)
        assert (losses := trainer_losses(training)) == want, (losses, want)
        assert training.is_fsdp_enabled == bool(options) and training.args.world_size == 2
        assert str(training.model.device) == f"{DEVICE}:{os.environ['LOCAL_RANK']}"
        check_trainer_resumes(ranks=2, **options)

    in_ranks(rank)


@pytest.mark.parametrize("is_sharded", [False, True])
@in_a_fork
def test_accelerate_in_two_ranks(is_sharded):
    want = on_the_cpu("accelerate")

    def make_accelerator():
        plugin = accelerate.FullyShardedDataParallelPlugin(fsdp_version=2) if is_sharded else None
        return accelerate.Accelerator(fsdp_plugin=plugin)

    def rank():
        assert (losses := accelerate_losses(make_accelerator(), model := llama())) == want, losses
        assert hasattr(model.lm_head.weight, "placements") == is_sharded
        assert str(model.device) == f"{DEVICE}:{os.environ['LOCAL_RANK']}"
        check_accelerate_resumes(make_accelerator)

    in_ranks(rank)


@pytest.mark.parametrize(
    ("options", "dtype"),
    [
        ({"bf16": True}, "bfloat16"),
        ({"fp16": True, "fsdp": True}, "half"),
    ],
    ids=str,
)
@in_a_fork
def test_mixed_precision_in_two_ranks(options, dtype):
    want = pytest.approx(on_the_cpu("trainer").expected, rel=0.01)

    def rank():
        seen = outputs_of((model := llama()).lm_head)
        assert (losses := trainer_losses(trainer(model, ranks=2, **options))) == want, losses
        assert seen == {(f"{DEVICE}:{os.environ['LOCAL_RANK']}", getattr(torch, dtype))}, seen

    in_ranks(rank)


@pytest.mark.parametrize(
    ("ranks", "use_cpu", "variables"),
    [(4, False, {}), (2, True, {}), (2, False, {"ACCELERATE_TORCH_DEVICE": DEVICE})],
    ids=["more ranks than devices", "on the CPU", "a name with no index"],
)
@in_a_fork
def test_where_ranks_go(ranks, use_cpu, variables):
    want = on_the_cpu("trainer")
    os.environ.update(variables)

    def rank():
        training = trainer(llama(), ranks=ranks, use_cpu=use_cpu)
        assert (losses := trainer_losses(training)) == want, losses
        place = "cpu" if use_cpu else f"{DEVICE}:{training.args.process_index % 2}"
        assert str(training.model.device) == place and training.args.world_size == ranks

    in_ranks(rank, ranks)


@in_a_fork
def test_a_rank_that_would_train_alone_raises():
    os.environ.update(WORLD_SIZE="2", RANK="1")
    for start in (accelerate.Accelerator, lambda: transformers.TrainingArguments("run")):
        with pytest.raises(GraftError, match="each process would train alone; set LOCAL_RANK"):
            start()


def accelerate_launch(*arguments, **variables):
    launcher = ["-m", "accelerate.commands.accelerate_cli", "launch"]
    port = ["--main_process_ip", "127.0.0.1", "--main_process_port", free_port()]
    return run(*launcher, *port, *arguments, FOLDER / "sharing.py", **VARIABLES, **variables)


def torchrun(**variables):
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    return run(*launcher, "--nproc-per-node=2", FOLDER / "sharing.py", **VARIABLES, **variables)


@pytest.mark.parametrize("launch", [accelerate_launch, torchrun])
def test_launchers_share_out_the_batches(launch, tmp_path):
    done = launch(HF_HOME=tmp_path)
    assert done.returncode == 0, done.stderr
    assert f"{DEVICE}:0 has [0, 1] of [0, 1, 2, 3]" in done.stdout
    assert f"{DEVICE}:1 has [2, 3] of [0, 1, 2, 3]" in done.stdout


def test_a_launch_that_would_start_one_process_raises(tmp_path):
    done = accelerate_launch("--num_processes=2", GRAFT_OPTIONS="devices=1", HF_HOME=tmp_path)
    assert done.returncode and "2 processes were asked for" in done.stderr, done.stderr


@in_a_fork
def test_the_default_configuration_uses_all_devices():
    from accelerate.commands.config.config_args import load_config_from_file

    config = load_config_from_file(str(accelerate.utils.write_basic_config("no", "config.json")))
    assert (config.num_processes, config.distributed_type) == (2, "MULTI_GPU")
