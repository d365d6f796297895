#include "runtime/dispatch/operand.h"

#include <math.h>
#include <stdlib.h>

#include "runtime/copy/copy.h"
#include "runtime/memory/allocator.h"

#define EACH_OPERAND(operand, operands) \
  for (graft_operand *operand = (operands)->newest; operand; (operand) = (operand)->next)

static bool is_written(const graft_operand *operand) {
  return operand->prepared.tensor.access & GRAFT_ACCESS_WRITE;
}

static bool takes(const graft_operands *operands, graft_dtype dtype) {
  return operands->dtypes & GRAFT_DTYPE_BIT(dtype);
}

graft_status graft_operands_add(graft_operands *operands, const graft_view *view,
                                graft_access access, graft_operand **out_operand) {
  if (!view->number && !takes(operands, view->tensor.dtype)) return GRAFT_DECLINED;
  /* Whether a repeating tensor may be written differs by op, and the CPU's kernel knows. */
  if ((access & GRAFT_ACCESS_WRITE) && view->tensor.element_count && graft_view_repeats(view))
    return GRAFT_DECLINED;
  graft_operand *operand = GRAFT_ARENA_NEW(operands->arena, graft_operand, 1);
  if (!operand) return graft_status_no_memory();
  operand->prepared = *view;
  operand->prepared.tensor.access = access;
  operand->scratch = NULL;
  operand->needs_scratch =
      !view->stream || (!operands->takes_lazy_bits && (view->is_conjugated || view->is_negated));
  operand->dtype = view->tensor.dtype;
  operand->is_replaced_in_place = false;
  operand->result = NULL;
  operand->next = operands->newest;
  operands->newest = operand;
  operands->count++;
  *out_operand = operand;
  return NULL;
}

static graft_status allocate(const graft_operands *operands, graft_view *view) {
  view->stream = operands->stream;
  uint64_t size_bytes = graft_view_span_bytes(view);
  if (!size_bytes || operands->is_dry_run) return NULL;
  graft_buffer *buffer;
  GRAFT_TRY(graft_buffer_allocate(operands->stream, size_bytes, &buffer));
  graft_view_place(view, buffer, 0);
  return NULL;
}

graft_status graft_operands_add_new(graft_operands *operands, graft_view *view,
                                    graft_operand **out_operand) {
  if (!takes(operands, view->tensor.dtype)) return GRAFT_DECLINED;
  GRAFT_TRY(allocate(operands, view));
  graft_status status = graft_operands_add(operands, view, GRAFT_ACCESS_WRITE, out_operand);
  if (status)
    graft_buffer_release(view->buffer);
  else
    (*out_operand)->result = view;
  return status;
}

/* ------------------------------------------------------------------------ Numbers */

static bool is_wide_floating(graft_dtype dtype) {
  return dtype == GRAFT_DTYPE_FLOAT32 || dtype == GRAFT_DTYPE_FLOAT64 ||
         dtype == GRAFT_DTYPE_COMPLEX64 || dtype == GRAFT_DTYPE_COMPLEX128;
}

/* Whether uploading the number as `dtype` gives the result that PyTorch would. PyTorch rounds a
 * scalar to float32 or float64, but keeps more precision than 16-bit floats have. */
static bool number_fits(const graft_value *number, graft_dtype dtype) {
  if (number->kind == GRAFT_KIND_BOOL) return true;
  if (number->kind == GRAFT_KIND_COMPLEX)
    return dtype == GRAFT_DTYPE_COMPLEX64 || dtype == GRAFT_DTYPE_COMPLEX128;
  if (is_wide_floating(dtype)) return true;
  if (dtype == GRAFT_DTYPE_FLOAT16 || dtype == GRAFT_DTYPE_BFLOAT16) {
    int exponent;
    double real = number->kind == GRAFT_KIND_INT ? (double)number->integer : number->real;
    double digits =
        ldexp(frexp(real, &exponent), 8); /* Both have 8 bits, within these exponents. */
    return digits == trunc(digits) && exponent > -14 && exponent < 16;
  }
  bool is_unsigned = dtype >= GRAFT_DTYPE_UINT8 && dtype <= GRAFT_DTYPE_UINT64;
  bool is_signed = dtype >= GRAFT_DTYPE_INT8 && dtype <= GRAFT_DTYPE_INT64;
  if (number->kind != GRAFT_KIND_INT || !(is_signed || is_unsigned)) return false;
  if (is_unsigned && number->integer < 0) return false;
  uint64_t magnitude = (uint64_t)(number->integer < 0 ? ~number->integer : number->integer);
  uint32_t bits = 8 * graft_dtype_size_bytes(dtype) - is_signed;
  return bits == 64 || !(magnitude >> bits);
}

