/* Seeded random programs give the same results under every schedule as a plain evaluation does.
 *
 * All values are small whole numbers, so that the order of a sum does not matter. All kernels and
 * their launches go into one C program, which is compiled once and works on a file that the test
 * has mapped too. There the lanes of a group are coroutines that take turns at each barrier. */
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "compiler/emit/codegen.h"
#include "compiler/emit/support.h"
#include "compiler/emit/target.h"
#include "compiler/ir/build.h"
#include "tests/runtime/support/rig.h"

enum {
  PROGRAM_COUNT = 48,
  RANK = 3,
  MAX_ELEMENTS = 9000,
  MAX_BUFFERS = 64,
  HEAP_BYTES = 64 << 20,
  LANES = 8,
};

static const char harness[] =
    "#include <math.h>\n"
    "#include <sys/mman.h>\n"
    "#include <ucontext.h>\n"
    "#define SWAP(at, old, new) (*(at) == (old) ? (*(at) = (new), (old)) : *(at))\n"
    "static char *heap, stacks[LANES][1 << 16];\n"
    "static ucontext_t turns, lanes[LANES];\n"
    "static int group_index, lane_index, has_waited;\n"
    "static void barrier(void) { has_waited = 1; swapcontext(&lanes[lane_index], &turns); }\n"
    "#define EACH_LANE for (lane_index = 0; lane_index < LANES; lane_index++)\n"
    "static void run_group(void (*kernel)(void), int has_barrier) {\n"
    "  if (!has_barrier) EACH_LANE kernel();\n"
    "  else EACH_LANE {\n"
    "    getcontext(&lanes[lane_index]);\n"
    "    lanes[lane_index].uc_stack = (stack_t){.ss_sp = stacks[lane_index], .ss_size = 1 << 16};\n"
    "    lanes[lane_index].uc_link = &turns;\n"
    "    makecontext(&lanes[lane_index], kernel, 0);\n"
    "  }\n"
    "  for (has_waited = has_barrier; has_waited;) {\n"
    "    has_waited = 0;\n"
    "    EACH_LANE swapcontext(&turns, &lanes[lane_index]);\n"
    "  }\n"
    "}\n";

static char *heap;
static size_t heap_used_bytes;
static FILE *kernels, *launches, *log_file;
static int kernel_count;

static void *take_from_heap(size_t size_bytes) {
  char *block = heap + heap_used_bytes;
  heap_used_bytes += graft_round_up(size_bytes, 8);
  GRAFT_EXPECT(heap_used_bytes <= HEAP_BYTES);
  return memset(block, 0x55, size_bytes);
}

/* ------------------------------------------------------------------------ Random programs */

/* A node, and its elements in row-major order. */
typedef struct value {
  graft_expr node;
  double *elements;
} value;

typedef struct generator {
  uint64_t state;
  graft_program program;
  graft_dtype dtype;
  graft_shape shape;
  void *buffers[MAX_BUFFERS];
  int32_t buffer_count;
} generator;

static int32_t draw(generator *from, int32_t bound) {
  from->state = from->state * 6364136223846793005U + 1442695040888963407U;
  return (int32_t)((from->state >> 33) % (uint64_t)bound);
}

static void write_element(void *memory, graft_dtype dtype, int64_t at, double number) {
  if (dtype == GRAFT_DTYPE_FLOAT32)
    ((float *)memory)[at] = (float)number;
  else
    ((int64_t *)memory)[at] = (int64_t)number;
}

/* Where the element numbered `at` of `whole` lies under `layout`, which broadcasts as `shape`. */
static int64_t locate(const graft_shape *whole, int64_t at, const graft_shape *shape,
                      const graft_layout *layout) {
  int64_t offset = 0;
  for (int32_t d = RANK - 1; d >= 0; at /= whole->sizes[d--])
    if (shape->sizes[d] > 1) offset += at % whole->sizes[d] * layout->strides[d];
  return offset;
}

static double *element_of(value of, const graft_shape *whole, int64_t at) {
  const graft_layout layout = graft_layout_row_major(&of.node->shape);
  return &of.elements[locate(whole, at, &of.node->shape, &layout)];
}

static value value_of(generator *from, graft_expr node) {
  GRAFT_EXPECT(node);
  const size_t count = (size_t)graft_shape_count(&node->shape);
  return (value){node, graft_program_take(&from->program, count, sizeof(double))};
}

/* Its dimensions lie in memory in any order. Its elements are from 0 up to `bound`, less `shift`.
 */
