/* The device `lab`: kernels that show what a plugin is given, for tests/kernels. Its memory is
 * malloc's, but it does not say so, and it has no copy function. */
#include <graft/plugin.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FLOAT32 GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT32)

static const graft_host *host;
static int64_t bytes_read;

static void *data(const graft_tensor *tensor) {
  return (char *)tensor->handle + tensor->offset_bytes;
}

static float *floats(const graft_value *value) { return data(value->tensor); }

static void print_numbers(FILE *out, const int64_t *numbers, int32_t count) {
  fputc('[', out);
  for (int32_t i = 0; i < count; i++) fprintf(out, "%" PRId64 ",", numbers[i]);
  fputs("],", out);
}

/* As a Python literal. */
static void print(FILE *out, const graft_value *value) {
  static const char *const enumerations[] = {"dtype", "device", "layout", "format"};
  switch (value->kind) {
    case GRAFT_KIND_NONE: fputs("None", out); break;
    case GRAFT_KIND_BOOL: fputs(value->boolean ? "True" : "False", out); break;
    case GRAFT_KIND_INT: fprintf(out, "%" PRId64, value->integer); break;
    case GRAFT_KIND_FLOAT: fprintf(out, "%#.17g", value->real); break;
    case GRAFT_KIND_COMPLEX: fprintf(out, "%g%+gj", value->parts[0], value->parts[1]); break;
    case GRAFT_KIND_STRING: fprintf(out, "'%s'", value->string); break;
    case GRAFT_KIND_OPAQUE: fputs("'opaque'", out); break;
    case GRAFT_KIND_TENSOR:
      fprintf(out, "(%d,", value->tensor->dtype);
      print_numbers(out, value->tensor->sizes, value->tensor->rank);
      print_numbers(out, value->tensor->strides, value->tensor->rank);
      fprintf(out, "%u)", value->tensor->access);
      break;
    case GRAFT_KIND_LIST:
      fputc('[', out);
      for (size_t i = 0; i < value->count; i++) {
        print(out, &value->items[i]);
        fputc(',', out);
      }
      fputc(']', out);
      break;
    default:
      fprintf(out, "('%s',%" PRId64 ")", enumerations[value->kind - GRAFT_KIND_DTYPE],
              value->integer);
  }
}

/* Returns its arguments as text. */
static graft_status describe(graft_call *call) {
  char *text = NULL;
  size_t length = 0;
  FILE *out = open_memstream(&text, &length);
  print(out,
        &(graft_value){.kind = GRAFT_KIND_LIST, .count = call->arg_count, .items = call->args});
  fclose(out);
  const graft_tensor *result;
  graft_status status =
      host->allocate_result(call, 0, GRAFT_DTYPE_UINT8, 1, &(int64_t){(int64_t)length}, &result);
  if (!status) memcpy(data(result), text, length);
  free(text);
  return status;
}

/* As naive as the contract allows: it checks nothing, and knows of no layout. */
static graft_status add(graft_call *call) {
  for (int64_t i = 0; i < call->results[0].tensor->element_count; i++)
    floats(call->results)[i] = floats(&call->args[1])[i] + floats(&call->args[0])[i];
  return NULL;
}

static graft_status flip(graft_call *call) {
  int64_t count = call->results[0].tensor->element_count;
  for (int64_t i = 0; i < count; i++) floats(call->results)[i] = floats(call->args)[count - 1 - i];
  return NULL;
}

static graft_status tile(graft_call *call) {
  for (int64_t i = 0; i < call->results[0].tensor->element_count; i++)
    floats(call->results)[i] = floats(call->args)[i % call->args[0].tensor->element_count];
  return NULL;
}

static graft_status bump(graft_call *call) {
  for (size_t n = 0; n < call->args[0].count; n++) {
    const graft_value *item = &call->args[0].items[n];
    for (int64_t i = 0; i < item->tensor->element_count; i++) floats(item)[i] += 1;
  }
  return NULL;
}

