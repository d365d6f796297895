#include "compiler/ir/high_level.h"

#include <assert.h>

#include "compiler/ir/attention.h"
#include "compiler/ir/matrices.h"
#include "compiler/ir/spectral.h"
#include "compiler/ir/verify.h"

static bool has_elements(const graft_node *node) { return graft_shape_count(&node->shape) > 0; }

/* ------------------------------------------------------------------------ Products */

static bool has_product_dtypes(const graft_node *op) {
  const graft_dtype factor = op->operands[0]->dtype;
  const bool is_8_bit = factor == GRAFT_DTYPE_INT8 || factor == GRAFT_DTYPE_UINT8;
  const graft_dtype wide = is_8_bit ? GRAFT_DTYPE_INT32 : graft_dtype_widen(factor);
  return (graft_dtype_is_floating(factor) || graft_dtype_is_integer(factor)) &&
         op->operands[1]->dtype == factor && (op->dtype == factor || op->dtype == wide) &&
         op->accumulator == graft_dtype_widen(op->dtype) &&
         (op->operand_count < 3 || op->operands[2]->dtype == op->dtype);
}

static const char *verify_dot(const graft_node *op) {
  const graft_shape *left = &op->operands[0]->shape, *right = &op->operands[1]->shape;
  const int64_t batch = left->sizes[0] == 1 ? right->sizes[0] : left->sizes[0];
  const graft_shape product = {3, {batch, left->sizes[1], right->sizes[2]}};
  REQUIRE(left->rank == 3 && right->rank == 3 && left->sizes[2] == right->sizes[1] &&
              (right->sizes[0] == batch || right->sizes[0] == 1) &&
              graft_shape_equal(&product, &op->shape),
          "the factors do not form a product");
  REQUIRE(has_product_dtypes(op), "a product does not take those dtypes");
  const graft_shape row = {3, {1, 1, right->sizes[2]}};
  REQUIRE(op->operand_count < 3 || graft_shape_equal(&op->operands[2]->shape, &row),
          "the bias is not one row");
  return NULL;
}

bool graft_capabilities_have_matmul(const graft_capabilities *capabilities, graft_dtype dtype,
                                    int64_t rows, int64_t columns) {
  const graft_dtype_set dtypes = graft_dtype_family(dtype) == GRAFT_FAMILY_HALF
                                     ? capabilities->narrow_matmul_dtypes
                                     : capabilities->matmul_dtypes;
  /* A product with a vector is bound by memory, and a library's GEMM would pad it to its tiles. */
  const bool is_worth_it = capabilities->translates || (rows > 1 && columns > 1);
  return dtypes & GRAFT_DTYPE_BIT(dtype) && is_worth_it;
}

/* ------------------------------------------------------------------------ Windows */

/* How many windows fit along a dimension, or -1 if the settings are malformed. */
static int64_t count_windows(int64_t size, int64_t window, int64_t stride, int64_t padding,
                             int64_t dilation) {
  const int64_t positive[] = {window, stride, dilation};
  for (int i = 0; i < 3; i++)
    if (positive[i] < 1 || positive[i] > INT32_MAX) return -1;
  if (padding < 0 || padding > INT32_MAX) return -1;
  const int64_t room = size + 2 * padding - (dilation * (window - 1) + 1);
  return room < 0 ? 0 : room / stride + 1;
}

/* The three tensors of a convolution, whichever of them the op computes. */
typedef struct conv_shapes {
  graft_shape input, weight, output;
} conv_shapes;

static conv_shapes shapes_of_conv(const graft_node *op) {
  const graft_shape first = op->operands[0]->shape, second = op->operands[1]->shape;
  graft_shape result;
  graft_layout layout;
  graft_node_logical_result(op, &result, &layout);
  switch (op->primitive) {
    case GRAFT_PRIMITIVE_conv: return (conv_shapes){first, second, result};
    case GRAFT_PRIMITIVE_conv_input_gradient: return (conv_shapes){result, second, first};
    default: return (conv_shapes){second, result, first};
  }
}

