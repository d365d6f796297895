"""A model for Lightning's Trainer, in either package. As a script, it trains with the defaults."""

import importlib
import json
import sys
from pathlib import Path

import torch
from torch.utils.data import DataLoader

QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
ROWS = torch.randn(8, 4, generator=torch.Generator().manual_seed(0))


def network():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 4))


def model(package):
    class Model(importlib.import_module(package).LightningModule):
        def __init__(self):
            super().__init__()
            self.layers, self.steps = network(), []

        def training_step(self, batch):
            output = self.layers(batch)
            loss = (output - batch).square().mean()
            mean = self.trainer.strategy.reduce(loss.detach().clone()).item()
            self.steps.append({"device": str(output.device), "dtype": str(output.dtype)})
            self.steps[-1] |= {"loss": mean, "rows": len(batch)}
            return loss

        def on_train_end(self):
            Path(f"steps{self.global_rank}.json").write_text(json.dumps(self.steps))

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.9)

    return Model()


def fit(package, checkpoint=None, **options):
    """Each epoch is one step on all the rows, of which each rank has its share."""
    library = importlib.import_module(package)
    saver = library.callbacks.ModelCheckpoint("saved", "{epoch}", save_top_k=-1)
    trainer = library.Trainer(**QUIET, **{"max_epochs": 4, "callbacks": saver, **options})
    trainer.fit(trained := model(package), DataLoader(ROWS, len(ROWS)), ckpt_path=checkpoint)
    return trainer, trained


def steps_of(rank, key, folder=Path()):
    return [step[key] for step in json.loads((folder / f"steps{rank}.json").read_text())]


def losses_by_hand():
    layers = network()
    optimizer = torch.optim.SGD(layers.parameters(), lr=0.1, momentum=0.9)

    def step():
        optimizer.zero_grad()
        loss = (layers(ROWS) - ROWS).square().mean()
        loss.backward()
        return loss.item()

    return [optimizer.step(step) for _ in range(4)]


if __name__ == "__main__":
    fit(sys.argv[1], **json.loads(sys.argv[2]))
