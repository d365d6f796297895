"""Building the bridge once. The compiler here is a script that copies the one already built."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from starting import assert_refused, assert_told, forked, fresh, graft, plugin
from support import needs_wheel

pytestmark = needs_wheel

BUILDING = "graft: building the bridge for PyTorch"


@pytest.fixture(scope="module")
def built():
    done = graft("build")
    assert done.returncode == 0, done.stderr
    return Path(done.stdout.removesuffix("\n"))


class Workshop:
    """An empty cache, and a compiler that counts how often it links."""

    def __init__(self, folder, built):
        self.cache = folder / 'the user\'s "cache" größe \udcff'
        self.bridge = self.cache / built.name
        self.compiler = folder / "fake c++"
        self.tally = folder / "tally"
        self.tally.touch()
        self.variables = {"GRAFT_CACHE_DIR": self.cache, "CXX": shlex.quote(str(self.compiler))}
        self.link_with(f'cp {shlex.quote(str(built))} "$output"')

    def link_with(self, command):
        self.compiler.write_text(
            "#!/bin/sh\n"
            "for output; do :; done\n"
            'case " $* " in *" -c "*) exec touch "$output";; esac\n'
            f"echo >> {shlex.quote(str(self.tally))}\n{command}\n"
        )
        self.compiler.chmod(0o755)

    def links(self):
        return len(self.tally.read_text())


@pytest.fixture
def shop(tmp_path, built):
    return Workshop(tmp_path, built)


def assert_build_fails(done, *phrases):
    building, failure = done.stderr.splitlines()
    assert building.startswith(BUILDING) and failure.startswith("graft: ")
    for phrase in phrases:
        assert phrase in failure


def test_build_prints_the_path_and_builds_once(shop):
    first = graft("build", **shop.variables)
    assert (first.returncode, first.stdout) == (0, f"{shop.bridge}\n")
    assert_told(first, BUILDING)
    assert set(shop.cache.iterdir()) == {shop.bridge, shop.bridge.with_suffix(".lock")}

    second = graft("build", **shop.variables)
    assert (second.returncode, second.stdout, second.stderr) == (0, first.stdout, "")
    assert shop.links() == 1


def test_the_first_import_builds_and_later_ones_need_no_compiler(shop):
    assert_told(fresh("assert_device('sim')", GRAFT_DEVICE="sim", **shop.variables), BUILDING)
    shop.compiler.unlink()
    assert forked("assert_device('host')", GRAFT_DEVICE="host", **shop.variables).stderr == ""


def test_nothing_is_built_for_no_device_or_a_faulty_one(shop, tmp_path):
    forked("", **shop.variables)
    assert_refused("ABI 2.", GRAFT_DEVICE=plugin(tmp_path / "acme.so", MAJOR=2), **shop.variables)
    assert not shop.cache.exists()


def test_two_processes_at_once_build_once(shop, built):
    # The link lasts until its input closes, so the second process is sure to meet the first.
    shop.link_with(f'cat; cp {shlex.quote(str(built))} "$output"')
    command = [sys.executable, "-m", "torch_graft", "build"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    env = {**os.environ, **shop.variables}
    with subprocess.Popen(command, env=env, **pipes) as first:
        assert first.stderr.readline().decode().startswith(BUILDING)
        with subprocess.Popen(command, env=env, **pipes) as second:
            notice = second.stderr.readline()
            results = [process.communicate() for process in (first, second)]
    assert b"waiting for another process" in notice
    assert results == [(os.fsencode(shop.bridge) + b"\n", b"")] * 2
    assert shop.links() == 1


@pytest.mark.parametrize(
    ("variables", "folder"),
    [({"XDG_CACHE_HOME": "~/xdg"}, "xdg/graft"), ({"XDG_CACHE_HOME": ""}, ".cache/graft")],
)
def test_the_default_cache(shop, tmp_path, variables, folder):
    done = graft("build", **{**shop.variables, "GRAFT_CACHE_DIR": "", **variables}, HOME=tmp_path)
    assert done.stdout == f"{tmp_path / folder / shop.bridge.name}\n"


def test_another_build_of_pytorch_gets_its_own_bridge(shop):
    graft("build", **shop.variables)
    other = graft("build", before="import torch; torch.version.git_version = ''", **shop.variables)
    assert other.returncode == 0
    assert len(list(shop.cache.glob("*.so"))) == shop.links() == 2


def test_old_bridges_go_unless_they_are_in_use(shop):
    graft("build", **shop.variables)
    os.utime(shop.bridge, (0, 0))
    os.utime(shop.bridge.with_suffix(".lock"), (0, 0))
    names = [f"bridge-torch2.10.0+cpu-{number:016x}" for number in range(12)]
    for age, name in enumerate(names):
        (shop.cache / f"{name}.build-killed").mkdir()
        for suffix in ("so", "lock", "log", "build-killed"):
            (shop.cache / f"{name}.{suffix}").touch()
            os.utime(shop.cache / f"{name}.{suffix}", (1000 - age, 1000 - age))
    graft("build", **shop.variables)  # The oldest becomes the last one used.

    running = f"""
        import fcntl, os
        from torch_graft._startup import bridge_build, bridge_cache
        cache = bridge_build.cache_folder()
        bridge_cache.hold(cache / "{names[10]}.so")
        os.utime(cache / "{names[10]}.so", (0, 0))
        fcntl.flock(os.open(cache / "{names[11]}.lock", os.O_RDWR), fcntl.LOCK_EX)
        torch.version.git_version = ""
        bridge_build.ensure()
        """
    forked(running, **shop.variables)
    left = [len(list(shop.cache.glob(f"{name}.*"))) for name in names]
    assert left == [4] * 6 + [0] * 4 + [4] * 2
    assert shop.bridge.exists() and shop.links() == 2


def test_a_pytorch_that_is_too_old():
    before = "import torch; torch.__version__ = '2.9.1'"
    assert_refused("2.9.1 is too old", "upgrade it to 2.10", before=before, GRAFT_DEVICE="sim")


@pytest.mark.parametrize("damage", ["empty", "truncated", "zeroed", "another library"])
def test_a_damaged_bridge_is_built_again(shop, tmp_path, damage):
    graft("build", **shop.variables)
    whole = shop.bridge.read_bytes()
    contents = {
        "empty": b"",
        "truncated": whole[: len(whole) // 2],
        "zeroed": whole[:4096].ljust(len(whole), b"\0"),
        "another library": plugin(tmp_path / "acme.so").read_bytes(),
    }
    shop.bridge.write_bytes(contents[damage])
    assert_told(forked("assert_device('sim')", GRAFT_DEVICE="sim", **shop.variables), BUILDING)
    assert shop.bridge.read_bytes() == whole


@pytest.mark.parametrize(
    ("compiler", "start", "phrases"),
    [
        (None, fresh, ["no c++, g++ or clang++ on PATH", "install g++, or set CXX"]),
        ("absent++ -O1", forked, ["no C++ compiler", "CXX names 'absent++'", "install g++"]),
        ("'g++", forked, ["CXX is not a command", "quote it"]),
    ],
)
def test_no_compiler(tmp_path, compiler, start, phrases):
    variables = {"GRAFT_CACHE_DIR": tmp_path, "PATH": tmp_path, "CXX": compiler}
    assert_refused(*phrases, start=start, GRAFT_DEVICE="sim", **variables)


def test_a_failing_compiler_leaves_its_log_and_no_bridge(shop):
    shop.link_with('echo half > "$output"; echo "out of inodes" >&2; exit 1')
    done = forked("assert_no_device(); assert_cpu_trains()", GRAFT_DEVICE="sim", **shop.variables)
    log = shop.bridge.with_suffix(".log")
    assert_build_fails(done, "could not build the bridge", log.name, "set CXX to a newer compiler")
    assert log.read_text() == "out of inodes\n"
    assert set(shop.cache.iterdir()) == {log, log.with_suffix(".lock")}


@pytest.mark.parametrize(
    ("link", "phrases"),
    [
        ("true", ["could not build the bridge", "set CXX"]),
        ('echo text > "$output"', ["was built, but does not load", "set CXX"]),
    ],
)
def test_a_compiler_that_only_claims_success(shop, link, phrases):
    shop.link_with(link)
    done = graft("build", **shop.variables)
    assert (done.returncode, done.stdout) == (1, "")
    assert_build_fails(done, *phrases)


def test_a_compiler_that_cannot_run(shop):
    shop.compiler.write_text("#!/no/such/shell\n")
    assert_build_fails(graft("build", **shop.variables), "cannot run", "set CXX to a compiler")


def test_an_unwritable_cache(shop):
    # Below a file, since permissions do not stop root.
    variables = {**shop.variables, "GRAFT_CACHE_DIR": shop.tally / "cache"}
    phrases = (f"cannot write the bridge to {shop.tally}/cache", "set GRAFT_CACHE_DIR")
    assert_refused(*phrases, start=fresh, GRAFT_DEVICE="sim", **variables)
    done = graft("build", **variables)
    assert (done.returncode, done.stdout) == (1, "")
    assert_told(done, *phrases)


def test_a_cache_in_a_home_that_does_not_exist():
    variables = {"GRAFT_DEVICE": "sim", "GRAFT_CACHE_DIR": "~no_such_user/cache"}
    assert_refused("cannot find the cache ~no_such_user/cache", "set GRAFT_CACHE_DIR", **variables)