static graft_status measure(graft_call *call) {
  int64_t count = call->args[0].tensor->element_count;
  call->results[0] = (graft_value){.kind = GRAFT_KIND_INT, .integer = count};
  call->results[1] = (graft_value){.kind = GRAFT_KIND_FLOAT, .real = floats(call->args)[0]};
  call->results[2] = (graft_value){.kind = GRAFT_KIND_BOOL, .boolean = count % 2};
  call->results[3] = (graft_value){.kind = GRAFT_KIND_COMPLEX, .parts = {1, -2}};
  return NULL;
}

/* A list of the input's first 1, 2, ... elements. Its second result is left as None. */
static graft_status prefixes(graft_call *call) {
  for (int64_t size = 1; size <= call->args[0].tensor->element_count; size++) {
    const graft_tensor *result;
    graft_status status = host->allocate_result(call, 0, GRAFT_DTYPE_FLOAT32, 1, &size, &result);
    if (status) return status;
    memcpy(data(result), floats(call->args), (size_t)size * sizeof(float));
  }
  return NULL;
}

static graft_status draw(graft_call *call) {
  floats(call->args)[0] = (float)call->seed;
  floats(call->args)[1] = (float)call->offset;
  return NULL;
}

static graft_status take_bytes_read(graft_call *call) {
  call->results[0] = (graft_value){.kind = GRAFT_KIND_INT, .integer = bytes_read};
  bytes_read = 0;
  return NULL;
}

static graft_status decline(graft_call *call) { return GRAFT_DECLINED; }

static graft_status fail(graft_call *call) {
  return host->fail(GRAFT_CODE_FAILED, "the %s is on fire", (const char *)call->user_data);
}

#include "lab_fused.h"

