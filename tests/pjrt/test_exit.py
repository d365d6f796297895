"""The end of a process."""

from support import python


def test_exit_right_after_backward(dev, pytestconfig):
    """On one core, autograd's thread is likely to be still at work when the interpreter ends."""
    source = f"""
        import os, torch
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        x = torch.ones(9, device="{dev}", requires_grad=True)
        (x * x).sum().backward()
        """
    for _ in range(pytestconfig.getoption("exits")):
        assert python(source).stderr == ""
