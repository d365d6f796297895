#include "grid.h"

#include <fenv.h>
#include <setjmp.h>
#include <string.h>

#include "checked.h"
#include "memory.h"
#include "sectors.h"

/* One block at a time. */
typedef struct block {
  const grid *launch;
  u32 number;
  thread *threads; /* Whole warps. Those past the launch's count have exited. */
  u32 *order;
  reg *registers;
  u8 *shared, *locals;
  u64 local_stride_bytes;
  u64 random;
  jmp_buf stop;
} block;

static _Thread_local block *running;

static _Noreturn void fault(const thread *culprit, CUresult error, const char *what, u32 line) {
  context_fail(
      running->launch->context, error, "%s: %s, at line %u of the PTX, in thread %td of block %u",
      running->launch->kernel->name.text, what, line, culprit - running->threads, running->number);
  longjmp(running->stop, 1);
}

/* ------------------------------------------------------------------------ For translated code */

static void *find_bytes(const thread *self, space in, u64 address, u64 size_bytes) {
  const block *b = running;
  const ptx_module *module = b->launch->module;
  if (in == SPACE_shared) address += WINDOW_START(WINDOW_SHARED);
  const u64 offset = address % WINDOW_START(1), end = offset + size_bytes;
  switch (address >> WINDOW_BITS) {
    case WINDOW_SHARED:
      if (in != SPACE_ && in != SPACE_shared) return NULL;
      return end <= module->shared_bytes ? b->shared + offset : NULL;
    case WINDOW_LOCAL:
      if (in != SPACE_ && in != SPACE_local && in != SPACE_param) return NULL;
      if (end > module->local_bytes) return NULL;
      return b->locals + (u64)(self - b->threads) * b->local_stride_bytes + offset;
    case WINDOW_PARAMETERS:
      if (in != SPACE_ && in != SPACE_param) return NULL;
      return end <= b->launch->kernel->parameter_bytes ? b->launch->parameters + offset : NULL;
    case WINDOW_MODULE:
      if (in != SPACE_ && in != SPACE_global && in != SPACE_const) return NULL;
      return end <= module->variable_bytes ? module->variables + offset : NULL;
    default:
      if (in != SPACE_ && in != SPACE_global) return NULL;
      return memory_locate(b->launch->context, address, size_bytes);
  }
}

static void *locate(thread *self, space in, u64 address, u64 size_bytes, u32 line) {
  if (address & (size_bytes - 1))
    fault(self, CUDA_ERROR_MISALIGNED_ADDRESS, "a misaligned access", line);
  void *bytes = find_bytes(self, in, address, size_bytes);
  if (!bytes) fault(self, CUDA_ERROR_ILLEGAL_ADDRESS, "an access out of bounds", line);
  if (in == SPACE_shared) address += WINDOW_START(WINDOW_SHARED);
  if (address >> WINDOW_BITS >= FIRST_ALLOCATION_WINDOW || address >> WINDOW_BITS == WINDOW_SHARED)
    sectors_note((u32)(self - running->threads), line, address, size_bytes);
  return bytes;
}

static void trap(thread *self, const char *reason, u32 line) {
  fault(self, CUDA_ERROR_LAUNCH_FAILED, reason, line);
}

static void set_rounding(rounding mode) {
  static const int modes[] = {[ROUND_rn] = FE_TONEAREST,
                              [ROUND_rz] = FE_TOWARDZERO,
                              [ROUND_rm] = FE_DOWNWARD,
                              [ROUND_rp] = FE_UPWARD};
  fesetround(modes[mode]);
}

/* ------------------------------------------------------------------------ Taking turns */

static u32 random_below(block *b, u32 limit) {
  b->random = b->random * 6364136223846793005 + 1442695040888963407; /* Knuth's MMIX */
  return (u32)((b->random >> 32) * limit >> 32);
}

static void scramble(block *b, u32 *order, u32 count) {
  for (u32 i = 0; i < count; i++) {
    const u32 other = random_below(b, i + 1);
    order[i] = i;
    order[i] = order[other];
    order[other] = i;
  }
}

