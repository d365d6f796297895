"""pytest's hooks and the fixtures. Nothing here imports torch until the device is chosen."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from torch_graft._errors import GraftError
from torch_graft.testing import _selection

if TYPE_CHECKING:
    import torch

    from torch_graft._conformance.description import Description
    from torch_graft.testing._cases import Case

_SELECTION = pytest.StashKey[_selection.Selection]()
_CASE: pytest.StashKey[Case] = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("graft", "running tests on any device")
    group.addoption(
        "--graft-device",
        metavar="DEVICE",
        help="a device, such as cpu or sim:1, or a plugin's path; by default, the accelerator",
    )
    group.addoption("--graft-description", metavar="FILE", help="the device's description, in TOML")
    group.addoption(
        "--graft-redirect-cuda", action="store_true", help="send what is meant for CUDA to it"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A conftest.py may import torch, and ask for CUDA."""
    options = early_config.known_args_namespace
    if getattr(options, "graft_device", None) or getattr(options, "graft_redirect_cuda", False):
        _select(early_config, options)


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    for mark in ("graft_skip", "graft_dtypes"):
        config.addinivalue_line("markers", f"{mark}: set by the decorators of torch_graft.testing")
    if _SELECTION in config.stash:
        return
    if config.option.graft_redirect_cuda:
        raise pytest.UsageError(
            "graft: --graft-redirect-cuda needs -p torch_graft.testing, since conftest.py has "
            "been read by now, and may have found no CUDA"
        )
    _select(config, config.option)


def _select(config: pytest.Config, options: Any) -> None:
    config.add_cleanup(_selection.deselect)
    try:
        config.stash[_SELECTION] = _selection.select(
            options.graft_device, options.graft_description, options.graft_redirect_cuda
        )
    except GraftError as error:
        raise pytest.UsageError(f"graft: {error}") from None


def pytest_report_header(config: pytest.Config) -> str:
    selection = config.stash[_SELECTION]
    path = selection.description.path
    return (
        f"graft: testing {selection.devices[0]}"
        + (f", described by {path}" if path else "")
        + (", in place of CUDA" if selection.is_redirected else "")
    )


@pytest.fixture(scope="session")
def device(pytestconfig: pytest.Config) -> torch.device:
    """The device under test."""
    return pytestconfig.stash[_SELECTION].devices[0]


@pytest.fixture
def devices(pytestconfig: pytest.Config) -> list[torch.device]:
    """All devices of that type, with `device` first."""
    return list(pytestconfig.stash[_SELECTION].devices)


@pytest.fixture(scope="session")
def device_description(pytestconfig: pytest.Config) -> Description:
    """What the device offers."""
    return pytestconfig.stash[_SELECTION].description


@pytest.fixture
def compile_backend(_graft_compile_backend: str) -> str:
    """Each of the device's backends for torch.compile."""
    import torch

    torch.compiler.reset()  # Past its limit of recompilations, Dynamo would quietly run eagerly.
    return _graft_compile_backend


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    from torch_graft._conformance.description import dtype_name

    selection = metafunc.config.stash[_SELECTION]
    if mark := metafunc.definition.get_closest_marker("graft_dtypes"):
        metafunc.parametrize("dtype", mark.args[0](selection), ids=dtype_name)
    # By a name of our own, so that a suite's fixture `compile_backend` is left alone.
    if "_graft_compile_backend" in metafunc.fixturenames:
        skip = pytest.mark.skip(reason=selection.no_backend("compile"))
        backends = selection.description.compile_backends or [pytest.param("none", marks=skip)]
        metafunc.parametrize("_graft_compile_backend", backends)


def pytest_itemcollected(item: pytest.Item) -> None:
    selection = item.config.stash[_SELECTION]
    reasons = [mark.args[0](selection) for mark in item.iter_markers("graft_skip")]
    if not _template_case(item) and (case := _plain_case(item, selection)):
        item.stash[_CASE] = case
        reasons.append(case.skip_reason())
        if failure := case.expected_failure_reason():
            item.add_marker(pytest.mark.xfail(reason=failure, strict=True), append=False)
    if reason := next(filter(None, reasons), None):
        item.add_marker(pytest.mark.skip(reason=reason))


def _template_case(item: pytest.Item) -> Case | None:
    """PyTorch's templates apply the description themselves, as they also run without pytest."""
    return getattr(getattr(item, "function", None), "graft_case", None)


def _plain_case(item: pytest.Item, selection: _selection.Selection) -> Case | None:
    import torch

    from torch_graft.testing._cases import Case

    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    place = parameters.get("device")
    if isinstance(place, str | torch.device) and not selection.answers_to(str(place).split(":")[0]):
        return None
    owner = item.getparent(pytest.Class)
    name = f"{owner.name}.{item.name}" if owner else item.name
    return Case.of(selection.description, name, parameters)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    if _CASE not in item.stash:
        return (yield)
    with item.stash[_CASE].tolerances():
        return (yield)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, Any]:
    """unittest's expected failures have no place for a reason."""
    report = yield
    if hasattr(report, "wasxfail") and (case := _template_case(item)):
        report.wasxfail = case.expected_failure_reason() or report.wasxfail
    return report
