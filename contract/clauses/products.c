/* Clauses about graft_program_ops.matmul.
 *
 * Every factor, product and partial sum here is exact in float32, so a result does not depend on
 * the order of its sum, and is compared with no tolerance. All that lies between and around the
 * matrices is NaN, and so is the result at first. */
#include "contract/clauses/clauses.h"
#include "contract/fixture/operands.h"
#include "contract/fixture/scratch.h"
#include "contract/fixture/target.h"
#include "runtime/base/dtype.h"

enum { OUT, LEFT, RIGHT, OPERAND_COUNT };

typedef struct product_sizes {
  int64_t batch, rows, columns, depth;
} product_sizes;

/* In elements. */
typedef struct arrangement {
  const char *name;
  int64_t offsets[OPERAND_COUNT];
  int64_t padding, gap; /* After each row or column of a factor, and after each of its matrices. */
  int shared;           /* The factor whose first stride is 0, or OUT for neither. */
} arrangement;

typedef struct problem {
  graft_dtype dtype, out_dtype;
  product_sizes sizes;
  const arrangement *arrangement;
  bool is_transposed[OPERAND_COUNT];
  graft_precision precision;
  /* An element of a factor, given an integer from -3 to 3 and its place along the sum. */
  double (*element)(const struct problem *p, int factor, int drawn, int64_t k);
} problem;

static const arrangement dense = {.name = "dense"};
static const arrangement at_odd_offsets = {.name = "at odd offsets", .offsets = {1, 3, 5}};

static double any_integer(const problem *p, int factor, int drawn, int64_t k) { return drawn; }

/* ------------------------------------------------------------------------ Operands */

static double *element_at(const operand *o, int64_t b, int64_t i, int64_t j) {
  return &o->values[o->offset + b * o->strides[0] + i * o->strides[1] + j * o->strides[2]];
}

static void lay_out(fixture *fx, const problem *p, int which, operand *o) {
  const arrangement *how = p->arrangement;
  o->rank = 3;
  o->sizes[0] = p->sizes.batch;
  o->sizes[1] = which == RIGHT ? p->sizes.depth : p->sizes.rows;
  o->sizes[2] = which == LEFT ? p->sizes.depth : p->sizes.columns;
  const int unit = p->is_transposed[which] ? 1 : 2, other = 3 - unit;
  o->strides[unit] = 1;
  o->strides[other] = o->sizes[unit] + (which == OUT ? 0 : how->padding);
  const int64_t matrix = o->strides[other] * o->sizes[other] + (which == OUT ? 0 : how->gap);
  o->strides[0] = o->sizes[0] == 1 || (which != OUT && which == how->shared) ? 0 : matrix;
  o->offset = OPERAND_GUARD_ELEMENTS + how->offsets[which];
  o->element_count = o->offset + o->sizes[0] * matrix + OPERAND_GUARD_ELEMENTS;
  operand_allocate(fx, o);
}

static void fill_factor(const problem *p, int which, const operand *o) {
  uint64_t state = (uint64_t)which;
  for (int64_t b = 0; b < o->sizes[0]; b++)
    for (int64_t i = 0; i < o->sizes[1]; i++)
      for (int64_t j = 0; j < o->sizes[2]; j++)
        *element_at(o, b, i, j) = p->element(p, which, operand_draw(&state), which == LEFT ? j : i);
}

static void multiply_on_host(const problem *p, const operand *o) {
  for (int64_t b = 0; b < p->sizes.batch; b++)
    for (int64_t i = 0; i < p->sizes.rows; i++)
      for (int64_t j = 0; j < p->sizes.columns; j++) {
        double sum = 0;
        for (int64_t k = 0; k < p->sizes.depth; k++)
          sum += *element_at(&o[LEFT], b, i, k) * *element_at(&o[RIGHT], b, k, j);
        *element_at(&o[OUT], b, i, j) = sum;
      }
}

static void check_product(fixture *fx, stream s, const problem *p) {
  static const char *const names[] = {"the result", "the left factor", "the right factor"};
  static const char *const precisions[] = {"highest", "high", "medium"};
  fixture_doing(fx,
                "%" PRId64 " of %" PRId64 " by %" PRId64 "%s times %" PRId64 " by %" PRId64
                "%s, %s, %s into %s at the %s precision",
                p->sizes.batch, p->sizes.rows, p->sizes.depth,
                p->is_transposed[LEFT] ? " transposed" : "", p->sizes.depth, p->sizes.columns,
                p->is_transposed[RIGHT] ? " transposed" : "", p->arrangement->name,
                graft_dtype_name(p->dtype), graft_dtype_name(p->out_dtype),
                precisions[p->precision]);
  const fixture_holding *mark = fx->holdings;
  operand o[OPERAND_COUNT];
  for (int i = 0; i < OPERAND_COUNT; i++) {
    lay_out(fx, p, i, &o[i]);
    if (i != OUT) fill_factor(p, i, &o[i]);
    operand_describe(&o[i], i == OUT ? p->out_dtype : p->dtype,
                     i == OUT ? GRAFT_ACCESS_WRITE : GRAFT_ACCESS_READ);
    operand_upload(fx, s, &o[i]);
  }
  const graft_settings settings = {.struct_size = sizeof settings,
                                   .matmul_precision = p->precision};
  const graft_matmul request = {.struct_size = sizeof request,
                                .device = s.device->impl,
                                .stream = s.impl,
                                .out = &o[OUT].tensor,
                                .left = &o[LEFT].tensor,
                                .right = &o[RIGHT].tensor,
                                .settings = &settings,
                                .scratch = scratch_begin(fx, s, false)};
  CALL(fx, programs, matmul, &request);
  scratch_end(fx, request.scratch);
  multiply_on_host(p, o);
  for (int i = 0; i < OPERAND_COUNT; i++) operand_expect(fx, s, names[i], &o[i], 0);
  fixture_unwind(fx, mark);
}

