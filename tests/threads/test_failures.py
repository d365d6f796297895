"""A failure of queued work is raised to its own thread and to users of its results, no other."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from compare import backlog
from together import side_by_side

# On sim a kernel of the plugin fails, and on the others a program's check.
pytestmark = pytest.mark.on("sim", "ocl", "pjrt")

ROUNDS = 50


@pytest.fixture
def look_up(dev):
    table = torch.arange(40.0).view(10, 4).to(dev)
    good, bad = torch.tensor([1, 2]).to(dev), torch.tensor([1, 99]).to(dev)

    def look_up(is_good):
        return table.index_select(0, good if is_good else bad) * 2

    assert look_up(True)[0, 0].item() == 8
    yield look_up
    torch.accelerator.synchronize()


@pytest.fixture
def worker():
    with ThreadPoolExecutor(1) as pool:
        yield lambda job: pool.submit(job).result()


def fails():
    return pytest.raises(RuntimeError, match=r"index_select.*out of")


def by_event(result):
    copy = result.to("cpu", non_blocking=True)
    torch.accelerator.current_stream().record_event().synchronize()
    return copy


def by_synchronize(result):
    copy = result.to("cpu", non_blocking=True)
    torch.accelerator.synchronize()
    return copy


READS = {
    "cpu": lambda result: result.cpu(),
    "item": lambda result: result.sum().item(),
    "nonzero": lambda result: (result > 0).nonzero(),
    "fallback": lambda result: result[(None,) * 12].cumsum(-1),  # Programs have 12 dimensions.
    "event": by_event,
    "synchronize": by_synchronize,
}


@pytest.mark.parametrize("has_streams", [False, True], ids=["one stream", "own streams"])
@pytest.mark.parametrize("read", READS)
def test_every_bad_request_raises_and_no_good_one(dev, look_up, read, has_streams):
    def serve(is_good):
        with torch.Stream(dev) if has_streams else contextlib.nullcontext():
            for _ in range(ROUNDS):
                with contextlib.nullcontext() if is_good else fails():
                    READS[read](look_up(is_good))

    side_by_side(lambda: serve(True), lambda: serve(False), lambda: serve(True))


def test_it_waits_for_its_thread(look_up, worker):
    worker(lambda: look_up(False))
    torch.accelerator.synchronize()
    assert look_up(True)[1, 0].item() == 16
    with fails():
        worker(torch.accelerator.synchronize)
    worker(torch.accelerator.synchronize)


@pytest.mark.parametrize("is_known", [False, True])
def test_a_result_that_is_handed_on(look_up, worker, is_known):
    before, spoilt, after = worker(lambda: [look_up(True), look_up(False), look_up(True)])
    if is_known:
        torch.accelerator.synchronize()
    for _ in range(2):
        with fails():
            (spoilt + 1).t().cpu()
    assert before.tolist() == after.tolist() == [[8, 10, 12, 14], [16, 18, 20, 22]]
    with fails():
        worker(torch.accelerator.synchronize)


def test_through_a_compiled_graph(look_up, worker):
    torch.compiler.reset()
    compiled = torch.compile(lambda x: x * x + x)
    compiled(look_up(True))
    spoilt = worker(lambda: compiled(look_up(False)))
    with fails():
        compiled(spoilt).cpu()
    with fails():
        worker(torch.accelerator.synchronize)


@pytest.mark.parametrize("waits_for_event", [False, True])
def test_a_copy_that_another_thread_waits_for(look_up, worker, waits_for_event):
    def download():
        copy = look_up(False).to("cpu", non_blocking=True)
        return copy, torch.accelerator.current_stream().record_event()

    _, event = worker(download)
    with fails():
        event.synchronize() if waits_for_event else torch.accelerator.synchronize()
    with fails():
        worker(torch.accelerator.synchronize)


def assert_a_stray_failure_is_raised():
    with fails():
        for _ in range(1000):  # A thread ends a moment after it has been joined.
            torch.accelerator.synchronize()
            time.sleep(0.01)


def test_an_ended_threads_failure_goes_to_a_wait_for_others(look_up):
    side_by_side(lambda: look_up(False))
    look_up(True)
    torch.accelerator.synchronize()
    assert_a_stray_failure_is_raised()


def test_an_ended_threads_result_raises_in_each_reader(look_up):
    def read():
        with fails():
            derived.cpu()

    (spoilt,) = side_by_side(lambda: look_up(False))
    (derived,) = side_by_side(lambda: spoilt + spoilt)
    side_by_side(read, read)
    read()
    assert_a_stray_failure_is_raised()  # The second thread never waited.


@pytest.mark.on("sim")
def test_a_later_write_on_another_stream_hides_no_failure(dev, worker):
    source, bad = torch.ones(4, device=dev), torch.tensor([0, 99], device=dev)
    x, first, second = torch.zeros(4, device=dev), torch.Stream(dev), torch.Stream(dev)
    torch.accelerator.synchronize()
    with first:
        backlog(dev)
        torch.index_select(source, 0, bad, out=x[:2])
    with second:
        x[2:].copy_(source[:2])
    second.synchronize()

    def read():
        torch.accelerator.current_stream().wait_stream(first)
        x.cpu()

    with fails():
        worker(read)
    with fails():
        torch.accelerator.synchronize()


def test_good_work_around_a_failure(look_up, worker):
    def compute():
        before = look_up(True)
        look_up(False)
        return before + before

    assert worker(compute)[0, 0].item() == 16
    with fails():
        worker(torch.accelerator.synchronize)


def test_many_writers_of_one_tensor_are_not_blamed(dev, look_up):
    table = torch.zeros(5, 4).to(dev)

    def write(row):
        for _ in range(ROUNDS):
            table[row].add_(1)
            total = table[row, 0].item()
        assert total == ROUNDS

    def fail():
        for _ in range(2 * ROUNDS):
            with fails():
                look_up(False).cpu()

    side_by_side(fail, *(lambda row=row: write(row) for row in range(5)))


def test_overwriting_a_result_makes_it_good(look_up, worker):
    spoilt = worker(lambda: look_up(False))
    assert spoilt.copy_(look_up(True))[0, 0].item() == 8
    with fails():
        worker(torch.accelerator.synchronize)


@pytest.mark.parametrize("derives", [False, True])
def test_each_of_many_results_raises(look_up, derives):
    first, *others = [look_up(False) for _ in range(100)]
    with fails():
        first.cpu()
    assert look_up(True)[1, 0].item() == 16
    for result in [each + each if derives else each for each in reversed(others)]:
        with fails():
            result.cpu()


def test_what_many_failures_have_spoilt_does_not_raise_for_each(look_up):
    total, raised = sum(look_up(False) for _ in range(20)), []
    for _ in range(5):
        total + total
        try:
            torch.accelerator.synchronize()
        except RuntimeError as error:
            raised.append(error)
    # The second is for failures that had not been found when the first wait's work was queued.
    assert 1 <= len(raised) <= 2


def test_a_sum_of_failures_raises_once(look_up):
    total = sum(look_up(False) for _ in range(100))
    with fails():
        total.cpu()
    total.cpu()


@pytest.mark.parametrize("is_profiled", [False, True])
def test_backward_counts_as_its_callers(dev, look_up, is_profiled):
    class Step(torch.autograd.Function):
        @staticmethod
        def forward(context, x, is_good):
            context.is_good = is_good
            return x.clone()

        @staticmethod
        def backward(context, gradient):
            look_up(context.is_good)
            return gradient, None

    def train(is_good):
        with torch.profiler.profile() if is_profiled and not is_good else contextlib.nullcontext():
            for _ in range(ROUNDS):
                loss = Step.apply(torch.ones(1, device=dev, requires_grad=True), is_good)
                with contextlib.nullcontext() if is_good else fails():
                    loss.backward(loss)
                    torch.accelerator.synchronize()

    side_by_side(lambda: train(True), lambda: train(False))
