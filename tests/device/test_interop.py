"""Other libraries use a device's tensors and streams. On `sim`, ctypes and NumPy play them."""

import pytest
import torch
from starting import forked

HELPERS = """
    import ctypes, pytest, torch

    def floats(address, count):
        return (ctypes.c_float * count).from_address(address)

    def slowly_doubled():
        x = torch.tensor([1.0, 2.0, 3.0, 4.0]).sim(1)
        for _ in range(5):
            x.add_(x)
        return x

    WANT = [32, 64, 96, 128]
"""

CUDAS = """
    class DLTensor(ctypes.Structure):
        _fields_ = [("data", ctypes.c_void_p), ("type", ctypes.c_int32), ("id", ctypes.c_int32)]

    class Versioned(ctypes.Structure):
        _fields_ = [("head", ctypes.c_uint64 * 4), ("tensor", DLTensor)]

    def opened(capsule):
        get = ctypes.pythonapi.PyCapsule_GetPointer
        get.restype, get.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]
        if "versioned" in repr(capsule):
            return Versioned.from_address(get(capsule, b"dltensor_versioned")).tensor
        return DLTensor.from_address(get(capsule, b"dltensor"))

    for options in [
        {}, {"stream": None}, {"stream": 1}, {"stream": 2, "max_version": (1, 0)},
        {"stream": 0x7000, "max_version": (1, 3), "dl_device": (2, 1), "copy": False},
        {"stream": 1, "copy": True},
    ]:
        x = slowly_doubled()
        capsule = x[1:].__dlpack__(**options)
        seen = opened(capsule)
        assert floats(seen.data, 3)[:] == WANT[1:], options
        assert (seen.type, seen.id) == x.__dlpack_device__() == (2, 1)
        assert (seen.data == x.data_ptr() + 4) != bool(options.get("copy"))

    current, side = torch.sim.current_stream(1), torch.sim.Stream(1)
    assert side.__cuda_stream__() == (0, side.cuda_stream) == (0, side.native_handle)
    assert current.cuda_stream != side.cuda_stream
    x = slowly_doubled()
    described = x.view(2, 2).t().__cuda_array_interface__
    assert floats(x.data_ptr(), 4)[:] == WANT
    assert described == {
        "version": 3, "shape": (2, 2), "typestr": "<f4", "strides": (4, 8),
        "data": (x.data_ptr(), False), "stream": current.cuda_stream,
    }
    assert x[:0].__cuda_array_interface__["data"] == (0, False)
    floats(x.data_ptr(), 4)[0] = 7
    assert (x + x).tolist()[0] == 14

    # The device's own streams are ordered with no wait, which would hang behind this gate.
    libc, gate = ctypes.CDLL(None), ctypes.create_string_buffer(64)
    libc.sem_init(gate, 0, 0)
    submit_type = ctypes.CFUNCTYPE(ctypes.c_bool, *[ctypes.c_void_p] * 3)
    submit = submit_type((ctypes.c_void_p * 2).from_address(current.native_handle)[1])
    assert submit(current.native_handle, libc.sem_wait, gate)
    assert not current.query()
    for stream in (-1, current.cuda_stream, side.cuda_stream):
        x.__dlpack__(stream=stream)
    shared = torch.from_dlpack(x)
    assert not side.query()
    libc.sem_post(gate)
    assert (shared.device, shared.data_ptr()) == (x.device, x.data_ptr())
    assert torch.from_dlpack(x, copy=True).tolist() == torch.from_dlpack(x, device="cpu").tolist()

    complex_ = torch.ones(2, dtype=torch.complex64).sim()
    for unfit in (x.clone().requires_grad_(), complex_.conj(), complex_.conj().imag):
        with pytest.raises(BufferError):
            unfit.__dlpack__()
        with pytest.raises(RuntimeError, match="requires grad, or has the conjugate or negative"):
            unfit.__cuda_array_interface__
    with pytest.raises(TypeError, match="stream must be"):
        x.__dlpack__(stream=side)
    with pytest.raises(ValueError, match="stream must be None, -1 or"):
        x.__dlpack__(stream=-2)
    spoilt = x.index_select(0, torch.tensor([9]).sim(1))
    with pytest.raises(RuntimeError, match="index 9 is out of range"):
        spoilt.__dlpack__(stream=1)
    torch.ops.graft.invite_process(x.untyped_storage())
    with pytest.raises(RuntimeError, match="shared with another process cannot be handed"):
        x.__dlpack__()
    assert not hasattr(torch.ones(1), "__cuda_array_interface__")
"""


