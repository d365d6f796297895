"""Compiles Graft's programs for an H100 with NVIDIA's PJRT plugin, and reads the HLO and the PTX.

`make h100` installs the plugin in $H100_SITE and runs this. No GPU is needed, and none runs
anything. Each check of a cure also compiles without that cure, and has to find the fault.
"""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
import shim
from support import run

pytestmark = pytest.mark.skipif("H100_SITE" not in os.environ, reason="`make h100` runs these")

SENSITIVE = ["quotient", "quotients", "masked"]


class Compiled:
    def __init__(self, folder, samples, name=None, **variables):
        site = Path(os.environ["H100_SITE"]).absolute()
        (plugin,) = site.glob("jax_plugins/*/xla_cuda_plugin.so")
        # Under the real one's name, it gets the real one's settings.
        library = shutil.copy(shim.build("h100_pjrt"), folder / (name or plugin.name))
        settings = shim.variables("") | {"PJRT_LIBRARY_PATH": library, "NVIDIA_PJRT": plugin}
        settings |= {"H100_DUMP": folder, "GRAFT_FALLBACK": "error", "XLA_FLAGS": None}
        settings |= {"CUDA_ROOT": site / "nvidia/cu13", "CUDA_VISIBLE_DEVICES": ""}
        done = run(Path(__file__).with_name("samples.py"), *samples, **settings | variables)
        assert done.returncode == 0, done.stderr
        report = json.loads(done.stdout.splitlines()[-1])
        assert not report["refused"], done.stderr
        self.folder, self.programs = folder, report["programs"]

    def dumped(self, sample, pattern):
        folders = [self.folder / str(number) for number in self.programs[sample]]
        files = [path for folder in folders for path in folder.glob(pattern)]
        assert files
        return "\n".join(path.read_text() for path in files)

    def hlo(self, sample):
        return self.dumped(sample, "*gpu_after_optimizations.txt")

    def ptx(self, sample):
        return self.dumped(sample, "*.ptx")


@pytest.fixture(scope="module")
def cured(tmp_path_factory):
    samples = [*SENSITIVE, "linear", "widened_linear", "scaled", "common_ops", "training_step"]
    return Compiled(tmp_path_factory.mktemp("cured"), samples)


@pytest.fixture(scope="module")
def uncured(tmp_path_factory):
    """The library refuses the one cure, and the user's flag takes the place of the other."""
    flags = "--xla_backend_extra_options=-nvptx-prec-divf32=1"
    folder = tmp_path_factory.mktemp("uncured")
    return Compiled(folder, SENSITIVE, REFUSED="xla_disable_hlo_passes", XLA_FLAGS=flags)


def test_the_plugin_is_found_and_starts_as_far_as_it_can_with_no_gpu():
    settings = {"GRAFT_DEVICE": "pjrt", "PJRT_DEVICE": "cuda", "CUDA_VISIBLE_DEVICES": ""}
    source = "import torch; torch.ones(1, device='pjrt')"
    done = run("-c", source, PYTHONPATH=os.environ["H100_SITE"], **settings)
    assert "cannot start pjrt" in done.stderr and "PJRT_Client_Create: " in done.stderr, done.stderr


def test_every_sample_compiles_to_ptx_for_an_h100(cured):
    for sample in cured.programs:
        assert ".target sm_90a" in cured.ptx(sample)
    print(f"{sum(map(len, cured.programs.values()))} programs compiled")


def test_a_bfloat16_linear_runs_on_matrix_units(cured):
    instruction = re.compile(r"mma\S*\.f32\.bf16\.bf16")
    assert instruction.search(cured.ptx("linear"))
    assert "mma" not in cured.ptx("widened_linear")


def test_the_barrier_between_two_divisions_stays(cured, uncured):
    barrier = re.compile(r" divide\(%reduce-precision")
    assert barrier.search(cured.hlo("quotients"))
    assert not barrier.search(uncured.hlo("quotients"))


def test_a_product_with_a_mask_keeps_a_nan(cured, uncured):
    assert " multiply(" in cured.hlo("masked") and " select(" not in cured.hlo("masked")
    assert " multiply(" not in uncured.hlo("masked") and " select(" in uncured.hlo("masked")


def test_no_product_is_fused_with_an_addition(cured):
    """ptxas fuses too, unless the product names its rounding."""
    assert {*re.findall(r"\b(?:mul|fma|mad)\.\S*f32", cured.ptx("scaled"))} == {"mul.rn.f32"}


USERS_FLAGS = "--xla_disable_hlo_passes=users-first\n--xla_disable_hlo_passes='users-2nd,users-3rd'"


def has_users_passes(compiled):
    options = compiled.dumped("quotient", "*.debug_options")
    return all(f'"users-{name}"' in options for name in ("first", "2nd", "3rd"))


def test_the_users_flags_and_grafts_all_count(tmp_path):
    compiled = Compiled(tmp_path, ["quotient"], XLA_FLAGS=f"{USERS_FLAGS} # XLA stops here")
    assert has_users_passes(compiled)
    assert "div.rn.f32" in compiled.ptx("quotient")


def test_a_file_of_flags_counts_with_a_library_of_another_name(tmp_path):
    toolkit = Path(os.environ["H100_SITE"], "nvidia/cu13").absolute()
    (flags := tmp_path / "flags").write_text(f"--xla_gpu_cuda_data_dir={toolkit}\n{USERS_FLAGS}\n")
    assert has_users_passes(Compiled(tmp_path, ["quotient"], "other.so", XLA_FLAGS=flags))


def test_float32_division_is_correctly_rounded(cured, uncured):
    def divisions(ptx):
        return {*re.findall(r"\bdiv\.\S*f32", ptx)}

    assert divisions(cured.ptx("quotient")) == {"div.rn.f32"}
    assert divisions(cured.ptx("training_step")) == {"div.rn.f32"}
    assert divisions(uncured.ptx("quotient")) == {"div.full.f32"}
