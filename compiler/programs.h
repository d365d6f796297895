/* The compiler's interface for eager ops: it adds a kernel entry for each op that has a formula. */
#ifndef GRAFT_PROGRAMS_H
#define GRAFT_PROGRAMS_H

#include "runtime/dispatch/compiler_hooks.h"

typedef struct graft_programs graft_programs;

/* Attention with products in 16 bits. The frontend defines both ops. See attention.formula. */
#define GRAFT_ATTENTION_ARGUMENTS                                                      \
  "Tensor query, Tensor key, Tensor value, Tensor? bias, Tensor seed, Tensor offset, " \
  "float dropout_p, bool is_causal, float scale"
#define GRAFT_ATTENTION_SCHEMA \
  "graft::_attention(" GRAFT_ATTENTION_ARGUMENTS ") -> (Tensor, Tensor)"
#define GRAFT_ATTENTION_BACKWARD_SCHEMA                                \
  "graft::_attention_backward(" GRAFT_ATTENTION_ARGUMENTS              \
  ", Tensor grad_out, Tensor output, Tensor logsumexp, bool for_bias)" \
  " -> (Tensor, Tensor, Tensor, Tensor)"

/* Counts of kernels. */
typedef struct graft_program_stats {
  uint64_t compiled, loaded, launched;
} graft_program_stats;

/* Before any device is opened. The kernels in the folder are kept within `cache_bytes`. With
 * `prints`, each new program and its source go to stderr. */
GRAFT_API graft_status graft_programs_configure(graft_backend *backend, const char *cache_folder,
                                                uint64_t cache_bytes, bool prints);

/* Adds a kernel entry, at the lowest precedence, for each op that has a formula and that the
 * frontend knows. Does nothing while eager ops prefer the fallback, or once it has succeeded. */
GRAFT_API graft_status graft_programs_add_entries(graft_backend *backend);

/* The 16-bit floats for which the two ops of attention always run. None if programs are for graphs:
 * they yield to the host once the fallback policy changes, and the host has no such ops. */
GRAFT_API graft_dtype_set graft_programs_narrow_dtypes(const graft_device *device);

GRAFT_API graft_program_stats graft_programs_get_stats(const graft_backend *backend);

/* For graft_backend_create. */
GRAFT_API const graft_compiler_hooks *graft_programs_hooks(void);

#endif
