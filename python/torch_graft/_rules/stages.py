"""Where on an op's way through the bridge Python's rules run, and the modes that live there."""

import enum

from torch_graft import _runtime


class Stage(enum.IntEnum):
    """In order, and numbered as the steps of runtime/router/router.h."""

    TRACE = 0
    STREAM_CHECK = 1
    DEVICE = 2
    USUAL_ROUTE = 3  # What follows the rules in Python: first the kernel entries that are rules.
    OVERRIDDEN_KERNEL = 4
    ENTRIES = 6
    DECOMPOSITION = 8
    COMPOSITE = 9
    FALLBACK = 10
    DRY_RUN = 11  # Runs nothing, and reports what would be tried.
    LAYOUTS = 12  # Runs nothing, and reports the sizes and strides of the results.


class RuntimeMode:
    """A mode that is written in C. Its class is only a target for rules."""

    stage: Stage

    @staticmethod
    def pause(is_paused: bool, /) -> bool:
        """For this thread. Returns whether it was."""
        raise NotImplementedError


class Trace(RuntimeMode):
    """The measuring of each op that `graft trace` does."""

    stage = Stage.TRACE
    pause = staticmethod(_runtime.pause_meter)


class StreamCheck(RuntimeMode):
    """The stream checker, of GRAFT_CHECK_STREAMS and `torch.<name>.check_streams`."""

    stage = Stage.STREAM_CHECK
    pause = staticmethod(_runtime.pause_stream_check)
