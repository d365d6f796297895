/* Lowerings that only graphs use. Called alone, these ops run as their parts. */
#include <pthread.h>
#include <string.h>

#include "compiler/lang/name_index.h"
#include "compiler/ops/lowering.h"

/* `base`, with `part` in place of a slice, or of one index. */
#define WITH_SLICE                                                              \
  " _ = [end, require(numel(part))]; n = size(out, dim);"                       \
  " first = !given(start) ? 0 : start < 0 ? max(start + n, 0) : min(start, n);" \
  " i = iota(out, dim) - first; place = step == 1 ? i : i / step;"              \
  " is_in = i >= 0 & place * step == i & place < size(part, dim);"              \
  " where(is_in, gather(part, replacing(out, dim, place)), base)"
#define WITH_SELECTION   \
  " n = size(out, dim);" \
  " where(iota(out, dim) == (index + n) % n, reshape(part, shape(sum(out, dim))), base)"

static const graft_lowering graph_lowerings[] = {
    GRAFT_LOWER("clone _to_copy lift_fresh_copy", RAW, ANYTHING, "self"),
    GRAFT_LOWER("zeros", RAW, ANYTHING, "_ = size; out"),
    GRAFT_LOWER("ones", RAW, VALUES, "_ = size; 1"),
    GRAFT_LOWER("full", RAW, VALUES, "_ = size; fitting(out, fill_value)"),
    GRAFT_LOWER("scalar_tensor", RAW, VALUES, "fitting(out, s)"),
    GRAFT_LOWER("zeros_like", RAW, ANYTHING, "_ = self; out"),
    GRAFT_LOWER("ones_like", RAW, VALUES, "_ = self; 1"),
    GRAFT_LOWER("full_like", RAW, VALUES, "_ = self; fitting(out, fill_value)"),
    GRAFT_LOWER("new_zeros", RAW, ANYTHING, "_ = [self, size]; out"),
    GRAFT_LOWER("new_ones", RAW, VALUES, "_ = [self, size]; 1"),
    GRAFT_LOWER("new_full", RAW, VALUES, "_ = [self, size]; fitting(out, fill_value)"),
    GRAFT_LOWER("sum", RESULT, VALUES, "sum(self, none)"),
    GRAFT_LOWER("mean", MIXED, VALUES, "mean_as_result(none)"),
    GRAFT_LOWER("embedding", RAW, ANYTHING,
                "_ = [require(numel(weight)), padding_idx, scale_grad_by_freq, sparse];"
                " rows = below(reshape(indices, shape(indices) + [1]), size(weight, 0));"
                " gather(weight, [rows, iota(weight, 1)])"),
    /* How often a mask holds is only assumed by the trace, so a call has to count. */
    GRAFT_LOWER("index.Tensor", RAW, ANYTHING,
                "_ = require(!masks_in(indices)); numel(out) ? indexed([]) : out"),
    GRAFT_LOWER("_safe_softmax", RESULT, FLOATS,
                "top = amax(self, dim); e = exp(self - top);"
                " where(top == -inf, 0, e / sum(e, dim))"),
    GRAFT_LOWER("_native_batch_norm_legit_no_training", RAW, FLOATS,
                "part(batch_normalized(running_mean, running_var, 0), 0, 3)"),

    GRAFT_LOWER("slice_scatter", RAW, VALUES, "part = cast(src, self); base = self;" WITH_SLICE),
    GRAFT_LOWER("slice_backward", RAW, VALUES,
                "_ = input_sizes; part = grad_output; base = out;" WITH_SLICE),
    GRAFT_LOWER("select_scatter", RAW, VALUES,
                "part = cast(src, self); base = self;" WITH_SELECTION),
    GRAFT_LOWER("select_backward", RAW, VALUES,
                "_ = input_sizes; part = grad_output; base = out;" WITH_SELECTION),
    {0},
};

/* A functional op, and the in-place op whose lowering serves it. */
static const char *const in_place_forms[][2] = {
    {"copy", "copy_"},
    {"zero", "zero_"},
    {"index_put", "_index_put_impl_"},
    {"_unsafe_index_put", "_index_put_impl_"},
    {"masked_scatter", "masked_scatter_"},
    {"index_fill.int_Tensor", "index_fill_.int_Tensor"},
    {"fill.Scalar", "fill_.Scalar"},
    {"fill.Tensor", "fill_.Tensor"},
    {"masked_fill.Scalar", "masked_fill_.Scalar"},
    {"masked_fill.Tensor", "masked_fill_.Tensor"},
    {"index_fill.int_Scalar", "index_fill_.int_Scalar"},
};

static graft_name_index lowerings;

static void index_table(const graft_lowering *table) {
  for (const graft_lowering *row = table; row->ops; row++)
    for (const char *at = row->ops; *at && !row->counts && row->formula && !strchr(at, '(');
         at += strspn(at, " ")) {
      size_t length = strcspn(at, " ");
      graft_name_index_add(&lowerings, at, length, row);
      at += length;
    }
}

static void index_lowerings(void) {
  index_table(graph_lowerings);
  for (size_t i = 0; graft_lowering_tables[i]; i++) index_table(graft_lowering_tables[i]);
}

const graft_lowering *graft_lowering_for_graph(const graft_schema *schema, bool *out_is_in_place) {
  *out_is_in_place = false;
  if (strncmp(schema->full_name, "aten::", strlen("aten::")) != 0) return NULL;
  const char *name = schema->full_name + strlen("aten::");
  for (size_t i = 0; i < sizeof in_place_forms / sizeof *in_place_forms; i++)
    if (!strcmp(name, in_place_forms[i][0])) {
      name = in_place_forms[i][1];
      *out_is_in_place = true;
    }
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, index_lowerings);
  return graft_name_index_find(&lowerings, name, strlen(name));
}
