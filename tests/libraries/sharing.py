"""A script for the launchers. Each rank prints its share of a batch."""

import accelerate
import torch

accelerator = accelerate.Accelerator()
(batch,) = accelerator.prepare(torch.utils.data.DataLoader(range(4), 2))
print(f"{batch.device} has {batch.tolist()} of {accelerator.gather(batch).tolist()}")
accelerator.end_training()
