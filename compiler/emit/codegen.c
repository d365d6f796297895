#include "compiler/emit/codegen.h"

#include "compiler/emit/emit.h"
#include "runtime/base/status.h"

/* More runs to a launch would save little, and make the source and each launch longer. */
enum { MAX_BATCH_SIZE = 64 };

struct graft_codegen {
  const graft_target *target;
  graft_analysis *analysis;
  graft_lowerer *lowerer;

  /* Of the latest region. */
  graft_schedule schedule;
  graft_lowered_region lowered;
};

graft_codegen *graft_codegen_create(graft_program *program, const graft_partition *partition,
                                    const graft_target *target) {
  /* It is large, and each region fills in what it uses, so it is not zeroed. */
  graft_codegen *codegen = GRAFT_ARENA_NEW(program->arena, graft_codegen, 1);
  if (!codegen) return NULL;
  codegen->target = target;
  codegen->analysis = graft_analysis_create(program, partition);
  codegen->lowerer = graft_lowerer_create(program, codegen->analysis);
  return program->failure ? NULL : codegen;
}

void graft_codegen_batch(graft_codegen *codegen) { codegen->analysis->is_batched = true; }

static void print_stages(const graft_codegen *codegen, const char *source, FILE *log) {
  const int32_t id = codegen->analysis->region->stores[0].value->id;
  fprintf(log, "/* Kernel IR for %%%d */\n", id);
  graft_schedule_print(&codegen->schedule, log);
  graft_kir_print(&codegen->lowered.kernel, log);
  fprintf(log, "/* Kernel for %%%d */\n%s\n", id, source);
}

static graft_status write_source(graft_codegen *codegen, graft_arena *arena, FILE *log,
                                 char **out_source) {
  graft_kir_kernel *kernel = &codegen->lowered.kernel;
  GRAFT_TRY(graft_lower_region(codegen->lowerer, &codegen->schedule, arena, &codegen->lowered));
  const uint32_t argument_bytes = 8 * (uint32_t)(kernel->buffer_count + kernel->scalar_arg_count);
  if (argument_bytes > codegen->target->argument_bytes) return GRAFT_DECLINED;
  if (codegen->analysis->is_batched) {
    const uint32_t fitting = codegen->target->argument_bytes / (argument_bytes + 8);
    if (!fitting) return GRAFT_DECLINED;
    kernel->batch_size = fitting < MAX_BATCH_SIZE ? (int32_t)fitting : MAX_BATCH_SIZE;
  }
  GRAFT_TRY(graft_kir_verify(kernel));
  GRAFT_TRY(graft_emit(kernel, codegen->target->dialect, out_source));
  if (log) print_stages(codegen, *out_source, log);
  return NULL;
}

graft_status graft_codegen_run(graft_codegen *codegen, const graft_region *region, FILE *log,
                               graft_generated *out_generated) {
  *out_generated = (graft_generated){.source = NULL};
  if (!graft_analysis_run(codegen->analysis, region)) return GRAFT_DECLINED;
  if (!graft_schedule_choose(codegen->target, codegen->analysis, &codegen->schedule))
    return GRAFT_DECLINED;

  /* The kernel IR has an arena of its own, so that a graph of many kernels holds one at a time. */
  graft_arena arena;
  graft_arena_init(&arena);
  char *source = NULL;
  graft_status status = write_source(codegen, &arena, log, &source);
  graft_arena_release(&arena);
  if (status) return status;

  const graft_lowered_region *lowered = &codegen->lowered;
  *out_generated = (graft_generated){
      .source = source,
      .group_count = codegen->schedule.group_count,
      .launch_groups = codegen->schedule.launch_groups,
      .buffer_count = lowered->kernel.buffer_count,
      .scalar_arg_count = lowered->kernel.scalar_arg_count,
      .batch_size = lowered->kernel.batch_size,
      .check_count = lowered->check_count,
      .buffer_indices = lowered->buffer_indices,
      .scalar_args = lowered->scalar_args,
      .checks = lowered->checks,
  };
  return NULL;
}