/* The dtype in which a number is uploaded: that of the other tensors, masks aside. */
static graft_status dtype_for_number(const graft_operands *operands, const graft_view *number,
                                     graft_dtype *out_dtype) {
  graft_dtype dtype = GRAFT_DTYPE_UNKNOWN;
  bool outranks_number = number->is_weak;
  EACH_OPERAND(operand, operands) {
    const graft_tensor *tensor = &operand->prepared.tensor;
    if (operand->prepared.number || tensor->dtype == GRAFT_DTYPE_BOOL) continue;
    if (dtype && dtype != tensor->dtype) return GRAFT_DECLINED;
    dtype = tensor->dtype;
    outranks_number = outranks_number || tensor->rank;
  }
  *out_dtype = dtype && outranks_number ? dtype : number->tensor.dtype;
  bool fits = *out_dtype == number->tensor.dtype || number_fits(number->number, *out_dtype);
  return fits && takes(operands, *out_dtype) ? NULL : GRAFT_DECLINED;
}

/* ------------------------------------------------------------------------ Layout */

/* With no result to broadcast to, a kernel gets only tensors that need no broadcasting. */
static graft_status check_same_sizes(const graft_operands *operands) {
  EACH_OPERAND(operand, operands) {
    if (!graft_view_same_sizes(&operand->prepared, &operands->newest->prepared))
      return GRAFT_DECLINED;
  }
  return NULL;
}

static graft_status broadcast(graft_operands *operands) {
  graft_operand *lead = NULL;
  EACH_OPERAND(operand, operands) if (is_written(operand)) lead = operand;
  if (!lead) return check_same_sizes(operands);
  EACH_OPERAND(operand, operands) {
    if (is_written(operand) && !graft_view_same_sizes(&operand->prepared, &lead->prepared))
      return GRAFT_DECLINED;
    GRAFT_TRY(graft_view_broadcast(&operand->prepared, &lead->prepared, operands->arena));
  }
  return NULL;
}

/* Lets operands that share an order of dimensions, such as channels-last, count as contiguous. */
static graft_status merge_dimensions(graft_operands *operands) {
  bool is_needed = false;
  EACH_OPERAND(operand, operands) is_needed |= !graft_view_is_contiguous(&operand->prepared);
  if (!is_needed) return NULL;
  graft_view **views = GRAFT_ARENA_NEW(operands->arena, graft_view *, operands->count);
  if (!views) return graft_status_no_memory();
  size_t count = 0;
  EACH_OPERAND(operand, operands) if (is_written(operand)) views[count++] = &operand->prepared;
  if (!count) return NULL;
  EACH_OPERAND(operand, operands) if (!is_written(operand)) views[count++] = &operand->prepared;
  return graft_view_simplify(views, count, operands->arena);
}

/* Sends a written operand through scratch memory if it may overlap another. */
static graft_status separate(const graft_operands *operands, graft_operand *written) {
  if (written->result || !is_written(written)) return NULL;
  EACH_OPERAND(other, operands) {
    if (other == written || !graft_view_spans_meet(&written->prepared, &other->prepared)) continue;
    bool is_same = graft_view_same_elements(&written->prepared, &other->prepared);
    if (is_same && operands->is_elementwise && !is_written(other)) continue;
    /* PyTorch rejects some of the overlaps that it can prove. The CPU's kernel knows which. */
    if (graft_view_is_dense(&written->prepared) && graft_view_is_dense(&other->prepared) &&
        !(is_same && other->is_replaced_in_place))
      return GRAFT_DECLINED;
    written->needs_scratch = true;
  }
  return NULL;
}

typedef struct extent {
  uintptr_t buffer;
  uint64_t first_byte, end_byte;
  bool is_written;
} extent;

static int by_position(const void *left, const void *right) {
  const extent *a = left, *b = right;
  if (a->buffer != b->buffer) return a->buffer < b->buffer ? -1 : 1;
  return (a->first_byte > b->first_byte) - (a->first_byte < b->first_byte);
}

