"""Lightning's Trainer and Fabric, under both of their names."""

import importlib
import os
import pickle
from pathlib import Path

import lit
import pytest
import torch
from forks import FOLDER, VARIABLES, free_port, in_a_fork
from starting import forked
from support import run
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.utils.data import DataLoader

PRELOAD = ("lightning", "pytorch_lightning", "torchvision")

trainers = pytest.mark.parametrize("package", ["lightning.pytorch", "pytorch_lightning"])
fabrics = pytest.mark.parametrize("package", ["lightning.fabric", "lightning_fabric"])
PRECISIONS = {"32-true": "float32", "bf16-mixed": "bfloat16", "16-mixed": "float16"}


def use_loopback():
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(free_port()))


def assert_as_one_process(folder=Path()):
    for rank in (0, 1):
        assert lit.steps_of(rank, "device", folder) == [f"sim:{rank}"] * 4
        assert lit.steps_of(rank, "rows", folder) == [4] * 4
        assert lit.steps_of(rank, "loss", folder) == pytest.approx(lit.losses_by_hand(), rel=1e-5)


@trainers
@in_a_fork
def test_the_trainer_finds_the_device_at_each_precision(package):
    for precision, dtype in PRECISIONS.items():
        trainer, model = lit.fit(package, devices=1, precision=precision)
        assert {(s["device"], s["dtype"]) for s in model.steps} == {("sim:0", f"torch.{dtype}")}
        assert lit.steps_of(0, "loss") == pytest.approx(lit.losses_by_hand(), rel=0.02)
    assert trainer.precision_plugin.scaler.get_scale() > 1
    loaded = type(model).load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    torch.testing.assert_close(loaded.cpu().state_dict(), model.state_dict())


@trainers
@in_a_fork
def test_the_trainer_goes_where_it_is_told(package):
    library = importlib.import_module(package)
    for options, device in (
        ({"accelerator": "cpu", "precision": "bf16-mixed"}, "cpu"),
        ({"strategy": library.strategies.SingleDeviceStrategy("cpu")}, "cpu"),
        ({"accelerator": "sim", "devices": [1]}, "sim:1"),
        ({"accelerator": "gpu", "devices": "1,"}, "sim:1"),
    ):
        lit.fit(package, max_epochs=1, **options)
        assert lit.steps_of(0, "device") == [device]
        assert (lit.steps_of(0, "dtype") == ["torch.bfloat16"]) == ("precision" in options)
    for devices in (3, [2], [0, 0], "two", 1.5):
        with pytest.raises(Exception, match="does not suit sim, which has 2"):
            library.Trainer(devices=devices)
    accelerator = library.Trainer(devices=-1, **lit.QUIET).accelerator
    assert type(pickle.loads(pickle.dumps(accelerator))) is type(accelerator)


@trainers
@in_a_fork
def test_the_sanity_check_leaves_the_generator_as_it_was(package):
    def first_draw(sanity_steps):
        model, draws = lit.model(package), []
        type(model).validation_step = lambda self, batch: torch.rand_like(batch)
        type(model).on_train_start = lambda self: draws.append(torch.rand(2, device="sim").tolist())
        options = {"devices": 1, "max_epochs": 1, "num_sanity_val_steps": sanity_steps}
        trainer = importlib.import_module(package).Trainer(**lit.QUIET, **options)
        trainer.fit(model, DataLoader(lit.ROWS, 8), DataLoader(lit.ROWS, 8))
        return draws[0]

    assert first_draw(sanity_steps=2) == first_draw(sanity_steps=0)


@trainers
@in_a_fork
def test_two_ranks_match_one_process_and_resume(package):
    def hook(state, bucket):
        Path("hooked").touch()
        return allreduce_hook(state, bucket)

    def train(checkpoint=None):
        use_loopback()
        strategies = importlib.import_module(package).strategies
        strategy = strategies.DDPStrategy(start_method="fork", ddp_comm_hook=hook)
        return lit.fit(package, checkpoint, strategy=strategy)[1].state_dict()

    whole = train()
    resumed_steps = lit.steps_of(0, "loss")[2:]
    for rank in (0, 1):
        Path(f"steps{rank}.json").rename(Path("saved", f"steps{rank}.json"))
    torch.testing.assert_close(train("saved/epoch=1.ckpt"), whole, rtol=0, atol=0)
    assert lit.steps_of(0, "loss") == resumed_steps and Path("hooked").exists()
    assert_as_one_process(Path("saved"))


