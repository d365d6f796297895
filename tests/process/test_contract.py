"""graft-contract passes correct plugins, and names what is wrong with the others."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import standin
from support import ROOT, bundled_plugin, compile_plugin, python
from torch_graft._paths import BUILT_FOLDER

PROGRAM = BUILT_FOLDER / "graft-contract"
SOURCES = {
    "minimal": "examples/minimal/minimal.c",
    "lab": "tests/plugins/lab.c",
    "flawed": "tests/plugins/flawed.c",
    "watched": "tests/plugins/watched.c",
    "claiming": "tests/plugins/claiming.c",
}


def run(*arguments, program=PROGRAM, **settings):
    command = [program, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **settings)


def verdicts(done):
    """{clause: (verdict, message)}, from output that has nothing else in it."""
    found = {}
    for line in done.stdout.splitlines():
        verdict, clause, *message = line.split("\t")
        assert len(message) == {"pass": 0, "fail": 1, "n/a": 1}[verdict] and clause not in found
        found[clause] = (verdict, "".join(message))
    return found


def failure(done, clause):
    verdict, message = verdicts(done)[clause]
    assert (verdict, done.returncode) == ("fail", 1), done.stdout + done.stderr
    return message


@pytest.fixture(scope="module")
def clauses():
    return dict(line.split("\t") for line in run("--list").stdout.splitlines())


@pytest.fixture(scope="module")
def plugins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    built = {
        name: compile_plugin(ROOT / source, folder / f"{name}.so")
        for name, source in SOURCES.items()
    }
    return built | {name: BUILT_FOLDER / "devices" / f"{name}.so" for name in ("sim", "host")}


@pytest.fixture
def faulty(tmp_path):
    """Builds faulty.c with its macros set, after some C of the test's own."""

    def build(prelude="", **macros):
        lines = ["#include <graft/plugin.h>", "#include <stdio.h>", "#include <stdlib.h>", prelude]
        lines += [f"#define {name} {text}" for name, text in macros.items()]
        lines += [f'#include "{ROOT / "tests/plugins/faulty.c"}"\n']
        (tmp_path / "plugin.c").write_text("\n".join(lines))
        return compile_plugin(tmp_path / "plugin.c", tmp_path / "plugin.so")

    return build


VISIBLE = "memory/address memory/wrap"
STEP_1_OPTIONS = f"{VISIBLE} device/info device/reopen memory/copy memory/query memory/forget"
MM = "kernels/mm kernels/no_scratch"
OF_GPUS = " ".join(
    f"dialect/{name}"
    for name in ("conversions", "access", "atomic_add", "global_barrier", "exchange", "fragment")
)
SYNCHRONOUS = "streams/ events/ threads/shared_stream"


@pytest.mark.parametrize(
    ("name", "options", "inapplicable"),
    [
        ("sim", "", VISIBLE),
        ("sim", "programs=all,max_groups=3", f"{VISIBLE} programs/lanes products/float64"),
        (
            "sim",
            "programs=all,missing_dtypes=int64+float64",
            f"{VISIBLE} programs/lanes products/float64",
        ),
        ("sim", "pooled=0,dlpack=cpu", f"{VISIBLE} memory/forget"),
        ("sim", "delay_us=200,dlpack=cuda", VISIBLE),
        ("sim", "devices=1", f"{VISIBLE} device/all streams/peer_copy events/peer_wait"),
        ("sim", "memory_mb=1,missing_dtypes=float32", f"{VISIBLE} kernels/add kernels/mul {MM}"),
        (
            "host",
            "programs=all",
            f"{SYNCHRONOUS} device/reopen device/all memory/query memory/forget {MM} "
            "programs/lanes programs/labels products/",
        ),
        ("minimal", "", f"{SYNCHRONOUS} {STEP_1_OPTIONS} device/all kernels/"),
        (
            "lab",
            "",
            f"{SYNCHRONOUS} {STEP_1_OPTIONS} kernels/copy kernels/fill kernels/zero kernels/mul "
            + MM,
        ),
        ("flawed", "", f"{VISIBLE} device/reopen kernels/fill kernels/zero kernels/no_scratch"),
    ],
)
def test_correct_plugin_passes(plugins, clauses, name, options, inapplicable):
    done = run("--options", options, plugins[name])
    found = verdicts(done)
    assert done.returncode == 0, done.stdout
    assert list(found) == list(clauses)
    inapplicable += " device/lost" + ("" if "dlpack" in options else " memory/device_address")
    inapplicable += f" {OF_GPUS}" if "programs" in options else " programs/ dialect/ products/"
    inapplicable += " claims/"
    for clause, (verdict, message) in found.items():
        expected = "n/a" if clause.startswith(tuple(inapplicable.split())) else "pass"
        # On a busy machine, sim's threads may finish before the checker looks.
        could_not_tell = name == "sim" and "over too soon to tell" in message
        assert verdict == expected or could_not_tell, (clause, message)
    assert re.search(r"^\d+ passed, 0 failed, \d+ not applicable$", done.stderr, re.MULTILINE)


