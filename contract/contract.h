/* The promises of the ABI, as clauses that can be checked with no PyTorch and no runtime. */
#ifndef GRAFT_CONTRACT_H
#define GRAFT_CONTRACT_H

#include <graft/plugin.h>

/* X(group, name, sentence). The clause is called "group/name". */
#define GRAFT_CONTRACT_CLAUSES(X)                                                                  \
  X(startup, loads, "The plugin loads, agrees a version, has every required slot and a device.")   \
  X(startup, entry, "graft_plugin_entry may be called more than once.")                            \
  X(startup, no_threads, "Neither graft_plugin_entry nor probe starts a thread.")                  \
  X(startup, probe_again, "A second probe counts the same devices.")                               \
  X(startup, fork, "A process that is forked after probe can use the device.")                     \
  X(device, info, "open writes valid info, and nothing past its struct_size.")                     \
  X(device, reopen, "close undoes open, so that the device can be opened again.")                  \
  X(device, all, "Every device that probe counted works, with all of them open.")                  \
  X(device, lost, "A lost device leaves host memory alone, and all of it can be given back.")      \
  X(memory, sizes, "An allocation of any size holds what is written to it.")                       \
  X(memory, independent, "Live allocations share no bytes, and outlast the freeing of others.")    \
  X(memory, exhaustion, "An impossible size gives GRAFT_CODE_OUT_OF_MEMORY, and changes nothing.") \
  X(memory, write, "write changes exactly its span, at any offset and in any dtype.")              \
  X(memory, read, "read gives exactly its span, at any offset and in any dtype.")                  \
  X(memory, copy, "copy moves exactly its spans, between allocations or within one.")              \
  X(memory, replace, "GRAFT_ACCESS_REPLACE gives up one storage's old contents, and no more.")     \
  X(memory, query, "query reports a size of memory, and no more than that as free.")               \
  X(memory, address, "Host-visible memory has one aligned address, coherent with the device.")     \
  X(memory, device_address, "An allocation keeps one aligned address, which no other has.")        \
  X(memory, wrap, "A wrapped handle names the host's memory itself, which stays the host's.")      \
  X(memory, forget, "forget harms neither queued work, nor other bytes, nor their next user.")     \
  X(streams, order, "A stream runs its work in order.")                                            \
  X(streams, synchronize, "synchronize blocks until all that was queued has finished.")            \
  X(streams, many, "A device gives 127 streams that work.")                                        \
  X(streams, pinned, "Pinned memory is aligned to 64 bytes, and serves every device.")             \
  X(streams, peer_copy, "peer_copy moves exactly its spans from one device to another.")           \
  X(streams, native_handle, "A stream keeps one native handle, which is not NULL.")                \
  X(events, synchronize, "After event_synchronize, the work before the event has had its effect.") \
  X(events, query, "event_query reports an event complete in the end, and not before its work.")   \
  X(events, prompt_query, "event_query does not block.")                                           \
  X(events, wait, "wait holds back a stream's later work until the event has completed.")          \
  X(events, peer_wait, "wait also takes an event of another device.")                              \
  X(events, prompt_wait, "wait does not block its caller.")                                        \
  X(events, release, "An event may be released before it completes, while streams wait for it.")   \
  X(events, elapsed, "event_elapsed gives nanoseconds, negative if the end came first.")           \
  X(threads, own_streams, "Threads may call at the same time on one device.")                      \
  X(threads, shared_stream, "Threads may call at the same time on one stream.")                    \
  X(kernels, rows, "Each row has a function and a schema that parses.")                            \
  X(kernels, copy, "Rows of aten::copy_ write their result, in any layout, and nothing else.")     \
  X(kernels, fill, "Rows of aten::fill_ write their result, in any layout, and nothing else.")     \
  X(kernels, zero, "Rows of aten::zero_ write their result, in any layout, and nothing else.")     \
  X(kernels, add, "Rows of aten::add write their result, in any layout, and nothing else.")        \
  X(kernels, mul, "Rows of aten::mul write their result, in any layout, and nothing else.")        \
  X(kernels, mm, "Rows of aten::mm write their result, and keep within their scratch memory.")     \
  X(kernels, no_scratch, "A row that is refused scratch memory does without, or changes nothing.") \
  X(programs, target, "describe gives a valid target, and writes nothing past its struct_size.")   \
  X(programs, launch, "A launch runs each lane once, in order, with its buffers and words.")       \
  X(programs, max_groups, "A launch may have max_groups groups, or more than 16 bits count.")      \
  X(programs, lanes, "The lanes of a group share memory, and wait for each other at a barrier.")   \
  X(programs, swaps, "compare_and_swap32 and compare_and_swap64 are atomic.")                      \
  X(programs, arithmetic, "The compiler neither fuses nor regroups, and keeps NaN and zeros.")     \
  X(programs, labels, "build takes any label, even one that another kernel has.")                  \
  X(programs, bad_source, "A source that does not compile gives a failure, and harms nothing.")    \
  X(programs, save, "load makes the same kernel of what save wrote.")                              \
  X(dialect, division, "Division and square roots are as exact as the dialect's flags say.")       \
  X(dialect, conversions, "The dialect's conversions round to the nearest, with subnormals.")      \
  X(dialect, multiply_add, "fast_multiply_add gives a * b + c, for vectors of vector_bytes too.")  \
  X(dialect, private_bytes, "A kernel of one lane may have private_bytes of local arrays.")        \
  X(dialect, access_bytes, "A lane can test an address, and move access_bytes at once.")           \
  X(dialect, atomic_add, "atomic_add loses no addition to a float or an integer.")                 \
  X(dialect, global_barrier, "global_barrier shows each lane the others' stores to memory.")       \
  X(dialect, exchange, "subgroup_exchange gives the bits of the lane that its mask names.")        \
  X(dialect, fragment_loads, "Loads of fragments give each lane the elements that it owns.")       \
  X(dialect, fragment_products, "Products of fragments have their layout, and float32 sums.")      \
  X(products, float32, "matmul takes float32 in any layout, and writes only its result.")          \
  X(products, float64, "matmul takes float64 in any layout, and writes only its result.")          \
  X(products, narrow, "matmul takes 16-bit floats in any layout, into their dtype or float32.")    \
  X(products, large, "matmul heeds offsets and transposes in a batch of large matrices too.")      \
  X(products, sums, "A sum of 16-bit factors is kept in float32, and rounded once.")               \
  X(products, precision, "At GRAFT_PRECISION_HIGHEST, factors are used with all their digits.")    \
  X(claims, unknown, "claim declines an op that it does not know.")                                \
  X(claims, dot, "A claimed dot has the right result, and writes nothing else.")                   \
  X(claims, conv, "A claimed pass of a convolution has the right result, and writes no other.")    \
  X(claims, attention, "Claimed attention has the right results, and drops the right weights.")

enum {
  GRAFT_CONTRACT_HOLDS = 0,
  GRAFT_CONTRACT_BROKEN = 1,
  GRAFT_CONTRACT_NOT_APPLICABLE = 77,
};

typedef const graft_plugin *(*graft_plugin_entry_function)(const graft_host *host);

/* Checks one clause in this process, and returns a GRAFT_CONTRACT_* verdict. `options` has the
 * syntax of GRAFT_OPTIONS, and may be NULL. `message` gets a line of printable ASCII, cut to fit:
 * what was done and seen, or why the clause does not apply, or nothing if it holds.
 *
 * Every clause also demands that statuses come from graft_host.fail, that each is returned or
 * discarded once, and that only the functions that may decline do so.
 *
 * Ownership: the plugin is given the checker's own host table, so it must serve no other host in
 * this process.
 * Threads: calls must not overlap.
 * Failure: an unknown clause is broken. A broken clause gives nothing back to the plugin, whose
 * work may still be running, so later ones deserve a new process. */
GRAFT_EXPORT int graft_contract_check(graft_plugin_entry_function entry, const char *options,
                                      const char *clause, char *message, size_t message_bytes);

#endif
