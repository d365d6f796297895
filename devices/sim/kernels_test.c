#include <float.h>

#include "sim/fixture.h"

static void test_add_and_mul(void) {
  start(NULL, NULL);
  const float edges[] = {0, -0.0f, 1, -2.5f, INFINITY, -INFINITY, NAN, FLT_MAX, FLT_TRUE_MIN};
  float left[81], right[81], got[81];
  for (int i = 0; i < 81; i++) left[i] = edges[i / 9], right[i] = edges[i % 9];
  const graft_tensor a = FLOATS(81, left), b = FLOATS(81, right), out = FLOATS(81, NULL);
  GRAFT_EXPECT(!call("aten::add.Tensor", ARGS(TENSOR(a), TENSOR(b), FLOAT(1)), &out));
  fetch(&out, got);
  for (int i = 0; i < 81; i++) GRAFT_EXPECT(same(got[i], left[i] + right[i]));
  GRAFT_EXPECT(!call("aten::mul.Tensor", ARGS(TENSOR(a), TENSOR(b)), &a));
  fetch(&a, got);
  for (int i = 0; i < 81; i++) GRAFT_EXPECT(same(got[i], left[i] * right[i]));

  GRAFT_EXPECT(call("aten::add.Tensor", ARGS(TENSOR(a), TENSOR(b), INT(2)), &a) == GRAFT_DECLINED);
  GRAFT_EXPECT(call("aten::add.Tensor", ARGS(TENSOR(a), TENSOR(b), BOOL(true)), &a) ==
               GRAFT_DECLINED);
  const graft_tensor empty = harness_tensor(GRAFT_DTYPE_FLOAT32, 4, 1, DIMS(0), DIMS(1));
  GRAFT_EXPECT(!call("aten::mul.Tensor", ARGS(TENSOR(empty), TENSOR(empty)), &empty));
  stop();
}

static void test_bad_operands(void) {
  start(NULL, NULL);
  const graft_tensor x = FLOATS(2, NULL), longer = FLOATS(3, NULL);
  graft_tensor bad = x;
  bad.offset_bytes = ARENA_BYTES - 4;
  GRAFT_EXPECT(invalid(call("aten::mul.Tensor", ARGS(TENSOR(x), TENSOR(bad)), &x),
                       "aten::mul.Tensor: 8 bytes at offset"));
  bad = x;
  bad.strides = DIMS(INT64_C(1) << 62);
  GRAFT_EXPECT(invalid(call("aten::zero_", ARGS(TENSOR(bad)), NULL), "out of bounds"));
  GRAFT_EXPECT(invalid(call("aten::mul.Tensor", ARGS(TENSOR(x), TENSOR(bad)), &x), "contiguous"));
  GRAFT_EXPECT(invalid(call("aten::mul.Tensor", ARGS(TENSOR(x), TENSOR(x)), &longer), "shape"));
  GRAFT_EXPECT(
      invalid(call("aten::copy_", ARGS(TENSOR(longer), TENSOR(x), BOOL(false)), NULL), "shape"));
  GRAFT_EXPECT(invalid(call("aten::mm", ARGS(TENSOR(x), TENSOR(x)), &x), "matrix product"));
  stop();
}

static void test_fill_zero_and_copy(void) {
  start(NULL, NULL);
  const float values[] = {1, 2, 3, 4, 5, 6};
  float got[6];
  const graft_tensor src = place(GRAFT_DTYPE_FLOAT32, 2, DIMS(2, 3), DIMS(3, 1), values);
  const graft_tensor dst = place(GRAFT_DTYPE_FLOAT32, 2, DIMS(2, 3), DIMS(1, 2), NULL);
  graft_tensor part = harness_tensor(GRAFT_DTYPE_FLOAT32, 4, 1, DIMS(2), DIMS(3));
  part.handle = dst.handle;
  part.offset_bytes = dst.offset_bytes;
  GRAFT_EXPECT(!call("aten::copy_", ARGS(TENSOR(dst), TENSOR(src), BOOL(false)), NULL));
  GRAFT_EXPECT(!call("aten::fill_.Scalar", ARGS(TENSOR(part), FLOAT(0.1)), NULL));
  part.offset_bytes += 4;
  GRAFT_EXPECT(!call("aten::zero_", ARGS(TENSOR(part)), NULL));
  fetch(&dst, got);
  const float expected[] = {0.1f, 0, 2, 0.1f, 0, 6};
  GRAFT_EXPECT(!memcmp(got, expected, sizeof got));

  const graft_tensor other = place(GRAFT_DTYPE_INT32, 2, DIMS(2, 3), DIMS(3, 1), NULL);
  GRAFT_EXPECT(call("aten::copy_", ARGS(TENSOR(dst), TENSOR(other), BOOL(false)), NULL) ==
               GRAFT_DECLINED);
  GRAFT_EXPECT(call("aten::fill_.Scalar", ARGS(TENSOR(dst), FLOAT(1e300)), NULL) == GRAFT_DECLINED);
  stop();
}

