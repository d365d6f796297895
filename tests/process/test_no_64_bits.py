"""A device that has no 64-bit types holds int64 tensors, and computes with them.

`sim` refuses each span, operand and source that has a dtype which it was told to lack.
"""

from starting import forked

CHIP = {"GRAFT_DEVICE": "sim", "GRAFT_OPTIONS": "missing_dtypes=int64+float64+complex128"}


def test_int64_is_held_and_falls_back():
    source = """
        import io, pytest
        values = torch.tensor([[2**40 + 1, -3, 0], [5, -(2**62), 7]])
        x = values.to("sim")
        assert torch.equal(x.t().contiguous().cpu(), values.t())
        assert torch.equal(x.to("sim:1").cpu(), values)
        assert torch.equal(x.view(torch.uint64).cpu(), values.view(torch.uint64))
        assert torch.full_like(x, 2**33).sum().item() == 6 * 2**33
        assert x.clone().zero_().tolist() == [[0] * 3] * 2
        assert (x > 0).nonzero().tolist() == (values > 0).nonzero().tolist()
        rows = torch.eye(3, device="sim").index_select(0, torch.tensor([2], device="sim"))
        assert rows.tolist() == [[0, 0, 1]]

        norm = torch.nn.BatchNorm1d(3).to("sim")
        norm(torch.randn(4, 3).to("sim"))
        torch.save(norm.state_dict(), file := io.BytesIO())
        count = torch.load(io.BytesIO(file.getvalue()))["num_batches_tracked"]
        assert count.device.type == "sim" and count.item() == 1

        with torch.sim.fallback_policy("error"), pytest.raises(RuntimeError, match="fill_"):
            x.fill_(1)
        with pytest.raises(NotImplementedError, match="does not have the dtype float64"):
            x.double()
    """
    forked(source, **CHIP)
