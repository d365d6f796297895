"""A machine with no compiler and an empty cache uses a bridge that came in a wheel."""

import shutil

from starting import assert_refused, assert_told, forked, graft, vendor
from support import needs_wheel

pytestmark = needs_wheel


def test_a_bridge_beside_the_plugin(tmp_path):
    folder = vendor(tmp_path / "site").parent / "bridges"
    bare = {"PATH": tmp_path, "CXX": None, "GRAFT_CACHE_DIR": tmp_path / "cache"}
    bare["PYTHONPATH"] = tmp_path / "site"
    assert_refused("no C++ compiler", **bare)

    for _ in range(2):
        done = graft("build", "--into", str(folder))
    (bridge,) = folder.iterdir()
    assert done.stdout == f"{bridge}\n"
    assert forked("assert_device('acme')", **bare).stderr == ""
    assert not (tmp_path / "cache").exists()

    assert_refused("no C++ compiler", before="import torch; torch.version.git_version = ''", **bare)
    shutil.copy(folder.with_name("plugin.so"), bridge)
    assert_refused("no C++ compiler", **bare)


def test_a_folder_that_cannot_be_made(tmp_path):
    (tmp_path / "file").touch()
    done = graft("build", "--into", str(tmp_path / "file/bridges"))
    assert done.returncode == 1
    assert_told(done, "cannot write the bridge to")
