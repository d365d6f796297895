"""The stream checker finds each of these races every time, and is silent once it is mended.

Each program takes `mend`, the call that it lacks: it either makes that call or does nothing.
"""

import pytest
import torch
from support import python

SMALL, LARGE = 64, 1 << 19


class Stage:
    def __init__(self, dev, size):
        self.dev, self.size = dev, size
        self.main, self.side, self.third = (torch.Stream(dev) for _ in range(3))

    def ones(self):
        return torch.ones(self.size, device=self.dev)

    def settled(self):
        x = self.ones()
        torch.accelerator.synchronize()
        return x


def read_after_write(s, mend):
    x = s.settled()
    x.mul_(2)
    mend(s.side.wait_stream, s.main)
    with s.side:
        x.sin()


def write_after_read(s, mend):
    x = s.settled()
    with s.side:
        x + x
    mend(s.main.wait_stream, s.side)
    x.cos_()


def write_after_write(s, mend):
    x = s.settled()
    with s.side:
        x.fill_(1)
    mend(s.side.synchronize)
    x.zero_()


def result_of_another_stream(s, mend):
    x = s.settled()
    with s.side:
        y = x.exp()
    mend(torch.accelerator.synchronize)
    y.cpu()


def event_recorded_too_early(s, mend):
    x, event = s.settled(), torch.Event()
    event.record()
    x.neg_()
    mend(event.record)
    s.side.wait_event(event)
    with s.side:
        x.sum()


def wait_in_the_wrong_direction(s, mend):
    x = s.settled()
    x.add_(1)
    s.main.wait_stream(s.side)
    mend(s.main.record_event().synchronize)
    with s.side:
        x.clone()


def gap_in_a_chain_of_waits(s, mend):
    x = s.settled()
    x.tanh_()
    mend(s.side.wait_stream, s.main)
    s.third.wait_stream(s.side)
    with s.third:
        x.max()


def overlapping_views(s, mend):
    x = s.settled().view(-1, 8)
    x[:, :3].mul_(2)
    with s.side:
        x[:, 3:5].sin_()  # Interleaved, but apart.
        mend(s.side.wait_stream, s.main)
        x[:, 2].cos_()


def upload_on_a_copy_stream(s, mend):
    host = torch.ones(s.size).pin_memory()
    with s.side:
        x = host.to(s.dev, non_blocking=True)
    mend(s.main.wait_stream, s.side)
    x.sqrt()


def offloading_through_pinned_memory(s, mend):
    x = s.settled()
    with s.side:
        host = x.to("cpu", non_blocking=True)
    mend(s.main.wait_stream, s.side)
    host.to(s.dev, non_blocking=True)


def one_tensor_of_a_list(s, mend):
    x, y = s.settled(), s.settled()
    with s.side:
        torch.sin(x, out=y)
    mend(s.main.wait_stream, s.side)
    torch.cat([x, y])


def released_without_record_stream(s, mend):
    x = s.settled().exp()
    s.side.wait_stream(s.main)
    with s.side:
        x.log()
    mend(x.record_stream, s.side)
    del x
    s.ones()


def fresh_tensor_used_on_another_stream(s, mend):
    x = s.settled()
    x.sigmoid()
    y = torch.empty_like(x)
    mend(s.side.wait_stream, s.main)
    with s.side:
        y.fill_(3)


# The later op and its stream, then the earlier op and its stream.
RACES = [
    (read_after_write, "sin", "side", "mul_", "main"),
    (write_after_read, "cos_", "main", "add", "side"),
    (write_after_write, "zero_", "main", "fill_", "side"),
    (result_of_another_stream, "copy_", "main", "exp", "side"),
    (event_recorded_too_early, "sum", "side", "neg_", "main"),
    (wait_in_the_wrong_direction, "copy_", "side", "add_", "main"),
    (gap_in_a_chain_of_waits, "max", "third", "tanh_", "main"),
    (overlapping_views, "cos_", "side", "mul_", "main"),
    (upload_on_a_copy_stream, "sqrt", "main", "copy_", "side"),
    (offloading_through_pinned_memory, "copy_", "main", "copy_", "side"),
    (one_tensor_of_a_list, "cat", "main", "sin", "side"),
    (released_without_record_stream, "fill_", "main", "log", "side"),
    (fresh_tensor_used_on_another_stream, "fill_", "side", "sigmoid", "main"),
]


@pytest.mark.parametrize("size", [SMALL, LARGE])
@pytest.mark.parametrize("race", RACES, ids=lambda race: race[0].__name__)
def test_race_is_found_and_its_mending_accepted(dev, module, race, size):
    program, later, later_stream, earlier, earlier_stream = race
    for _ in range(5):
        stage = Stage(dev, size)
        uses = [
            rf"aten::{op}(\.\w+)? on stream {getattr(stage, stream).stream_id} of {dev}:0 "
            for op, stream in ((later, later_stream), (earlier, earlier_stream))
        ]
        with module.check_streams(), stage.main:
            with pytest.raises(RuntimeError, match="stream race: " + ".*".join(uses)):
                program(stage, lambda call, *args: None)
            module.synchronize()
            program(stage, lambda call, *args: call(*args))
        module.synchronize()


def test_reads_do_not_race(dev, module):
    stage = Stage(dev, SMALL)
    with module.check_streams():
        x = stage.settled()
        with stage.side:
            first = x + x
        second = x.sin()
        module.synchronize()
        assert (first - 2).abs().sum() == 0 and second.unique().numel() == 1


@pytest.mark.parametrize(
    "ask", [torch.nonzero, lambda y: y[y > 0], lambda y: y.equal(y), torch.Tensor.tolist]
)
def test_answer_that_depends_on_data_is_a_wait(dev, module, ask):
    stage = Stage(dev, SMALL)
    with module.check_streams():
        with stage.side:
            y = stage.ones()
            ask(y)
        assert y.sum().item() == SMALL


def test_tensor_from_before_the_checker_is_followed(dev):
    python(
        f"""
        import pytest, torch
        x = torch.ones(4).to("{dev}")
        with torch.{dev}.check_streams(), pytest.raises(RuntimeError, match="released tensor"):
            with torch.Stream():
                x.sin()
            del x
            torch.ones(4, device="{dev}")
        """
    )


def test_it_is_off_by_default(dev, module):
    stage = Stage(dev, SMALL)
    with stage.main:
        x = stage.settled()
        x.mul_(1)
        with stage.side:
            assert x.sum().item() == SMALL
    module.synchronize()
