"""Builds the C++ bridge, once for each build of PyTorch, into the user's cache."""

import fcntl
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from torch_graft import _runtime, _settings
from torch_graft._errors import GraftError, tell
from torch_graft._paths import BUILT_FOLDER, IS_EDITABLE
from torch_graft._startup import bridge_cache
from torch_graft._startup.bridge_flags import compile_flags, layout_flags

SOURCES = BUILT_FOLDER / "src"
READY = "bridges"  # A folder of them, in this package or beside a plugin.
OLDEST_TORCH = (2, 10)

# Parsing PyTorch's headers takes most of the time, so each compiler gets many files at once.
MAX_COMPILERS = 4

# A cached bridge ends with the SHA-256 of what precedes it, which the dynamic loader ignores.
SEAL_BYTES = 32


def cache_folder() -> Path:
    default = Path(_settings.text("XDG_CACHE_HOME") or "~/.cache", "graft")
    folder = Path(_settings.text("GRAFT_CACHE_DIR") or default)
    try:
        return folder.expanduser().absolute()
    except (OSError, RuntimeError) as error:  # No current folder, or a user with no home.
        raise GraftError(
            f"cannot find the cache {folder} ({error}); set GRAFT_CACHE_DIR to an absolute path"
        ) from error


def _file_name() -> str:
    """Hashes all that the bridge depends on, as a bridge for another PyTorch may crash."""
    import torch

    libraries = Path(torch.__file__).parent / "lib"
    build = (torch.__version__, torch.version.git_version, platform.machine(), layout_flags())
    sizes = [(libraries / name).stat().st_size for name in ("libc10.so", "libtorch_cpu.so")]
    digest = hashlib.sha256(repr((build, sizes)).encode())
    scripts = Path(__file__), Path(__file__).with_name("bridge_flags.py")
    for source in (*scripts, *sorted([*SOURCES.rglob("*.*"), *BUILT_FOLDER.glob("include/*/*")])):
        digest.update(source.read_bytes())
    return f"bridge-torch{torch.__version__}-{digest.hexdigest()[:16]}.so"


def cached_path() -> Path:
    return cache_folder() / _file_name()


def find_ready(plugin: Path | None = None) -> Path | None:
    """Return the path of a bridge that was built before, and has loaded into this process."""
    import torch

    if tuple(int(part) for part in re.findall(r"\d+", torch.__version__)[:2]) < OLDEST_TORCH:
        raise GraftError(f"PyTorch {torch.__version__} is too old; upgrade it to 2.10 or later")
    if IS_EDITABLE:
        return _load_editable()
    name = _file_name()
    for folder in [BUILT_FOLDER, *([plugin.parent] if plugin else [])]:
        if _loads(folder / READY / name):
            return folder / READY / name
    bridge = cache_folder() / name
    bridge_cache.hold(bridge)
    return bridge if _loads(bridge) else None


def _load_editable() -> Path:
    """CMake builds an editable install's bridge, with the rest of its code."""
    import torch

    bridge = BUILT_FOLDER / f"bridge-torch{torch.__version__}-editable.so"
    try:
        _runtime.load_bridge(os.fsencode(bridge))
    except RuntimeError as error:
        raise GraftError(
            f"the bridge of this editable install does not load ({error}); run `make dev` again"
        ) from None
    return bridge


def ensure(plugin: Path | None = None) -> Path:
    """Return the path of a bridge that has loaded into this process, building it if need be."""
    import torch

    if ready := find_ready(plugin):
        return ready
    bridge, compiler = cached_path(), find_compiler()
    try:
        bridge.parent.mkdir(parents=True, exist_ok=True)
        with bridge.with_suffix(".lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                tell("waiting for another process, which is building the bridge")
                fcntl.flock(lock, fcntl.LOCK_EX)
            bridge_cache.hold(bridge)
            if _loads(bridge):  # Another process built it while this one waited.
                return bridge
            tell(f"building the bridge for PyTorch {torch.__version__} (once, about a minute)")
            bridge_cache.trim(bridge.parent)
            _build(compiler, bridge)
            bridge_cache.hold(bridge)
    except OSError as error:
        raise GraftError(
            f"cannot write the bridge to {bridge.parent} ({error.strerror}); "
            "set GRAFT_CACHE_DIR to a folder that you can write"
        ) from error
    try:
        _runtime.load_bridge(os.fsencode(bridge))
    except RuntimeError as error:
        raise GraftError(
            f"the bridge was built, but does not load ({error}); set CXX to another compiler, "
            "or GRAFT_CACHE_DIR to a folder from which code may run"
        ) from None
    return bridge


def copy_into(folder: Path) -> Path:
    if IS_EDITABLE:
        raise GraftError("the bridge of an editable install is not for shipping; install a wheel")
    bridge = ensure()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / bridge.name).exists() or not bridge.samefile(folder / bridge.name):
            shutil.copyfile(bridge, folder / bridge.name)
    except OSError as error:
        raise GraftError(f"cannot write the bridge to {folder} ({error.strerror})") from error
    return folder / bridge.name


