#include <float.h>
#include <graft/program.h>
#include <math.h>
#include <string.h>

#include "common/harness.h"
#include "runtime/base/testing.h"

enum { GUARD = 0xA5 };

static const graft_plugin *plugin;

static graft_tensor view(void *address, graft_dtype dtype, uint32_t element_size_bytes,
                         int32_t rank, const int64_t *sizes, const int64_t *strides) {
  graft_tensor tensor = harness_tensor(dtype, element_size_bytes, rank, sizes, strides);
  tensor.handle = tensor.address = address;
  return tensor;
}

#define VECTOR(array, dtype, count) view(array, dtype, sizeof *(array), 1, DIMS(count), DIMS(1))

static graft_status call(const char *name, const graft_value *args, const graft_tensor *out) {
  return harness_call(NULL, NULL, name, (out ? out : args[0].tensor)->dtype, args, out);
}

static bool same(double a, double b) {
  return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b);
}

static int64_t offset_of(const graft_tensor *tensor, int64_t index) {
  int64_t offset = 0;
  for (int32_t dim = tensor->rank - 1; dim >= 0; index /= tensor->sizes[dim--]) {
    offset += index % tensor->sizes[dim] * tensor->strides[dim];
  }
  return offset;
}

static void test_memory(void) {
  int32_t count;
  GRAFT_EXPECT(harness_failed(plugin->probe(NULL, &(graft_option){"program", "all"}, 1, &count),
                              GRAFT_CODE_INVALID, "program=all: the only key is programs"));
  GRAFT_EXPECT(!plugin->probe(NULL, &(graft_option){"Programs", "ALL"}, 1, &count) && count == 1);
  GRAFT_EXPECT(plugin->programs->use(NULL) == GRAFT_PROGRAMS_FOR_ALL);
  graft_device_info info = {.struct_size = sizeof info};
  void *device, *handle, *wrapped;
  GRAFT_EXPECT(!plugin->open(NULL, 0, &info, &device));
  GRAFT_EXPECT(info.flags == GRAFT_DEVICE_HOST_VISIBLE && !plugin->streams);

  const graft_memory_ops *memory = plugin->memory;
  char outside[8] = "-------", back[4];
  GRAFT_EXPECT(!memory->allocate(device, 7, &handle));
  GRAFT_EXPECT(!memory->wrap(device, outside, sizeof outside, &wrapped));
  const char *address = memory->address(device, handle);
  const graft_span own = {.handle = handle, .offset_bytes = 3, .size_bytes = 4};
  const graft_span lent = {.handle = wrapped, .offset_bytes = 1, .size_bytes = 4};
  GRAFT_EXPECT(!memory->write(device, NULL, &own, "abcd"));
  GRAFT_EXPECT((uintptr_t)address % 64 == 0 && !memcmp(address + 3, "abcd", 4));
  GRAFT_EXPECT(!memory->copy(device, NULL, &lent, &own) && !strcmp(outside, "-abcd--"));
  GRAFT_EXPECT(!memory->read(device, NULL, back, &lent) && !memcmp(back, "abcd", 4));
  memory->unwrap(device, wrapped);
  memory->free(device, handle);
}

static const double edges[] = {0,        -0.0,      1,   -2.5,    0.1,      3,
                               INFINITY, -INFINITY, NAN, FLT_MAX, -FLT_MAX, FLT_TRUE_MIN};
enum { EDGE_COUNT = COUNT_OF(edges), PAIR_COUNT = EDGE_COUNT * EDGE_COUNT };

