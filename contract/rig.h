/* One thread's run of a clause: its verdict, its checked calls of the plugin, and what it holds.
 *
 * A verdict other than "holds" ends the run with a long jump, so that a clause reads as a plain
 * list of steps. Any function that takes a rig may end it. No jump crosses the plugin's frames. */
#ifndef CONTRACT_RIG_H
#define CONTRACT_RIG_H

#include <inttypes.h>
#include <setjmp.h>

#include "contract.h"
#include "runtime/base/heap.h"
#include "runtime/device/loader.h"
#include "trail.h"

typedef struct rig rig;
typedef void rig_body(rig *r);

/* Something to give back to the plugin or the heap. */
typedef struct rig_holding {
  struct rig_holding *older;
  void (*release)(rig *r, void *device, void *object);
  void (*settle)(rig *r, void *device, void *object); /* Before anything is released; or NULL. */
  void *device, *object;
} rig_holding;

struct rig {
  graft_plugin_entry_function entry;
  graft_option *options;
  size_t option_count;
  graft_tables tables;
  int32_t device_count;

  trail *trail;
  rig_holding *holdings;
  char failure[512]; /* The text of the status that the plugin returned last. */
  int verdict;
  char message[1024];
  jmp_buf end;
};

/* Returns the verdict. Unless that is "broken", all that the body held has been given back. */
int rig_run(rig *r, rig_body *body);

/* Says what the next steps are. It opens the message of a broken clause. */
void rig_doing(rig *r, const char *format, ...) GRAFT_PRINTF(2);

_Noreturn void rig_broken(rig *r, const char *format, ...) GRAFT_PRINTF(2);
_Noreturn void rig_not_applicable(rig *r, const char *format, ...) GRAFT_PRINTF(2);

/* Consumes a status that the runtime's code made. */
void rig_require_own(rig *r, const char *context, graft_status status);

/* The two parts of start-up. */
void rig_enter(rig *r);
void rig_probe(rig *r);

void rig_hold(rig *r, rig_holding holding);

/* Zeroed, aligned for any type, and held. */
void *rig_heap(rig *r, size_t size_bytes);

/* Gives back, newest first, what has been held since r->holdings was `mark`. */
void rig_unwind(rig *r, const rig_holding *mark);

/* Consumes what the function on the trail returned. */
graft_code rig_receive(rig *r, graft_status status);

/* Only success will do. */
void rig_require(rig *r, graft_code code);

/* For a function that may decline: false if it did. */
bool rig_accepted(rig *r, graft_code code);

const char *rig_code_name(graft_code code);

/* Calls, such as CALL(r, memory, write, device, stream, &span, source). ATTEMPT gives the code. */
#define ATTEMPT(r, table, slot, ...) \
  (trail_enter((r)->trail, #table "." #slot), rig_receive(r, (r)->tables.table.slot(__VA_ARGS__)))
#define CALL(r, ...) rig_require(r, ATTEMPT(r, __VA_ARGS__))
#define OFFER(r, ...) rig_accepted(r, ATTEMPT(r, __VA_ARGS__))
#define CALL_VOID(r, table, slot, ...)                                             \
  (trail_enter((r)->trail, #table "." #slot), (r)->tables.table.slot(__VA_ARGS__), \
   trail_leave((r)->trail))

/* Ends a clause that is about an optional slot which the plugin leaves empty. */
#define NEED(r, table, slot) \
  ((r)->tables.table.slot ? (void)0 : rig_not_applicable(r, "the plugin has no " #table "." #slot))

#endif
