#include "runtime/dispatch/signature.h"

#include <assert.h>
#include <float.h>
#include <math.h>
#include <string.h>

#include "runtime/memory/view.h"

int8_t graft_signature_range_of(double real) {
  const double size = fabs(real), max_float16 = 65504, max_bfloat16 = 0x1.fep127;
  const int passed = (size > 0) + (size > max_float16) + (size > max_bfloat16) + (size > FLT_MAX) +
                     (size > DBL_MAX);
  return (int8_t)(isnan(real) ? INT8_MAX : real < 0 ? -passed : passed);
}

static void put_real(graft_signature *out, double real, bool is_exact) {
  int64_t word;
  memcpy(&word, &real, sizeof word);
  graft_signature_put(out, is_exact ? word : graft_signature_range_of(real));
}

static void put_view(graft_signature *out, const graft_view *view) {
  const graft_tensor *tensor = &view->tensor;
  size_t rank = (size_t)tensor->rank;
  int64_t *words = out->words + (out->length < GRAFT_MAX_SIGNATURE_WORDS ? out->length : 0);
  out->length += 2 + 2 * rank;
  if (out->length > GRAFT_MAX_SIGNATURE_WORDS) return;
  words[0] = tensor->dtype;
  words[1] = (int64_t)rank << GRAFT_SIGNATURE_FLAG_BITS | view->is_negated << 3 |
             view->is_conjugated << 2 | !view->stream << 1 | view->is_weak;
  for (size_t d = 0; d < rank; d++) {
    words[2 + d] = tensor->sizes[d];
    words[2 + rank + d] = tensor->strides[d];
  }
}

void graft_signature_put_value(graft_signature *out, const graft_value *value, bool is_exact) {
  graft_signature_put(out, value->kind);
  switch (value->kind) {
    case GRAFT_KIND_NONE:
    case GRAFT_KIND_OPAQUE: break;
    case GRAFT_KIND_TENSOR: put_view(out, graft_view_of(value)); break;
    case GRAFT_KIND_BOOL: graft_signature_put(out, value->boolean); break;
    case GRAFT_KIND_FLOAT: put_real(out, value->real, is_exact); break;
    case GRAFT_KIND_COMPLEX:
      for (size_t i = 0; i < 2; i++) put_real(out, value->parts[i], is_exact);
      break;
    case GRAFT_KIND_STRING:
      graft_signature_put(out, (int64_t)value->count);
      for (size_t i = 0; i < value->count; i++) graft_signature_put(out, value->string[i]);
      break;
    case GRAFT_KIND_LIST:
      graft_signature_put(out, (int64_t)value->count);
      for (size_t i = 0; i < value->count; i++)
        graft_signature_put_value(out, &value->items[i], is_exact);
      break;
    default: graft_signature_put(out, value->integer);
  }
}

/* Each word has a multiplier of its own, so the products need not wait for each other. */
uint32_t graft_signature_hash(const graft_signature *signature) {
  assert(signature->length <= GRAFT_MAX_SIGNATURE_WORDS);
  const uint64_t golden_ratio = UINT64_C(0x9E3779B97F4A7C15);
  uint64_t hash = 0, multiplier = golden_ratio;
  for (size_t i = 0; i < signature->length; i++) {
    hash += (uint64_t)signature->words[i] * multiplier;
    multiplier = (multiplier << 7 | multiplier >> 57) | 1;
  }
  return (uint32_t)((hash ^ hash >> 32) * golden_ratio >> 32);
}