static value input(generator *from, graft_dtype dtype, graft_shape shape, int32_t bound,
                   int32_t shift) {
  static const int32_t orders[][RANK] = {{2, 1, 0}, {2, 1, 0}, {1, 2, 0}, {0, 1, 2}, {2, 0, 1}};
  const int32_t *order = orders[draw(from, GRAFT_COUNT_OF(orders))];
  graft_node node = {GRAFT_PRIMITIVE_input, dtype, shape, .buffer_index = from->buffer_count++};
  int64_t count = 1;
  for (int32_t i = 0; i < RANK; count *= shape.sizes[order[i++]])
    node.layout.strides[order[i]] = count;
  const value made = value_of(from, graft_program_add(&from->program, &node));
  from->buffers[node.buffer_index] = take_from_heap((size_t)count * 8);
  for (int64_t at = 0; at < count; at++) {
    made.elements[at] = draw(from, bound) - shift;
    write_element(from->buffers[node.buffer_index], dtype, locate(&shape, at, &shape, &node.layout),
                  made.elements[at]);
  }
  return made;
}

static double evaluate(graft_primitive primitive, double a, double b) {
  switch (primitive) {
    case GRAFT_PRIMITIVE_add: return a + b;
    case GRAFT_PRIMITIVE_sub: return a - b;
    case GRAFT_PRIMITIVE_rem: return (double)((int64_t)a % (int64_t)b);
    case GRAFT_PRIMITIVE_max: return a > b ? a : b;
    case GRAFT_PRIMITIVE_min: return a < b ? a : b;
    default: abort();
  }
}

static value apply(generator *from, graft_primitive primitive, value a, value b) {
  const value made = value_of(from, graft_build_apply(&from->program, primitive, a.node, b.node));
  const graft_shape *shape = &made.node->shape;
  for (int64_t at = 0; at < graft_shape_count(shape); at++)
    made.elements[at] = evaluate(primitive, *element_of(a, shape, at), *element_of(b, shape, at));
  return made;
}

static value reduce(generator *from, graft_primitive combiner, value terms, graft_dims mask) {
  const value made = value_of(from, graft_build_reduce(&from->program, combiner, terms.node, mask));
  const graft_shape *shape = &terms.node->shape;
  const double identity = combiner == GRAFT_PRIMITIVE_add   ? 0
                          : combiner == GRAFT_PRIMITIVE_max ? -INFINITY
                                                            : INFINITY;
  for (int64_t at = 0; at < graft_shape_count(&made.node->shape); at++)
    made.elements[at] = identity;
  for (int64_t at = 0; at < graft_shape_count(shape); at++) {
    double *accumulator = element_of(made, shape, at);
    *accumulator = evaluate(combiner, *accumulator, terms.elements[at]);
  }
  if (combiner != GRAFT_PRIMITIVE_add) return made;
  /* So that a later sum is exact too. */
  return apply(from, GRAFT_PRIMITIVE_rem, made,
               input(from, from->dtype, graft_shape_reduced(shape, ~0U), 1, -61));
}

/* As torch.scatter_add along the first dimension. */
static value scatter_add(generator *from, value updates) {
  graft_program *program = &from->program;
  const graft_shape *shape = &updates.node->shape;
  const value base = input(from, from->dtype, *shape, 7, 3);
  const value index = input(from, GRAFT_DTYPE_INT64, *shape, (int32_t)shape->sizes[0], 0);
  graft_expr indices[RANK] = {index.node};
  for (int32_t d = 1; d < RANK; d++) indices[d] = graft_build_iota(program, shape, d, 0, 1);
  const value made = value_of(
      from, graft_build_scatter(program, GRAFT_PRIMITIVE_add, base.node, indices, updates.node));
  const int64_t count = graft_shape_count(shape), plane = count / shape->sizes[0];
  memcpy(made.elements, base.elements, (size_t)count * sizeof(double));
  for (int64_t at = 0; at < count; at++)
    made.elements[(int64_t)index.elements[at] * plane + at % plane] += updates.elements[at];
  return made;
}

static value random_value(generator *from, int32_t depth) {
  static const graft_primitive primitives[] = {GRAFT_PRIMITIVE_add, GRAFT_PRIMITIVE_max,
                                               GRAFT_PRIMITIVE_min, GRAFT_PRIMITIVE_sub};
  if (depth == 0) {
    const graft_dims broadcast = draw(from, 4) ? 0 : 1U << draw(from, RANK);
    return input(from, from->dtype, graft_shape_reduced(&from->shape, broadcast), 41, 20);
  }
  const value first = random_value(from, depth - 1);
  if (draw(from, 3) == 0)
    return apply(from, primitives[draw(from, 4)], first, random_value(from, 0));
  const graft_dims mask = 1 + (graft_dims)draw(from, 7);
  /* Mostly sums, since only those show a term that is taken twice. */
  const graft_primitive combiner = primitives[draw(from, 2) ? 0 : draw(from, 3)];
  const value reduced = reduce(from, combiner, first, mask);
  return draw(from, 3) ? apply(from, GRAFT_PRIMITIVE_sub, first, reduced) : reduced;
}

