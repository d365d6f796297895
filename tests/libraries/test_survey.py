"""Each integration suits the installed version of its library."""

from support import python


def test_every_integration_applies():
    done = python(
        """
        import torch
        from torch_graft import _integrations
        reports = _integrations.survey()
        assert {report.state for report in reports} == {"applied"}, reports
        """,
        USE_HUB_KERNELS=None,
    )
    assert "graft:" not in done.stderr