def _loads(bridge: Path) -> bool:
    """Loading a damaged library can crash the process, so its seal is checked first."""
    try:
        contents = bridge.read_bytes()
        if hashlib.sha256(contents[:-SEAL_BYTES]).digest() != contents[-SEAL_BYTES:]:
            return False
        _runtime.load_bridge(os.fsencode(bridge))
    except (OSError, RuntimeError):
        return False
    return True


def find_compiler() -> list[str]:
    try:
        chosen = shlex.split(os.environ.get("CXX", ""))
    except ValueError as error:
        raise GraftError(f"CXX is not a command ({error}); quote it as for a shell") from None
    for command in [chosen] if chosen else [["c++"], ["g++"], ["clang++"]]:
        if shutil.which(command[0]):
            return command
    raise GraftError(
        f"the bridge to PyTorch has to be built once, and there is no C++ compiler "
        f"({f'CXX names {chosen[0]!r}' if chosen else 'no c++, g++ or clang++ on PATH'}); "
        "install g++, or set CXX to a compiler"
    )


def _build(compiler: list[str], bridge: Path) -> None:
    import torch

    sources = sorted(SOURCES.glob("bridge/**/*.cpp"))
    if not torch.distributed.is_available():
        sources = [source for source in sources if source.parent.name != "distributed"]
    count = min(len(os.sched_getaffinity(0)), MAX_COMPILERS)
    flags = [*compile_flags(), "-I", str(SOURCES), "-I", str(BUILT_FOLDER / "include")]
    log = bridge.with_suffix(".log")
    folder = tempfile.TemporaryDirectory(prefix=f"{bridge.stem}.build-", dir=bridge.parent)
    with folder as scratch, log.open("wb") as output:

        def run_all(commands: list[list[str]]) -> None:
            """Each command ends with the file that it makes."""
            try:
                jobs = [subprocess.Popen(c, stdout=output, stderr=output) for c in commands]
            except OSError as error:
                raise GraftError(
                    f"cannot run {compiler[0]} ({error.strerror}); set CXX to a compiler"
                ) from error
            statuses = [job.wait() for job in jobs]
            if any(statuses) or not all(Path(command[-1]).exists() for command in commands):
                raise GraftError(
                    f"`{shlex.join(compiler)}` could not build the bridge; "
                    f"see {log}, and set CXX to a newer compiler or upgrade Graft"
                )

        objects = [f"{scratch}/{number}.o" for number in range(count)]
        compiles = []
        for number, target in enumerate(objects):
            *included, main = map(str, sources[number::count])
            includes = [word for source in included for word in ("-include", source)]
            compiles.append([*compiler, *flags, *includes, "-c", main, "-o", target])
        run_all(compiles)

        # No run path: the libraries are loaded already, wherever this environment keeps them.
        linked = Path(scratch, bridge.name)
        libraries = ["-L", str(Path(torch.__file__).parent / "lib"), "-ltorch_cpu", "-lc10"]
        libraries += ["-L", str(BUILT_FOLDER), "-lgraft"]
        run_all([[*compiler, "-shared", *objects, *libraries, "-Wl,-z,defs", "-o", str(linked)]])
        contents = linked.read_bytes()
        linked.write_bytes(contents + hashlib.sha256(contents).digest())
        linked.replace(bridge)
    log.unlink(missing_ok=True)
