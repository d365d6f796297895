"""How a kernel is declared, what it is given, and what it may return."""

from scenes import scene
from torch_graft import kernel
from torch_graft._pydevice.kernel import kernels_of

BARE = """
        class Bare(NumpyDevice):
            add = mul = matmul = None
            def array(self, x):
                return np.ndarray(x.shape, x.dtype, x.storage, x.offset_bytes, x.strides_bytes)
"""


def test_a_kernel_that_could_not_work_is_refused():
    scene(
        """
        def refused(op, function=None):
            method = kernel(op)(function or (lambda self, out, *args: None))
            return refusal(use, type("Bad", (NumpyDevice,), {"it": method}))

        assert "Bad.it is refused: there is no op 'aten::tahn'" in refused("aten::tahn")
        for op, meant in [
            ("aten::sigmoidd", "aten::sigmoid"), ("aten::add", "aten::add.Tensor"),
            ("tanh", "aten::tanh"), ("aten.mul.Tensor", "aten::mul.Tensor"),
            ("aten::add.tensor", "aten::add.Tensor"), (torch.ops.aten.sub, "aten::sub.Tensor"),
        ]:
            assert f"did you mean '{meant}'?" in refused(op), refused(op)
        assert "give the whole schema" in refused("later::op")
        assert "malformed" in refused("aten::neg(Tensor self")
        assert "the functional op serves both" in refused("aten::add.out")
        for function, cause in [
            (lambda self, a, b: 0, "first parameter must be `out`"),
            (lambda self, out, a, b: 0, "no parameter for `mat2`"),
            (lambda self, out, a, b, c, alfa: 0, "did you mean `alpha`?"),
            (lambda self, out, a, mat2, mat1: 0, "`mat2` is out of its place"),
            (lambda self, out, a, b, c, alpha, beta: 0, "`beta` is out of its place"),
            (lambda self, out, **others: 0, "cannot take **others"),
        ]:
            assert cause in refused("aten::addmm", function), cause
        assert "no result to get in `out`" in refused("aten::zero_", lambda self, out: 0)
        assert "did you mean 'float32'" in refusal(lambda: kernel("aten::neg", dtypes=["flaot32"]))
        assert "a collection of dtypes" in refusal(lambda: kernel("aten::neg", dtypes="float32"))
        assert "takes no dtype" in refusal(lambda: kernel("aten::neg", dtypes=[]))
        assert "names its op" in refusal(kernel, lambda self, out: 0)
        """
    )


def test_a_kernel_that_this_pytorch_cannot_call_is_named():
    done = scene(
        """
        class Odd(NumpyDevice):
            @kernel("aten::linear")
            @kernel("aten::tahn(Tensor self) -> Tensor")
            @kernel("aten::neg(Tensor input) -> Tensor")
            def odd(self, out, *args): ...
        assert_device(use(Odd))
        """
    )
    gone, changed, split = done.stderr.splitlines()
    assert "Odd.odd is unused: there is no op 'aten::tahn'" in gone
    assert "does not fit this PyTorch's, aten::neg(Tensor self)" in changed
    assert "aten::linear is refused: PyTorch splits the op above autograd" in split


def test_every_schema_of_pytorch_keeps_its_arguments_in_a_row():
    scene(
        """
        from torch_graft._pydevice import entries
        schemas = [*filter(None, map(entries.live_schema, torch._C._dispatch_get_all_op_names()))]
        assert len(schemas) > 2000
        for schema in schemas:
            if schema.name.startswith("aten::"):
                text = entries._with_only(list(range(len(schema.arguments))), schema)
                assert text == str(schema).replace("*, ", ""), text
        """
    )


