"""CuPy works on the tensors of `nv`, with no copy and no race. `make gpu` runs these."""

import cupy
import numpy
import pytest
import torch

COUNT = 1 << 20

# It first keeps its stream busy for about 50 ms, so that a missing order shows.
SLOW_ADD = r"""
extern "C" __global__ void slow_add(float *x, float amount, int count) {
  const long long start = clock64();
  while (clock64() - start < 100000000LL) {
  }
  for (int i = threadIdx.x; i < count; i += blockDim.x) x[i] += amount;
}
"""

both_ways = pytest.mark.parametrize(
    "wrap", [cupy.asarray, cupy.from_dlpack], ids=["asarray", "from_dlpack"]
)


@pytest.fixture(scope="module")
def slow_add(dev):
    """Queues the kernel on CuPy's current stream. It has run once, since loading it may wait."""
    kernel = cupy.RawKernel(SLOW_ADD, "slow_add")

    def launch(address, amount):
        kernel((1,), (256,), (numpy.uint64(address), numpy.float32(amount), numpy.int32(COUNT)))

    spare = cupy.zeros(COUNT, dtype=cupy.float32)
    launch(spare.data.ptr, 0)
    cupy.cuda.Device().synchronize()
    return launch


@pytest.fixture
def late_threes(dev, module):
    """Gives a tensor whose last write, of threes, waits behind a tenth of a second of work."""
    square = torch.ones(8192, 8192, device=dev)

    def make():
        x = torch.zeros(COUNT, device=dev)
        for _ in range(4):
            square @ square
        return x.add_(3)

    # Compiling and allocating may wait, which would hide a race.
    assert_all(make(), 3)
    yield make
    module.synchronize()


def assert_all(values, want):
    on_host = values.get() if isinstance(values, cupy.ndarray) else values.cpu().numpy()
    assert on_host.min() == on_host.max() == want


@both_ways
@pytest.mark.parametrize("stream", ["legacy", "per thread", "non-blocking", "the device's"])
def test_cupy_reads_what_pytorch_has_queued(module, late_threes, wrap, stream):
    streams = {
        "legacy": lambda: cupy.cuda.Stream.null,
        "per thread": lambda: cupy.cuda.Stream.ptds,
        "non-blocking": lambda: cupy.cuda.Stream(non_blocking=True),
        "the device's": lambda: cupy.cuda.Stream.from_external(module.Stream()),
    }
    with streams[stream]():
        x = late_threes()
        array = wrap(x)
        assert array.data.ptr == x.data_ptr()
        assert_all(array, 3)


@both_ways
def test_each_sees_the_others_writes_to_a_view(dev, module, wrap):
    x = torch.arange(12.0).view(3, 4).to(dev)
    with cupy.cuda.Stream.from_external(module.current_stream()):
        array = wrap(x[1:, 1::2].t())
        assert array.get().tolist() == [[5, 9], [7, 11]]
        array *= -1
        assert x.tolist() == [[0, 1, 2, 3], [4, -5, 6, -7], [8, -9, 10, -11]]
        x.add_(1)
        assert array.get().tolist() == [[-4, -8], [-6, -10]]


@both_ways
def test_pytorch_reads_what_cupy_has_queued_on_its_default_stream(late_threes, slow_add, wrap):
    """No protocol orders this. It needs the device's streams to be blocking ones."""
    x = late_threes()
    array = wrap(x)
    slow_add(array.data.ptr, 1)
    assert_all(x, 4)


@both_ways
def test_cupy_reads_later_writes_on_its_default_stream(dev, late_threes, wrap):
    """Likewise."""
    x = torch.zeros(COUNT, device=dev)
    array = wrap(x)
    x.copy_(late_threes())
    assert_all(array, 3)


@both_ways
def test_dtypes_scalars_and_empty_tensors(dev, wrap):
    dtypes = torch.bool, torch.uint8, torch.int64, torch.float16, torch.float64, torch.complex64
    for want in [*map(torch.arange(3).to, dtypes), torch.tensor(2.5), torch.empty(0, 3)]:
        got = wrap(want.to(dev)).get()
        assert (got.dtype, got.shape) == (want.numpy().dtype, want.shape)
        assert got.tolist() == want.tolist()


@both_ways
def test_an_array_keeps_its_tensor_alive(dev, module, wrap):
    array = wrap(torch.full((COUNT,), 3.0, device=dev))
    other = torch.zeros(COUNT, device=dev)
    module.synchronize()
    assert other.data_ptr() != array.data.ptr
    assert_all(array, 3)


def test_a_raw_kernel_runs_in_order_on_the_native_stream(module, late_threes, slow_add):
    stream = module.current_stream()
    foreign = cupy.cuda.Stream.from_external(stream)
    assert foreign.ptr == stream.cuda_stream == stream.native_handle
    x = late_threes()
    with foreign:
        slow_add(x.data_ptr(), 1)
    assert_all(x.add_(3), 7)
    with foreign:
        slow_add(x.data_ptr(), 1)
    assert not stream.query()
    stream.synchronize()
    assert foreign.done
    assert_all(x, 8)


def test_from_dlpack_keeps_the_device_unless_it_is_asked_for_cuda(late_threes):
    x = late_threes()
    theirs, ours = torch.from_dlpack(x, device="cuda:0"), torch.from_dlpack(x)
    assert theirs.is_cuda and ours.device == x.device
    assert theirs.data_ptr() == ours.data_ptr() == x.data_ptr()
    assert_all(theirs, 3)


def test_cupys_own_memory_arrives_as_cudas(dev):
    theirs = torch.from_dlpack(cupy.arange(3))
    assert theirs.is_cuda and theirs.to(dev).tolist() == [0, 1, 2]