static graft_shape random_shape(generator *from) {
  static const int64_t sizes[] = {1, 2, 3, 5, 9, 17, 33, 70, 150, 601};
  const int64_t least = draw(from, 2) ? MAX_ELEMENTS / 2 : 2;
  graft_shape shape = {.rank = RANK};
  while (graft_shape_count(&shape) < least || graft_shape_count(&shape) > MAX_ELEMENTS)
    for (int32_t d = 0; d < RANK; d++) shape.sizes[d] = sizes[draw(from, GRAFT_COUNT_OF(sizes))];
  return shape;
}

/* ------------------------------------------------------------------------ Running them */

static void write_launch(const graft_generated *kernel, bool has_lanes, void *const *buffers,
                         uint64_t first, uint64_t group_count) {
  static int launch_count;
  fprintf(kernels, "static void launch%d(void) {\n  graft_kernel(%s", launch_count,
          has_lanes ? "" : "(void *[]){");
  for (int32_t i = 0; i < kernel->buffer_count; i++)
    fprintf(kernels, "(void *)(heap + %td), ", (char *)buffers[kernel->buffer_indices[i]] - heap);
  fprintf(kernels, "%s(graft_words){{", has_lanes ? "" : "}, &");
  for (int32_t i = 0; i < kernel->scalar_arg_count; i++)
    fprintf(kernels, "%" PRIu64 "u, ", kernel->scalar_args[i].value + (i ? 0 : first));
  if (has_lanes) {
    fputs("}});\n}\n", kernels);
    fprintf(launches,
            "for (group_index = 0; group_index < %" PRIu64
            "; group_index++) run_group(launch%d, %d);\n",
            group_count, launch_count, strstr(kernel->source, "barrier()") != NULL);
  } else {
    fprintf(kernels, "}}, 0, %" PRIu64 ");\n}\n", group_count);
    fprintf(launches, "launch%d();\n", launch_count);
  }
  launch_count++;
}

static void write_kernel(const graft_generated *kernel, bool has_lanes, void *const *buffers) {
  fprintf(kernels, "#define graft_kernel kernel%d\n#define graft_words words%d\n%s", kernel_count,
          kernel_count, strstr(kernel->source, "typedef struct"));
  kernel_count++;
  for (uint64_t first = 0; first < kernel->group_count; first += kernel->launch_groups) {
    const uint64_t left = kernel->group_count - first;
    write_launch(kernel, has_lanes, buffers, first,
                 left < kernel->launch_groups ? left : kernel->launch_groups);
  }
  fputs("#undef graft_kernel\n#undef graft_words\n", kernels);
}

typedef struct outcome {
  const void *found, *expected;
  size_t size_bytes;
} outcome;

static outcome write_program(int seed, const graft_target *target) {
  graft_arena arena;
  graft_arena_init(&arena);
  generator from = {
      .state = (uint64_t)seed,
      .program = {.arena = &arena,
                  .capabilities = {.has_cas32 = true, .has_cas64 = true, .max_scalar_args = 128}},
      .dtype = seed % 3 ? GRAFT_DTYPE_FLOAT32 : GRAFT_DTYPE_INT64,
  };
  graft_program *program = &from.program;
  program->is_deterministic = seed % 8 < 4;
  program->has_own_outputs = draw(&from, 2);
  from.shape = random_shape(&from);
  value result = random_value(&from, 1 + draw(&from, 3));
  if (seed % 4 == 0) result = scatter_add(&from, result);

  const graft_shape *shape = &result.node->shape;
  const graft_node output = {GRAFT_PRIMITIVE_output, from.dtype, *shape,
                             .buffer_index = from.buffer_count,
                             .layout = graft_layout_row_major(shape)};
  graft_build_output(program, output, result.node);
  const size_t size_bytes = (size_t)graft_shape_count(shape) * graft_dtype_size_bytes(from.dtype);
  from.buffers[output.buffer_index] = take_from_heap(size_bytes);
  void *expected = take_from_heap(size_bytes);
  for (int64_t at = 0; at < graft_shape_count(shape); at++)
    write_element(expected, from.dtype, at, result.elements[at]);

  graft_partition partition;
  EXPECT_OK(graft_partition_make(program, true, &partition));
  GRAFT_EXPECT(partition.buffer_count <= MAX_BUFFERS);
  for (int32_t buffer_index = program->buffer_count; buffer_index < partition.buffer_count;
       buffer_index++)
    from.buffers[buffer_index] = take_from_heap(partition.temporary_bytes[buffer_index]);
  graft_codegen *codegen = graft_codegen_create(program, &partition, target);
  for (const graft_region *region = partition.first; region; region = region->next) {
    graft_generated kernel;
    EXPECT_OK(graft_codegen_run(codegen, region, log_file, &kernel));
    write_kernel(&kernel, target->lanes > 1, from.buffers);
    free(kernel.source);
  }
  graft_arena_release(&arena);
  return (outcome){from.buffers[output.buffer_index], expected, size_bytes};
}