static void test_mm(void) {
  enum { M = 35, K = 41, N = 67 }; /* Not whole tiles. */
  static float left[M * K], right[K * N], got[M * N];
  for (int i = 0; i < M * K; i++) left[i] = (float)(i * 7 % 23 - 11);
  for (int i = 0; i < K * N; i++) right[i] = (float)(i * 5 % 19 - 9);
  const graft_dtype dtype = GRAFT_DTYPE_FLOAT32;
  for (int turned = 0; turned < 8; turned++) {
    start(NULL, NULL);
    const int64_t *as = turned & 1 ? DIMS(1, M) : DIMS(K, 1);
    const int64_t *bs = turned & 2 ? DIMS(1, K) : DIMS(N, 1);
    const int64_t *os = turned & 4 ? DIMS(1, M) : DIMS(N, 1);
    const graft_tensor a = place(dtype, 2, DIMS(M, K), as, left);
    const graft_tensor b = place(dtype, 2, DIMS(K, N), bs, right);
    const graft_tensor out = place(dtype, 2, DIMS(M, N), os, NULL);
    GRAFT_EXPECT(!call("aten::mm", ARGS(TENSOR(a), TENSOR(b)), &out));
    fetch(&out, got);
    for (int n = 0; n < M * N; n++) {
      const int i = n / N, j = n % N;
      float sum = 0;
      for (int k = 0; k < K; k++) sum += left[i * as[0] + k * as[1]] * right[k * bs[0] + j * bs[1]];
      GRAFT_EXPECT(got[i * os[0] + j * os[1]] == sum);
    }
    stop();
  }
}

static void test_mm_depths(void) {
  start(NULL, NULL);
  const graft_dtype dtype = GRAFT_DTYPE_FLOAT32;
  const graft_tensor out = place(dtype, 2, DIMS(1, 1), DIMS(1, 1), NULL);
  const int64_t depths[] = {1 << 20, 0, (1 << 25) + 1};
  for (size_t i = 0; i < COUNT_OF(depths); i++) {
    const float tenth = 0.1f, *value = depths[i] ? &tenth : NULL;
    const graft_tensor a = place(dtype, 2, DIMS(1, depths[i]), DIMS(0, 0), value);
    const graft_tensor b = place(dtype, 2, DIMS(depths[i], 1), DIMS(0, 0), value);
    graft_status status = call("aten::mm", ARGS(TENSOR(a), TENSOR(b)), &out);
    GRAFT_EXPECT(status == (depths[i] > 1 << 25 ? GRAFT_DECLINED : NULL));
    float got;
    fetch(&out, &got);
    const double exact = (double)depths[i] * 0.01;
    GRAFT_EXPECT(status || fabs(got - exact) <= 1e-6 * exact);
  }
  stop();
}