@pytest.mark.parametrize("call", ["write:3", "read:1", "synchronize:2"])
def test_correct_loss_passes(plugins, call):
    done = run("--options", f"lose={call},delay_us=500", plugins["sim"], "device/lost")
    assert done.stdout == "pass\tdevice/lost\n"


FLAWS = [
    ("lost_work_goes_on", "device/lost", "DEVICE_LOST: byte 0 of the host memory of an earlier"),
    ("loss_spreads", "device/lost", "device 1 after device 0 was lost: .* GRAFT_CODE_DEVICE_LOST"),
    ("shared_addresses", "memory/device_address", "meets that of allocation"),
    ("moving_address", "memory/device_address", "changed since a write"),
    ("fresh_native_handles", "streams/native_handle", "changed since a transfer"),
    ("scratch_taken_for_zero", "kernels/mm", "element 0 of the result is -?nan"),
    ("scratch_overrun", "kernels/mm", "the scratch memory's byte 1 past the end"),
    ("refusal_ignored", "kernels/no_scratch", "no scratch memory: element 0 .* is 12345"),
    ("probe_starts_thread", "startup/no_threads", "plugin.probe started a thread"),
    ("write_truncates_size", "memory/sizes", "allocation of 65537 bytes: byte 1 of what was read"),
    ("shared_allocations", "memory/independent", "allocation 0 .* allocation 1, so they share"),
    ("wrong_oom_code", "memory/exhaustion", "GRAFT_CODE_FAILED, not GRAFT_CODE_OUT_OF_MEMORY"),
    ("write_ignores_offset", "memory/write", "at offset 16: the data went to offset 0"),
    ("write_past_end", "memory/write", "changed the device's byte 1 past the end"),
    ("read_ignores_offset", "memory/read", "at offset 16: the data came from offset 0"),
    ("read_past_end", "memory/read", "into pinned .* changed the host's byte 1 past the end"),
    ("copy_ignores_offset", "memory/copy", "the data went to offset 0"),
    ("copy_ignores_offset", "streams/peer_copy", "on another device: the data went to offset 0"),
    ("crash_in_copy", "memory/copy", "crashed with SIGSEGV in memory.copy, during a copy of 16"),
    (
        "crash_in_copy",
        "threads/own_streams",
        "SIGSEGV in .*memory.copy.*, during transfers by one of 4",
    ),
    ("replace_clears_allocation", "memory/replace", "GRAFT_ACCESS_REPLACE"),
    ("swapped_query", "memory/query", "reports 4294967296 bytes free of 4294963200"),
    ("eager_forget", "memory/forget", "a read that was queued before it is 0xff"),
    ("read_jumps_queue", "streams/order", "a read that was queued after its write"),
    ("early_synchronize", "streams/synchronize", "after streams.synchronize returned: byte"),
    ("few_streams", "streams/many", "stream 33 of 127: streams.create failed .* no more queues"),
    ("misaligned_pinned", "streams/pinned", "not an address aligned to 64 bytes"),
    ("early_event", "events/synchronize", "event_synchronize returned: .* should have finished"),
    ("early_event", "events/query", "said it was complete: .* should have finished"),
    ("blocking_query", "events/prompt_query", "streams.event_query .* it blocks"),
    ("ignored_wait", "events/wait", "after streams.wait .* should have finished"),
    ("ignored_wait", "events/peer_wait", "followed streams.wait .* should have finished"),
    ("blocking_wait", "events/prompt_wait", "streams.wait .* it blocks"),
    ("release_completes_event", "events/release", "then released: .* should have finished"),
    ("elapsed_in_microseconds", "events/elapsed", r"event_elapsed gave \d+ ns, where"),
    ("shared_staging", "threads/own_streams", "on one device: byte .* what was read back"),
    ("shared_staging", "threads/shared_stream", "on one stream: byte .* what was read back"),
    ("kernel_ignores_stride", "kernels/add", "stepped float32 operands: element"),
    ("kernel_ignores_alpha", "kernels/add", "with an alpha: element 0 of the result"),
    ("kernel_ignores_offset", "kernels/mul", "offset float32 operands: element"),
    ("kernel_writes_past_end", "kernels/mul", "element 37 .* outside the result"),
    ("kernel_clobbers_input", "kernels/mul", "changed element 0 .* its input `other`"),
]