/* As numbers, since a remainder may be -0. */
static bool is_as_expected(const outcome *of, bool is_float32) {
  if (!is_float32) return !memcmp(of->found, of->expected, of->size_bytes);
  for (size_t i = 0; i < of->size_bytes / sizeof(float); i++)
    if (((const float *)of->found)[i] != ((const float *)of->expected)[i]) return false;
  return true;
}

static void all_schedules_agree_with_a_plain_evaluation(void) {
  graft_dialect loops = {.vector_loop = "#pragma omp simd",
                         .vector_total = " reduction",
                         .compare_and_swap32 = "SWAP",
                         .compare_and_swap64 = "SWAP"};
  graft_dialect_fill_in(&loops);
  graft_dialect lanes = loops;
  lanes.group_index = "group_index";
  lanes.lane_index = "lane_index";
  lanes.shared = "static";
  lanes.barrier = "barrier()";
  const graft_target targets[] = {
      {.dialect = &loops, .lanes = 1, .busy_groups = 4, .argument_bytes = 1024, .most_groups = 3},
      {.dialect = &lanes,
       .lanes = LANES,
       .busy_groups = 16,
       .argument_bytes = 1024,
       .most_groups = 500},
  };

  char folder[] = "/tmp/graft-schedules-XXXXXX", path[64], command[256];
  GRAFT_EXPECT(mkdtemp(folder));
  snprintf(path, sizeof path, "%s/heap", folder);
  FILE *file = fopen(path, "w+");
  GRAFT_EXPECT(file && !ftruncate(fileno(file), HEAP_BYTES));
  heap = mmap(NULL, HEAP_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fileno(file), 0);
  GRAFT_EXPECT(heap != MAP_FAILED && !fclose(file));

  char *launch_text, *log_text;
  size_t launch_bytes, log_bytes;
  snprintf(path, sizeof path, "%s/all.c", folder);
  kernels = fopen(path, "w");
  launches = open_memstream(&launch_text, &launch_bytes);
  log_file = open_memstream(&log_text, &log_bytes);
  GRAFT_EXPECT(kernels && launches && log_file);
  fprintf(kernels, "#define LANES %d\n#define GRAFT_LANES LANES\n%s", LANES, harness);
  graft_support_write(&loops, GRAFT_SUPPORT_RANK32, kernels);
  outcome outcomes[PROGRAM_COUNT][GRAFT_COUNT_OF(targets)];
  for (int seed = 0; seed < PROGRAM_COUNT; seed++)
    for (size_t i = 0; i < GRAFT_COUNT_OF(targets); i++)
      outcomes[seed][i] = write_program(seed, &targets[i]);
  GRAFT_EXPECT(!fclose(launches) && !fclose(log_file));
  fprintf(kernels,
          "int main(void) {\nheap = mmap(0, %d, PROT_READ | PROT_WRITE, MAP_SHARED, 0, 0);\n%s}\n",
          HEAP_BYTES, launch_text);
  GRAFT_EXPECT(!fclose(kernels));

  snprintf(
      command, sizeof command,
      "cd %s && cc -fopenmp-simd all.c -lm -o all && ./all 0<>heap; code=$?; rm -r %s; exit $code",
      folder, folder);
  GRAFT_EXPECT(system(command) == 0); /* NOLINT(cert-env33-c) */
  for (int seed = 0; seed < PROGRAM_COUNT; seed++)
    for (size_t i = 0; i < GRAFT_COUNT_OF(targets); i++) {
      const bool agrees = is_as_expected(&outcomes[seed][i], seed % 3);
      if (!agrees) fprintf(stderr, "seed %d differs with %u lanes\n", seed, targets[i].lanes);
      GRAFT_EXPECT(agrees);
    }

  static const char *const met[] = {"schedule along",   "schedule across", "schedule lanes",
                                    "schedule ordered", "vector for",      "scalar for",
                                    "compare_and_swap", "barrier",         "first_group"};
  for (size_t i = 0; i < GRAFT_COUNT_OF(met); i++) GRAFT_EXPECT(strstr(log_text, met[i]));
  free(launch_text);
  free(log_text);
  munmap(heap, HEAP_BYTES);
}

int main(void) {
  GRAFT_RUN(all_schedules_agree_with_a_plain_evaluation);
  return 0;
}