def test_arguments_and_results():
    scene(
        BARE
        + """
        seen = {}
        class Many(Bare):
            @kernel(torch.ops.aten.addmm.default, dtypes=[torch.float32])
            def addmm(self, out, bias, a, b, *, alpha):
                out[...] = bias + alpha * (a @ b)

            @kernel("aten::sum.dim_IntList")
            def sum(self, out, x, dim, keepdim, dtype):
                seen["sum"] = dim, keepdim, dtype
                x.sum(dim or None, dtype, out, keepdim)

            @kernel("aten::max.dim")
            def max(self, out, x, dim):
                out[0][...], out[1][...] = x.max(dim), x.argmax(dim)

            @kernel("aten::cat")
            def cat(self, out, tensors, dim):
                return np.concatenate(tensors, dim, out=out)

            @kernel("aten::equal")
            def equal(self, a, b):
                return (a == b).all()

            @kernel("aten::nonzero", sizes_results=True)
            def nonzero(self, x):
                found = np.argwhere(x)
                self.allocate_result(found.shape, "int64")[...] = found

            @kernel("aten::uniform_")
            def uniform(self, x, *args):
                seen["uniform"] = args, self.call
                x[...] = np.random.default_rng([self.call.seed, self.call.offset]).random(x.shape)

            @kernel("later::mixed(Tensor x, str text, Scalar z, MemoryFormat f) -> (Tensor, int)",
                    sizes_results=True)
            def mixed(self, x, text, z, f):
                seen["mixed"] = text, z, f
                self.allocate_result([2**22], torch.float32)[...] = 2
                return np.int32(5)

        use(Many)
        def both(function):
            x = torch.arange(9.0).view(3, 3) % 4
            ours = x.npy()
            torch.npy.reset_route_counts()
            torch.testing.assert_close(function(ours), function(x), check_device=False)
            return [route for route in ("kernel", "fallback") if torch.npy.route_counts()[route]]

        assert both(lambda x: torch.addmm(x, x, x, alpha=3)) == ["kernel"]
        assert both(lambda x: torch.addmm(x, x, x, beta=3)) == ["fallback"]
        assert both(lambda x: x.sum([0], True, dtype=torch.double)) == ["kernel"]
        assert seen["sum"] == ((0,), True, "float64")
        assert both(lambda x: x.max(1)) == both(lambda x: torch.cat([x, x[:0], x])) == ["kernel"]
        assert both(lambda x: (x.equal(x), x[0].equal(x[1]), x.nonzero())) == ["kernel"]
        assert both(lambda x: x + x) == ["fallback"]

        torch.manual_seed(5)
        first, second = (torch.empty(4, device="npy").uniform_() for _ in range(2))
        assert seen["uniform"][0] == (0.0, 1.0, None) and first.tolist() != second.tolist()
        assert seen["uniform"][1][:4] == ("aten::uniform_", 0, None, 5)
        assert "no kernel is running" in str(raised(RuntimeError, lambda: Many().call))

        torch.library.define("later::mixed",
                             "(Tensor x, str text, Scalar z, MemoryFormat f) -> (Tensor, int)")
        made, number = torch.ops.later.mixed(first, "größe", 1j, torch.channels_last)
        assert seen["mixed"] == ("größe", 1j, torch.channels_last)
        assert made.sum() == 2**23 and number == 5
        torch.npy.set_per_process_memory_fraction(0.0)
        raised(torch.OutOfMemoryError, torch.ops.later.mixed, first, "", 1, torch.channels_last)
        """
    )


def test_declining_and_inheriting():
    scene(
        """
        calls = []
        class Child(NumpyDevice):
            @kernel("aten::add.Tensor")
            def picky(self, out, a, b):
                calls.append("picky")
                return np.add(a, b, out=out) if a.size == 1 else NotImplemented

            def add(self, out, a, b):
                calls.append("add")
                return super().add(out, a, b) if a.size == 2 else NotImplemented

        use(Child)
        for size in (1, 2, 3):
            x = torch.ones(size).npy()
            assert (x + x).tolist() == [2] * size
        assert calls == ["picky", "picky", "add", "picky", "add"]
        counts = torch.npy.route_counts()
        assert [counts[route]["aten::add.Tensor"] for route in ("kernel", "fallback")] == [2, 1]
        """
    )