/* Runs an op on every pair of edge values: as two tensors, and with a number on either side. */
#define EXPECT_ON_EDGES(type, dtype, name, alpha, reference)                                      \
  do {                                                                                            \
    type left[PAIR_COUNT], right[PAIR_COUNT], got[PAIR_COUNT + 1] = {[PAIR_COUNT] = GUARD};       \
    for (int i = 0; i < PAIR_COUNT; i++) {                                                        \
      left[i] = (type)edges[i / EDGE_COUNT];                                                      \
      right[i] = (type)edges[i % EDGE_COUNT];                                                     \
    }                                                                                             \
    const graft_tensor x = VECTOR(left, dtype, PAIR_COUNT), y = VECTOR(right, dtype, PAIR_COUNT); \
    const graft_tensor out = VECTOR(got, dtype, PAIR_COUNT);                                      \
    const bool is_binary = strcspn(name, ".") < strlen(name);                                     \
    for (int form = 0; form <= (is_binary ? 2 * EDGE_COUNT : 0); form++) {                        \
      const double number = edges[form % EDGE_COUNT];                                             \
      const bool a_is_number = form > EDGE_COUNT, b_is_number = form && !a_is_number;             \
      const graft_value args[] = {a_is_number ? FLOAT(number) : TENSOR(x),                        \
                                  b_is_number ? FLOAT(number) : TENSOR(y), alpha};                \
      GRAFT_EXPECT(!call(name, args, &out) && got[PAIR_COUNT] == GUARD);                          \
      for (int i = 0; i < PAIR_COUNT; i++) {                                                      \
        const type a = a_is_number ? (type)number : left[i];                                      \
        const type b = b_is_number ? (type)number : right[i];                                     \
        (void)b;                                                                                  \
        GRAFT_EXPECT(same(got[i], reference));                                                    \
      }                                                                                           \
    }                                                                                             \
  } while (0)

#define EXPECT_FLOAT_OPS(type, dtype, fused)                                             \
  EXPECT_ON_EDGES(type, dtype, "aten::add.Tensor", INT(1), a + b);                       \
  EXPECT_ON_EDGES(type, dtype, "aten::add.Tensor", INT(2), fused(2, b, a));              \
  EXPECT_ON_EDGES(type, dtype, "aten::add.Tensor", INT(0), fused(0, b, a));              \
  EXPECT_ON_EDGES(type, dtype, "aten::sub.Tensor", FLOAT(1), a - b);                     \
  EXPECT_ON_EDGES(type, dtype, "aten::sub.Tensor", FLOAT(0.1), fused((type)-0.1, b, a)); \
  EXPECT_ON_EDGES(type, dtype, "aten::mul.Tensor", INT(1), (a) * (b));                   \
  EXPECT_ON_EDGES(type, dtype, "aten::div.Tensor", INT(1), a / b);                       \
  EXPECT_ON_EDGES(type, dtype, "aten::neg", INT(1), -a);                                 \
  EXPECT_ON_EDGES(type, dtype, "aten::relu", INT(1), isnan(a) || a >= 0 ? a : 0)

static void test_float32_edges(void) { EXPECT_FLOAT_OPS(float, GRAFT_DTYPE_FLOAT32, fmaf); }

static void test_float64_edges(void) { EXPECT_FLOAT_OPS(double, GRAFT_DTYPE_FLOAT64, fma); }

static void test_int64_wraps_around(void) {
  int64_t values[] = {INT64_MAX, INT64_MIN, -3}, got[3];
  const graft_tensor x = VECTOR(values, GRAFT_DTYPE_INT64, 3);
  const graft_tensor out = VECTOR(got, GRAFT_DTYPE_INT64, 3);
  const struct {
    const char *name;
    const graft_value *args;
    int64_t expected[3];
  } cases[] = {
      {"aten::add.Tensor", ARGS(TENSOR(x), INT(1), INT(1)), {INT64_MIN, INT64_MIN + 1, -2}},
      {"aten::add.Tensor", ARGS(INT(1), TENSOR(x), INT(2)), {-1, 1, -5}},
      {"aten::sub.Tensor", ARGS(TENSOR(x), INT(1), INT(1)), {INT64_MAX - 1, INT64_MAX, -4}},
      {"aten::sub.Tensor", ARGS(TENSOR(x), TENSOR(x), INT(-1)), {-2, 0, -6}},
      {"aten::mul.Tensor", ARGS(TENSOR(x), TENSOR(x)), {1, 0, 9}},
      {"aten::neg", ARGS(TENSOR(x)), {-INT64_MAX, INT64_MIN, 3}},
      {"aten::relu", ARGS(TENSOR(x)), {INT64_MAX, 0, 0}},
  };
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    GRAFT_EXPECT(!call(cases[i].name, cases[i].args, &out));
    GRAFT_EXPECT(!memcmp(got, cases[i].expected, sizeof got));
  }
}

