"""Prints each benchmark beside its limit. Each figure is a ratio of two things timed in one run.

Arguments choose groups, as in `python benchmarks/run.py ops models`.
"""

import importlib
import os
import subprocess
import sys

DEVICES = dict.fromkeys(("ops", "memory", "models", "python_device", "rules", "startup"), "host")
DEVICES |= {"opencl": "ocl", "opencl_models": "ocl", "compiling": "host", "against_jax": "pjrt"}
DEVICES |= {"collectives": "host", "collectives_on_sim": "sim", "redirect": "host"}


def main() -> None:
    groups = sys.argv[1:] or [*DEVICES]
    if unknown := set(groups) - set(DEVICES):
        raise SystemExit(f"no benchmark {', '.join(unknown)}; choose from {', '.join(DEVICES)}")
    if len(groups) > 1:  # PyTorch holds one device a process.
        for group in groups:
            subprocess.run([sys.executable, __file__, group], check=True)
        return
    os.environ["GRAFT_DEVICE"] = DEVICES[groups[0]]
    import torch

    print(f"{groups[0]}: PyTorch {torch.__version__}, {torch.get_num_threads()} threads")
    for figure in importlib.import_module(groups[0]).figures():
        print(figure, flush=True)


if __name__ == "__main__":
    main()