@pytest.mark.parametrize(("flaw", "clause", "message"), FLAWS)
def test_flaw_is_named(plugins, flaw, clause, message):
    done = run("--options", f"flaw={flaw}", plugins["flawed"], clause)
    assert re.search(message, failure(done, clause))


@pytest.mark.parametrize(
    ("flaw", "group", "blamed"),
    [
        ("write_ignores_offset", "memory/write memory/read memory/copy", {"memory/write"}),
        ("read_ignores_offset", "memory/write memory/read memory/copy", {"memory/read"}),
        ("ignored_wait", "streams/order events/query events/wait", {"events/wait"}),
    ],
)
def test_flaw_is_not_blamed_on_its_neighbours(plugins, flaw, group, blamed):
    found = verdicts(run("--options", f"flaw={flaw}", plugins["flawed"], *group.split()))
    assert {clause for clause, (verdict, _) in found.items() if verdict != "pass"} == blamed


def test_run_goes_on_after_a_crash(plugins):
    done = run("--options", "flaw=crash_in_copy", plugins["flawed"], "memory/copy", "memory/query")
    assert "SIGSEGV" in failure(done, "memory/copy")
    assert verdicts(done)["memory/query"] == ("pass", "")


def test_run_goes_on_after_a_hang(plugins):
    selected = "streams/many", "kernels/rows"
    done = run(
        "--timeout", 2, "--options", "flaw=hang_in_synchronize", plugins["flawed"], *selected
    )
    assert failure(done, "streams/many").startswith("hung for 2 s in streams.synchronize")
    assert verdicts(done)["kernels/rows"] == ("pass", "")


IDLE_KERNELS = """
static graft_status idle(graft_call *call) { return NULL; }
static const graft_kernel rows[] = {%s};
static const graft_kernel_ops kernels = GRAFT_KERNEL_OPS(rows);
"""
OFF_BY_16 = """
static void *address(void *device, void *handle) { return (char *)handle + 16; }
static graft_status roomy(void *device, uint64_t size_bytes, void **out_handle) {
  *out_handle = calloc(1, size_bytes + 16);
  return NULL;
}
"""
WRAPS_A_COPY = """
#include <string.h>
static void *address(void *device, void *handle) { return handle; }
static graft_status wrap(void *device, void *memory, uint64_t size_bytes, void **out_handle) {
  *out_handle = memcpy(malloc(size_bytes), memory, size_bytes);
  return NULL;
}
"""
ONE_BUFFER = """
static graft_status same(void *device, uint64_t size_bytes, void **out_handle) {
  static char memory[4096];
  *out_handle = memory;
  return NULL;
}
static void keep(void *device, void *handle) {}
"""
CLOSES_FOR_GOOD = "static bool closed; static void shut(void *device) { closed = true; }"
MAKE_VISIBLE = "info->flags = GRAFT_DEVICE_HOST_VISIBLE"