/* For sizes {2, 3, 1, 4}. The first WRITABLE_LAYOUTS name no element twice. */
static const int64_t layouts[][4] = {{12, 4, 4, 1}, {1, 2, 99, 6}, {24, 8, 0, 2}, {20, 4, 1, 1},
                                     {4, 8, 1, 1},  {0, 0, 0, 1},  {3, 1, 0, 0},  {0, 0, 0, 0}};
enum { LAYOUT_COUNT = COUNT_OF(layouts), WRITABLE_LAYOUTS = 5, ROOM = 64 };

static void test_arithmetic_on_every_layout(void) {
  const int64_t sizes[] = {2, 3, 1, 4};
  float left[ROOM], right[ROOM], got[ROOM], expected[ROOM];
  for (int i = 0; i < ROOM; i++) left[i] = (float)i, right[i] = (float)(i * 100);
  for (int n = 0; n < WRITABLE_LAYOUTS * LAYOUT_COUNT * LAYOUT_COUNT; n++) {
    const graft_dtype dtype = GRAFT_DTYPE_FLOAT32;
    const graft_tensor a = view(left, dtype, 4, 4, sizes, layouts[n % LAYOUT_COUNT]);
    const graft_tensor b =
        view(right, dtype, 4, 4, sizes, layouts[n / LAYOUT_COUNT % LAYOUT_COUNT]);
    const graft_tensor out =
        view(got, dtype, 4, 4, sizes, layouts[n / LAYOUT_COUNT / LAYOUT_COUNT]);
    memset(got, GUARD, sizeof got);
    memset(expected, GUARD, sizeof expected);
    for (int64_t i = 0; i < out.element_count; i++) {
      expected[offset_of(&out, i)] = -(left[offset_of(&a, i)] - right[offset_of(&b, i)]);
    }
    GRAFT_EXPECT(!call("aten::sub.Tensor", ARGS(TENSOR(a), TENSOR(b), INT(1)), &out));
    GRAFT_EXPECT(!call("aten::neg", ARGS(TENSOR(out)), &out));
    GRAFT_EXPECT(!memcmp(got, expected, sizeof got));
  }
}

static void test_copy_and_zero_on_every_layout(void) {
  const int64_t sizes[] = {2, 3, 1, 4};
  const graft_dtype dtypes[] = {GRAFT_DTYPE_UINT8, GRAFT_DTYPE_BFLOAT16, GRAFT_DTYPE_INT32,
                                GRAFT_DTYPE_FLOAT64, GRAFT_DTYPE_COMPLEX128};
  unsigned char source[ROOM * 16], got[ROOM * 16], copied[ROOM * 16], zeroed[ROOM * 16];
  for (size_t i = 0; i < sizeof source; i++) source[i] = (unsigned char)(i % 251);
  for (uint32_t d = 0, size = 1; d < COUNT_OF(dtypes); d++, size *= 2) {
    for (int n = 0; n < WRITABLE_LAYOUTS * LAYOUT_COUNT; n++) {
      const graft_tensor src = view(source, dtypes[d], size, 4, sizes, layouts[n % LAYOUT_COUNT]);
      const graft_tensor dst = view(got, dtypes[d], size, 4, sizes, layouts[n / LAYOUT_COUNT]);
      memset(got, GUARD, sizeof got);
      memset(copied, GUARD, sizeof copied);
      memset(zeroed, GUARD, sizeof zeroed);
      for (int64_t i = 0; i < dst.element_count; i++) {
        memcpy(copied + offset_of(&dst, i) * size, source + offset_of(&src, i) * size, size);
        memset(zeroed + offset_of(&dst, i) * size, 0, size);
      }
      GRAFT_EXPECT(!call("aten::copy_", ARGS(TENSOR(dst), TENSOR(src), BOOL(false)), NULL));
      GRAFT_EXPECT(!call("aten::copy_", ARGS(TENSOR(dst), TENSOR(dst), BOOL(false)), NULL));
      GRAFT_EXPECT(!memcmp(got, copied, sizeof got));
      GRAFT_EXPECT(!call("aten::zero_", ARGS(TENSOR(dst)), NULL));
      GRAFT_EXPECT(!memcmp(got, zeroed, sizeof got));
    }
  }
}

