"""`graft devices`: the plugins that were found, and why any is unusable."""

import functools
import sys

from torch_graft import _activation, _discovery, _settings, _worker
from torch_graft._errors import GraftError, printable

PROBE_LIMIT_SECONDS = 60


def _describe(candidate: _discovery.Candidate, options: str) -> tuple[str, str]:
    plugin = _activation.load(candidate, options)
    _activation.require_hardware(plugin, starts=True)
    count, rows = plugin.backend.device_count(), plugin.backend.kernel_rows()
    parts = [f"{count} device{'s' * (count != 1)}"]
    parts += ["streams"] * plugin.backend.has_streams()
    parts += [f"kernels for {len({op for op, _ in rows})} ops"] * bool(rows)
    parts += ["programs"] * plugin.backend.has_programs()
    if candidate.name not in (None, plugin.name):
        parts += [f"runs as {plugin.name}"]
    return candidate.name or plugin.name, ", ".join(parts)


def _report(
    candidate: _discovery.Candidate, candidates: list[_discovery.Candidate], options: str
) -> bool:
    """Probe in another process, so that a plugin that crashes or hangs does not end the list."""
    name, place, is_usable = candidate.name or "?", candidate.origin, False
    try:
        place = f"{candidate.origin}: {candidate.path()}"
        if candidate.name:
            _discovery.check_unique(candidate, candidates)
        probe = functools.partial(_describe, candidate, options)
        name, state = _worker.apart(probe, "probing", PROBE_LIMIT_SECONDS, is_quiet=False)
        is_usable = True
    except _worker.WorkerLostError:
        state = "unusable: it crashed or hung while loading or probing; report that to its author"
    except GraftError as error:
        state = f"unusable: {error}"
    print(f"{printable(name):<10} {printable(state)}\n{'':<10} {printable(place)}")
    return is_usable


def list_devices() -> int:
    import torch  # noqa: F401  # Once, and not in each worker.

    vendors = _discovery.installed()
    candidates = _discovery.bundled() + vendors + _discovery.pjrt_libraries()
    wanted = _settings.text("GRAFT_DEVICE")
    selected = vendors[0] if len(vendors) == 1 and not wanted else None
    if _discovery.is_path(wanted):
        selected = _discovery.find(wanted)
        candidates.append(selected)
    elif (
        wanted
        and all(each.name != wanted.lower() for each in candidates)
        and _discovery.is_known(wanted)
    ):
        wanted = str(_discovery.find(wanted).name)
    is_selection_usable = not wanted
    for candidate in candidates:
        is_selected = candidate is selected or candidate.name == wanted.lower()
        # Options that are meant for one plugin would be errors for the others.
        options = _settings.text("GRAFT_OPTIONS") if is_selected else ""
        is_selection_usable |= _report(candidate, candidates, options) and is_selected
    if not is_selection_usable:
        sys.stdout.flush()
        _discovery.find(wanted)
        raise GraftError(f"GRAFT_DEVICE selects {wanted!r}, which is unusable")
    return 0