def with_row(schema, function="idle"):
    rows = IDLE_KERNELS % f'{{"{schema}", {function}}}'
    return {"prelude": rows, "IN_ENTRY": "plugin.kernels = &kernels"}


FAULTS = [
    ("startup/loads", "counted 0 devices", {"DEVICES": 0}),
    ("startup/loads", "counted 128 devices", {"DEVICES": 128}),
    ("startup/loads", "built for ABI 2.1", {"MAJOR": 2}),
    ("startup/loads", "lacks the required memory.read", {"IN_ENTRY": "memory.read = NULL"}),
    ("startup/loads", "SIGABRT in plugin.probe", {"IN_PROBE": "abort()"}),
    ("startup/loads", "exited with status 0 in plugin.probe", {"IN_PROBE": "exit(0)"}),
    ("startup/loads", "probe declined, which it may not", {"IN_PROBE": "return GRAFT_DECLINED"}),
    ("startup/loads", "0x4, which host.fail did not make", {"IN_PROBE": "return (graft_status)4"}),
    ("startup/loads", "'lost' was neither returned", {"IN_PROBE": 'host->fail(4, "lost")'}),
    ("startup/loads", "host.discard was given", {"IN_PROBE": "host->discard((graft_status)4)"}),
    ("startup/entry", "a second call .* refused", {"IN_ENTRY": "static int n; if (n++) return 0"}),
    (
        "startup/probe_again",
        "2 devices, and the first 1",
        {"IN_PROBE": "static int n", "DEVICES": "++n"},
    ),
    (
        "startup/fork",
        "forked after probe: plugin.open failed .* orphaned",
        {
            "prelude": "static int prober;",
            "IN_PROBE": "prober = getpid()",
            "IN_OPEN": 'if (getpid() != prober) FAIL("orphaned")',
        },
    ),
    ("device/info", "wrote byte .* struct_size", {"IN_OPEN": "memset(info + 1, 0, 8)"}),
    ("device/info", "changed the struct_size", {"IN_OPEN": "*info = (graft_device_info){0}"}),
    (
        "device/info",
        "alignment 48 .* not a power of two",
        {"IN_OPEN": "info->alignment_bytes = 48"},
    ),
    ("device/info", "there is no memory.address", {"IN_OPEN": MAKE_VISIBLE}),
    ("device/info", "no memory.device_address", {"IN_OPEN": "info->dlpack_device_type = 2"}),
    (
        "device/reopen",
        "plugin.open failed .* gone",
        {
            "prelude": CLOSES_FOR_GOOD,
            "IN_ENTRY": "plugin.close = shut",
            "IN_OPEN": 'if (closed) FAIL("gone")',
        },
    ),
    (
        "device/all",
        "a read of device 1 after a write to each of 2",
        {
            "prelude": ONE_BUFFER,
            "DEVICES": 2,
            "IN_ENTRY": "memory.allocate = same; memory.free = keep",
        },
    ),
    (
        "memory/address",
        "the host's view of what the device wrote",
        {
            "prelude": OFF_BY_16,
            "IN_ENTRY": "memory.address = address; memory.allocate = roomy",
            "IN_OPEN": MAKE_VISIBLE,
        },
    ),
    (
        "memory/wrap",
        "wrapped bytes.* the host's view of what the device wrote",
        {
            "prelude": WRAPS_A_COPY,
            "IN_ENTRY": "memory.address = address; memory.wrap = wrap; memory.unwrap = release",
            "IN_OPEN": MAKE_VISIBLE,
        },
    ),
    ("kernels/rows", "row 0: its schema is malformed", with_row("aten::neg(Tensor self)")),
    ("kernels/rows", "row 0: it has no function", with_row("aten::neg(Tensor self) -> Tensor", 0)),
    ("kernels/zero", "is 125, not 0", with_row("aten::zero_(Tensor(a!) self) -> Tensor(a!)")),
    (
        "kernels/fill",
        "is 125, not 7",
        with_row("aten::fill_.Scalar(Tensor(a!) self, Scalar value) -> Tensor(a!)"),
    ),
    (
        "kernels/copy",
        "element 0 of the result is 125",
        with_row("aten::copy_(Tensor(a!) self, Tensor src) -> Tensor(a!)"),
    ),
]


