"""Where vendors' packages keep their PJRT libraries, and the settings that their Python would make.

That Python imports JAX, so Graft cannot run it. A setting that the user has made always stays.
"""

import importlib.util
import os
from collections.abc import Callable
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from torch_graft import _settings
from torch_graft._errors import GraftError

SYSFS = Path("/sys")

TPU_VARIABLE = "TPU_LIBRARY_PATH"
GOOGLE_PCI_ID = "0x1ae0"
# Google's other PCI devices are a virtual machine's network card and disks.
TPU_PCI_IDS = ("0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076")
TPU_FIRST_PORT = 8476

TT_CHIPS_VARIABLE = "TT_VISIBLE_DEVICES"

Options = dict[str, bool | int | float | str | list[int]]


class Rank(NamedTuple):
    """One of several processes on this machine, each of which gets one chip."""

    number: int
    total: int


def folders_of(module: str) -> list[Path]:
    """Those of a package, which is not imported."""
    top, *inner = module.split(".")
    spec = importlib.util.find_spec(top)
    folders = [Path(folder, *inner) for folder in (spec and spec.submodule_search_locations) or ()]
    return [folder for folder in folders if folder.is_dir()]


def _find_in(package: str, name: str) -> Path | None:
    paths = (folder / name for folder in folders_of(package))
    return next((path for path in paths if path.exists()), None)


def library_outside(module: str) -> tuple[str, Path] | None:
    """The name and library of a plugin of JAX whose library is in another package than `module`."""
    if module == "jax_plugin_tt":
        name, path = "tt", _find_in("pjrt_plugin_tt", "pjrt_plugin_tt.so")
    elif module.startswith("jax_plugins.iree_"):
        name = module.removeprefix("jax_plugins.")
        path = _find_in(f"iree._pjrt_libs.{name.removeprefix('iree_')}", f"pjrt_plugin_{name}.so")
    else:
        return None
    return (name, path) if path else None


def tpu_library() -> tuple[str, Path] | None:
    """Where it was found, and the library. libtpu has no entry point."""
    if given := _settings.text(TPU_VARIABLE):
        return TPU_VARIABLE, Path(given).expanduser().absolute()
    path = _find_in("libtpu", "libtpu.so")
    return ("libtpu", path) if path else None


def _file_name(library: Path) -> str:
    tpu = tpu_library()
    return "libtpu.so" if tpu and tpu[1] == library else library.name


def prepare(library: Path, rank: Rank | None) -> Options:
    """Sets the variables that the library needs, and returns the options of its client."""
    name = _file_name(library)
    for pattern, preparation in _PREPARATIONS.items():
        if fnmatch(name, pattern):
            return preparation(library, rank)
    return {}


def chip_count(library: Path, device_count: int) -> int:
    """How many ranks can have a chip. Some TPUs, and Tenstorrent's n300, are two devices each."""
    chips = {
        "libtpu.so": lambda: len(_items(_tpu_chips_variable())) or _count_tpus(),
        "pjrt_plugin_tt.so": lambda: len(_items(TT_CHIPS_VARIABLE) or _tenstorrent_addresses()),
    }.get(_file_name(library), lambda: 0)()
    return min(device_count, chips or device_count)


def _set_default(variable: str, value: object) -> None:
    if not _settings.text(variable):
        os.environ[variable] = str(value)


def _items(variable: str) -> list[str]:
    return [item.strip() for item in _settings.text(variable).split(",") if item.strip()]


def _chip_of(rank: Rank, variable: str) -> str:
    """A list of the user's says which chips the ranks may take. A list of one is the rank's own."""
    allowed = _items(variable)
    if 1 < len(allowed) < rank.total:
        raise GraftError(
            f"{variable} lists {len(allowed)} chips for {rank.total} ranks, and each needs its own"
        )
    return allowed[rank.number % len(allowed)] if allowed else str(rank.number)


def _aliases(rank: Rank | None) -> Options:
    """A script chooses the device with its rank's number, although it sees only its own chip."""
    return {"aliases": rank.total} if rank else {}


# ---------------------------------------------------------------------- Google


def _tpu_chips_variable() -> str:
    return "TPU_VISIBLE_DEVICES" if _items("TPU_VISIBLE_DEVICES") else "TPU_VISIBLE_CHIPS"


def _count_tpus() -> int:
    return sum(
        vendor.read_text().strip() == GOOGLE_PCI_ID
        and vendor.with_name("device").read_text().strip() in TPU_PCI_IDS
        for vendor in SYSFS.glob("bus/pci/devices/*/vendor")
    )


def _prepare_tpu(library: Path, rank: Rank | None) -> Options:
    _set_default(TPU_VARIABLE, library)
    _set_default("GRPC_VERBOSITY", "ERROR")
    if not _count_tpus():  # It would wait for the metadata server of Google's cloud.
        _set_default("TPU_SKIP_MDS_QUERY", 1)
    bounds = ("TPU_PROCESS_BOUNDS", "TPU_CHIPS_PER_PROCESS_BOUNDS")
    if rank and not any(map(_settings.text, bounds)):
        # Each rank is a slice of its own, since Graft's collectives do not go through the library.
        variable = _tpu_chips_variable()
        os.environ[variable] = _chip_of(rank, variable)
        os.environ.update(dict.fromkeys(bounds, "1,1,1"))
        _set_default("CLOUD_TPU_TASK_ID", 0)
        _set_default("TPU_PROCESS_PORT", TPU_FIRST_PORT + rank.number)
        _set_default("TPU_PROCESS_ADDRESSES", f"localhost:{_settings.text('TPU_PROCESS_PORT')}")
    return _aliases(rank)


