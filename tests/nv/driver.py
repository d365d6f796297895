"""CUDA C through NVRTC, and the driver API through ctypes, for tests that go around Graft."""

import contextlib
import ctypes
from ctypes import byref, c_char_p, c_size_t, c_uint64, c_void_p

import numpy as np
import standin


class DriverError(Exception):
    """Its text is the error's name."""


def compile_source(source, wanted, *flags):
    """Returns the bytes of the PTX or the CUBIN, and the log."""
    # NVRTC looks for its builtins by name, which finds only a copy that is loaded.
    ctypes.CDLL(str(standin.in_nvidia_wheels("lib/libnvrtc-builtins.so.*")[-1]))
    nvrtc = ctypes.CDLL(str(standin.in_nvidia_wheels("lib/libnvrtc.so.*")[-1]))
    program, size = c_void_p(), c_size_t()
    assert not nvrtc.nvrtcCreateProgram(byref(program), source.encode(), None, 0, None, None)
    words = (c_char_p * (len(flags) + 1))(b"--fmad=false", *map(str.encode, flags))  # As nv does.
    has_failed = nvrtc.nvrtcCompileProgram(program, len(words), words)

    def get(part):
        getattr(nvrtc, f"nvrtcGet{part}Size")(program, byref(size))
        text = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{part}")(program, text)
        return text

    log = get("ProgramLog").value.decode()
    assert not has_failed, log
    code = get(wanted).raw
    nvrtc.nvrtcDestroyProgram(byref(program))
    return code, log


def to_ptx(source):
    return compile_source(source, "PTX", "--gpu-architecture=compute_90")[0].rstrip(b"\0").decode()


def kernel(parameters, body):
    """The PTX of a kernel `k`, in which `i` is the thread's number in the grid."""
    number = "const int i = blockIdx.x * blockDim.x + threadIdx.x;"
    return to_ptx(f'extern "C" __global__ void k({parameters}) {{ {number} {body} }}')


class Driver:
    def __init__(self, library):
        self.library = ctypes.CDLL(str(library))
        self.call("cuInit", 0)

    def call(self, name, *arguments):
        if code := getattr(self.library, name)(*arguments):
            text = c_char_p()
            self.library.cuGetErrorName(code, byref(text))
            raise DriverError(text.value.decode())

    def make(self, name, *arguments):
        """For a function whose first parameter is its result."""
        made = c_void_p()
        self.call(name, byref(made), *arguments)
        return made

    @contextlib.contextmanager
    def context(self, stream_handle=None):
        """Makes device 0 current, with that stream or a new one."""
        self.call("cuCtxPushCurrent_v2", self.make("cuDevicePrimaryCtxRetain", 0))
        own_stream = self.make("cuStreamCreateWithPriority", 1, 0)
        self.stream = c_void_p(stream_handle) if stream_handle else own_stream
        try:
            yield self
        finally:
            self.library.cuStreamDestroy_v2(own_stream)
            self.call("cuCtxPopCurrent_v2", None)
            self.call("cuDevicePrimaryCtxRelease_v2", 0)

    def upload(self, array):
        address = self.make("cuMemAlloc_v2", c_size_t(array.nbytes))
        self.call(
            "cuMemcpyHtoDAsync_v2", address, array.ctypes, c_size_t(array.nbytes), self.stream
        )
        return address

    def download(self, address, like):
        array = np.empty_like(like)
        self.call(
            "cuMemcpyDtoHAsync_v2", array.ctypes, address, c_size_t(array.nbytes), self.stream
        )
        return array

    def launch(self, ptx, *addresses, blocks=1, threads=256):
        module = self.make("cuModuleLoadData", ptx.encode())
        function = self.make("cuModuleGetFunction", module, b"k")
        arguments = (c_uint64 * len(addresses))(*map(ctypes.addressof, addresses))
        shape = blocks, 1, 1, threads, 1, 1
        self.call("cuLaunchKernel", function, *shape, 0, self.stream, arguments, None)

    def run(self, ptx, *arrays, **shape):
        """Returns the arrays as the kernel leaves them."""
        addresses = [self.upload(array) for array in arrays]
        self.launch(ptx, *addresses, **shape)
        return [self.download(*pair) for pair in zip(addresses, arrays, strict=True)]