@pytest.mark.parametrize(
    "options", ["{}", '{"strategy": "fsdp", "precision": "16-mixed"}'], ids=["defaults", "fsdp"]
)
def test_a_script_uses_every_device(options, tmp_path):
    variables = {**VARIABLES, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    done = run(FOLDER / "lit.py", "lightning.pytorch", options, cwd=tmp_path, **variables)
    assert done.returncode == 0 and "graft:" not in done.stderr, done.stderr
    assert "sim available: True, used: True" in done.stderr
    if options == "{}":
        assert_as_one_process(tmp_path)
    else:
        assert lit.steps_of(1, "dtype", tmp_path) == ["torch.float16"] * 4
        assert lit.steps_of(1, "loss", tmp_path) == pytest.approx(lit.losses_by_hand(), rel=0.02)


def fabric_losses(fabric):
    layers = lit.network()
    optimizer = torch.optim.SGD(layers.parameters(), lr=0.1, momentum=0.9)
    dtypes, losses = set(), []
    layers[0].register_forward_hook(lambda _, __, output: dtypes.add(output.dtype))
    layers, optimizer = fabric.setup(layers, optimizer)
    (batch,) = fabric.setup_dataloaders(DataLoader(lit.ROWS, 8))
    for _ in range(4):
        optimizer.zero_grad()
        fabric.backward(loss := (layers(batch) - batch).square().mean())
        optimizer.step()
        losses.append(fabric.all_reduce(loss.detach()).item())
    return str(batch.device), len(batch), dtypes, losses


@fabrics
@in_a_fork
def test_fabric_on_two_devices_and_on_one(package):
    library = importlib.import_module(package)
    use_loopback()
    *place, _, losses = library.Fabric(strategy="ddp_fork").launch(fabric_losses)
    assert place == ["sim:0", 4] and losses == pytest.approx(lit.losses_by_hand(), rel=1e-5)
    for precision, dtype in PRECISIONS.items():
        *facts, losses = fabric_losses(library.Fabric(devices=1, precision=precision))
        assert facts == ["sim:0", 8, {getattr(torch, dtype)}]
        assert losses == pytest.approx(lit.losses_by_hand(), rel=0.02)
    assert fabric_losses(library.Fabric(accelerator="cpu"))[0] == "cpu"


@in_a_fork
def test_rank_zero_goes_first():
    """As for `prepare_data`, the others wait in a group of Gloo, beside the device's."""

    def prepare(fabric):
        with fabric.rank_zero_first(), Path("order").open("a") as order:
            order.write(str(fabric.global_rank))

    use_loopback()
    importlib.import_module("lightning").Fabric(strategy="ddp_fork").launch(prepare)
    assert Path("order").read_text() == "01"


def test_without_the_wrapped_names_both_libraries_work_on_the_cpu(tmp_path):
    before = """
        import warnings; warnings.resetwarnings()
        import lightning, torchvision
        from torch_graft._integrations import torchvision as integration
        del lightning.pytorch.strategies.DDPStrategy._register_ddp_hooks
        integration.OPS += ("renamed",)
        """
    source = """
        import lit
        assert "sim" not in lightning.pytorch.accelerators.AcceleratorRegistry
        assert lightning.Fabric().device.type == "cpu"
        assert lit.fit("lightning.pytorch")[1].steps[0]["device"] == "cpu"
        assert not torch._C._dispatch_has_kernel_for_dispatch_key(
            "torchvision::nms", "AutocastPrivateUse1"
        )
        assert torchvision.ops.nms(torch.tensor([[0.0, 0, 1, 1]]), torch.ones(1), 0.5) == 0
        """
    settings = {"GRAFT_DEVICE": "sim", "PYTHONPATH": FOLDER, "cwd": tmp_path}
    done = forked(source, before, imported="lightning", **settings)
    first, second = [line for line in done.stderr.splitlines() if line.startswith("graft: ")]
    assert "lightning is left as it is" in first and "_register_ddp_hooks is gone" in first
    assert "torchvision is left as it is" in second and "renamed" in second
