/* The device `watched`: another plugin, whose step 4 is recorded and can be changed. The options go
 * to that plugin, so these are variables:
 *
 *   WATCHED_PLUGIN       Its library.
 *   WATCHED_MOST_GROUPS  A limit for graft_target.max_groups, which launches are held to.
 *   WATCHED_MORE_LANES   The target has so many times the lanes, and each kernel is made smaller.
 *   WATCHED_AS_1_0       It is of ABI 1.0, as its target is, with all floats in matmul_dtypes.
 *   WATCHED_FLAW         One of those in `has_flaw` below, to show that the contract can fail. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <graft/program.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../../devices/common/halves.h"

static const graft_host *host;
static const graft_plugin *inner;

static uint32_t number_in(const char *variable, uint32_t otherwise) {
  const char *text = getenv(variable);
  return text ? (uint32_t)strtoul(text, NULL, 10) : otherwise;
}

static bool has_flaw(const char *name) {
  const char *chosen = getenv("WATCHED_FLAW");
  return chosen && !strcmp(chosen, name);
}

/* ------------------------------------------------------------------------ The record */

enum { MAX_PRODUCTS = 4096 };

/* For ctypes. A product is the dtype of its factors, that of its result, and its precision. */
GRAFT_EXPORT int32_t watched_products[MAX_PRODUCTS][3];
GRAFT_EXPORT atomic_int watched_product_count, watched_launch_count;

/* ------------------------------------------------------------------------ Kernels */

static void spoil_offers(graft_target *target, graft_dialect *dialect) {
  if (has_flaw("rough_roots")) dialect->prelude = "#define sqrtf(x) (1 / __builtin_sqrtf(1 / (x)))";
  if (has_flaw("truncates"))
    dialect->to_bfloat16 = "union { float f; unsigned u; } x = {real}; return x.u >> 16;";
  if (has_flaw("forgets_addend")) dialect->fast_multiply_add = "return a * b;";
  if (has_flaw("small_stacks")) target->private_bytes = 1 << 28;
  if (has_flaw("adds_by_exchange")) dialect->atomic_add = "atomicExch";
  if (has_flaw("no_barrier")) dialect->global_barrier = "(void)0";
  if (has_flaw("half_subgroups"))
    dialect->subgroup_exchange = "return __shfl_xor_sync(~0u, bits, mask & 15);";
  if (has_flaw("never_transposes")) dialect->load_transposed_fragments = dialect->load_fragments;
  if (has_flaw("one_fragment_dtype"))
    dialect->multiply_bfloat16_fragments = dialect->multiply_float16_fragments;
}

static graft_status describe(void *device, graft_target *target) {
  graft_status status = inner->programs->describe(device, target);
  if (getenv("WATCHED_AS_1_0")) target->primitives = NULL;
  if (status || inner->programs->translate) return status;
  static graft_dialect dialect;
  static char prelude[4096];
  dialect = *target->dialect;
  snprintf(prelude, sizeof prelude, "%s%s%s%s", dialect.prelude ? dialect.prelude : "",
           has_flaw("no_alignment") ? "#define aligned(bytes) aligned(unknown)\n" : "",
           has_flaw("fast_maths") ? "#pragma GCC optimize(\"fast-math\")\n" : "",
           has_flaw("blind_swap") ? "#define SWAP(p, a, b) (*(p) = (b), (a))\n" : "");
  dialect.prelude = prelude;
  if (has_flaw("blind_swap")) dialect.compare_and_swap64 = "SWAP";
  if (has_flaw("no_barrier")) dialect.barrier = "(void)0";
  spoil_offers(target, &dialect);
  target->dialect = &dialect;
  if (getenv("WATCHED_FLAW")) target->identity = NULL;

  target->lanes *= number_in("WATCHED_MORE_LANES", 1);
  if (has_flaw("claims_float64")) target->matmul_dtypes |= GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT64);
  if (has_flaw("odd_lanes")) target->lanes = 3;
  if (getenv("WATCHED_MOST_GROUPS")) target->max_groups = number_in("WATCHED_MOST_GROUPS", 65535);
  if (getenv("WATCHED_AS_1_0")) {
    target->matmul_dtypes |= target->narrow_matmul_dtypes;
    target->narrow_matmul_dtypes = target->max_groups = 0;
  }
  return NULL;
}

static graft_status build(const graft_compilation *given, void **out_kernel) {
  if (has_flaw("short_labels") && strlen(given->label) > 31)
    return host->fail(GRAFT_CODE_INVALID, "the name is too long");
  graft_compilation request = *given;
  graft_status status = inner->programs->build
                            ? inner->programs->build(&request, out_kernel)
                            : inner->programs->compile(given->device, given->source, out_kernel);
  if (!status || !has_flaw("hides_errors")) return status;
  host->discard(status);
  request.source = "void graft_kernel(void *b, void *w, long long first, long long end) {}";
  return inner->programs->build(&request, out_kernel);
}

