"""A script that knows only CUDA, and whose libraries would use CUDA's kernels if they could."""

import lit
import torch
import torchao  # noqa: F401
import torchvision
import transformers

assert torch.cuda.is_available()

sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
config = transformers.LlamaConfig(vocab_size=32, num_hidden_layers=1, **sizes)
torch.manual_seed(0)
llama, prompt = transformers.LlamaForCausalLM(config), torch.arange(3, 7)[None]
on_cpu = llama.generate(prompt, max_new_tokens=3).tolist()
assert llama.cuda().generate(prompt.cuda(), max_new_tokens=3).tolist() == on_cpu
compiled = torch.compile(llama, backend="eager", fullgraph=True)
torch.testing.assert_close(compiled(prompt.cuda()).logits, llama(prompt.cuda()).logits)

arguments = transformers.TrainingArguments("run", max_steps=2, bf16=True, report_to=[])
rows = [{"input_ids": prompt[0], "labels": prompt[0]}] * 4
assert transformers.Trainer(llama, arguments, train_dataset=rows).train().training_loss > 0
print("llama", llama.device)

for accelerator, precision in (("auto", "bf16-mixed"), ("cuda", "16-mixed")):
    trainer, model = lit.fit(
        "lightning.pytorch", accelerator=accelerator, devices=1, precision=precision
    )
    print("lightning", model.steps[0]["device"], model.steps[0]["dtype"])

with torch.autocast("cuda"):
    image, boxes = torch.ones(1, 1, 8, 8).cuda().half(), torch.tensor([[0.0, 0, 0, 4, 4]]).cuda()
    print("torchvision", torchvision.ops.roi_align(image, boxes, 1).item())