def test_an_operand_may_be_kept():
    scene(
        """
        kept = []
        class Keeper(NumpyDevice):
            array = Device.array
            is_pooled = False

            def write(self, dst, data):
                kept.append(data)
                super().write(dst, data)

            @kernel("aten::cumsum", takes_strides=True)
            def cumsum(self, out, x, dim):
                kept.extend([out, x])
                return NotImplemented

        use(Keeper)
        source = torch.arange(2.0**18)
        source.npy()[:24].view(4, 6)[1:, ::2].cumsum(0)
        want = source.numpy().tobytes()
        del source
        torch.ones(7, 5, 3).npy().cumsum(1)
        torch.npy.empty_cache()
        data, out, x = kept[:3]
        assert data == want == x.storage.tobytes()
        assert (x.shape, x.strides, x.strides_bytes) == ((3, 3), (6, 2), (24, 8))
        assert (x.dtype, x.offset_bytes, x.size_bytes) == ("float32", 24, 68)
        assert (x.is_read, x.is_written, x.replaces_storage) == (True, False, False)
        assert (out.is_read, out.is_written, out.replaces_storage) == (False, True, True)
        assert repr(x) == "<Operand float32 (3, 3) at byte 24>" and x.stream is None
        raised(TypeError, torch_graft.Operand)
        """
    )


def test_an_array_is_reused_only_for_an_equal_operand_and_goes_with_its_storage():
    scene(
        """
        import itertools, weakref
        made = []
        class Counting(NumpyDevice):
            reuses_arrays = True
            def array(self, x):
                made.append(weakref.ref(array := super().array(x)))
                return array

        source = torch.arange(64.0)
        x = source.to(use(Counting))
        x + x
        count = len(made)
        for _ in range(10):
            x + x
        assert len(made) == count

        # Far more views than there are slots, many alike in all but one respect.
        for dtype, offset, rows, stride in itertools.product(
            [torch.float32, torch.float64], range(6), range(1, 6), range(5)
        ):
            for shape, strides in [((rows, 2), (stride, 1)), ((rows,), (stride,))]:
                ours, want = (t.view(dtype).as_strided(shape, strides, offset) for t in (x, source))
                assert torch.equal((ours + 1).cpu(), want + 1)
        del x, ours
        torch.npy.empty_cache()
        assert not any(array() is not None for array in made)
        """
    )


def test_dynamo_traces_nothing_of_a_device_whose_op_it_left_eager():
    scene(
        """
        seen = []
        class Watched(NumpyDevice):
            def write(self, *args):
                seen.append(torch.compiler.is_compiling())
                super().write(*args)
            @kernel("aten::neg")
            def neg(self, out, x):
                seen.append(torch.compiler.is_compiling())
                raise KeyError("mine")
        use(Watched)
        eager = torch.compiler.disable(lambda x: x.to("npy").neg(), recursive=False)
        compiled = torch.compile(lambda x: eager(x), backend="eager")
        assert raised(KeyError, compiled, torch.ones(2)).args == ("mine",)
        assert seen == [False, False], seen

        # What follows the op is still compiled.
        after = lambda x: (x + 1, torch.compiler.is_compiling())
        eager = torch.compiler.disable(lambda x: after(x.to("npy")), recursive=False)
        assert compiled(torch.ones(2))[1]
        """
    )


def test_a_classmethod_may_be_a_kernel():
    class Holder:
        @classmethod
        @kernel("aten::relu")
        def relu(cls, x, out): ...

    assert [name for name, _ in kernels_of(Holder())] == ["relu"]


def test_a_kernel_is_told_pytorchs_switches():
    scene(
        """
        class Told(NumpyDevice):
            @kernel("aten::mm")
            def mm(self, out, a, b):
                seen.append((self.call.is_deterministic, self.call.matmul_precision))
                return NotImplemented

        seen, x = [], torch.ones(2, 2, device=use(Told))
        x @ x
        torch.set_deterministic_debug_mode("error")
        for precision in ("high", "medium", "highest"):
            torch.set_float32_matmul_precision(precision)
            x @ x
        torch.backends.cuda.matmul.fp32_precision = "tf32"
        x @ x
        precisions = ["high", "medium", "highest", "high"]
        assert seen == [(False, "highest"), *[(True, each) for each in precisions]], seen
        """
    )
