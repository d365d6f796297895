"""Graft's own modes, as targets for `register_rule`.

A rule for one fires only while that mode is on, and runs with the mode suspended on its thread.
`call_next` gives the mode's normal handling.
"""

from torch_graft._rules.stages import StreamCheck, Trace
from torch_graft._tools.trace.verify import VerifyMode as Verify

__all__ = ["StreamCheck", "Trace", "Verify"]
