"""Libraries under `graft run`, where they take the device for CUDA."""

from forks import FOLDER, VARIABLES
from support import run


def test_llama_with_torchao_lightning_and_torchvision(tmp_path):
    command = ("-m", "torch_graft", "run", "--device=sim", FOLDER / "cuda_script.py")
    done = run(*command, cwd=tmp_path, **VARIABLES)
    assert done.returncode == 0 and "graft:" not in done.stderr, done.stderr
    assert done.stdout.splitlines()[-4:] == [
        "llama sim:0",
        "lightning sim:0 torch.bfloat16",
        "lightning sim:0 torch.float16",
        "torchvision 1.0",
    ]