@pytest.mark.parametrize(("clause", "message", "parts"), FAULTS, ids=[row[1] for row in FAULTS])
def test_fault_is_named(faulty, clause, message, parts):
    assert re.search(message, failure(run(faulty(**parts), clause), clause))


PROGRAM_FLAWS = [
    ("odd_lanes", "programs/target", "its lanes, 3, are no power of two"),
    ("ignores_struct_size", "programs/target", "ABI 1.0: programs.describe wrote byte 56"),
    ("skips_a_group", "programs/launch", "element 4 of the result is 0, not 0xb"),
    ("short_words", "programs/launch", "with 93 words.* element 0 of the result"),
    ("small_grids", "programs/max_groups", "65535 groups.* element 0 of the result is 0"),
    ("no_barrier", "programs/lanes", "shared memory: element"),
    ("blind_swap", "programs/swaps", "compare_and_swap64: element"),
    ("fast_maths", "programs/arithmetic", "must not simplify: `.*` of the bits"),
    ("short_labels", "programs/labels", "sixty_three.* the name is too long"),
    ("hides_errors", "programs/bad_source", "programs.build succeeded"),
    ("loads_nothing", "programs/save", "saved, released and loaded: element 0"),
    ("rough_roots", "dialect/division", "square roots that may be 0 units .* the result for"),
    ("truncates", "dialect/conversions", "to_bfloat16: .* gives the bits 0, not 0x1"),
    ("forgets_addend", "dialect/multiply_add", "element 0 of the result is 0x6, not 0xa"),
    ("small_stacks", "dialect/private_bytes", "SIGSEGV.* 268435456 bytes"),
    ("no_alignment", "dialect/access_bytes", "aligned chunk.* programs.build failed"),
    ("adds_by_exchange", "dialect/atomic_add", "element 0 of the result is 0x3f000000"),
    ("no_barrier", "dialect/global_barrier", "in device memory: element"),
    ("half_subgroups", "dialect/exchange", "each mask below 32: element 0"),
    ("never_transposes", "dialect/fragment_loads", "load_transposed_fragments: element 0"),
    ("one_fragment_dtype", "dialect/fragment_products", "multiply_bfloat16_fragments: element"),
    ("aligns_offsets", "products/float32", "at odd offsets, float32 .* of the result is nan"),
    ("ignores_transposes", "products/float32", "5 by 3 transposed times 3 by 7, .* of the result"),
    ("ignores_padding", "products/float32", "with padded rows.* of the result is nan"),
    ("ignores_batch_stride", "products/float32", "^3 of 17 by 33 .* element 153 from the start"),
    ("ignores_padding", "products/narrow", "padded rows, float16 into float16 .* is nan"),
    ("aligns_offsets", "products/large", "136 by 144 .* at odd offsets"),
    ("claims_float64", "products/float64", "float64 into float64 .* form no product"),
    ("rounds_twice", "products/sums", "float16 into float16 .* of the result is inf"),
    ("always_tf32", "products/precision", "float32 at the highest precision: element"),
]


