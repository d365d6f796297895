#include "pjrt/traits.h"

#include <stdlib.h>
#include <string.h>

#include "pjrt/compile_options.h"
#include "pjrt/pjrt.h"

enum { LENGTH = 4, WIDEST_BYTES = 8 };

/* Lines of StableHLO that compute %<name>_out from %<name>_in, which are vectors of LENGTH. */
typedef struct probe {
  const char *name, *body;
  const pjrt_type *input_type, *output_type;
  const void *input, *expected;
  size_t trait_offset; /* Of the bool that is set if the probe fails. */
} probe;

#define VECTOR(type) "tensor<4x" #type ">"
#define UNARY(result, op, operand, attributes, from, to)          \
  "  %" result " = \"stablehlo." op "\"(%" operand ")" attributes \
  " : (" VECTOR(from) ") -> " VECTOR(to) "\n"
#define BINARY(result, op, left, right, type)               \
  "  %" result " = \"stablehlo." op "\"(%" left ", %" right \
  ") : (" VECTOR(type) ", " VECTOR(type) ") -> " VECTOR(type) "\n"

static const float reals[LENGTH] = {1.75F, -1.75F, 3.5F, 0.625F};

// clang-format off
static const probe probes[] = {
    {.name = "int64",
     .body = BINARY("square", "multiply", "int64_in", "int64_in", i64)
             UNARY("int64_out", "convert", "square", "", i64, ui64),
     .input_type = &pjrt_i64, .input = (const int64_t[]){0x100000003, -5, INT32_MAX, 0x10001},
     .output_type = &pjrt_ui64,
     .expected = (const uint64_t[]){0x600000009, 25, 0x3fffffff00000001, 0x100020001},
     .trait_offset = offsetof(pjrt_traits, lacks_int64)},

    /* A pair of float32, which is a TPU's float64, has neither this precision nor this range. */
    {.name = "float64",
     .body = BINARY("product", "multiply", "float64_in", "float64_in", f64)
             UNARY("float64_out", "bitcast_convert", "product", "", f64, ui64),
     .input_type = &pjrt_f64, .input = (const double[]){0x1.5555558p0, 0x1p300, 0x1p-300, -3},
     .output_type = &pjrt_ui64,
     .expected = (const double[]){0x1.5555558p0 * 0x1.5555558p0, 0x1p600, 0x1p-600, 9},
     .trait_offset = offsetof(pjrt_traits, lacks_float64)},

    {.name = "reduce_precision",
     .body = UNARY("reduce_precision_out", "reduce_precision", "reduce_precision_in",
                   " {exponent_bits = 8 : i32, mantissa_bits = 23 : i32}", f32, f32),
     .input_type = &pjrt_f32, .input = reals,
     .output_type = &pjrt_f32, .expected = reals,
     .trait_offset = offsetof(pjrt_traits, lacks_reduce_precision)},

    {.name = "truncation",
     .body = UNARY("truncation_out", "convert", "truncation_in", "", f32, i32),
     .input_type = &pjrt_f32, .input = reals,
     .output_type = &pjrt_i32, .expected = (const int32_t[]){1, -1, 3, 0},
     .trait_offset = offsetof(pjrt_traits, rounds_conversions)},
};

/* Deterministic programs get the most overrides. */
#define HEADING PJRT_DETERMINISTIC "// probe\n"

/* It has no argument, from which a library could tell the device. */
static const char constant_source[] =
    HEADING "func.func @main() -> tensor<4xf32> {\n"
    "  %0 = \"stablehlo.constant\"() {value = dense<1.0> : tensor<4xf32>} : () -> tensor<4xf32>\n"
    "  \"func.return\"(%0) : (tensor<4xf32>) -> ()\n}\n";
// clang-format on

enum { PROBE_COUNT = sizeof probes / sizeof *probes };

static bool are_known;

/* ------------------------------------------------------------------ Running probes */

static void write_output_types(FILE *text, const probe *first, size_t count) {
  for (size_t i = 0; i < count; i++)
    fprintf(text, "%stensor<%dx%s>", i ? ", " : "", LENGTH, first[i].output_type->name);
}

/* The text goes to free(). It is NULL if the host ran out of memory. */
static char *source_of(const probe *first, size_t count) {
  char *source = NULL;
  size_t size_bytes;
  FILE *text = open_memstream(&source, &size_bytes);
  if (!text) return NULL;
  fputs(HEADING "func.func @main(", text);
  for (size_t i = 0; i < count; i++)
    fprintf(text, "%s%%%s_in: tensor<%dx%s>", i ? ", " : "", first[i].name, LENGTH,
            first[i].input_type->name);
  fputs(") -> (", text);
  write_output_types(text, first, count);
  fputs(") {\n", text);
  for (size_t i = 0; i < count; i++) fputs(first[i].body, text);
  fputs("  \"func.return\"(", text);
  for (size_t i = 0; i < count; i++) fprintf(text, "%s%%%s_out", i ? ", " : "", first[i].name);
  fputs(") : (", text);
  write_output_types(text, first, count);
  fputs(") -> ()\n}\n", text);
  if (!fclose(text)) return source;
  free(source);
  return NULL;
}

/* A failure does not go to the device's queue, where the user would get it. */
static graft_status run_and_wait(pjrt_device *device, PJRT_LoadedExecutable *executable,
                                 PJRT_Buffer *const *inputs, size_t input_count,
                                 PJRT_Buffer **outputs) {
  PJRT_Event *end;
  PJRT_TRY(pjrt_executable_start(device, executable, inputs, input_count, outputs, &end));
  return pjrt_event_await(end);
}