static void test_index_select(void) {
  start(NULL, NULL);
  const char *name = "aten::index_select";
  const float values[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
  const float expected[] = {4, 5, 0, 1, 10, 11, 6, 7};
  float got[8];
  const graft_tensor self = place(GRAFT_DTYPE_FLOAT32, 3, DIMS(2, 3, 2), DIMS(6, 2, 1), values);
  const graft_tensor out = place(GRAFT_DTYPE_FLOAT32, 3, DIMS(2, 2, 2), DIMS(4, 2, 1), NULL);
  const graft_tensor index = place(GRAFT_DTYPE_INT64, 1, DIMS(2), DIMS(1), DIMS(2, 0));
  GRAFT_EXPECT(!call(name, ARGS(TENSOR(self), INT(-2), TENSOR(index)), &out));
  fetch(&out, got);
  GRAFT_EXPECT(!memcmp(got, expected, sizeof got));

  const int64_t outside[] = {3, -1, INT64_MAX, INT64_MIN};
  for (size_t i = 0; i < COUNT_OF(outside); i++) {
    const graft_tensor bad = place(GRAFT_DTYPE_INT64, 1, DIMS(2), DIMS(1), DIMS(0, outside[i]));
    GRAFT_EXPECT(!call(name, ARGS(TENSOR(self), INT(1), TENSOR(bad)), &out));
    GRAFT_EXPECT(!synchronize(&first) &&
                 invalid(services_take_failed_work(), "aten::index_select: index"));
  }

  const graft_tensor floats = FLOATS(2, NULL);
  const graft_tensor matrix = place(GRAFT_DTYPE_INT64, 2, DIMS(1, 2), DIMS(2, 1), NULL);
  GRAFT_EXPECT(call(name, ARGS(TENSOR(index), INT(0), TENSOR(index)), &index) == GRAFT_DECLINED);
  GRAFT_EXPECT(call(name, ARGS(TENSOR(self), INT(1), TENSOR(floats)), &out) == GRAFT_DECLINED);
  GRAFT_EXPECT(call(name, ARGS(TENSOR(self), INT(1), TENSOR(matrix)), &out) == GRAFT_DECLINED);
  GRAFT_EXPECT(call(name, ARGS(TENSOR(self), INT(3), TENSOR(index)), &out) == GRAFT_DECLINED);
  stop();
}

static void test_nonzero(void) {
  start("delay_us", "100");
  const bool flags[] = {0, 1, 0, 1, 0, 1};
  int64_t got[6];
  const graft_tensor self = place(GRAFT_DTYPE_BOOL, 2, DIMS(2, 3), DIMS(3, 1), NULL);
  const graft_tensor out = place(GRAFT_DTYPE_INT64, 2, DIMS(3, 2), DIMS(2, 1), NULL);
  GRAFT_EXPECT(!put(&first, span_of(&self), flags));
  GRAFT_EXPECT(!call("aten::nonzero", ARGS(TENSOR(self)), &out));
  fetch(&out, got);
  GRAFT_EXPECT(!memcmp(got, DIMS(0, 1, 1, 0, 1, 2), sizeof got));

  const graft_tensor no_rows = harness_tensor(GRAFT_DTYPE_INT64, 8, 2, DIMS(0, 2), DIMS(2, 1));
  GRAFT_EXPECT(!call("aten::zero_", ARGS(TENSOR(self)), NULL));
  GRAFT_EXPECT(!call("aten::nonzero", ARGS(TENSOR(self)), &no_rows));
  const graft_tensor scalar = place(GRAFT_DTYPE_BOOL, 0, NULL, NULL, &flags[1]);
  const graft_tensor no_columns = harness_tensor(GRAFT_DTYPE_INT64, 8, 2, DIMS(1, 0), DIMS(1, 1));
  GRAFT_EXPECT(!call("aten::nonzero", ARGS(TENSOR(scalar)), &no_columns));
  GRAFT_EXPECT(call("aten::nonzero", ARGS(TENSOR(self)), NULL) == GRAFT_DECLINED);
  GRAFT_EXPECT(call("aten::nonzero", ARGS(TENSOR(out)), &out) == GRAFT_DECLINED);
  stop();
}

int main(void) {
  plugin = harness_load();
  memory = plugin->memory;
  streams = plugin->streams;
  GRAFT_RUN(test_add_and_mul);
  GRAFT_RUN(test_bad_operands);
  GRAFT_RUN(test_fill_zero_and_copy);
  GRAFT_RUN(test_mm);
  GRAFT_RUN(test_mm_depths);
  GRAFT_RUN(test_index_select);
  GRAFT_RUN(test_nonzero);
}