static int32_t count_conv_dims(const graft_node *op) { return op->shape.rank - 2; }

/* How many more windows fit in spatial dimension `d` of the input than the output has. */
static int64_t count_spare_windows(const graft_node *op, const conv_shapes *shapes, int32_t d) {
  const graft_conv *conv = op->attributes;
  return count_windows(shapes->input.sizes[2 + d], shapes->weight.sizes[2 + d], conv->stride[d],
                       conv->padding[d], conv->dilation[d]) -
         shapes->output.sizes[2 + d];
}

static const char *verify_conv(const graft_node *op) {
  const int32_t rank = op->shape.rank;
  REQUIRE(rank >= 3 && rank <= 5 && op->operands[0]->shape.rank == rank &&
              op->operands[1]->shape.rank == rank,
          "a convolution has the wrong rank");
  REQUIRE(graft_dtype_is_floating(op->dtype) && has_product_dtypes(op),
          "a convolution does not take those dtypes");
  const conv_shapes shapes = shapes_of_conv(op);
  const int64_t groups = ((const graft_conv *)op->attributes)->groups;
  const int64_t *input = shapes.input.sizes, *weight = shapes.weight.sizes;
  REQUIRE(groups > 0 && input[1] % groups == 0 && input[1] / groups == weight[1] &&
              weight[0] % groups == 0 && shapes.output.sizes[1] == weight[0] &&
              shapes.output.sizes[0] == input[0],
          "the channels or the batch of a convolution do not match");
  for (int32_t d = 0; d < count_conv_dims(op); d++)
    REQUIRE(count_spare_windows(op, &shapes, d) >= 0, "the windows do not fit in the input");
  const graft_shape channels = {1, {op->primitive == GRAFT_PRIMITIVE_conv ? weight[0] : input[1]}};
  REQUIRE(op->operand_count < 3 || graft_shape_equal(&op->operands[2]->shape, &channels),
          "the bias is not one value for each channel");
  return NULL;
}

/* A transposed convolution whose output_padding is a stride or more leaves out the last windows.
 * Libraries do not expect that. */
static bool has_all_windows(const graft_node *op) {
  const conv_shapes shapes = shapes_of_conv(op);
  for (int32_t d = 0; d < count_conv_dims(op); d++)
    if (count_spare_windows(op, &shapes, d)) return false;
  return true;
}

static int32_t count_window_dims(const graft_node *op) {
  return op->shape.rank - op->operands[0]->shape.rank;
}

static const char *verify_reduce_window(const graft_node *op) {
  const graft_node *operand = op->operands[0];
  const graft_windows *windows = op->attributes;
  const int32_t count = count_window_dims(op), lead = operand->shape.rank - count;
  REQUIRE(count >= 1 && count <= 3 && lead >= 0, "a window has the wrong rank");
  for (int32_t d = 0; d < operand->shape.rank; d++)
    REQUIRE(op->shape.sizes[d] == (d < lead ? operand->shape.sizes[d] : 1),
            "a reduction has the wrong dimensions");
  for (int32_t d = 0; d < count; d++)
    REQUIRE(count_windows(1, windows->window[d], windows->stride[d], windows->padding[d],
                          windows->dilation[d]) >= 0,
            "a window is malformed");
  REQUIRE(op->dtype == operand->dtype && graft_dtype_family(op->dtype) == GRAFT_FAMILY_REAL &&
              graft_primitive_combines(op->combiner, op->dtype),
          "it cannot reduce that way");
  return NULL;
}

static int32_t rank_of(const graft_node *op) { return op->shape.rank; }

static const char *verify_pad(const graft_node *op) {
  const graft_node *operand = op->operands[0], *filler = op->operands[1];
  REQUIRE(operand->dtype == op->dtype && filler->dtype == op->dtype,
          "its dtype is not its operand's");
  REQUIRE(op->shape.rank && operand->shape.rank == op->shape.rank && !filler->shape.rank,
          "padding has the wrong rank");
  return NULL;
}