static void test_empty_and_scalar_tensors(void) {
  const graft_tensor empty = view(NULL, GRAFT_DTYPE_FLOAT32, 4, 2, DIMS(3, 0), DIMS(1, 1));
  GRAFT_EXPECT(!call("aten::mul.Tensor", ARGS(TENSOR(empty), TENSOR(empty)), &empty));
  GRAFT_EXPECT(!call("aten::relu", ARGS(TENSOR(empty)), &empty));
  GRAFT_EXPECT(!call("aten::zero_", ARGS(TENSOR(empty)), NULL));
  float value = 0;
  const graft_tensor scalar = view(&value, GRAFT_DTYPE_FLOAT32, 4, 0, NULL, NULL);
  GRAFT_EXPECT(!call("aten::div.Tensor", ARGS(INT(3), FLOAT(2)), &scalar) && value == 1.5f);
}

static void test_fill_converts_or_declines(void) {
  const int64_t rounds_up = (INT64_C(1) << 60) + (INT64_C(1) << 36) + 1; /* Not through double. */
  const struct {
    graft_dtype dtype;
    uint32_t size_bytes;
    graft_value value;
    const void *expected; /* NULL if it declines. */
  } cases[] = {
      {GRAFT_DTYPE_BOOL, 1, INT(256), &(uint8_t){1}},
      {GRAFT_DTYPE_BOOL, 1, FLOAT(-0.0), &(uint8_t){0}},
      {GRAFT_DTYPE_UINT8, 1, INT(255), &(uint8_t){255}},
      {GRAFT_DTYPE_UINT8, 1, INT(256), NULL},
      {GRAFT_DTYPE_INT8, 1, INT(-128), &(int8_t){-128}},
      {GRAFT_DTYPE_INT8, 1, INT(128), NULL},
      {GRAFT_DTYPE_INT16, 2, FLOAT(-7), &(int16_t){-7}},
      {GRAFT_DTYPE_INT16, 2, INT(-32769), NULL},
      {GRAFT_DTYPE_INT32, 4, BOOL(true), &(int32_t){1}},
      {GRAFT_DTYPE_INT32, 4, INT(INT64_C(1) << 31), NULL},
      {GRAFT_DTYPE_INT64, 8, INT(INT64_MIN), &(int64_t){INT64_MIN}},
      {GRAFT_DTYPE_INT64, 8, FLOAT(0x1p63), NULL},
      {GRAFT_DTYPE_INT64, 8, FLOAT(NAN), NULL},
      {GRAFT_DTYPE_INT64, 8, FLOAT(2.5), NULL},
      {GRAFT_DTYPE_FLOAT32, 4, FLOAT(-0.0), &(float){-0.0f}},
      {GRAFT_DTYPE_FLOAT32, 4, FLOAT(-INFINITY), &(float){-INFINITY}},
      {GRAFT_DTYPE_FLOAT32, 4, INT(rounds_up), &(float){0x1.000002p60f}},
      {GRAFT_DTYPE_FLOAT32, 4, FLOAT(3.4028235e38), NULL},
      {GRAFT_DTYPE_FLOAT32, 4, COMPLEX(1, 1), NULL},
      {GRAFT_DTYPE_FLOAT64, 8, FLOAT(1e300), &(double){1e300}},
      {GRAFT_DTYPE_FLOAT16, 2, INT(1), NULL},
  };
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    const uint32_t size = cases[i].size_bytes;
    unsigned char got[32], expected[32];
    memset(got, GUARD, sizeof got);
    memset(expected, GUARD, sizeof expected);
    for (uint32_t j = 0; j < 3 && cases[i].expected; j++) {
      memcpy(expected + j * size, cases[i].expected, size);
    }
    const graft_tensor self = view(got, cases[i].dtype, size, 1, DIMS(3), DIMS(1));
    graft_status status = call("aten::fill_.Scalar", ARGS(TENSOR(self), cases[i].value), NULL);
    GRAFT_EXPECT(status == (cases[i].expected ? NULL : GRAFT_DECLINED));
    GRAFT_EXPECT(!memcmp(got, expected, sizeof got));
  }
}