@pytest.mark.parametrize(("flaw", "clause", "message"), PROGRAM_FLAWS)
def test_flaw_of_step_4_is_named(plugins, flaw, clause, message):
    device, options = "sim", "programs=all"
    if flaw == "no_barrier":
        device, options = "ocl", "lanes=256"  # Fewer may run in step, in one vector.
    elif clause.startswith(tuple(OF_GPUS.split())) and flaw != "truncates":
        device, options = "nv", f"driver={standin.build()},cublaslt=off"
    variables = {"WATCHED_PLUGIN": str(bundled_plugin(device)), "WATCHED_FLAW": flaw}
    done = run("--options", options, plugins["watched"], clause, env=os.environ | variables)
    assert re.search(message, failure(done, clause))


def test_groups_of_lanes_pass():
    chosen = "programs/lanes", "programs/swaps", "dialect/conversions", "dialect/global_barrier"
    done = run("--options", "lanes=8", bundled_plugin("ocl"), *chosen)
    assert verdicts(done) == dict.fromkeys(chosen, ("pass", ""))


CLAIM_FLAWS = [
    ("takes_anything", "claims/unknown", "op 1000, .* programs.claim took it"),
    ("bias_by_row", "claims/dot", "with a bias, .* of output 0"),
    ("no_transposed_bias", "claims/conv", "the input's gradient .* of output 0"),
    ("hidden_row_is_nan", "claims/attention", "hides a whole row: .* of output 0 is -?nan, not 0"),
    ("own_dropout", "claims/attention", "^the gradients of float32 attention, with dropout"),
]


@pytest.mark.parametrize(("flaw", "clause", "message"), CLAIM_FLAWS)
def test_flaw_of_a_library_is_named(plugins, flaw, clause, message):
    done = run(plugins["claiming"], clause, env=os.environ | {"CLAIMING_FLAW": flaw})
    assert re.search(message, failure(done, clause))


def test_a_correct_library_passes(plugins):
    assert [*verdicts(run(plugins["claiming"], "claims/")).values()] == [("pass", "")] * 4


def test_every_clause_is_shown_to_fail(clauses):
    flawed = {row[1] for row in FLAWS + PROGRAM_FLAWS + CLAIM_FLAWS}
    assert flawed | {row[0] for row in FAULTS} == set(clauses)


def test_row_that_sizes_its_result_is_checked(faulty):
    negligent = """
        static const graft_host *host;
        static graft_status mul(graft_call *call) {
          const graft_tensor *self = call->args[0].tensor, *out;
          return host->allocate_result(call, 0, self->dtype, self->rank, self->sizes, &out);
        }
    """
    row = '{"aten::mul.Tensor(Tensor self, Tensor other) -> Tensor", mul, 0, %s}'
    prelude = negligent + IDLE_KERNELS % (row % "GRAFT_KERNEL_SIZES_RESULTS")
    done = run(faulty(prelude, IN_ENTRY="plugin.kernels = &kernels"), "kernels/mul")
    assert "element 0 of the result is 125" in failure(done, "kernels/mul")


def test_refused_rows_get_a_warning(plugins):
    done = run(plugins["lab"], "kernels/rows")
    assert done.stdout == "pass\tkernels/rows\n"
    assert "aten::t is a view" in done.stderr and "aten::neg.out is an out= form" in done.stderr


def test_plugin_cannot_forge_output(faulty):
    probe = r'puts("pass\tforged"); FAIL("a\tb\npass\tc\033[2J\xff")'
    done = run(faulty(IN_PROBE=probe), "startup/loads")
    assert failure(done, "startup/loads").endswith(r"a\x09b\x0apass\x09c\x1b[2J\xff")
    assert list(verdicts(done)) == ["startup/loads"] and "pass\tforged\n" in done.stderr


