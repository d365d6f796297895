/* Clauses that call the entries of a few elementwise ops. Elements are small whole numbers, so
 * every dtype has one right answer, which C can compute without PyTorch. */
#include "contract/clauses/clauses.h"
#include "contract/fixture/entries.h"
#include "contract/fixture/pattern.h"
#include "contract/fixture/scratch.h"
#include "contract/fixture/services.h"
#include "runtime/base/dtype.h"

enum {
  MAX_ARGS = 8,
  MAX_INPUTS = 2,
  STORAGE_ELEMENTS = 256,
  ALPHA = 3,
  FILL_VALUE = 7,
  UNTOUCHED = 125, /* No result has this value. */
};

typedef struct op {
  const char *name;
  const char *in_place_name; /* NULL if the op writes to `self`, and has no result of its own. */
  const char *inputs[MAX_INPUTS];
  int (*compute)(const int inputs[MAX_INPUTS], int alpha);
} op;

/* Where an operand lies in its storage, in elements. */
typedef struct placement {
  int64_t offset, strides[2];
} placement;

typedef struct layout {
  const char *name;
  int32_t rank;
  enum { DENSE, IN_PLACE, STRIDED } kind;
  int64_t sizes[2];
  placement output, inputs[MAX_INPUTS];
} layout;

static const layout layouts[] = {
    {"dense", 1, DENSE, {37}, {0, {1}}, {{0, {1}}, {0, {1}}}},
    {"dense, offset", 2, DENSE, {5, 7}, {3, {7, 1}}, {{5, {7, 1}}, {18, {7, 1}}}},
    {"0-dimensional", 0, DENSE, {0}, {2, {0}}, {{1, {0}}, {3, {0}}}},
    {"empty", 2, DENSE, {0, 3}, {0, {3, 1}}, {{0, {3, 1}}, {0, {3, 1}}}},
    {"in-place", 1, IN_PLACE, {37}, {4, {1}}, {{4, {1}}, {9, {1}}}},
    {"stepped", 1, STRIDED, {37}, {1, {2}}, {{2, {3}}, {0, {5}}}},
    {"transposed", 2, STRIDED, {5, 7}, {0, {7, 1}}, {{0, {1, 5}}, {3, {9, 1}}}},
    {"broadcast", 2, STRIDED, {5, 7}, {6, {1, 8}}, {{2, {0, 1}}, {1, {1, 0}}}},
};

/* ------------------------------------------------------------------------ Elements */

#define NATIVE_DTYPES(X) \
  X(FLOAT32, float)      \
  X(FLOAT64, double)     \
  X(UINT8, uint8_t) X(INT8, int8_t) X(INT16, int16_t) X(INT32, int32_t) X(INT64, int64_t)

