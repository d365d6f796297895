"""Prints each benchmark beside its limit. Times are ratios of `host`, or `npy`, to the CPU.

Arguments choose groups, as in `python benchmarks/run.py ops models`.
"""

import importlib
import os
import sys

GROUPS = ("ops", "memory", "models", "python_device", "rules", "startup")


def main() -> None:
    if unknown := set(sys.argv[1:]) - set(GROUPS):
        raise SystemExit(f"no benchmark {', '.join(unknown)}; choose from {', '.join(GROUPS)}")
    os.environ["GRAFT_DEVICE"] = "host"
    import torch

    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads")
    for group in sys.argv[1:] or GROUPS:
        for figure in importlib.import_module(group).figures():
            print(figure, flush=True)


if __name__ == "__main__":
    main()
