"""What the program sees when a device's code raises, or returns the wrong thing."""

from scenes import scene

# Each method that `faults` names is replaced by the function there.
FAULTY = """
        faults = {}
        def faulty(name):
            def method(self, *args):
                return faults.get(name, getattr(NumpyDevice, name))(self, *args)
            return method

        class Faulty(NumpyDevice):
            open, allocate, write, read = map(faulty, ["open", "allocate", "write", "read"])
            copy, array, free = map(faulty, ["copy", "array", "free"])
            is_pooled = False
            def probe(self, options):
                return 2  # So that backward runs on autograd's threads.
            def query(self, index):
                return faults.get("query", lambda *_: (5, 9))(self, index)
            def mul(self, out, a, b):
                return faults.get("mul", NumpyDevice.mul)(self, out, a, b)
            @kernel("aten::equal")
            def equal(self, a, b):
                return faults["equal"](self, a, b)

        def with_fault(name, fault, kind, call):
            faults[name] = fault
            try:
                return raised(kind, call)
            finally:
                del faults[name]

        class Custom(Exception):
            def __init__(self, code, *, thread):
                self.code, self.thread = code, thread

        def fail(*args):
            raise Custom(7, thread=threading.get_ident())

        use(Faulty)
"""


def test_an_exception_keeps_its_type_and_traceback():
    scene(
        FAULTY
        + """
        for call in (torch.npy.init, lambda: torch.ones(1, device="npy")):
            assert functions_in(with_fault("open", fail, Custom, call))[-1] == "fail"
        x = torch.ones(3, device="npy")
        for name, call in [
            ("allocate", x.clone), ("allocate", lambda: torch.UntypedStorage(9, device="npy")),
            ("write", lambda: torch.tensor([1], device="npy")), ("read", x.tolist),
            ("read", x.sin), ("copy", x.clone), ("array", lambda: x + x), ("mul", lambda: x * x),
            ("query", torch.npy.mem_get_info),
        ]:
            error = with_fault(name, fail, Custom, call)
            assert error.code == 7 and functions_in(error)[-1] == "fail", name
            assert functions_in(error)[0] == "raised"
        assert torch.npy.mem_get_info() == (5, 9)

        loss = (x.requires_grad_() * x).sum()
        error = with_fault("mul", fail, Custom, loss.backward)
        assert error.thread != threading.get_ident()
        assert functions_in(error)[-2:] == ["mul", "fail"] and "backward" in functions_in(error)
        assert sys.version_info < (3, 11) or error.__notes__ == ["aten::mul.Tensor on npy:0"]
        (x * x).sum().backward()
        assert x.grad.tolist() == [2] * 3

        from torch.utils.flop_counter import FlopCounterMode
        with FlopCounterMode(display=False):
            with_fault("mul", fail, Custom, lambda: x * x)
        with torch.inference_mode(), torch.autocast("npy"):
            with_fault("mul", fail, Custom, lambda: x * x)
        """
    )


def test_exceptions_that_pytorch_or_python_would_swallow():
    scene(
        FAULTY
        + """
        import signal
        x = torch.ones(3, device="npy")
        for name, call in [("mul", lambda: x * x), ("read", lambda: x == x)]:
            error = with_fault(name, lambda *args: len(5), GraftError, call)
            assert "TypeError: object of type 'int'" in str(error) and "[" not in str(error)
            assert functions_in(error.__cause__)[-1] == "<lambda>"

        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        def interrupt(*args):
            signal.raise_signal(signal.SIGINT)
        for name in ("mul", "allocate"):
            with_fault(name, interrupt, KeyboardInterrupt, lambda: x * x)
        torch.npy.synchronize()
        with_fault("free", interrupt, KeyboardInterrupt, lambda: (x.clone().shape, x * x, x * x))

        torch.npy.synchronize()
        ignored, faults["free"] = [], fail
        sys.unraisablehook = lambda report: ignored.append(report.exc_type)
        x.clone()
        assert x.tolist() == [1] * 3 and ignored == [Custom]
        """
    )