static const graft_kernel rows[] = {
    {"lab::describe(Tensor t, Tensor? maybe, Tensor[] many, Tensor?[] gappy, int i, SymInt n, "
     "float f, bool b, complex c, Scalar s, Scalar[] ss, str text, str[] texts, int[] ints, "
     "SymInt[]? sizes, float[] reals, bool[] flags, int[][] nested, ScalarType? dtype, "
     "Layout layout, MemoryFormat format, Device device, Generator? generator, "
     "Dict(str, int) table) -> Tensor",
     describe, .flags = GRAFT_KERNEL_SIZES_RESULTS},
    {"lab::dense(Tensor a, Tensor(a!) b) -> Tensor", describe, .flags = GRAFT_KERNEL_SIZES_RESULTS},
    {"lab::strided(Tensor a, Tensor b) -> Tensor", describe,
     .flags = GRAFT_KERNEL_SIZES_RESULTS | GRAFT_KERNEL_TAKES_STRIDES | GRAFT_KERNEL_TAKES_NUMBERS},
    {"lab::evolving(Tensor x, int kept, float dropped=2.5) -> Tensor", describe,
     .flags = GRAFT_KERNEL_SIZES_RESULTS},
    {"lab::flip(Tensor x) -> Tensor", decline},
    {"lab::flip(Tensor x) -> Tensor", flip, FLOAT32},
    {"lab::tile(Tensor x, float times) -> Tensor", tile, FLOAT32},
    {"lab::tile_by(Tensor x, Tensor[] times) -> Tensor", tile, FLOAT32},
    {"lab::bump(Tensor(a!)[] xs) -> ()", bump, FLOAT32},
    {"lab::measure(Tensor x) -> (int, float, bool, Scalar)", measure, FLOAT32},
    {"lab::prefixes(Tensor x) -> (Tensor[], Tensor?)", prefixes, FLOAT32,
     GRAFT_KERNEL_SIZES_RESULTS},
    {"lab::take_bytes_read(Tensor x) -> int", take_bytes_read},
    {"lab::burn(Tensor(a!) x) -> ()", fail, .user_data = "board"},
    {"lab::split_above_autograd(Tensor x) -> Tensor", flip, FLOAT32},

    /* As if written for a PyTorch whose add had no alpha. */
    {"aten::add.Tensor(Tensor other, Tensor self) -> Tensor", add, FLOAT32},
    {"aten::uniform_(Tensor(a!) self, float from=0, float to=1, *, Generator? generator=None) "
     "-> Tensor(a!)",
     draw, FLOAT32},
    {"aten::_foreach_neg_(Tensor(a!)[] self) -> ()", decline},

    {ATTENTION, expect_plain_attention},
    {ATTENTION_BACKWARD, expect_plain_attention},
    {ATTENTION, attend, FLOAT32 | GRAFT_DTYPE_BIT(GRAFT_DTYPE_INT64),
     GRAFT_KERNEL_TAKES_ANY_ATTENTION},
    {ATTENTION_BACKWARD, attend_backward, FLOAT32 | GRAFT_DTYPE_BIT(GRAFT_DTYPE_INT64),
     GRAFT_KERNEL_TAKES_ANY_ATTENTION},
    {"aten::_fused_rms_norm(Tensor input, int[] normalized_shape, Tensor? weight, float? eps) "
     "-> (Tensor, Tensor)",
     rms_norm, FLOAT32},
    {"aten::_fused_rms_norm_backward(Tensor grad_out, Tensor input, int[] normalized_shape, "
     "Tensor rstd, Tensor? weight, bool[2] output_mask) -> (Tensor, Tensor)",
     rms_norm_backward, FLOAT32},
    {RECURRENT("lstm", "Tensor[]") "(Tensor, Tensor, Tensor)", recur, FLOAT32},
    {RECURRENT("rnn_tanh", "Tensor") "(Tensor, Tensor)", recur, FLOAT32},
    {RECURRENT("rnn_relu", "Tensor") "(Tensor, Tensor)", decline},
    {RECURRENT("gru", "Tensor") "(Tensor, Tensor)", decline},

    {"aten::no_such_op(Tensor self) -> Tensor", fail},
    {"aten::linear(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor", fail},
    {"aten::convolution_overrideable(Tensor input) -> Tensor", fail},
    {"aten::t(Tensor(a) self) -> Tensor(a)", fail},
    {"aten::neg.out(Tensor self, *, Tensor(a!) out) -> Tensor(a!)", fail},
    {"aten::_local_scalar_dense(Tensor self) -> Scalar", fail},
};

static graft_status probe(void *context, const graft_option *options, size_t option_count,
                          int32_t *out_device_count) {
  *out_device_count = 2;
  return NULL;
}

/* Fresh memory is NaN, so that an element that was never written shows. */
static graft_status allocate(void *device, uint64_t size_bytes, void **out_handle) {
  *out_handle = malloc(size_bytes);
  if (!*out_handle) return host->fail(GRAFT_CODE_OUT_OF_MEMORY, "malloc failed");
  memset(*out_handle, 0xFF, size_bytes);
  return NULL;
}

static void release(void *device, void *handle) { free(handle); }

static char *bytes(const graft_span *span) { return (char *)span->handle + span->offset_bytes; }

static graft_status upload(void *device, void *stream, const graft_span *dst, const void *src) {
  memcpy(bytes(dst), src, dst->size_bytes);
  return NULL;
}

static graft_status download(void *device, void *stream, void *dst, const graft_span *src) {
  bytes_read += (int64_t)src->size_bytes;
  memcpy(dst, bytes(src), src->size_bytes);
  return NULL;
}

const graft_plugin *graft_plugin_entry(const graft_host *services) {
  static const graft_memory_ops memory = {sizeof memory, allocate, release, upload, download};
  static const graft_kernel_ops kernels = GRAFT_KERNEL_OPS(rows);
  static const graft_plugin plugin = {sizeof plugin,  GRAFT_ABI_MAJOR,   GRAFT_ABI_MINOR,    "lab",
                                      .probe = probe, .memory = &memory, .kernels = &kernels};
  host = services;
  return &plugin;
}
