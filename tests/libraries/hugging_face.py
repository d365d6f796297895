"""Tiny models and training runs, which name neither Graft nor a device."""

import accelerate
import peft  # noqa: F401
import sentence_transformers  # noqa: F401
import torch
import transformers
from forks import free_port

DEVICE = torch.accelerator.current_accelerator().type
TOKENS = torch.randint(50, (16, 6), generator=torch.Generator().manual_seed(3))
STEPS = 4
BATCH = 4  # Of all ranks together.


def llama(dropout=0.0, layers=2):
    torch.manual_seed(1)
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=50, num_hidden_layers=layers, attention_dropout=dropout, **sizes
    )
    return transformers.LlamaForCausalLM(config)


def outputs_of(layer):
    """A set that collects the device and dtype of each output."""
    seen = set()
    layer.register_forward_hook(lambda _, args, y: seen.add((str(y.device), y.dtype)))
    return seen


def trainer(model, folder="run", ranks=1, **options):
    settings = {"max_steps": STEPS, "per_device_train_batch_size": BATCH // ranks, "save_steps": 2}
    settings |= {"learning_rate": 0.01, "adam_epsilon": 1e-3, "logging_steps": 1}
    settings |= {"report_to": [], "disable_tqdm": True}
    arguments = transformers.TrainingArguments(folder, **settings | options)
    rows = [{"input_ids": row, "labels": row} for row in TOKENS]
    return transformers.Trainer(model, arguments, train_dataset=rows, eval_dataset=rows)


def trainer_losses(run, checkpoint=None):
    run.train(checkpoint)
    return [entry["loss"] for entry in run.state.log_history if "loss" in entry]


def accelerate_losses(accelerator, model, resume=False):
    """Saves its state halfway, or resumes from there."""
    optimizer = torch.optim.AdamW(model.parameters(), 0.01, eps=1e-3)
    loader = torch.utils.data.DataLoader(TOKENS, BATCH // accelerator.num_processes)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    losses = []
    for step, batch in enumerate(loader):
        if step == STEPS // 2:
            (accelerator.load_state if resume else accelerator.save_state)("halfway")
        if step >= STEPS // 2 or not resume:
            loss = model(batch, labels=batch).loss
            accelerator.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
            losses.append(accelerator.reduce(loss.detach(), "mean").item())
    return losses


def weights_of(model):
    whole = (p.full_tensor() if hasattr(p, "full_tensor") else p for p in model.parameters())
    return [parameter.detach().cpu() for parameter in whole]


def in_ranks(function, count=2):
    accelerate.notebook_launcher(function, num_processes=count, use_port=str(free_port()))


# Transformers imports these at their first use, which would be once in each test.
for name in ("Trainer", "LlamaForCausalLM", "BertModel", "pipeline"):
    getattr(transformers, name)