/* Lets the lanes that `waiter` waits for go on, if all of them that still run wait with it. */
static bool release_warp(thread *waiter) {
  const u32 members = waiter->members;
  if (!(members >> (waiter - waiter->warp) & 1))
    fault(waiter, CUDA_ERROR_ILLEGAL_INSTRUCTION, "a lane that is not in its mask", waiter->line);
  for (u32 i = 0; i < WARP_SIZE; i++) {
    const thread *lane = &waiter->warp[i];
    if (members >> i & 1 && lane->state != THREAD_EXITED &&
        (lane->state != THREAD_AWAITS_WARP || lane->resume != waiter->resume ||
         lane->members != members))
      return false;
  }
  for (u32 i = 0; i < WARP_SIZE; i++)
    if (members >> i & 1 && waiter->warp[i].state != THREAD_EXITED)
      waiter->warp[i].state = THREAD_READY;
  return true;
}

/* Once no thread is ready, makes some so. Returns false if all have exited. CUDA demands that all
 * of a block reach the same barrier, though a GPU often forgives one that does not. */
static bool release_threads(block *b) {
  thread *const end = b->threads + b->launch->thread_count;
  const thread *waiter = NULL;
  bool has_released = false;
  for (thread *each = b->threads; each < end; each++) {
    if (each->state == THREAD_AWAITS_WARP) has_released |= release_warp(each);
    if (each->state != THREAD_EXITED) waiter = each;
  }
  if (has_released || !waiter) return has_released;
  for (thread *each = b->threads; each < end; each++) {
    if (each->state != THREAD_AT_BARRIER || each->resume != waiter->resume)
      fault(waiter, CUDA_ERROR_LAUNCH_FAILED, "a divergent barrier", waiter->line);
    each->state = THREAD_READY;
  }
  return true;
}

static void start_thread(block *b, u32 number) {
  const grid *launch = b->launch;
  reg *registers = b->registers + (size_t)number * launch->module->register_count;
  registers[REG_TID].u64 = number;
  registers[REG_NTID].u64 = launch->thread_count;
  registers[REG_CTAID].u64 = b->number;
  registers[REG_NCTAID].u64 = launch->block_count;
  registers[REG_LANEID].u64 = number % WARP_SIZE;
  b->threads[number] = (thread){.registers = registers,
                                .resume = launch->kernel->start,
                                .state = THREAD_READY,
                                .warp = b->threads + (number - number % WARP_SIZE),
                                .locate = locate,
                                .trap = trap,
                                .set_rounding = set_rounding};
}

static void run_block(block *b) {
  const grid *launch = b->launch;
  memset(b->shared, JUNK_BYTE, launch->module->shared_bytes);
  for (u32 i = 0; i < launch->thread_count; i++) start_thread(b, i);
  do {
    scramble(b, b->order, launch->thread_count);
    for (u32 i = 0; i < launch->thread_count; i++) {
      thread *next = &b->threads[b->order[i]];
      if (next->state == THREAD_READY) launch->step(next);
    }
  } while (release_threads(b));
  sectors_end_block(launch->has_mma);
}

static void run_blocks(block *b, const u32 *order) {
  if (setjmp(b->stop)) return;
  for (u32 i = 0; i < b->launch->block_count; i++) {
    b->number = order[i];
    run_block(b);
  }
}

void grid_run(const grid *launch) {
  static _Atomic u64 run_count;
  const ptx_module *module = launch->module;
  const size_t lane_count = (launch->thread_count + WARP_SIZE - 1) / WARP_SIZE * WARP_SIZE;
  const u64 local_stride_bytes = module->local_bytes / 16 * 16 + 16;
  block b = {
      .launch = launch,
      .threads = checked(malloc(lane_count * sizeof(thread))),
      .order = checked(malloc(lane_count * sizeof(u32))),
      .registers = checked(malloc(lane_count * module->register_count * sizeof(reg))),
      .shared = checked(malloc(module->shared_bytes + 1)),
      .locals = checked(malloc(lane_count * local_stride_bytes)),
      .local_stride_bytes = local_stride_bytes,
      .random = ++run_count * 0x9e3779b97f4a7c15,
  };
  for (size_t i = launch->thread_count; i < lane_count; i++) b.threads[i].state = THREAD_EXITED;
  u32 *block_order = checked(malloc(launch->block_count * sizeof(u32)));
  scramble(&b, block_order, launch->block_count);
  running = &b;
  run_blocks(&b, block_order);
  running = NULL;
  free(block_order);
  free(b.threads);
  free(b.order);
  free(b.registers);
  free(b.shared);
  free(b.locals);
}