static graft_status check_output(const probe *each, PJRT_Buffer *output) {
  char found[LENGTH * WIDEST_BYTES] = {0};
  const size_t size_bytes = (size_t)LENGTH * each->output_type->size_bytes;
  PJRT_TRY(pjrt_buffer_download(output, found, size_bytes));
  return memcmp(found, each->expected, size_bytes) != 0 ? GRAFT_DECLINED : NULL;
}

/* Runs them as one program. It is compiled before any buffer is made, since a library may end the
 * process over a buffer of a type that it lacks. */
static bool all_pass(pjrt_device *device, const probe *first, size_t count) {
  PJRT_LoadedExecutable *executable = NULL;
  PJRT_Buffer *inputs[PROBE_COUNT] = {0}, *outputs[PROBE_COUNT] = {0};
  char *source = source_of(first, count);
  graft_status status =
      source ? pjrt_executable_compile(device, source, &executable) : PJRT_NO_MEMORY;
  free(source);
  for (size_t i = 0; !status && i < count; i++) {
    const pjrt_type *type = first[i].input_type;
    const size_t size_bytes = (size_t)LENGTH * type->size_bytes;
    status = pjrt_buffer_upload(device, first[i].input, size_bytes, type, &inputs[i]);
  }
  if (!status) status = run_and_wait(device, executable, inputs, count, outputs);
  for (size_t i = 0; !status && i < count; i++) status = check_output(&first[i], outputs[i]);

  for (size_t i = 0; i < count; i++) {
    pjrt_buffer_release(inputs[i]);
    pjrt_buffer_release(outputs[i]);
  }
  pjrt_executable_release(executable);
  pjrt_host->discard(status);
  return !status;
}

/* ------------------------------------------------------------------ Compiling and executing */

static bool compiles_without(const pjrt_device *device, uint32_t overrides) {
  pjrt.traits.refused_overrides = overrides;
  PJRT_LoadedExecutable *executable = NULL;
  graft_status status = pjrt_executable_compile(device, constant_source, &executable);
  pjrt_executable_release(executable);
  pjrt_host->discard(status);
  return !status;
}

/* One by one, since a version of XLA that does not know one of them still needs the others. */
static uint32_t find_refused_overrides(const pjrt_device *device) {
  if (compiles_without(device, 0)) return 0;
  const uint32_t all = (1U << PJRT_OVERRIDE_COUNT) - 1;
  uint32_t refused = 0;
  for (uint32_t one = 1; one & all; one <<= 1)
    if (!compiles_without(device, all & ~one)) refused |= one;
  return refused;
}

static graft_status try_constant(pjrt_device *device) {
  if (!are_known) pjrt.traits.refused_overrides = find_refused_overrides(device);
  PJRT_LoadedExecutable *executable;
  PJRT_TRY(pjrt_executable_compile(device, constant_source, &executable));
  PJRT_Buffer *output = NULL;
  graft_status status = run_and_wait(device, executable, NULL, 0, &output);
  pjrt_buffer_release(output);
  pjrt_executable_release(executable);
  return status;
}

/* Portable executables are preferred, since devices of one kind then share the cache on disk. */
static graft_status find_way_to_execute(pjrt_device *device) {
  graft_status status = try_constant(device);
  if (!status) return NULL;
  pjrt_host->discard(status);
  device->needs_assignment = true;
  return try_constant(device);
}

/* ------------------------------------------------------------------ The traits */

static graft_status find_traits(pjrt_device *device) {
  if (are_known) return find_way_to_execute(device);
  pjrt.traits = (pjrt_traits){0};
  are_known = all_pass(device, probes, PROBE_COUNT);
  /* Tenstorrent's takes a portable executable with no arguments to be for its first device. */
  if (are_known) return device->impl == pjrt.devices[0] ? NULL : find_way_to_execute(device);

  PJRT_TRY(find_way_to_execute(device));
  for (const probe *each = probes; each < probes + PROBE_COUNT; each++)
    *(bool *)((char *)&pjrt.traits + each->trait_offset) = !all_pass(device, each, 1);
  pjrt.traits.lacks_float64 |= pjrt.traits.lacks_int64;
  are_known = true;
  return NULL;
}

graft_status pjrt_traits_probe(pjrt_device *device) {
  const bool were_known = are_known;
  const unsigned passing_errors = pjrt_api_passing_errors;
  PJRT_TRY(find_traits(device));
  if (pjrt_api_passing_errors == passing_errors) return NULL;
  are_known = were_known;
  return PJRT_FAIL(FAILED, "the library was out of memory or busy during a small test program");
}

graft_dtype_set pjrt_traits_missing_dtypes(const pjrt_traits *traits) {
  graft_dtype_set missing = 0;
  if (traits->lacks_int64)
    missing |= GRAFT_DTYPE_BIT(GRAFT_DTYPE_INT64) | GRAFT_DTYPE_BIT(GRAFT_DTYPE_UINT64);
  if (traits->lacks_float64)
    missing |= GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT64) | GRAFT_DTYPE_BIT(GRAFT_DTYPE_COMPLEX128);
  return missing;
}

void pjrt_traits_write(FILE *text, const pjrt_traits *traits) {
  for (const probe *each = probes; each < probes + PROBE_COUNT; each++)
    if (*(const bool *)((const char *)traits + each->trait_offset))
      fprintf(text, "; no %s", each->name);
}