static graft_status load(void *device, const void *bytes, size_t size_bytes, void **out_kernel) {
  if (!has_flaw("loads_nothing"))
    return inner->programs->load(device, bytes, size_bytes, out_kernel);
  const graft_compilation idle = {
      sizeof idle, device, "void graft_kernel(void *b, void *w, long long f, long long e) {}", "k"};
  return build(&idle, out_kernel);
}

/* `ocl` compiles every source with its own lanes as GRAFT_LANES. */
static graft_status launch(const graft_launch *given) {
  watched_launch_count++;
  if (given->group_count > number_in("WATCHED_MOST_GROUPS", UINT32_MAX))
    return host->fail(GRAFT_CODE_INVALID, "%s has too many groups", given->name);
  graft_launch request = *given;
  request.group_count *= number_in("WATCHED_MORE_LANES", 1);
  if (has_flaw("skips_a_group")) request.group_count -= request.group_count > 1;
  if (has_flaw("small_grids") && request.group_count > 4096) request.group_count = 4096;
  uint64_t words[512];
  for (size_t i = 0; i < given->word_count; i++)
    words[i] = has_flaw("short_words") ? (uint32_t)given->words[i] : given->words[i];
  request.words = words;
  return inner->programs->launch(&request);
}

/* ------------------------------------------------------------------------ Products */

/* As a library that splits the sum does, if it keeps the parts in the factors' dtype. For one
 * product of dense row-major factors into their dtype. */
static graft_status sum_in_halves(const graft_matmul *product) {
  const graft_tensor *tensors[] = {product->out, product->left, product->right};
  uint16_t *data[3];
  graft_span spans[3];
  for (int i = 0; i < 3; i++) {
    const uint64_t size_bytes = 2 * (uint64_t)tensors[i]->element_count;
    spans[i] = (graft_span){tensors[i]->handle, tensors[i]->offset_bytes, size_bytes,
                            tensors[i]->dtype, tensors[i]->access};
    data[i] = malloc(size_bytes);
    host->discard(inner->memory->read(product->device, product->stream, data[i], &spans[i]));
  }
  host->discard(inner->streams->synchronize(product->device, product->stream));
  const graft_dtype dtype = product->out->dtype;
  const int64_t depth = product->left->sizes[2], width = product->out->sizes[2];
  for (int64_t at = 0; at < product->out->element_count; at++) {
    float parts[2] = {0};
    for (int64_t k = 0; k < depth; k++)
      parts[2 * k / depth] += halves_widen(data[1][at / width * depth + k], dtype) *
                              halves_widen(data[2][k * width + at % width], dtype);
    data[0][at] =
        halves_round(halves_widen(halves_round(parts[0], dtype), dtype) + parts[1], dtype);
  }
  host->discard(inner->memory->write(product->device, product->stream, &spans[0], data[0]));
  graft_status status = inner->streams->synchronize(product->device, product->stream);
  for (int i = 0; i < 3; i++) free(data[i]);
  return status;
}

static graft_status matmul(const graft_matmul *given) {
  int32_t *entry = watched_products[watched_product_count++ % MAX_PRODUCTS];
  entry[0] = given->left->dtype;
  entry[1] = given->out->dtype;
  entry[2] = given->settings->matmul_precision;
  if (has_flaw("rounds_twice") && given->out->element_size_bytes == 2) return sum_in_halves(given);

  graft_matmul product = *given;
  graft_settings settings = *given->settings;
  graft_tensor left = *given->left;
  const int64_t *sizes = left.sizes;
  int64_t strides[] = {left.strides[0], left.strides[1], left.strides[2]};
  if (has_flaw("always_tf32")) settings.matmul_precision = GRAFT_PRECISION_HIGH;
  if (has_flaw("aligns_offsets")) left.offset_bytes &= ~UINT64_C(15);
  if (has_flaw("ignores_padding") && strides[2] == 1) strides[1] = sizes[2];
  if (has_flaw("ignores_batch_stride") && sizes[0] > 1) strides[0] = 0;
  if (has_flaw("ignores_transposes") && strides[2] != 1) strides[1] = sizes[2], strides[2] = 1;
  left.strides = strides;
  product.left = &left;
  product.settings = &settings;
  return inner->programs->matmul(&product);
}

GRAFT_EXPORT const graft_plugin *graft_plugin_entry(const graft_host *given) {
  void *library = dlopen(getenv("WATCHED_PLUGIN"), RTLD_NOW);
  const graft_plugin *(*entry)(const graft_host *) = NULL;
  if (library) *(void **)&entry = dlsym(library, "graft_plugin_entry");
  host = given;
  /* `sim` fills in a whole target, and so refuses an older host. */
  if (!inner || !has_flaw("ignores_struct_size")) inner = entry ? entry(host) : NULL;
  if (!inner) return NULL;

  static graft_program_ops programs;
  static graft_plugin plugin;
  programs = *inner->programs;
  programs.describe = describe;
  programs.compile = NULL;
  programs.build = build;
  programs.load = load;
  programs.launch = launch;
  programs.matmul = matmul;
  plugin = *inner;
  plugin.name = "watched";
  if (getenv("WATCHED_AS_1_0")) plugin.abi_minor = 0;
  plugin.kernels = NULL; /* So that every op is a program. */
  plugin.programs = &programs;
  return &plugin;
}