/* ------------------------------------------------------------------------ Scans and sorts */

static bool is_computed_with(graft_dtype dtype) {
  return graft_dtype_family(dtype) != GRAFT_FAMILY_OPAQUE;
}

static const char *verify_scan(const graft_node *op) {
  const graft_node *operand = op->operands[0];
  REQUIRE(graft_node_is_along_one_dimension(op), "it must be along one dimension");
  REQUIRE(graft_shape_equal(&operand->shape, &op->shape), "its shape is not that of its operands");
  /* `log` stands for log(exp(a) + exp(b)). */
  const bool adds_logarithms = op->combiner == GRAFT_PRIMITIVE_log &&
                               graft_dtype_family(op->accumulator) == GRAFT_FAMILY_REAL;
  REQUIRE((adds_logarithms || graft_primitive_combines(op->combiner, op->accumulator)) &&
              is_computed_with(operand->dtype) && is_computed_with(op->dtype),
          "it cannot scan that way");
  return NULL;
}

/* Also verifies argsort and topk. */
static const char *verify_sort(const graft_node *op) {
  const graft_node *keys = op->operands[0];
  REQUIRE(graft_node_is_along_one_dimension(op), "it must be along one dimension");
  const int32_t dim = __builtin_ctz(op->mask);
  graft_shape shape = keys->shape;
  if (op->primitive == GRAFT_PRIMITIVE_topk && op->shape.sizes[dim] < shape.sizes[dim])
    shape.sizes[dim] = op->shape.sizes[dim];
  REQUIRE(graft_shape_equal(&shape, &op->shape), "its shape is not that of its operands");
  const bool has_values = op->primitive != GRAFT_PRIMITIVE_argsort;
  const bool has_indices =
      op->dtype == GRAFT_DTYPE_INT64 ||
      (op->dtype == GRAFT_DTYPE_INT32 && op->implementation == GRAFT_IMPLEMENTATION_INSTRUCTION);
  REQUIRE(
      op->result_count == 1 + has_values && (has_values ? op->dtype == keys->dtype : has_indices),
      "a sort has the wrong results");
  REQUIRE((op->combiner == GRAFT_PRIMITIVE_min || op->combiner == GRAFT_PRIMITIVE_max) &&
              is_computed_with(keys->dtype) && !graft_dtype_is_complex(keys->dtype),
          "it cannot sort that way");
  return NULL;
}

/* ------------------------------------------------------------------------ Transforms */

static const char *verify_fft(const graft_node *op) {
  const graft_node *input = op->operands[0];
  const graft_fft *fft = op->attributes;
  const graft_dtype part = graft_dtype_real(op->dtype);
  REQUIRE(graft_dtype_family(part) == GRAFT_FAMILY_REAL && graft_dtype_real(input->dtype) == part &&
              graft_dtype_is_complex(fft->is_inverse ? input->dtype : op->dtype),
          "a transform does not take those dtypes");
  REQUIRE(fft->dim >= 0 && fft->dim < op->shape.rank && fft->length > 0,
          "a transform is malformed");
  graft_shape shape = op->shape;
  shape.sizes[fft->dim] = graft_fft_count(fft, input->dtype, op->dtype);
  REQUIRE(graft_shape_equal(&shape, &input->shape) &&
              op->shape.sizes[fft->dim] == graft_fft_count(fft, op->dtype, input->dtype),
          "its shape is not that of its operands");
  return NULL;
}

/* ------------------------------------------------------------------------ The table */