def test_a_wrong_result_is_named():
    scene(
        FAULTY
        + """
        Faulty.alignment_bytes = -1
        assert "Faulty.alignment_bytes gave -1" in str(raised(GraftError, torch.npy.init))
        Faulty.alignment_bytes, Faulty.missing_dtypes = 64, [torch.float64]
        x = torch.ones(3, device="npy")
        assert torch.float64 not in torch.npy.get_device_capability()["supported_dtypes"]
        for name, result, call, cause in [
            ("allocate", None, x.clone, "Faulty.allocate gave None"),
            ("read", None, x.cpu, "Faulty.read gave None; it must give a buffer"),
            ("read", b"short", x.cpu, "gave 5 bytes, not 12"),
            ("read", np.zeros(12), x.cpu, "gave 96 bytes, not 12"),
            ("write", np.zeros(3), torch.ones(3).npy, "gave a value of type ndarray"),
            ("copy", NotImplemented, x.clone, "Faulty.copy gave NotImplemented"),
            ("query", 5, torch.npy.mem_get_info, "the free and the total bytes"),
            ("query", (-1, 5), torch.npy.mem_get_info, "an integer of at least 0"),
            ("mul", np.ones(3), lambda: x * x, "must write its result into `out`"),
            ("equal", None, lambda: x.equal(x), "returned None for the bool"),
            ("equal", (True, True), lambda: x.equal(x), "returned 2 numbers"),
        ]:
            error = with_fault(name, lambda *args: result, GraftError, call)
            assert cause in str(error), error
        faults["read"] = lambda self, src: np.arange(6, dtype="f")[::2]
        assert x.tolist() == [0, 2, 4]
        """
    )


def test_memory_error_empties_the_cache_first():
    scene(
        """
        MIB = 2**20
        class Small(NumpyDevice):
            used = 0
            def allocate(self, size_bytes, index):
                if Small.used + size_bytes > 50 * MIB:
                    raise MemoryError("the pool is dry")
                Small.used += size_bytes
                return super().allocate(size_bytes, index)
            def free(self, storage):
                Small.used -= storage.nbytes

        use(Small)
        def take(mib):
            return torch.empty(mib * MIB, dtype=torch.uint8, device="npy")
        take(30)
        assert Small.used == 30 * MIB
        held = take(40)
        assert Small.used == 40 * MIB and torch.npy.memory_stats()["num_alloc_retries"] == 1
        error = raised(torch.OutOfMemoryError, take, 30)
        assert "Tried to allocate 30.00 MiB" in str(error) and "the pool is dry" in str(error)
        del held
        torch.npy.empty_cache()
        assert Small.used == 0
        """
    )


def test_a_method_may_use_pytorch_but_not_its_own_device():
    scene(
        FAULTY
        + """
        def assert_refused(name, inner, call):
            error = with_fault(name, inner, RuntimeError, call)
            assert "used from within one of its own methods" in str(error), error

        assert_refused("open", lambda *args: torch.ones(1, device="npy"), torch.npy.init)
        x, grid = torch.ones(3, device="npy"), torch.zeros(500, 2, device="npy")
        column = torch.ones(500)
        for inner in (lambda *args: x.cpu(), lambda *args: x.add_(x),
                      lambda *args: grid[:, 0].copy_(column)):
            assert_refused("mul", inner, lambda: x * x)
            assert_refused("read", inner, lambda: grid[:, 1].copy_(column))

        def on_the_cpu(self, out, a, b):
            torch.mul(torch.from_numpy(a), torch.from_numpy(b), out=torch.from_numpy(out))
        faults["mul"] = on_the_cpu
        y = (x + x).requires_grad_()
        (y * y).sum().backward()
        assert y.grad.tolist() == [4] * 3 and grid.sum() == 0
        """
    )


def test_a_device_can_say_that_it_is_lost():
    scene(
        FAULTY
        + """
        from torch_graft import DeviceLostError

        def unplug(*args):
            raise DeviceLostError("the cable is out")

        x, y = torch.ones(3, device="npy:0"), torch.ones(3, device="npy:1")
        first = with_fault("mul", unplug, RuntimeError, lambda: x * x)
        for error in (first, raised(RuntimeError, x.tolist)):
            assert "npy:0 is lost" in str(error) and "the cable is out" in str(error)
        assert (y * y).tolist() == [1, 1, 1]
        """
    )
