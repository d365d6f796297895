"""The torch.backends entry point, which PyTorch calls at the end of `import torch`."""

from importlib.metadata import EntryPoint, entry_points

from torch_graft import _settings
from torch_graft._errors import GraftError, StillImportingError, summary, tell

PLUGIN_GROUP = "graft.devices"

# Cleared by torch_graft.use, whose choice outranks the environment's.
is_enabled = True


def autoload() -> None:
    """Raises no error, as that would break `import torch`, and opens no device."""
    try:
        if is_enabled:
            _select()
    except StillImportingError as error:
        # A vendor's package has imported torch before it has defined its plugin's path.
        from torch_graft._imports import after_import

        after_import(error.spec, autoload)
    except GraftError as error:
        _give_up(str(error))
    except Exception as error:
        _give_up(summary(error))


def _give_up(reason: str) -> None:
    """Under `graft run` the program ends, as most would go on to train on the CPU."""
    tell(f"no device was loaded: {reason}")
    if _settings.text("GRAFT_REDIRECT_CUDA").lower() in _settings.ON:
        raise SystemExit(1)


def _select() -> None:
    wanted = _settings.text("GRAFT_DEVICE")
    points = entry_points()
    installed = list(points.select(group=PLUGIN_GROUP))
    if not wanted and not installed:
        return  # Every `import torch` pays for what comes before this.

    from torch_graft._startup import activation, discovery

    vendors = discovery.installed(installed)
    if wanted:
        plugin = activation.load(discovery.find(wanted, vendors))
        activation.require_hardware(plugin)
    elif activation.is_other_accelerator_present():
        return
    elif len(vendors) > 1:
        discovery.check_unique(vendors[0], vendors)
        names = ", ".join(sorted(str(vendor.name) for vendor in vendors))
        raise GraftError(f"several plugins are installed ({names}); set GRAFT_DEVICE to one")
    else:
        plugin = activation.load(discovery.find(str(vendors[0].name), vendors))
        if activation.lacks_hardware(plugin):
            return
    _check_no_backend_follows(list(points.select(group="torch.backends")), wanted or plugin.name)
    activation.activate(plugin, points)


def _check_no_backend_follows(backends: list[EntryPoint], selection: str) -> None:
    """A backend that loads after us and finds PrivateUse1 taken would break `import torch`."""
    modules = [backend.module for backend in backends]
    later = backends[modules.index(__name__) + 1 :] if __name__ in modules else []
    if later:
        raise GraftError(
            f"the backend '{later[0].name}' loads after Graft, and may need PyTorch's one slot for "
            f"such a device; uninstall it, or call torch_graft.use({selection!r}) in the program, "
            "with TORCH_DEVICE_BACKEND_AUTOLOAD=0 if it does take the slot"
        )