static void test_declines(void) {
  static float floats[32769];
  int64_t integers[2] = {0};
  const graft_tensor x = VECTOR(floats, GRAFT_DTYPE_FLOAT32, 2);
  const graft_tensor n = VECTOR(integers, GRAFT_DTYPE_INT64, 2);
  const graft_tensor largest = VECTOR(floats, GRAFT_DTYPE_FLOAT32, 32768);
  const graft_tensor large = VECTOR(floats, GRAFT_DTYPE_FLOAT32, 32769);
  const graft_tensor spaced = view(floats, GRAFT_DTYPE_FLOAT32, 4, 1, DIMS(1025), DIMS(2));
  const graft_tensor turned = view(floats, GRAFT_DTYPE_FLOAT32, 4, 2, DIMS(2, 2), DIMS(1, 2));
  const struct {
    const char *name;
    const graft_value *args;
    const graft_tensor *out;
  } cases[] = {
      {"aten::add.Tensor", ARGS(TENSOR(x), INT(1), BOOL(true)), &x},
      {"aten::add.Tensor", ARGS(TENSOR(x), INT(1), COMPLEX(1, 0)), &x},
      {"aten::add.Tensor", ARGS(TENSOR(x), INT(1), FLOAT(1e300)), &x},
      {"aten::add.Tensor", ARGS(TENSOR(x), COMPLEX(1, 0), INT(1)), &x},
      {"aten::sub.Tensor", ARGS(TENSOR(x), BOOL(true), INT(1)), &x},
      {"aten::sub.Tensor", ARGS(TENSOR(x), INT(1), INT(0)), &x},
      {"aten::sub.Tensor", ARGS(TENSOR(x), INT(1), INT(INT64_MIN)), &x},
      {"aten::add.Tensor", ARGS(TENSOR(n), INT(1), FLOAT(1)), &n},
      {"aten::add.Tensor", ARGS(TENSOR(n), FLOAT(1), INT(1)), &n},
      {"aten::div.Tensor", ARGS(TENSOR(n), INT(1)), &n},
      {"aten::add.Tensor", ARGS(TENSOR(large), INT(1), INT(1)), &large},
      {"aten::add.Tensor", ARGS(TENSOR(largest), INT(1), INT(2)), &largest},
      {"aten::add.Tensor", ARGS(TENSOR(spaced), INT(1), INT(1)), &spaced},
      {"aten::fill_.Scalar", ARGS(TENSOR(large), INT(1)), NULL},
      {"aten::relu", ARGS(TENSOR(large)), &large},
      {"aten::relu", ARGS(TENSOR(turned)), &turned},
      {"aten::relu", ARGS(TENSOR(x)), NULL},
      {"aten::copy_", ARGS(TENSOR(x), TENSOR(n), BOOL(false)), NULL},
  };
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    GRAFT_EXPECT(call(cases[i].name, cases[i].args, cases[i].out) == GRAFT_DECLINED);
  }
  GRAFT_EXPECT(floats[0] == 0 && integers[0] == 0);
  GRAFT_EXPECT(!call("aten::add.Tensor", ARGS(TENSOR(largest), INT(1), INT(1)), &largest));
  GRAFT_EXPECT(floats[0] == 1 && floats[32767] == 1 && floats[32768] == 0);
}

int main(void) {
  plugin = harness_load();
  GRAFT_RUN(test_memory);
  GRAFT_RUN(test_float32_edges);
  GRAFT_RUN(test_float64_edges);
  GRAFT_RUN(test_int64_wraps_around);
  GRAFT_RUN(test_arithmetic_on_every_layout);
  GRAFT_RUN(test_copy_and_zero_on_every_layout);
  GRAFT_RUN(test_empty_and_scalar_tensors);
  GRAFT_RUN(test_fill_converts_or_declines);
  GRAFT_RUN(test_declines);
  return 0;
}