# ---------------------------------------------------------------------- Tenstorrent


def _tenstorrent_addresses() -> list[str]:
    return sorted(link.resolve().name for link in SYSFS.glob("class/tenstorrent/*/device"))


def _prepare_tenstorrent(library: Path, rank: Rank | None) -> Options:
    _set_default("TT_PJRT_PLUGIN_DIR", library.parent)
    _set_default("TT_METAL_RUNTIME_ROOT", library.parent / "tt-metal")
    for variable in ("TT_PJRT_PLUGIN_DIR", "TT_METAL_RUNTIME_ROOT"):
        if not Path(folder := os.environ[variable]).is_dir():
            raise GraftError(f"{library.name} needs the folder {folder}; set {variable} to it")

    chips = [_chip_of(rank, TT_CHIPS_VARIABLE)] if rank else _items(TT_CHIPS_VARIABLE)
    # Its runtime applies a list of numbers twice, and so finds no chip but 0. PCI addresses work.
    addresses = _tenstorrent_addresses()
    if all(chip.isdecimal() and int(chip) < len(addresses) for chip in chips):
        chips = [addresses[int(chip)] for chip in chips]
    if chips:
        os.environ[TT_CHIPS_VARIABLE] = ",".join(chips)
    return _aliases(rank)


# ---------------------------------------------------------------------- IREE


def _prepare_iree(library: Path, rank: Rank | None) -> Options:
    """An option would hide the variable of the same name. It has no way to choose a device."""
    options: Options = {}
    if not _settings.text("IREE_PJRT_LOG_LEVEL"):
        options["LOG_LEVEL"] = "error"  # By default it logs each call.
    compiler = _find_in("iree.compiler._mlir_libs", "libIREECompiler.so")
    if compiler and not _settings.text("IREE_PJRT_COMPILER_LIB_PATH"):
        options["COMPILER_LIB_PATH"] = str(compiler)
    return options | _aliases(rank)


# ---------------------------------------------------------------------- NVIDIA


def _xla_flags() -> str:
    """The variable holds flags, or else names a file of them."""
    flags = _settings.text("XLA_FLAGS")
    if not flags or flags.startswith("-"):
        return flags
    try:
        return " ".join(Path(flags).read_text().splitlines())
    except OSError as error:
        raise GraftError(f"in XLA_FLAGS: {flags!r} is no flag, and no file ({error})") from None


def _cuda_toolkit(library: Path) -> str:
    """The folder with ptxas and libdevice, which the plugin's own wheel lacks."""
    package = "nvidia.cuda_nvcc" if library.parent.name.endswith("12") else "nvidia.cu13"
    nvvm = _find_in(package, "nvvm")
    return _settings.text("CUDA_ROOT") or (str(nvvm.parent) if nvvm else "")


def _add_xla_flags(library: Path) -> None:
    flags, added = _xla_flags(), []
    # By default a float32 quotient may be 2 ulp off. No compile option can hold this flag.
    if "nvptx-prec-divf32" not in flags:
        added.append("--xla_backend_extra_options=-nvptx-prec-divf32=2")
    if "xla_gpu_cuda_data_dir" not in flags and (toolkit := _cuda_toolkit(library)):
        added.append(f"--xla_gpu_cuda_data_dir='{toolkit}'")
    # Ours come first, since XLA reads no further than a comment or another word that is no flag.
    os.environ["XLA_FLAGS"] = " ".join([*added, flags]).strip()


def _memory_options() -> Options:
    options: Options = {}
    if allocator := _settings.text("XLA_PYTHON_CLIENT_ALLOCATOR"):
        options["allocator"] = allocator.lower()
    if _settings.text("XLA_PYTHON_CLIENT_PREALLOCATE"):
        options["preallocate"] = _settings.switch("XLA_PYTHON_CLIENT_PREALLOCATE")
    for variable in ("XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION"):  # Old, and new.
        if fraction := _settings.text(variable):
            try:
                options["memory_fraction"] = float(fraction)
            except ValueError:
                raise GraftError(f"in {variable}: {fraction!r} is no number, as 0.5 is") from None
    return options


def _prepare_cuda(library: Path, rank: Rank | None) -> Options:
    _add_xla_flags(library)
    options = _memory_options()
    if rank:  # Or each rank would reserve most of every GPU that it touched.
        count = len(_items("CUDA_VISIBLE_DEVICES")) or rank.total
        options["visible_devices"] = [rank.number % count]
    return options | _aliases(rank)


_PREPARATIONS: dict[str, Callable[[Path, Rank | None], Options]] = {
    "libtpu.so": _prepare_tpu,
    "pjrt_plugin_tt.so": _prepare_tenstorrent,
    "pjrt_plugin_iree_*.so": _prepare_iree,
    "xla_cuda_plugin.so": _prepare_cuda,
}
