#include "common/strided.h"

#include <string.h>

static bool continues(const strided_axis *inner, const strided_axis *outer) {
  for (int i = 0; i < STRIDED_OPERANDS; i++) {
    if (outer->strides[i] != inner->strides[i] * inner->size) return false;
  }
  return true;
}

bool strided_prepare(const graft_tensor *out, const graft_tensor *left, const graft_tensor *right,
                     strided_plan *out_plan) {
  strided_axis *axes = out_plan->axes;
  out_plan->element_size_bytes = out->element_size_bytes;
  out_plan->rank = 1;
  if (out->element_count <= 1) {
    axes[0] = (strided_axis){out->element_count, {1, left != NULL, right != NULL}};
    return true;
  }

  int32_t count = 0;
  for (int32_t dim = out->rank - 1; dim >= 0; dim--) {
    if (out->sizes[dim] == 1) continue;
    if (count == STRIDED_MAX_RANK) return false;
    int32_t place = count++;
    for (; place > 0 && axes[place - 1].strides[0] > out->strides[dim]; place--) {
      axes[place] = axes[place - 1];
    }
    axes[place] = (strided_axis){
        out->sizes[dim],
        {out->strides[dim], left ? left->strides[dim] : 0, right ? right->strides[dim] : 0}};
  }

  for (int32_t i = 1; i < count; i++) {
    strided_axis *last = &axes[out_plan->rank - 1];
    if (continues(last, &axes[i])) {
      last->size *= axes[i].size;
    } else {
      axes[out_plan->rank++] = axes[i];
    }
  }
  return true;
}

static void descend(const strided_plan *plan, int32_t depth, char *const data[STRIDED_OPERANDS],
                    strided_inner_loop *inner_loop, const void *context) {
  const strided_axis *axis = &plan->axes[depth];
  for (int64_t index = 0; index < axis->size; index++) {
    char *inner[STRIDED_OPERANDS];
    for (int i = 0; i < STRIDED_OPERANDS; i++) {
      inner[i] = data[i] ? data[i] + index * axis->strides[i] * plan->element_size_bytes : NULL;
    }
    if (depth == 1) {
      inner_loop(inner, plan->axes, context);
    } else {
      descend(plan, depth - 1, inner, inner_loop, context);
    }
  }
}

void strided_run(const strided_plan *plan, char *const data[STRIDED_OPERANDS],
                 strided_inner_loop *inner_loop, const void *context) {
  if (plan->rank > 1) {
    descend(plan, plan->rank - 1, data, inner_loop, context);
  } else if (plan->axes[0].size > 0) {
    inner_loop(data, plan->axes, context);
  }
}

/* Inlined with a constant `size_bytes`, each element's copy is one load and one store. */
static inline void copy_elements(char *dst, const char *src, const strided_axis *axis,
                                 size_t size_bytes) {
  const size_t count = (size_t)axis->size;
  const size_t dst_step = (size_t)axis->strides[0] * size_bytes;
  const size_t src_step = (size_t)axis->strides[1] * size_bytes;
  if (dst_step == size_bytes && src_step == size_bytes) {
    memmove(dst, src, count * size_bytes);
  } else if (dst_step == size_bytes && src_step == 0) {
    char element[16];
    memcpy(element, src, size_bytes);
    for (size_t i = 0; i < count; i++) memcpy(dst + i * size_bytes, element, size_bytes);
  } else {
    for (size_t i = 0; i < count; i++) memmove(dst + i * dst_step, src + i * src_step, size_bytes);
  }
}

static void copy_row(char *const data[STRIDED_OPERANDS], const strided_axis *axis,
                     const void *context) {
  const strided_plan *plan = context;
  switch (plan->element_size_bytes) {
    case 1: copy_elements(data[0], data[1], axis, 1); break;
    case 2: copy_elements(data[0], data[1], axis, 2); break;
    case 4: copy_elements(data[0], data[1], axis, 4); break;
    case 8: copy_elements(data[0], data[1], axis, 8); break;
    case 16: copy_elements(data[0], data[1], axis, 16); break;
  }
}

void strided_copy(const strided_plan *plan, void *dst, const void *src) {
  strided_run(plan, (char *[STRIDED_OPERANDS]){dst, (char *)src}, copy_row, plan);
}

bool strided_is_contiguous(const graft_tensor *tensor) {
  if (tensor->element_count == 0) return true;
  int64_t expected = 1;
  for (int32_t dim = tensor->rank - 1; dim >= 0; dim--) {
    if (tensor->sizes[dim] != 1 && tensor->strides[dim] != expected) return false;
    expected *= tensor->sizes[dim];
  }
  return true;
}
