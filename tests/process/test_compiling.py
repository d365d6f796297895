"""torch.compile where it takes a process of its own."""

from starting import forked


def test_a_failure_to_compile_names_the_op_and_how_to_print_the_program(tmp_path):
    source = """
        try:
            torch.compile(lambda x: x.erf())(torch.ones(3).to("host"))
        except RuntimeError as error:
            print(error)
    """
    done = forked(source, GRAFT_DEVICE="host", CC="false")
    assert "aten::erf" in done.stdout and "GRAFT_PRINT_PROGRAMS=1" in done.stdout


def test_a_forked_child_runs_a_compiled_function_or_is_refused():
    source = """
        import os, signal

        def in_child(work):
            if not (child := os.fork()):
                signal.alarm(120)
                try:
                    print(work(), flush=True)
                except RuntimeError as error:
                    print(error, flush=True)
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0

        compiled = torch.compile(lambda x: x * 2 + 1)
        in_child(lambda: compiled(torch.ones(2).to("host")).tolist())
        x = torch.ones(2).to("host")
        compiled(x)
        in_child(lambda: compiled(x))
    """
    first, second, _ = forked(source, GRAFT_DEVICE="host").stdout.splitlines()
    assert first == "[3.0, 3.0]" and "spawn" in second
