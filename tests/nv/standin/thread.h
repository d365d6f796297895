/* One thread of a kernel: what translated code and the scheduler in grid.c share. This header
 * starts every translated source, so it includes nothing, which keeps the C compiler quick. */
#ifndef STANDIN_THREAD_H
#define STANDIN_THREAD_H

/* PTX's types, under PTX's names. */
typedef unsigned char u8, b8, pred;
typedef unsigned short u16, b16;
typedef unsigned u32, b32;
typedef unsigned long long u64, b64;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long long s64;
typedef float f32;
typedef double f64;

/* Every register has 64 bits here. A narrower one lies in the low bits, and the rest are junk. */
typedef union reg {
  u64 u64, b64;
  u32 u32, b32;
  u16 u16, b16;
  u8 u8, b8, pred;
  s64 s64;
  s32 s32;
  s16 s16;
  s8 s8;
  f64 f64;
  f32 f32;
} reg;

/* The scheduler fills the first registers. */
enum { REG_TID, REG_NTID, REG_CTAID, REG_NCTAID, REG_LANEID, REG_SINK, REG_FIRST_FREE };

/* An address is the number of a window, and an offset of 40 bits. These windows hold PTX's state
 * spaces, and those from memory.h's FIRST_ALLOCATION_WINDOW on hold one allocation each. No host
 * memory has such an address, so a host that reads device memory crashes, as it does on a GPU. */
enum { WINDOW_BITS = 40, WINDOW_SHARED = 1024, WINDOW_LOCAL, WINDOW_PARAMETERS, WINDOW_MODULE };
#define WINDOW_START(window) ((u64)(window) << WINDOW_BITS)

/* Lower-case names are pasted from an instruction's modifiers. SPACE_ is the generic space. */
typedef enum { SPACE_, SPACE_global, SPACE_const, SPACE_shared, SPACE_local, SPACE_param } space;
typedef enum { ROUND_rn, ROUND_rz, ROUND_rm, ROUND_rp } rounding;

typedef enum { THREAD_READY, THREAD_AT_BARRIER, THREAD_AWAITS_WARP, THREAD_EXITED } thread_state;
enum { WARP_SIZE = 32, MAX_OFFERED = 6 };

typedef struct thread {
  reg *registers;
  u32 resume; /* The case of the translated code at which it goes on. */
  u32 line;   /* Of the PTX, where it waits. */
  thread_state state;
  u32 carry;
  u64 active_calls; /* A bit for each function. */

  /* For an instruction of a whole warp, each lane offers its operands and waits for `members`. */
  struct thread *warp;
  u32 members;
  reg offered[MAX_OFFERED];

  /* Neither returns after a fault. `size_bytes` is also the alignment that the address needs. */
  void *(*locate)(struct thread *self, space in, u64 address, u64 size_bytes, u32 line);
  void (*trap)(struct thread *self, const char *reason, u32 line);
  void (*set_rounding)(rounding mode);
} thread;

/* Runs a thread until it waits or exits. */
typedef void thread_step(thread *self);

#endif
