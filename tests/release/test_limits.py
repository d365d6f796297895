"""What docs/user/limits.md says happens at each limit, and past it."""

from starting import forked


def test_the_last_device_works():
    source = """
        assert torch.sim.device_count() == 127
        with torch.sim.check_streams():
            x = torch.ones(2, device="sim:126", requires_grad=True)
            (x.to("sim:0") * 3).sum().backward()
        assert x.grad.tolist() == [3, 3] and x.grad.device.index == 126
    """
    forked(source, GRAFT_DEVICE="sim", GRAFT_OPTIONS="devices=127")


def test_past_the_rank_of_a_program_the_host_computes_or_refuses():
    source = """
        import pytest
        def flipped(rank, device):
            return torch.arange(2.0**rank).view([2] * rank).to(device).flip(list(range(0, rank, 2)))
        with torch.sim.fallback_policy("error"):
            assert torch.equal(flipped(12, "sim").cpu(), flipped(12, "cpu"))
            with pytest.raises(RuntimeError, match="aten::flip falls back"):
                flipped(13, "sim")
        assert torch.equal(flipped(13, "sim").cpu(), flipped(13, "cpu"))
        deep = torch.ones([1] * 200 + [2]).to("sim")
        assert (deep + deep).cpu().flatten().tolist() == [2, 2]
    """
    forked(source, GRAFT_DEVICE="sim", GRAFT_OPTIONS="programs=all")


def test_streams_come_round_again():
    source = """
        ids = [torch.Stream("sim").stream_id for _ in range(64)]
        assert len(set(ids)) == 32 and ids[:32] == ids[32:]
    """
    forked(source, GRAFT_DEVICE="sim")