@pytest.mark.on("sim")
@pytest.mark.parametrize("is_redirected", [False, True])
def test_cudas_protocols(dev, is_redirected):
    under_graft_run = """
    assert torch.cuda.current_stream(1).cuda_stream == current.native_handle
    assert torch.ones(1, device="cuda").__dlpack_device__() == (2, 0)
    """
    forked(
        HELPERS + CUDAS + under_graft_run * is_redirected,
        GRAFT_DEVICE=dev,
        GRAFT_OPTIONS="dlpack=cuda,delay_us=3000",
        GRAFT_REDIRECT_CUDA=int(is_redirected),
    )


@pytest.mark.on("sim")
def test_numpy_shares_memory_that_is_offered_as_the_cpus(dev):
    forked(
        HELPERS
        + """
    import numpy
    x = slowly_doubled()
    array = numpy.from_dlpack(x.view(2, 2).t())
    assert array.tolist() == [[32, 96], [64, 128]] and array.ctypes.data == x.data_ptr()
    assert torch.from_dlpack(x).device == x.device
    assert not hasattr(x, "__cuda_array_interface__")
    assert not hasattr(torch.sim.current_stream(), "cuda_stream")

    # The op's upload is still queued while NumPy writes to another row.
    table = torch.zeros(2, 2).sim()
    rows, first, ones = numpy.from_dlpack(table), torch.tensor([0]).sim(), torch.ones(1, 2).sim()
    for turn in (1, 2, 3):
        table.index_add_(0, first, ones)
        rows[1] += 5
        assert table.tolist() == [[turn] * 2, [5 * turn] * 2]

    del x
    torch.sim.synchronize(1)
    assert array[0, 0] == 32 and torch.sim.memory_allocated(1)
    del array
    assert not torch.sim.memory_allocated(1)
    """,
        GRAFT_DEVICE=dev,
        GRAFT_OPTIONS="dlpack=cpu,delay_us=3000",
    )


def test_a_device_with_no_dlpack_type_does_not_pass_for_cuda(dev, module):
    x, stream = torch.ones(2, device=dev), module.current_stream()
    assert not hasattr(x, "__cuda_array_interface__")
    assert not hasattr(stream, "cuda_stream") and not hasattr(stream, "__cuda_stream__")


@pytest.mark.on("host", "minimal", "npy")
def test_a_missing_native_handle_is_named(dev, module):
    with pytest.raises(RuntimeError, match=f"streams of {dev} have no native handle"):
        _ = module.current_stream().native_handle


def test_a_subclass_is_asked_once(dev):
    calls = []

    class Watched(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            calls.append(func)
            return super().__torch_function__(func, types, args, kwargs)

    x = torch.ones(2, device=dev)
    assert torch.from_dlpack(x.as_subclass(Watched)).data_ptr() == x.data_ptr()
    assert calls == [torch.Tensor.__dlpack__]
    # Newer PyTorch has a subclass of its own, which knows these methods by identity.
    read_only = getattr(torch.utils.dlpack, "ReadOnlyTensorWrapper", torch.Tensor.detach)
    for tensor in (x, x.cpu()):
        assert torch.from_dlpack(read_only(tensor)).data_ptr() == tensor.data_ptr()