static void store(graft_dtype dtype, void *elements, int64_t index, int value) {
#define STORE(name, type) \
  if (dtype == GRAFT_DTYPE_##name) ((type *)elements)[index] = (type)value;
  NATIVE_DTYPES(STORE)
#undef STORE
}

static double load(graft_dtype dtype, const void *elements, int64_t index) {
#define LOAD(name, type) \
  if (dtype == GRAFT_DTYPE_##name) return (double)((const type *)elements)[index];
  NATIVE_DTYPES(LOAD)
#undef LOAD
  return 0;
}

static int64_t count_elements(const layout *shape) {
  int64_t count = 1;
  for (int32_t dim = 0; dim < shape->rank; dim++) count *= shape->sizes[dim];
  return count;
}

/* The place in its storage of an operand's `nth` element. */
static int64_t locate(const layout *shape, const placement *place, int64_t nth) {
  int64_t index = place->offset;
  for (int32_t dim = shape->rank; dim-- > 0; nth /= shape->sizes[dim])
    index += nth % shape->sizes[dim] * place->strides[dim];
  return index;
}

/* ------------------------------------------------------------------------ Operands */

typedef struct operand {
  buffer buffer;
  graft_tensor tensor;
  int values[STORAGE_ELEMENTS]; /* What the storage should hold. */
} operand;

/* One call of one entry. */
typedef struct test_case {
  const op *op;
  const entry *entry;
  const layout *layout;
  stream stream;
  graft_dtype dtype;
  int alpha;
  operand output, inputs[MAX_INPUTS];
} test_case;

static void upload(fixture *fx, const test_case *t, const placement *place, graft_access access,
                   operand *o) {
  const device *d = t->stream.device;
  const size_t element_bytes = graft_dtype_size_bytes(t->dtype);
  o->buffer = buffer_allocate(fx, d, STORAGE_ELEMENTS * element_bytes);
  uint8_t *bytes = host_allocate(fx, d, PAGEABLE, o->buffer.size_bytes);
  for (int64_t i = 0; i < STORAGE_ELEMENTS; i++) store(t->dtype, bytes, i, o->values[i]);
  graft_span whole = buffer_part(o->buffer, 0, o->buffer.size_bytes, GRAFT_ACCESS_WRITE);
  whole.dtype = t->dtype;
  CALL(fx, memory, write, d->impl, t->stream.impl, &whole, bytes);

  o->tensor = (graft_tensor){
      .element_count = count_elements(t->layout),
      .sizes = t->layout->sizes,
      .strides = place->strides,
      .rank = t->layout->rank,
      .element_size_bytes = (uint32_t)element_bytes,
      .dtype = t->dtype,
      .access = access,
  };
  if (!o->tensor.element_count) return;
  o->tensor.handle = o->buffer.handle;
  o->tensor.offset_bytes = (uint64_t)place->offset * element_bytes;
  if (device_has(d, GRAFT_DEVICE_HOST_VISIBLE))
    o->tensor.address = buffer_address(fx, d, o->buffer) + o->tensor.offset_bytes;
}

static void upload_operands(fixture *fx, test_case *t) {
  for (int n = 0; n < MAX_INPUTS && t->op->inputs[n]; n++) {
    uint8_t noise[STORAGE_ELEMENTS];
    pattern_fill(noise, sizeof noise, (unsigned)n);
    for (size_t i = 0; i < STORAGE_ELEMENTS; i++) t->inputs[n].values[i] = 2 + noise[i] % (10 - n);
    upload(fx, t, &t->layout->inputs[n], GRAFT_ACCESS_READ, &t->inputs[n]);
  }
  if (t->layout->kind == IN_PLACE) {
    t->inputs[0].tensor.access |= GRAFT_ACCESS_WRITE;
    t->output = t->inputs[0];
  } else {
    for (size_t i = 0; i < STORAGE_ELEMENTS; i++) t->output.values[i] = UNTOUCHED;
    upload(fx, t, &t->layout->output, GRAFT_ACCESS_WRITE, &t->output);
  }
}

/* The first element of the storage that is not as it should be, or -1. */
static int64_t find_change(const test_case *t, const operand *o, const void *seen) {
  for (int64_t i = 0; i < STORAGE_ELEMENTS; i++)
    if (load(t->dtype, seen, i) != o->values[i]) return i;
  return -1;
}

static void expect_effects(fixture *fx, test_case *t, bool has_run) {
  const layout *shape = t->layout;
  const uint8_t *seen = pattern_download(fx, t->stream, t->output.buffer);
  for (int64_t nth = 0; has_run && nth < count_elements(shape); nth++) {
    int inputs[MAX_INPUTS];
    for (int n = 0; n < MAX_INPUTS; n++)
      inputs[n] = t->inputs[n].values[locate(shape, &shape->inputs[n], nth)];
    const int64_t index = locate(shape, &shape->output, nth);
    const int expected = t->output.values[index] = t->op->compute(inputs, t->alpha);
    if (load(t->dtype, seen, index) != expected)
      fixture_broken(fx, "element %" PRId64 " of the result is %g, not %d", nth,
                     load(t->dtype, seen, index), expected);
  }
  int64_t index = find_change(t, &t->output, seen);
  if (index >= 0)
    fixture_broken(fx, "it wrote element %" PRId64 " of the result's storage, %s", index,
                   has_run ? "which is outside the result" : "and then declined");
  for (int n = shape->kind == IN_PLACE ? 1 : 0; n < MAX_INPUTS && t->op->inputs[n]; n++) {
    index = find_change(t, &t->inputs[n], pattern_download(fx, t->stream, t->inputs[n].buffer));
    if (index >= 0)
      fixture_broken(fx, "it changed element %" PRId64 " of the storage of its input `%s`", index,
                     t->op->inputs[n]);
  }
}

/* ------------------------------------------------------------------------ Calls */

static graft_value tensor_value(const operand *o) {
  return (graft_value){.kind = GRAFT_KIND_TENSOR, .tensor = &o->tensor};
}

static graft_value int_value(int number) {
  return (graft_value){.kind = GRAFT_KIND_INT, .integer = number};
}

/* Binds an argument by its name, as Graft does. False if the op has no such argument. */
static bool bind(const test_case *t, const graft_parameter *arg, graft_value *out_value) {
  for (int n = 0; n < MAX_INPUTS && t->op->inputs[n]; n++) {
    if (strcmp(arg->name, t->op->inputs[n]) != 0) continue;
    *out_value = tensor_value(&t->inputs[n]);
    return true;
  }
  if (!strcmp(arg->name, "self"))
    *out_value = tensor_value(&t->output);
  else if (!strcmp(arg->name, "alpha"))
    *out_value = int_value(t->alpha);
  else if (!strcmp(arg->name, "value"))
    *out_value = int_value(FILL_VALUE);
  else if (arg->default_value)
    *out_value = *arg->default_value;
  else
    return false;
  return true;
}

static bool has_arg(const entry *candidate, const char *name) {
  for (size_t i = 0; i < candidate->schema.arg_count; i++)
    if (!strcmp(candidate->schema.args[i].name, name)) return true;
  return false;
}

/* Whether the entry ran. */
static bool try_call(fixture *fx, test_case *t) {
  const graft_kernel *kernel = &t->entry->kernel;
  const layout *shape = t->layout;
  const bool has_result = t->op->in_place_name;
  const bool sizes_result = has_result && (kernel->flags & GRAFT_KERNEL_SIZES_RESULTS);
  if (shape->kind == STRIDED && !(kernel->flags & GRAFT_KERNEL_TAKES_STRIDES)) return false;
  if (shape->kind == IN_PLACE && !has_result) return false;
  /* A result that the kernel sizes is contiguous, whatever the inputs are. */
  if (sizes_result && shape->rank && shape->output.strides[shape->rank - 1] != 1) return false;
  graft_value args[MAX_ARGS], result = {.kind = GRAFT_KIND_NONE};
  for (size_t i = 0; i < t->entry->schema.arg_count; i++)
    if (!bind(t, &t->entry->schema.args[i], &args[i])) return false;

  const char *name = shape->kind == IN_PLACE ? t->op->in_place_name : t->op->name;
  fixture_doing(fx, "row %zu on %s %s operands%s", t->entry->index, shape->name,
                graft_dtype_name(t->dtype), t->alpha == 1 ? "" : " with an alpha");
  upload_operands(fx, t);
  if (has_result && !sizes_result) result = tensor_value(&t->output);
  static const graft_settings defaults = {.struct_size = sizeof defaults};
  graft_scratch *scratch = scratch_begin(fx, t->stream, false);
  services_call made = {
      .call = {.struct_size = sizeof made.call,
               .device = t->stream.device->impl,
               .stream = t->stream.impl,
               .user_data = kernel->user_data,
               .name = name,
               .args = args,
               .arg_count = t->entry->schema.arg_count,
               .results = &result,
               .result_count = 1,
               .settings = &defaults,
               .scratch = scratch},
      .result = sizes_result ? &t->output.tensor : NULL,
  };
  breadcrumb_enter(fx->breadcrumb, name);
  const bool has_run = fixture_accepted(fx, fixture_receive(fx, kernel->run(&made.call)));
  /* The call's tensors are valid only until the kernel returns. Clearing them exposes queued work
   * that kept a pointer. */
  t->output.tensor = t->inputs[0].tensor = t->inputs[1].tensor = (graft_tensor){0};
  scratch_end(fx, scratch);
  expect_effects(fx, t, has_run);
  return has_run;
}

static bool try_entry(fixture *fx, const op *wanted, const entry *candidate, stream s) {
#define LIST(name, type) GRAFT_DTYPE_##name,
  static const graft_dtype native[] = {NATIVE_DTYPES(LIST)};
#undef LIST
  const graft_dtype_set taken = candidate->kernel.dtypes ? candidate->kernel.dtypes : UINT64_MAX;
  const fixture_holding *mark = fx->holdings;
  bool has_run = false;
  for (size_t n = 0; n < GRAFT_COUNT_OF(native); n++) {
    if (!(taken & ~s.device->info.missing_dtypes & GRAFT_DTYPE_BIT(native[n]))) continue;
    for (size_t i = 0; i < GRAFT_COUNT_OF(layouts) * (has_arg(candidate, "alpha") ? 2 : 1); i++) {
      test_case *t = fixture_heap(fx, sizeof *t);
      *t = (test_case){.op = wanted,
                       .entry = candidate,
                       .layout = &layouts[i % GRAFT_COUNT_OF(layouts)],
                       .stream = s,
                       .dtype = native[n],
                       .alpha = i < GRAFT_COUNT_OF(layouts) ? 1 : ALPHA};
      has_run |= try_call(fx, t);
      fixture_unwind(fx, mark);
    }
  }
  return has_run;
}

static void check_op(fixture *fx, const op *wanted) {
  size_t count;
  const entry *entries = entries_load(fx, &count);
  fixture_doing(fx, "the opening of device 0");
  const stream s = stream_start(fx, 0);
  bool has_run = false;
  for (size_t i = 0; i < count; i++) {
    const graft_schema *schema = &entries[i].schema;
    if (!strcmp(schema->full_name, wanted->name) && schema->arg_count <= MAX_ARGS &&
        schema->result_count == 1)
      has_run |= try_entry(fx, wanted, &entries[i], s);
  }
  if (!has_run) fixture_not_applicable(fx, "no row of %s took any of the calls", wanted->name);
}

/* ------------------------------------------------------------------------ Ops */

static int copy(const int inputs[MAX_INPUTS], int alpha) { return inputs[0]; }
static int fill(const int inputs[MAX_INPUTS], int alpha) { return FILL_VALUE; }
static int zero(const int inputs[MAX_INPUTS], int alpha) { return 0; }
static int add(const int inputs[MAX_INPUTS], int alpha) { return inputs[0] + alpha * inputs[1]; }
static int mul(const int inputs[MAX_INPUTS], int alpha) { return inputs[0] * inputs[1]; }

void clause_kernels_copy(fixture *fx) { check_op(fx, &(op){"aten::copy_", NULL, {"src"}, copy}); }

void clause_kernels_fill(fixture *fx) {
  check_op(fx, &(op){"aten::fill_.Scalar", NULL, {NULL}, fill});
}

void clause_kernels_zero(fixture *fx) { check_op(fx, &(op){"aten::zero_", NULL, {NULL}, zero}); }

void clause_kernels_add(fixture *fx) {
  check_op(fx, &(op){"aten::add.Tensor", "aten::add_.Tensor", {"self", "other"}, add});
}

void clause_kernels_mul(fixture *fx) {
  check_op(fx, &(op){"aten::mul.Tensor", "aten::mul_.Tensor", {"self", "other"}, mul});
}
