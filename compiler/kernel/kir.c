#include "compiler/kernel/kir.h"

#define F32 GRAFT_DTYPE_FLOAT32
#define F64 GRAFT_DTYPE_FLOAT64
#define U64 GRAFT_DTYPE_UINT64

const graft_kir_signature graft_kir_signatures[GRAFT_KIR_FUNCTION_COUNT] = {
    [GRAFT_KIR_EXP] = {"graft_exp", F32, 1, {F32}},
    [GRAFT_KIR_LOG] = {"graft_log", F32, 1, {F32}},
    [GRAFT_KIR_TANH] = {"graft_tanh", F32, 1, {F32}},
    [GRAFT_KIR_ERF] = {"graft_erf", F32, 1, {F32}},
    [GRAFT_KIR_DIVIDE] = {"graft_divide", F32, 2, {F32, F32}},
    [GRAFT_KIR_CORRECT_SQRT] = {"graft_correct_sqrt", F32, 2, {F32, F32}},
    [GRAFT_KIR_RANDOM] = {"graft_random", U64, 3, {U64, U64, U64}},
    [GRAFT_KIR_QUOTIENT] = {"graft_quotient", GRAFT_DTYPE_INT32, 2, {GRAFT_DTYPE_INT32, U64}},
    [GRAFT_KIR_WIDE_QUOTIENT] = {"graft_wide_quotient",
                                 GRAFT_DTYPE_INT64,
                                 2,
                                 {GRAFT_DTYPE_INT64, U64}},
    [GRAFT_KIR_EXCHANGE] = {"graft_exchange",
                            GRAFT_DTYPE_UINT32,
                            2,
                            {GRAFT_DTYPE_UINT32, GRAFT_DTYPE_INT32}},
    [GRAFT_KIR_RANK32] = {"graft_rank32", GRAFT_DTYPE_INT32, 2, {F32, GRAFT_DTYPE_BOOL}},
    [GRAFT_KIR_RANK64] = {"graft_rank64", GRAFT_DTYPE_INT64, 2, {F64, GRAFT_DTYPE_BOOL}},
    [GRAFT_KIR_UNRANK32] = {"graft_unrank32", F32, 1, {GRAFT_DTYPE_INT32}},
    [GRAFT_KIR_UNRANK64] = {"graft_unrank64", F64, 1, {GRAFT_DTYPE_INT64}},
};

const char *const graft_kir_fragment_op_names[GRAFT_KIR_FRAGMENT_OP_COUNT] = {
    [GRAFT_KIR_MULTIPLY_FLOAT16] = "multiply_float16_fragments",
    [GRAFT_KIR_MULTIPLY_BFLOAT16] = "multiply_bfloat16_fragments",
    [GRAFT_KIR_LOAD_PLAIN] = "load_fragments",
    [GRAFT_KIR_LOAD_TRANSPOSED] = "load_transposed_fragments",
};

graft_kir_value graft_kir_loop_step(const graft_kir_statement *loop) {
  graft_kir_value sum = loop->successor;
  if (sum->op != GRAFT_KIR_INDEX || sum->primitive != GRAFT_PRIMITIVE_add) return NULL;
  graft_kir_value first = sum->operands[0];
  if (first->op != GRAFT_KIR_READ || first->variable != loop->variable) return NULL;
  return sum->operands[1];
}