/* Whether a long list is sure to need no `separate`, which would compare each pair. */
static bool are_many_and_apart(const graft_operands *operands) {
  enum { MIN_SORTED = 16 };
  if (operands->count < MIN_SORTED) return false;
  extent *extents = GRAFT_ARENA_NEW(operands->arena, extent, operands->count);
  if (!extents) return false;
  size_t count = 0;
  EACH_OPERAND(operand, operands) {
    const graft_view *view = &operand->prepared;
    const uint64_t first_byte = view->tensor.offset_bytes;
    if (!view->buffer) continue;
    extents[count++] = (extent){(uintptr_t)view->buffer, first_byte,
                                first_byte + graft_view_span_bytes(view), is_written(operand)};
  }
  qsort(extents, count, sizeof *extents, by_position);

  uint64_t used_end = 0, written_end = 0;
  for (const extent *each = extents; each < extents + count; each++) {
    if (each > extents && each->buffer != each[-1].buffer) used_end = written_end = 0;
    if (each->first_byte < (each->is_written ? used_end : written_end)) return false;
    if (each->end_byte > used_end) used_end = each->end_byte;
    if (each->is_written) written_end = each->end_byte;
  }
  return true;
}

static void note_replacement(graft_view *prepared) {
  if (prepared->tensor.access == GRAFT_ACCESS_WRITE && graft_view_fills_buffer(prepared))
    prepared->tensor.access |= GRAFT_ACCESS_REPLACE;
}

static graft_status lay_out(graft_operands *operands, graft_operand *operand) {
  graft_view *prepared = &operand->prepared;
  bool takes_strides = operands->entry->flags & GRAFT_KERNEL_TAKES_STRIDES;
  if (operand->needs_scratch || (!takes_strides && !graft_view_is_contiguous(prepared))) {
    operand->original = *prepared;
    prepared->is_conjugated = prepared->is_negated = false;
    prepared->tensor.dtype = operand->dtype;
    prepared->tensor.element_size_bytes = graft_dtype_size_bytes(operand->dtype);
    GRAFT_TRY(graft_view_pack(prepared, takes_strides && !is_written(operand), operands->arena));
    GRAFT_TRY(allocate(operands, prepared));
    operand->scratch = prepared->buffer;
    if (operand->scratch && (prepared->tensor.access & GRAFT_ACCESS_READ))
      GRAFT_TRY(graft_copy_for_op(prepared, &operand->original));
  }
  note_replacement(prepared);
  return NULL;
}

/* The commonest call, which needs none of the steps above. */
static bool are_plain_and_alike(const graft_operands *operands) {
  const graft_view *last = &operands->newest->prepared;
  if (!graft_view_is_contiguous(last)) return false;
  EACH_OPERAND(operand, operands) {
    const graft_view *prepared = &operand->prepared;
    if (operand->needs_scratch || prepared->tensor.rank != last->tensor.rank) return false;
    for (int32_t d = 0; d < prepared->tensor.rank; d++)
      if (prepared->tensor.sizes[d] != last->tensor.sizes[d] ||
          prepared->tensor.strides[d] != last->tensor.strides[d])
        return false;
    if (prepared == last) continue;
    bool is_in_place = operands->is_elementwise &&
                       prepared->tensor.offset_bytes == last->tensor.offset_bytes &&
                       prepared->tensor.dtype == last->tensor.dtype;
    if (is_written(operand) || (prepared->buffer == last->buffer && !is_in_place)) return false;
  }
  return true;
}

graft_status graft_operands_prepare(graft_operands *operands) {
  if (operands->newest && are_plain_and_alike(operands)) {
    note_replacement(&operands->newest->prepared);
    return NULL;
  }
  const bool are_apart = are_many_and_apart(operands);
  EACH_OPERAND(operand, operands) {
    if (operand->prepared.number)
      GRAFT_TRY(dtype_for_number(operands, &operand->prepared, &operand->dtype));
    if (!are_apart) GRAFT_TRY(separate(operands, operand));
  }
  if (operands->is_elementwise) {
    GRAFT_TRY(broadcast(operands));
    GRAFT_TRY(merge_dimensions(operands));
  }
  EACH_OPERAND(operand, operands) GRAFT_TRY(lay_out(operands, operand));
  return NULL;
}

graft_status graft_operands_prepare_late(graft_operands *operands, graft_operand *operand) {
  GRAFT_TRY(separate(operands, operand));
  return lay_out(operands, operand);
}

graft_status graft_operands_end(graft_operands *operands, graft_status status) {
  EACH_OPERAND(operand, operands) {
    if (!operand->scratch) continue;
    if (!status && is_written(operand))
      status = graft_copy_for_op(&operand->original, &operand->prepared);
    graft_buffer_release(operand->scratch);
  }
  if (!status) return NULL;
  EACH_OPERAND(operand, operands)
  if (operand->result) graft_buffer_release(operand->result->buffer);
  return status;
}
