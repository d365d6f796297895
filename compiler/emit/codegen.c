#include "compiler/emit/codegen.h"

#include <inttypes.h>
#include <stdlib.h>

#include "compiler/emit/emit.h"
#include "runtime/base/status.h"

/* More runs to a launch would save little, and make the source and each launch longer. */
enum { MAX_BATCH_SIZE = 64 };

struct graft_codegen {
  const graft_target *target;
  graft_partition *partition;
  graft_analysis *analysis;
  graft_lowerer *lowerer;

  /* Of the latest region. */
  const graft_region *region;
  FILE *log;
  graft_kernel_sink sink;
  graft_schedule schedule;
  graft_lowered_region lowered;
};

graft_codegen *graft_codegen_create(graft_program *program, graft_partition *partition,
                                    const graft_target *target) {
  /* It is large, and each region fills in what it uses, so it is not zeroed. */
  graft_codegen *codegen = GRAFT_ARENA_NEW(program->arena, graft_codegen, 1);
  if (!codegen) return NULL;
  codegen->target = target;
  codegen->partition = partition;
  codegen->analysis = graft_analysis_create(program, partition);
  codegen->lowerer = graft_lowerer_create(program, codegen->analysis);
  return program->failure ? NULL : codegen;
}

void graft_codegen_batch(graft_codegen *codegen) { codegen->analysis->is_batched = true; }

/* `name` is that of a template's kernel, or NULL. */
static void print_stages(const graft_codegen *codegen, const graft_schedule *schedule,
                         const char *name, const char *source) {
  FILE *log = codegen->log;
  const int32_t id = codegen->region->stores[0].value->id;
  fprintf(log, "/* Kernel IR for %%%d */\n", id);
  if (name)
    fprintf(log, "template %s: groups=%" PRIu64 " lanes=%u\n", name, schedule->group_count,
            schedule->lanes);
  else
    graft_schedule_print(schedule, log);
  graft_kir_print(&codegen->lowered.kernel, log);
  fprintf(log, "/* Kernel for %%%d */\n%s\n", id, source);
}

/* Takes the kernel that was lowered last through the remaining stages. */
static graft_status emit_kernel(graft_codegen *codegen, const graft_schedule *schedule,
                                const char *name) {
  const graft_lowered_region *lowered = &codegen->lowered;
  graft_kir_kernel *kernel = &codegen->lowered.kernel;
  const uint32_t argument_bytes = 8 * (uint32_t)(kernel->buffer_count + kernel->scalar_arg_count);
  if (argument_bytes > codegen->target->argument_bytes) return GRAFT_DECLINED;
  if (codegen->analysis->is_batched) {
    const uint32_t fitting = codegen->target->argument_bytes / (argument_bytes + 8);
    if (!fitting) return GRAFT_DECLINED;
    kernel->batch_size = fitting < MAX_BATCH_SIZE ? (int32_t)fitting : MAX_BATCH_SIZE;
  }
  GRAFT_TRY(graft_kir_verify(kernel));
  char *source;
  GRAFT_TRY(graft_emit(kernel, codegen->target->dialect, &source));
  if (codegen->log) print_stages(codegen, schedule, name, source);

  const graft_generated generated = {
      .source = source,
      .group_count = schedule->group_count,
      .launch_groups = schedule->launch_groups,
      .tuning_count = schedule->tuning_count,
      .buffer_count = lowered->kernel.buffer_count,
      .scalar_arg_count = lowered->kernel.scalar_arg_count,
      .batch_size = lowered->kernel.batch_size,
      .check_count = lowered->check_count,
      .buffer_indices = lowered->buffer_indices,
      .scalar_args = lowered->scalar_args,
      .checks = lowered->checks,
  };
  graft_status status = codegen->sink.take(codegen->sink.context, &generated);
  free(source);
  return status;
}

static graft_status run_fused(graft_codegen *codegen) {
  if (!graft_analysis_run(codegen->analysis, codegen->region)) return GRAFT_DECLINED;
  if (!graft_schedule_choose(codegen->target, codegen->analysis, &codegen->schedule))
    return GRAFT_DECLINED;

  /* The kernel IR has an arena of its own, so that a graph of many kernels holds one at a time. */
  graft_arena arena;
  graft_arena_init(&arena);
  graft_status status =
      graft_lower_region(codegen->lowerer, &codegen->schedule, &arena, &codegen->lowered);
  if (!status) status = emit_kernel(codegen, &codegen->schedule, NULL);
  graft_arena_release(&arena);
  return status;
}

static graft_status emit_for_template(void *codegen, const graft_template *state) {
  return emit_kernel(codegen, &state->schedule, state->name);
}

graft_status graft_codegen_run(graft_codegen *codegen, const graft_region *region, FILE *log,
                               graft_kernel_sink sink) {
  codegen->region = region;
  codegen->log = log;
  codegen->sink = sink;
  if (!region->op) return run_fused(codegen);
  graft_template state = {.target = codegen->target,
                          .partition = codegen->partition,
                          .lowerer = codegen->lowerer,
                          .lowered = &codegen->lowered,
                          .emit = emit_for_template,
                          .context = codegen};
  return graft_template_run(&state, region);
}