#define FIELD(type, name, kind) \
  { #name, GRAFT_ATTRIBUTE_##kind, offsetof(type, name) }

#define CONV_ROW(library)                                                                \
  .required_count = 2, .attribute_bytes = sizeof(graft_conv),                            \
  .attributes = {FIELD(graft_conv, stride, LIST), FIELD(graft_conv, padding, LIST),      \
                 FIELD(graft_conv, dilation, LIST), FIELD(graft_conv, groups, INTEGER)}, \
  .list_length = count_conv_dims, .verify = verify_conv, .library_op = (library),        \
  .is_claimable = has_all_windows

#define ATTENTION_ROW(library)                                                                 \
  .has_operand = graft_attention_has_operand, .attribute_bytes = sizeof(graft_attention),      \
  .attributes = {FIELD(graft_attention, scale, REAL), FIELD(graft_attention, dropout_p, REAL), \
                 FIELD(graft_attention, is_causal, INTEGER)},                                  \
  .verify = graft_attention_verify, .library_op = (library)

#define FACTOR_ROW(library) \
  .operands = {"a"}, .required_count = 1, .verify = graft_matrix_op_verify, .library_op = (library)

#define SPECTRAL_ROW .operands = {"matrix"}, .required_count = 1, .verify = graft_spectral_verify

static const graft_high_level_op table[] = {
    [GRAFT_PRIMITIVE_dot] = {.operands = {"left", "right", "bias"},
                             .required_count = 2,
                             .verify = verify_dot,
                             .library_op = GRAFT_LIBRARY_DOT},
    [GRAFT_PRIMITIVE_conv] = {.operands = {"input", "weight", "bias"},
                              CONV_ROW(GRAFT_LIBRARY_CONV)},
    [GRAFT_PRIMITIVE_conv_input_gradient] = {.operands = {"grad_output", "weight", "bias"},
                                             CONV_ROW(GRAFT_LIBRARY_CONV_INPUT_GRADIENT)},
    [GRAFT_PRIMITIVE_conv_weight_gradient] = {.operands = {"grad_output", "input"},
                                              CONV_ROW(GRAFT_LIBRARY_CONV_WEIGHT_GRADIENT)},
    [GRAFT_PRIMITIVE_reduce_window] = {.operands = {"input"},
                                       .required_count = 1,
                                       .attribute_bytes = sizeof(graft_windows),
                                       .attributes = {FIELD(graft_windows, window, LIST),
                                                      FIELD(graft_windows, stride, LIST),
                                                      FIELD(graft_windows, padding, LIST),
                                                      FIELD(graft_windows, dilation, LIST)},
                                       .list_length = count_window_dims,
                                       .verify = verify_reduce_window},
    [GRAFT_PRIMITIVE_pad] = {.operands = {"input", "filler"},
                             .required_count = 2,
                             .attribute_bytes = sizeof(graft_padding),
                             .attributes = {FIELD(graft_padding, before, LIST)},
                             .list_length = rank_of,
                             .verify = verify_pad},
    [GRAFT_PRIMITIVE_eigh] = {SPECTRAL_ROW, .library_op = GRAFT_LIBRARY_EIGH},
    [GRAFT_PRIMITIVE_svd] = {SPECTRAL_ROW, .library_op = GRAFT_LIBRARY_SVD},
    [GRAFT_PRIMITIVE_schur] = {SPECTRAL_ROW},
    [GRAFT_PRIMITIVE_scan] = {.operands = {"input"}, .required_count = 1, .verify = verify_scan},
    [GRAFT_PRIMITIVE_argsort] = {.operands = {"keys"}, .required_count = 1, .verify = verify_sort},
    [GRAFT_PRIMITIVE_sort] = {.operands = {"keys"}, .required_count = 1, .verify = verify_sort},
    [GRAFT_PRIMITIVE_topk] = {.operands = {"keys"}, .required_count = 1, .verify = verify_sort},
    [GRAFT_PRIMITIVE_attention] = {.operands = {"query", "key", "value", "bias", "seed", "offset"},
                                   .required_count = 3,
                                   ATTENTION_ROW(GRAFT_LIBRARY_ATTENTION)},
    [GRAFT_PRIMITIVE_attention_backward] = {.operands = {"query", "key", "value", "grad_output",
                                                         "output", "logsumexp", "bias", "seed",
                                                         "offset"},
                                            .required_count = 6,
                                            ATTENTION_ROW(GRAFT_LIBRARY_ATTENTION_BACKWARD)},
    [GRAFT_PRIMITIVE_fft] = {.operands = {"input"},
                             .required_count = 1,
                             .attribute_bytes = sizeof(graft_fft),
                             .attributes = {FIELD(graft_fft, dim, INTEGER),
                                            FIELD(graft_fft, length, INTEGER),
                                            FIELD(graft_fft, is_inverse, INTEGER),
                                            FIELD(graft_fft, scale, REAL)},
                             .verify = verify_fft,
                             .library_op = GRAFT_LIBRARY_FFT},
    [GRAFT_PRIMITIVE_triangular_solve] = {.operands = {"a", "b"},
                                          .required_count = 2,
                                          .attribute_bytes = sizeof(graft_triangular),
                                          .attributes = {FIELD(graft_triangular, is_upper, INTEGER),
                                                         FIELD(graft_triangular, is_unit, INTEGER)},
                                          .verify = graft_matrix_op_verify,
                                          .library_op = GRAFT_LIBRARY_TRIANGULAR_SOLVE},
    [GRAFT_PRIMITIVE_cholesky] = {FACTOR_ROW(GRAFT_LIBRARY_CHOLESKY)},
    [GRAFT_PRIMITIVE_lu] = {FACTOR_ROW(GRAFT_LIBRARY_LU)},
    [GRAFT_PRIMITIVE_geqrf] = {FACTOR_ROW(GRAFT_LIBRARY_GEQRF)},
    [GRAFT_PRIMITIVE_ldl] = {FACTOR_ROW(GRAFT_LIBRARY_LDL), .attribute_bytes = sizeof(graft_ldl),
                             .attributes = {FIELD(graft_ldl, is_hermitian, INTEGER)}},
    [GRAFT_PRIMITIVE_permutation] = {.operands = {"pivots"},
                                     .required_count = 1,
                                     .verify = graft_permutation_verify},
};

const graft_high_level_op *graft_high_level_find(graft_primitive primitive) {
  assert(graft_primitive_is_high_level(primitive));
  return &table[primitive];
}

const char *graft_high_level_verify(const graft_node *op) {
  const graft_high_level_op *row = graft_high_level_find(op->primitive);
  const int32_t count = op->operand_count;
  REQUIRE(count >= row->required_count && count <= GRAFT_MAX_OPERANDS && row->operands[count - 1],
          "it has the wrong number of operands");
  REQUIRE(op->result_count >= 1 && op->result_count <= GRAFT_MAX_RESULTS,
          "it has the wrong number of results");
  REQUIRE(!op->attributes == !row->attribute_bytes, "it has the wrong attributes");
  REQUIRE(has_elements(op), "a result has no elements");
  const bool needs_memory = graft_node_needs_operands_in_memory(op);
  for (int32_t i = 0; i < count; i++) {
    REQUIRE(has_elements(op->operands[i]), "an operand has no elements");
    REQUIRE(!needs_memory || graft_node_is_in_memory(op->operands[i]),
            "an operand is not in memory");
  }
  return row->verify(op);
}

const graft_node *graft_node_result(const graft_node *op, int32_t index) {
  assert(index < op->result_count);
  while (index--) op = op->next;
  return op;
}

const int32_t graft_heads_inside_order[4] = {0, 2, 1, 3};

void graft_node_logical_result(const graft_node *result, graft_shape *out_shape,
                               graft_layout *out_layout) {
  const graft_layout stored = graft_layout_row_major(&result->shape);
  const int32_t rank = result->shape.rank;
  *out_shape = result->shape;
  *out_layout = stored;
  for (int32_t d = 1; d < rank; d++) {
    int32_t from = d;
    if (result->is_channels_last) from = d == 1 ? rank - 1 : d - 1;
    if (result->has_heads_inside && d < 4) from = graft_heads_inside_order[d];
    out_shape->sizes[d] = result->shape.sizes[from];
    out_layout->strides[d] = stored.strides[from];
  }
}
