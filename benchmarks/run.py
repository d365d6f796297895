"""Prints each benchmark beside its limit. Each figure is a ratio of two things timed in one run.

python benchmarks/run.py ops models
python benchmarks/run.py opencl_kernels -k 'matmul|conv forward' --no-tinygrad
"""

import argparse
import importlib
import os
import subprocess
import sys

from timing import Choice

DEVICES = dict.fromkeys(("ops", "memory", "models", "python_device", "rules", "startup"), "host")
DEVICES |= dict.fromkeys(("opencl", "opencl_kernels", "opencl_linalg", "opencl_models"), "ocl")
DEVICES |= {"compiling": "host", "against_jax": "pjrt"}
DEVICES |= {"collectives": "host", "collectives_on_sim": "sim", "redirect": "host"}
WITH_CHOICE = ("opencl_kernels", "opencl_linalg", "opencl_models")


def run(group: str, choice: Choice) -> None:
    os.environ["GRAFT_DEVICE"] = DEVICES[group]
    if DEVICES[group] == "ocl":
        os.environ["GRAFT_FALLBACK"] = "error"
    if choice.is_processor_time:
        os.environ |= {"OMP_NUM_THREADS": "1", "POCL_MAX_PTHREAD_COUNT": "1"}
    import torch

    heading = f"{group}: PyTorch {torch.__version__}, {torch.get_num_threads()} threads"
    if policy := os.environ.get("OMP_WAIT_POLICY"):  # It changes the baseline's times.
        heading += f", OMP_WAIT_POLICY={policy}"
    print(heading + ", processor time" * choice.is_processor_time)
    figure = None
    for figure in importlib.import_module(group).figures(*[choice] * (group in WITH_CHOICE)):
        print(figure, flush=True)
    if figure is None:
        print(f"no row matches {choice.pattern!r}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("groups", nargs="*", help=f"of {', '.join(DEVICES)}; by default all")
    parser.add_argument("-k", default="", metavar="REGEX", help="only the rows that match")
    parser.add_argument("--no-tinygrad", action="store_true", help="leave tinygrad out")
    parser.add_argument(
        "--processor-time", action="store_true", help="on one thread, for a busy machine"
    )
    options = parser.parse_args()
    flags = [f"-k{options.k}"] * bool(options.k) + ["--no-tinygrad"] * options.no_tinygrad
    flags += ["--processor-time"] * options.processor_time
    groups = options.groups or [*(WITH_CHOICE if flags else DEVICES)]
    if unknown := set(groups) - set(DEVICES):
        parser.error(f"no benchmark {', '.join(unknown)}; choose from {', '.join(DEVICES)}")
    if flags and set(groups) - set(WITH_CHOICE):
        parser.error(f"options apply only to {', '.join(WITH_CHOICE)}")
    if len(groups) == 1:
        return run(groups[0], Choice(options.k, not options.no_tinygrad, options.processor_time))
    for group in groups:  # PyTorch holds one device a process.
        subprocess.run([sys.executable, __file__, group, *flags], check=True)


if __name__ == "__main__":
    main()