@pytest.mark.parametrize(
    ("path", "message"), [("missing.so", "No such file"), (__file__, "not a shared library")]
)
def test_plugin_that_does_not_load_fails_once(clauses, path, message):
    done = run(path)
    assert message in failure(done, "startup/loads")
    assert list(verdicts(done).values())[1:] == [("n/a", "startup/loads failed")] * (
        len(clauses) - 1
    )


def test_options_come_from_the_environment_unless_given(plugins):
    env = {**os.environ, "GRAFT_OPTIONS": "nonsense"}
    done = run(plugins["sim"], "startup/loads", env=env)
    assert "'nonsense' is not of the form key=value" in failure(done, "startup/loads")
    assert run("--options", "", plugins["sim"], "startup/loads", env=env).returncode == 0


def test_run_in_which_nothing_passes_fails(plugins):
    done = run(plugins["minimal"], "events/")
    assert {verdict for verdict, _ in verdicts(done).values()} == {"n/a"} and done.returncode == 1


def test_a_name_selects_one_clause(clauses):
    assert next(iter(clauses)) == "startup/loads"
    assert all(sum(other.startswith(name) for other in clauses) == 1 for name in clauses)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name the plugin's shared library"),
        (["--quick", "a.so"], "unknown flag '--quick'"),
        (["a.so", "memory/wirte"], "no clause starts with 'memory/wirte'"),
        (["a.so", "--options"], "--options needs a value"),
        (["--timeout", "soon", "a.so"], "'soon' is not a positive number"),
        (["--timeout", "0", "a.so"], "'0' is not a positive number"),
    ],
)
def test_bad_usage(arguments, message):
    done = run(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr and "usage:" in done.stderr


def test_program_needs_only_the_c_library(plugins, tmp_path):
    program = shutil.copy(PROGRAM, tmp_path)
    shutil.copy(plugins["minimal"], tmp_path)
    needed = re.findall(r"NEEDED.*\[(\w+)\.so", run("-d", program, program="readelf").stdout)
    assert "libc" in needed and set(needed) <= {"libc", "libdl", "libpthread"}
    assert run("minimal.so", "memory/write", program=program, cwd=tmp_path, env={}).returncode == 0


def test_folder_builds_alone(plugins, tmp_path):
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for arguments in (
        ("-S", ROOT / "contract", "-B", tmp_path, "-G", "Ninja"),
        ("--build", tmp_path, "--target", "graft-contract"),
    ):
        done = run(*arguments, program="cmake", env=env)
        assert done.returncode == 0, done.stdout + done.stderr
    assert run(plugins["host"], "memory/", program=tmp_path / "graft-contract").returncode == 0


def test_library_checks_in_process(plugins):
    library = BUILT_FOLDER / "libgraft_contract.so"
    exported = run("-D", "--defined-only", library, program="nm").stdout
    assert re.findall(r" [A-Z] (\w+)", exported) == ["graft_contract_check"]
    python(f"""
        import ctypes

        entry = ctypes.CDLL({str(plugins["flawed"])!r}).graft_plugin_entry
        library = ctypes.CDLL({str(library)!r})

        def check(options, clause, size=512):
            message = ctypes.create_string_buffer(size)
            verdict = library.graft_contract_check(
                entry, options, clause, message, ctypes.c_size_t(size)
            )
            return verdict, message.value.decode()

        assert check(None, b"startup/fork") == (0, "")
        assert check(None, b"events/wait") == (0, "")
        assert check(b"", b"startup/fork") == (77, "this process has opened a device already")
        assert check(b"", b"memory/wrap") == (77, "the plugin has no memory.wrap")
        assert check(b"", b"memory/wrap", size=11) == (77, "the plugin")
        assert check(b"", b"memory/") == (1, "there is no clause 'memory/'")
        verdict, message = check(b"flaw=write_past_end", b"memory/write")
        assert verdict == 1 and "1 past the end" in message, message
    """)