/* ------------------------------------------------------------------------ Clauses */

#define FLOAT32 GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT32)
#define FLOAT64 GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT64)
#define NARROW (GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT16) | GRAFT_DTYPE_BIT(GRAFT_DTYPE_BFLOAT16))

/* Calls `check` with each of these dtypes that the target takes, and each dtype of its result. */
static void for_each_dtype(fixture *fx, graft_dtype_set wanted,
                           void (*check)(fixture *fx, stream s, problem p)) {
  const stream s = stream_start(fx, 0);
  const graft_target target = target_describe(fx, s.device);
  wanted &= (target.matmul_dtypes & ~NARROW) | target.narrow_matmul_dtypes;
  wanted &= ~s.device->info.missing_dtypes;
  if (!wanted) fixture_not_applicable(fx, "the target has no products of such factors");
  for (graft_dtype dtype = 0; dtype < GRAFT_DTYPE_END; dtype++) {
    if (!(wanted & GRAFT_DTYPE_BIT(dtype))) continue;
    problem p = {.dtype = dtype, .out_dtype = dtype, .arrangement = &dense, .element = any_integer};
    check(fx, s, p);
    p.out_dtype = GRAFT_DTYPE_FLOAT32;
    if (NARROW & GRAFT_DTYPE_BIT(dtype)) check(fx, s, p);
  }
}

static void check_transposes(fixture *fx, stream s, problem p) {
  for (int both = 0; both < 4; both++) {
    p.is_transposed[LEFT] = both & 1;
    p.is_transposed[RIGHT] = both & 2;
    check_product(fx, s, &p);
  }
}

/* Libraries have other kernels for sizes that suit their tiles. */
static void check_layouts(fixture *fx, stream s, problem p) {
  static const product_sizes sizes[] = {
      {1, 5, 7, 3}, {3, 17, 9, 33}, {2, 4, 6, 1}, {2, 1, 5, 4}, {2, 32, 64, 48}};
  const arrangement arrangements[] = {
      dense,
      at_odd_offsets,
      {.name = "with padded rows", .padding = 3},
      {.name = "with gaps between matrices", .gap = 1},
      {.name = "with one left matrix for all", .shared = LEFT},
      {.name = "with one right matrix for all", .shared = RIGHT},
  };
  for (size_t i = 0; i < GRAFT_COUNT_OF(sizes); i++)
    for (size_t j = 0; j < GRAFT_COUNT_OF(arrangements); j++) {
      p.sizes = sizes[i];
      p.arrangement = &arrangements[j];
      check_transposes(fx, s, p);
    }
}

/* A library may compile its kernels at first use, so one clause for all could seem to hang. */
void clause_products_float32(fixture *fx) { for_each_dtype(fx, FLOAT32, check_layouts); }
void clause_products_float64(fixture *fx) { for_each_dtype(fx, FLOAT64, check_layouts); }
void clause_products_narrow(fixture *fx) { for_each_dtype(fx, NARROW, check_layouts); }

static void check_large(fixture *fx, stream s, problem p) {
  p.sizes = (product_sizes){2, 136, 130, 144};
  p.arrangement = &at_odd_offsets;
  check_transposes(fx, s, p);
}

void clause_products_large(fixture *fx) { for_each_dtype(fx, FLOAT32 | NARROW, check_large); }

/* The sum climbs past the largest float16 for half of its terms, and comes down again. */
static double up_and_down(const problem *p, int factor, int drawn, int64_t k) {
  const int size = drawn < 0 ? -drawn : drawn + 1;
  return factor == LEFT && 2 * k >= p->sizes.depth ? -size : size;
}

/* A small result with a long sum makes a library split the sum (split-K). */
static void check_sums(fixture *fx, stream s, problem p) {
  p.sizes = (product_sizes){1, 8, 8, 32768};
  p.element = up_and_down;
  check_product(fx, s, &p);
}

void clause_products_sums(fixture *fx) { for_each_dtype(fx, NARROW, check_sums); }

/* Elements that a narrower format cannot hold: TensorFloat-32 for float32, and float32 for
 * float64. */
static double fine_on_left(const problem *p, int factor, int drawn, int64_t k) {
  const double unit = p->dtype == GRAFT_DTYPE_FLOAT32 ? 0x1p-12 : 0x1p-30;
  return factor == LEFT ? drawn + unit : drawn;
}

static double fine_on_right(const problem *p, int factor, int drawn, int64_t k) {
  return fine_on_left(p, factor == LEFT ? RIGHT : LEFT, drawn, k);
}

/* The highest precision comes last, to catch a plugin that keeps an earlier setting. */
static void check_precisions(fixture *fx, stream s, problem p) {
  p.sizes = (product_sizes){1, 128, 128, 128};
  for (p.precision = GRAFT_PRECISION_MEDIUM; p.precision >= GRAFT_PRECISION_HIGHEST;
       p.precision--) {
    const bool may_round = p.precision != GRAFT_PRECISION_HIGHEST && p.dtype == GRAFT_DTYPE_FLOAT32;
    p.element = may_round ? any_integer : fine_on_left;
    check_product(fx, s, &p);
    p.element = fine_on_right;
    if (!may_round) check_product(fx, s, &p);
  }
}

void clause_products_precision(fixture *fx) {
  for_each_dtype(fx, FLOAT32 | FLOAT64, check_precisions);
}
