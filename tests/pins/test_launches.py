"""How many kernels a training step of each small model launches."""

import torch
from models import BUILDERS

SETTINGS = {"cpu.float32": (0, False), "gpu.float32": (1, False), "gpu.bfloat16": (1, True)}


def count_step(build, module, device, autocasts):
    """The second, since the first makes the optimizer's state."""
    model, batch = build()
    model.to(device).train()
    batch = {key: value.to(device) for key, value in batch.items()}
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(2):
        module.reset_route_counts()
        before = module.program_stats()["launched"]
        with torch.autocast(device.type, torch.bfloat16, enabled=autocasts):
            loss = model(**batch)["loss"]
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    ops = sorted(item for counts in module.route_counts().values() for item in counts.items())
    return [str(module.program_stats()["launched"] - before)], ops


def test_each_model_keeps_its_launches(dev, module, assert_pinned):
    with module.fallback_policy("error"):
        rows = {
            f"{build.__name__}.{name}": count_step(build, module, torch.device(dev, index), casts)
            for build in BUILDERS
            for name, (index, casts) in SETTINGS.items()
        }
    assert_pinned("launches.txt", rows, ["torch", "transformers"])
