/* Prints how a group of a batched kernel finds its run. See graft_kir_kernel.batch_size.
 *
 * Both entry points end with the run's buffers in b0, b1 and so on, the index of its first scalar
 * argument in `run`, and the group's number within the run in `group`. */
#include "compiler/emit/emitter.h"

static int32_t words_of_run(const graft_kir_kernel *kernel) { return 1 + kernel->scalar_arg_count; }

static void emit_pointer(graft_emitter *emitter, const graft_kir_kernel *kernel, int32_t buffer) {
  const char *global = emitter->dialect->global;
  fprintf(emitter->file, "%s%s%s *", global, *global ? " " : "",
          graft_emit_type_name(emitter, kernel->buffer_dtypes[buffer]));
}

/* A binary search of the runs from `first` up to `end`. It is written out, since the buffers are
 * separate arguments, and not every dialect has arrays of pointers. */
static void emit_search(graft_emitter *emitter, const graft_kir_kernel *kernel, int32_t first,
                        int32_t end, int indent) {
  FILE *file = emitter->file;
  if (end - first == 1) {
    fprintf(file, "%*srun = %d;", indent, "", first * words_of_run(kernel) + 1);
    for (int32_t i = 0; i < kernel->buffer_count; i++) fprintf(file, " b%d = b%d_%d;", i, i, first);
    fputc('\n', file);
    return;
  }
  const int32_t middle = (first + end) / 2;
  fprintf(file, "%*sif (whole < words.at[%d]%s) {\n", indent, "", middle * words_of_run(kernel),
          graft_emit_low_half(emitter));
  emit_search(emitter, kernel, first, middle, indent + 1);
  fprintf(file, "%*s} else {\n", indent, "");
  emit_search(emitter, kernel, middle, end, indent + 1);
  fprintf(file, "%*s}\n", indent, "");
}

void graft_emit_batched_grid_entry(graft_emitter *emitter, const graft_kir_kernel *kernel) {
  FILE *file = emitter->file;
  for (int32_t run = 0; run < kernel->batch_size; run++) {
    graft_emit_text(emitter, "\n   ");
    for (int32_t i = 0; i < kernel->buffer_count; i++) {
      graft_emit_text(emitter, " ");
      emit_pointer(emitter, kernel, i);
      fprintf(file, "b%d_%d,", i, run);
    }
  }
  graft_emit_text(emitter, "\n    const graft_words words) {\n  int run;\n");
  for (int32_t i = 0; i < kernel->buffer_count; i++) {
    graft_emit_text(emitter, "  ");
    emit_pointer(emitter, kernel, i);
    fprintf(file, "b%d;\n", i);
  }

  /* If the plugin reduces GRAFT_LANES, each group is launched as several. The runs' first group
   * numbers count unsplit groups. */
  const char *type = graft_emit_group_type(emitter), *index = emitter->dialect->group_index;
  if (kernel->lanes > 1)
    fprintf(file, "  const %s split = %u / GRAFT_LANES;\n", type, kernel->lanes);
  else
    fprintf(file, "  const %s split = 1;\n", type);
  fprintf(file, "  const %s whole = %s / split;\n", type, index);
  emit_search(emitter, kernel, 0, kernel->batch_size, 2);
  fprintf(file, "  const %s group = %s - words.at[run - 1]%s * split;\n", type, index,
          graft_emit_low_half(emitter));
}

void graft_emit_batched_range_entry(graft_emitter *emitter, const graft_kir_kernel *kernel) {
  FILE *file = emitter->file;
  const int32_t step = words_of_run(kernel);
  const char *count = graft_emit_group_type(emitter), *low = graft_emit_low_half(emitter);
  graft_emit_range_parameters(emitter);
  fprintf(file, "  int run = 1;\n  for (%s whole = first; whole < (%s)end; whole++) {\n", count,
          count);
  fprintf(file,
          "    for (; run + %d < %d && whole >= words.at[run + %d]%s; run += %d) buffers += %d;\n",
          step, kernel->batch_size * step, step - 1, low, step, kernel->buffer_count);
  fprintf(file, "    const %s group = whole - words.at[run - 1]%s;\n", count, low);
  for (int32_t i = 0; i < kernel->buffer_count; i++) {
    const char *type = graft_emit_type_name(emitter, kernel->buffer_dtypes[i]);
    fprintf(file, "    %s *const b%d = (%s *)buffers[%d];\n", type, i, type, i);
  }
}
