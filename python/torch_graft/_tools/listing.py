"""`graft devices`: the plugins that were found, and why any is unusable."""

import functools
import sys

from torch_graft import _settings
from torch_graft._errors import GraftError, printable
from torch_graft._startup import activation, discovery
from torch_graft._tools import worker

PROBE_LIMIT_SECONDS = 60


def _describe(candidate: discovery.Candidate, options: str) -> tuple[str, str]:
    plugin = activation.load(candidate, options)
    activation.require_hardware(plugin, starts=True)
    count, entries = plugin.backend.device_count(), plugin.backend.kernel_entries()
    parts = [f"{count} device{'s' * (count != 1)}"]
    parts += ["streams"] * plugin.backend.has_streams()
    parts += [f"kernels for {len({op for op, _ in entries})} ops"] * bool(entries)
    parts += ["programs"] * plugin.backend.has_programs()
    if candidate.name not in (None, plugin.name):
        parts += [f"runs as {plugin.name}"]
    return candidate.name or plugin.name, ", ".join(parts)


def _report(
    candidate: discovery.Candidate, candidates: list[discovery.Candidate], options: str
) -> bool:
    """Probe in another process, so that a plugin that crashes or hangs does not end the list."""
    name, place, is_usable = candidate.name or "?", candidate.origin, False
    try:
        place = f"{candidate.origin}: {candidate.path()}"
        if candidate.name:
            discovery.check_unique(candidate, candidates)
        probe = functools.partial(_describe, candidate, options)
        name, state = worker.apart(probe, "probing", PROBE_LIMIT_SECONDS, is_quiet=False)
        is_usable = True
    except worker.WorkerLostError:
        state = "unusable: it crashed or hung while loading or probing; report that to its author"
    except GraftError as error:
        state = f"unusable: {error}"
    print(f"{printable(name):<10} {printable(state)}\n{'':<10} {printable(place)}")
    return is_usable


def list_devices() -> int:
    import torch  # noqa: F401  # Once, and not in each worker.

    vendors = discovery.installed()
    candidates = discovery.bundled() + vendors + discovery.pjrt_libraries()
    wanted = _settings.text("GRAFT_DEVICE")
    selected = vendors[0] if len(vendors) == 1 and not wanted else None
    if discovery.is_path(wanted):
        selected = discovery.find(wanted)
        candidates.append(selected)
    elif (
        wanted
        and all(each.name != wanted.lower() for each in candidates)
        and discovery.is_known(wanted)
    ):
        wanted = str(discovery.find(wanted).name)
    is_selection_usable = not wanted
    for candidate in candidates:
        is_selected = candidate is selected or candidate.name == wanted.lower()
        # Options that are meant for one plugin would be errors for the others.
        options = _settings.text("GRAFT_OPTIONS") if is_selected else ""
        is_selection_usable |= _report(candidate, candidates, options) and is_selected
    if not is_selection_usable:
        sys.stdout.flush()
        discovery.find(wanted)
        raise GraftError(f"GRAFT_DEVICE selects {wanted!r}, which is unusable")
    return 0
