#include "compiler/schedule/tunables.h"

#include <inttypes.h>
#include <pthread.h>
#include <string.h>

#include "runtime/base/heap.h"
#include "runtime/base/status.h"

/* A list will do: it is searched once for each program that is made, and has some hundred items. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(graft_tunable *) first;
static atomic_bool is_recording;

static graft_tunable *find(const char *device, const char *key) {
  graft_tunable *each = first;
  while (each && (strcmp(each->key, key) != 0 || strcmp(each->device, device) != 0))
    each = each->next;
  return each;
}

/* NULL if there is no memory. */
static graft_tunable *find_or_add(const char *device, const char *key) {
  graft_tunable *found = find(device, key);
  if (found) return found;
  const size_t device_bytes = strlen(device) + 1, key_bytes = strlen(key) + 1;
  graft_tunable *added = graft_heap_zeroed(sizeof *added + device_bytes + key_bytes);
  if (!added) return NULL;
  added->device = memcpy(added + 1, device, device_bytes);
  added->key = memcpy(added->device + device_bytes, key, key_bytes);
  added->device_index = -1;
  added->next = first;
  first = added;
  return added;
}

graft_status graft_tuning_set(const char *device, const char *key, graft_tiling tiling) {
  pthread_mutex_lock(&mutex);
  graft_tunable *tunable = find_or_add(device, key);
  if (tunable) tunable->tiling = tiling;
  pthread_mutex_unlock(&mutex);
  return tunable ? NULL : graft_status_no_memory();
}

const graft_tunable *graft_tunables_find_noted(const char *device, const char *key) {
  pthread_mutex_lock(&mutex);
  const graft_tunable *tunable = find(device, key);
  if (tunable && tunable->device_index < 0) tunable = NULL;
  pthread_mutex_unlock(&mutex);
  return tunable;
}

void graft_tuning_record(void) { is_recording = true; }

bool graft_tuning_next(graft_tuning_entry *entry) {
  pthread_mutex_lock(&mutex);
  const graft_tunable *next = entry->tunable ? entry->tunable->next : first;
  while (next && next->device_index < 0) next = next->next;
  if (next)
    *entry = (graft_tuning_entry){
        .tunable = next,
        .device = next->device,
        .key = next->key,
        .launch_count = next->launch_count,
    };
  pthread_mutex_unlock(&mutex);
  return next;
}

/* ------------------------------------------------------------------------ Keys */

/* The matrix's first access to memory that moves along both of its axes, or NULL. */
static const graft_strided_access *main_access(const graft_contraction *contraction,
                                               const graft_matrix *matrix,
                                               const graft_domain *domain) {
  for (int32_t i = 0; i < domain->access_count; i++)
    if (matrix->accesses >> i & 1 && !graft_strided_access_is_iota(&domain->accesses[i]) &&
        graft_axis_moves(&contraction->axes[matrix->along], domain, i) &&
        graft_axis_moves(&contraction->axes[matrix->across], domain, i))
      return &domain->accesses[i];
  return NULL;
}

static bool strip_product(const graft_contraction *contraction, const graft_domain *domain,
                          graft_bare_product *out_product) {
  *out_product = (graft_bare_product){
      .shape = domain->loops,
      .mask = (1U << domain->loops.rank) - (1U << domain->outer_rank),
      .sum_dtype = contraction->result.value->dtype,
  };
  const graft_matrix *matrices[] = {&contraction->left, &contraction->right, &contraction->result};
  for (int32_t i = 0; i < 3; i++) {
    const graft_strided_access *access = main_access(contraction, matrices[i], domain);
    if (!access) return false;
    out_product->dtypes[i] = access->node->dtype;
    out_product->layouts[i] = access->place.layout;
  }
  return true;
}

/* A `;` stands before the loops that are summed. */
static void print_numbers(const graft_bare_product *product, const char *name,
                          const int64_t *numbers, FILE *file) {
  fputs(name, file);
  for (int32_t d = 0; d < product->shape.rank; d++) {
    const char *separator = d == __builtin_ctz(product->mask) ? ";" : ",";
    fprintf(file, "%s%" PRId64, d ? separator : "[", numbers[d]);
  }
  fputc(']', file);
}

/* Such as "float32[64,32;16] = float32[16,0;1] * float32[0,1;32] -> float32[32,1;0]": the sizes,
 * and then the strides of each matrix. Tuning files have these, so the form must stay. The text
 * goes to free(), and is NULL if there is no memory. */
static char *make_key(const graft_bare_product *product) {
  static const char *const joints[] = {" = ", " * ", " -> "};
  char *key = NULL;
  size_t size_bytes;
  FILE *file = open_memstream(&key, &size_bytes);
  if (!file) return NULL;
  print_numbers(product, graft_dtype_name(product->sum_dtype), product->shape.sizes, file);
  for (int32_t i = 0; i < 3; i++) {
    fputs(joints[i], file);
    print_numbers(product, graft_dtype_name(product->dtypes[i]), product->layouts[i].strides, file);
  }
  if (!fclose(file)) return key;
  free(key);
  return NULL;
}

graft_tiling graft_tunables_look_up(const graft_analysis *analysis,
                                    const graft_contraction *contraction,
                                    atomic_uint_fast64_t **out_launch_count) {
  *out_launch_count = NULL;
  const graft_program *program = analysis->program;
  if (program->trial_tiling) return *program->trial_tiling;
  const char *device = program->capabilities.device_description;
  graft_tiling tiling = {0};
  graft_bare_product product;
  if (!device || (!first && !is_recording)) return tiling;
  char *key = strip_product(contraction, &analysis->domain, &product) ? make_key(&product) : NULL;
  if (!key) return tiling;

  pthread_mutex_lock(&mutex);
  graft_tunable *tunable = is_recording ? find_or_add(device, key) : find(device, key);
  if (tunable) tiling = tunable->tiling;
  if (tunable && is_recording) {
    if (tunable->device_index < 0) {
      tunable->product = product;
      tunable->device_index = program->capabilities.device_index;
    }
    *out_launch_count = &tunable->launch_count;
  }
  pthread_mutex_unlock(&mutex);
  free(key);
  return tiling;
}
