/* The Graft plugin ABI: everything a device needs to appear in PyTorch.
 *
 * A plugin is a shared library that exports graft_plugin_entry and imports nothing from Graft,
 * PyTorch or Python. It climbs five steps, and is a correct device after each:
 *
 *   1. graft_memory_ops       every op works, computed on the host
 *   2. graft_stream_ops       work is asynchronous
 *   3. graft_kernel_ops       chosen ops run in the plugin's own code
 *   4. graft_program_ops      most others run on the device, from source that the host writes
 *   5. graft_collective_ops   torch.distributed uses the device's own interconnect
 *
 * "The host" is Graft, which loads the plugin. "Host memory" and "on the host" mean the CPU.
 *
 * An add-on exports graft_addon_entry instead. It has no device, only kernels or collectives for
 * another's, and what is said of plugins holds for it too.
 *
 * These rules hold wherever a declaration does not say otherwise.
 *
 * Growth:    A struct that starts with `struct_size` grows only at its end. Set the field to its
 *            sizeof, and leave what you do not provide zero. graft_kernel and graft_tensor may grow
 *            too. graft_span, graft_value and graft_option come in arrays, and never do. A plugin
 *            is never given a dtype, kind or other constant that is newer than its header. On a
 *            1.0 host, the structs that it is given end before their fields marked "Since 1.1".
 * Ownership: The plugin's tables and their strings live as long as the process, and a plugin is
 *            never unloaded. Every other pointer is lent for the length of the call.
 * Threads:   Any function may be called from any thread, also while another call is under way on
 *            the same device or stream. There is no current device and no current stream.
 * Failure:   A function that fails has changed nothing and queued nothing. */
#ifndef GRAFT_PLUGIN_H
#define GRAFT_PLUGIN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A host runs any plugin of its own major version, whichever has the newer minor. */
#define GRAFT_ABI_MAJOR 1
#define GRAFT_ABI_MINOR 1

#if defined(__GNUC__)
#define GRAFT_EXPORT __attribute__((visibility("default")))
#define GRAFT_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#else
#define GRAFT_EXPORT
#define GRAFT_PRINTF(format_index)
#endif

/* ---------------------------------------------------------------------------------- Errors */

typedef int32_t graft_code;
enum {
  GRAFT_CODE_OK = 0,
  GRAFT_CODE_DECLINED = 1,      /* Not an error: the host finds another way. */
  GRAFT_CODE_OUT_OF_MEMORY = 2, /* Device memory. Raises torch.OutOfMemoryError. */
  GRAFT_CODE_INVALID = 3,       /* The caller's input is at fault. */
  GRAFT_CODE_FAILED = 4,        /* Anything else. */
  /* Since 1.1. The device and its memory are gone, and none of its work touches host memory any
   * more. Return it from any function whose `device` that is. If queued work lost it, return it
   * from each wait or query that covers that work, even with GRAFT_PLUGIN_NAMES_FAILED_WORK. Work
   * of other devices that waited for its unfinished work has failed, and is reported as such.
   * From then on the host raises at each use of the device, and calls only the functions that
   * return nothing. Those must not block. Its pinned memory lasts until it is freed. */
  GRAFT_CODE_DEVICE_LOST = 5,
};

/* NULL on success, GRAFT_DECLINED, or the result of graft_host.fail. Returning one hands it over.
 */
typedef struct graft_error *graft_status;

/* Only functions that say so may decline. It needs no release. */
#define GRAFT_DECLINED ((graft_status)GRAFT_CODE_DECLINED)

/* ---------------------------------------------------------------------------------- Data */

/* These numbers are Graft's own and never change. Elements are in the host's byte order. */
typedef int32_t graft_dtype;
enum {
  GRAFT_DTYPE_UNKNOWN = 0, /* A dtype that this ABI has no number for. No kernel is given one. */
  GRAFT_DTYPE_BOOL = 1,    /* One byte. Any but 0 counts as 1: see graft_kernel_ops.abi_minor. */
  GRAFT_DTYPE_UINT8 = 2,
  GRAFT_DTYPE_UINT16 = 3,
  GRAFT_DTYPE_UINT32 = 4,
  GRAFT_DTYPE_UINT64 = 5,
  GRAFT_DTYPE_INT8 = 6,
  GRAFT_DTYPE_INT16 = 7,
  GRAFT_DTYPE_INT32 = 8,
  GRAFT_DTYPE_INT64 = 9,
  GRAFT_DTYPE_FLOAT16 = 10,
  GRAFT_DTYPE_BFLOAT16 = 11,
  GRAFT_DTYPE_FLOAT32 = 12,
  GRAFT_DTYPE_FLOAT64 = 13,
  GRAFT_DTYPE_COMPLEX32 = 14, /* Complex numbers are a real part, then an imaginary part. */
  GRAFT_DTYPE_COMPLEX64 = 15,
  GRAFT_DTYPE_COMPLEX128 = 16,
  GRAFT_DTYPE_FLOAT8_E4M3FN = 17,
  GRAFT_DTYPE_FLOAT8_E4M3FNUZ = 18,
  GRAFT_DTYPE_FLOAT8_E5M2 = 19,
  GRAFT_DTYPE_FLOAT8_E5M2FNUZ = 20,
  GRAFT_DTYPE_FLOAT8_E8M0FNU = 21,
};

/* A set of dtypes: GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT32) | GRAFT_DTYPE_BIT(GRAFT_DTYPE_INT64). */
typedef uint64_t graft_dtype_set;
#define GRAFT_DTYPE_BIT(dtype) (UINT64_C(1) << (dtype))

/* What a call does to the memory of an operand. */
typedef uint32_t graft_access;
enum {
  GRAFT_ACCESS_READ = 1,
  GRAFT_ACCESS_WRITE = 2,
  /* Comes with WRITE when the operand is a whole storage, so that nothing of its old contents
   * survives. A GRAFT_DEVICE_UNPOOLED device may then point the handle at a new buffer. */
  GRAFT_ACCESS_REPLACE = 4,
};

/* Consecutive bytes of one allocation: never empty, and always within it. */
typedef struct graft_span {
  void *handle; /* From graft_memory_ops.allocate or .wrap. */
  uint64_t offset_bytes;
  uint64_t size_bytes;
  /* For devices with typed buffers. Offset and size are multiples of its element size. The same
   * bytes may be named with another dtype later; untyped bytes are UINT8. */
  graft_dtype dtype;
  graft_access access;
} graft_span;

/* ---------------------------------------------------------------------------------- Step 1 */

/* `device` is the pointer that graft_plugin.open gave.
 *
 * Without step 2, `stream` is NULL, and a function is finished when it returns. With it, a function
 * that takes a stream queues its work there and may return at once; host memory that it was given
 * stays valid, and untouched by others, until the stream has passed that work. */
typedef struct graft_memory_ops {
  size_t struct_size;

  /* Required. Reserves `size_bytes` (never 0) with any contents, and names them by a handle that
   * the host never looks into. The host asks for large pieces and divides them itself.
   * Ownership: the host passes the handle to `free` once.
   * Failure: on GRAFT_CODE_OUT_OF_MEMORY the host frees what it has cached, and asks again. */
  graft_status (*allocate)(void *device, uint64_t size_bytes, void **out_handle);

  /* Required. No queued work uses the memory any more. */
  void (*free)(void *device, void *handle);

  /* Required. Copies dst->size_bytes from host memory, pinned or not, to the device. */
  graft_status (*write)(void *device, void *stream, const graft_span *dst, const void *src);

  /* Required. Copies src->size_bytes from the device to host memory, pinned or not. */
  graft_status (*read)(void *device, void *stream, void *dst, const graft_span *src);

  /* Copies within one device, between spans of one size and dtype that do not overlap.
   * Default: `read`, then `write`, counted as a fallback. */
  graft_status (*copy)(void *device, void *stream, const graft_span *dst, const graft_span *src);

  /* Reports how much `allocate` could still give, and the size of the device's memory.
   * Default: the figures of the host's memory. */
  graft_status (*query)(void *device, uint64_t *out_free_bytes, uint64_t *out_total_bytes);

  /* Required with GRAFT_DEVICE_HOST_VISIBLE. The address at which the host reads and writes an
   * allocation until it is freed, aligned to at least 16 bytes. What either side wrote is seen by
   * the other once the host has waited for the stream, with no further flush. */
  void *(*address)(void *device, void *handle);

  /* For GRAFT_DEVICE_HOST_VISIBLE; both or neither. `wrap` gives a handle to memory that the host
   * allocated, so that a result computed there becomes a device tensor with no copy. May decline.
   * Ownership: the memory stays the host's. It passes the handle to `unwrap` once, when no queued
   * work uses it, and never to `free` or `address`.
   * Default: such results are copied once. */
  graft_status (*wrap)(void *device, void *address, uint64_t size_bytes, void **out_handle);
  void (*unwrap)(void *device, void *handle);

  /* Tells that a storage has gone back to the host's cache, so that its contents do not matter
   * once the work queued on `stream` so far is done with them. The bytes may be handed out again
   * at once, for any stream that has waited for that work. Default: nothing. */
  void (*forget)(void *device, void *stream, const graft_span *span);

  /* Since 1.1, for memory that is not GRAFT_DEVICE_HOST_VISIBLE. The address by which the device's
   * own code and other libraries know an allocation until it is freed, aligned to at least 16
   * bytes. It becomes data_ptr(), so no other memory of the host or of any device may have it.
   * Default, or if it gives NULL: data_ptr() is made up. */
  void *(*device_address)(void *device, void *handle);
} graft_memory_ops;

/* ---------------------------------------------------------------------------------- Step 2 */

/* A stream runs its work in order, and in no order with other streams. An event marks one point
 * in one stream, once.
 *
 * When queued work fails, the stream goes on. The failure is returned once, at the latest by the
 * first `synchronize`, `event_synchronize` or `event_query` that finds that work, or work that
 * waited for it, finished. Of several, the first is enough. Its text should name the op
 * (graft_call.name). The host cannot tell whose work that was, so it raises the failure in every
 * thread with unfinished work on that call's stream, or on one that the stream has waited for. To
 * spare the others, set GRAFT_PLUGIN_NAMES_FAILED_WORK.
 *
 * After a `synchronize` or `event_synchronize` that fails for any reason, the work that it covers
 * must have stopped touching host memory. */
typedef struct graft_stream_ops {
  size_t struct_size;

  /* Required. Makes a stream; `urgent` is a hint that its work should go first. A device may be
   * asked for over a hundred. Ownership: the host passes it to `release`, idle, before `close`. */
  graft_status (*create)(void *device, bool urgent, void **out_stream);
  void (*release)(void *device, void *stream);

  /* Required. Blocks until all that was queued on the stream before the call has finished. */
  graft_status (*synchronize)(void *device, void *stream);

  /* Required. Makes an event that completes when the stream has finished all that is queued now.
   * Only `timed` events reach `event_elapsed`.
   * Ownership: the host passes it to `event_release` once, perhaps before it completes and while
   * streams still wait for it. */
  graft_status (*event_record)(void *device, void *stream, bool timed, void **out_event);
  void (*event_release)(void *device, void *event);

  /* Required. Tells whether the event has completed, without blocking. */
  graft_status (*event_query)(void *device, void *event, bool *out_complete);

  /* Required. Blocks until the event has completed. */
  graft_status (*event_synchronize)(void *device, void *event);

  /* Required. Holds back later work on `stream` until `event` has completed, without waiting for
   * it. `event_device` made the event, and may be another device of this plugin.
   * May decline: the host then waits for the event itself. */
  graft_status (*wait)(void *device, void *stream, void *event_device, void *event);

  /* The time from one completed event of the device to another, negative if `end` came first.
   * Default: asking for it is an error, and profiles carry no device times. */
  graft_status (*event_elapsed)(void *device, void *start, void *end, int64_t *out_nanoseconds);

  /* Both or neither. Host memory that all of the plugin's devices transfer fastest, aligned to at
   * least 64 bytes. The host caches it, and frees it when no queued work uses it.
   * Default: ordinary host memory. */
  graft_status (*pinned_allocate)(void *device, uint64_t size_bytes, void **out_address);
  void (*pinned_free)(void *device, void *address);

  /* Queues a copy from `src_device` to `device` on a stream of `device`. The host has ordered that
   * stream with the source's. May decline. Default: through host memory. */
  graft_status (*peer_copy)(void *device, void *stream, const graft_span *dst, void *src_device,
                            const graft_span *src);

  /* Since 1.1. The driver's own handle of a stream, such as a CUstream, on which other libraries
   * may queue work. It is not NULL and never changes, and the stream's events and waits cover that
   * work too. Default: the stream has none. */
  void *(*native_handle)(void *device, void *stream);
} graft_stream_ops;

/* ---------------------------------------------------------------------------------- Step 3 */

/* A kernel's operand. Element (i, j, ...) lies (i * strides[0] + j * strides[1] + ...) elements
 * after `offset_bytes`. Its values are as stored: no conjugation or negation is pending. */
typedef struct graft_tensor {
  void *handle; /* Means nothing when element_count is 0. */
  uint64_t offset_bytes;
  void *address; /* Of the first element on a GRAFT_DEVICE_HOST_VISIBLE device, else NULL. */
  int64_t element_count;
  const int64_t *sizes;
  const int64_t *strides; /* In elements, never negative. */
  int32_t rank;
  uint32_t element_size_bytes;
  graft_dtype dtype;
  graft_access access;
} graft_tensor;

typedef int32_t graft_kind;
enum {
  GRAFT_KIND_NONE = 0, /* None, an undefined tensor, or a Generator (see graft_call.seed). */
  GRAFT_KIND_TENSOR = 1,
  GRAFT_KIND_BOOL = 2,
  GRAFT_KIND_INT = 3, /* int and SymInt. A Scalar is BOOL, INT, FLOAT or COMPLEX. */
  GRAFT_KIND_FLOAT = 4,
  GRAFT_KIND_COMPLEX = 5,
  GRAFT_KIND_STRING = 6,
  GRAFT_KIND_LIST = 7,
  GRAFT_KIND_DTYPE = 8,          /* `integer` is a graft_dtype. */
  GRAFT_KIND_DEVICE = 9,         /* `integer` is the index of the call's device. */
  GRAFT_KIND_LAYOUT = 10,        /* `integer` is 0, for strided. */
  GRAFT_KIND_MEMORY_FORMAT = 11, /* `integer` is one of GRAFT_FORMAT_*. */
  GRAFT_KIND_OPAQUE = 12,        /* An object that C cannot use, such as a TorchScript class. */
};

enum {
  GRAFT_FORMAT_CONTIGUOUS = 0,
  GRAFT_FORMAT_PRESERVE = 1,
  GRAFT_FORMAT_CHANNELS_LAST = 2,
  GRAFT_FORMAT_CHANNELS_LAST_3D = 3,
};

/* An argument or result, as the caller gave it: a dimension may be negative, and an `int[2]` may
 * hold one number that stands for both. */
typedef struct graft_value {
  graft_kind kind;
  size_t count; /* Of a LIST's items, or a STRING's UTF-8 bytes before its final NUL. */
  union {
    const graft_tensor *tensor;
    bool boolean;
    int64_t integer;
    double real;
    double parts[2]; /* COMPLEX: real, imaginary. */
    const char *string;
    const struct graft_value *items;
  };
} graft_value;

/* Since 1.1. How exact products of float32 matrices have to be, as
 * torch.set_float32_matmul_precision says. More exact is always right. */
typedef int32_t graft_precision;
enum {
  GRAFT_PRECISION_HIGHEST = 0, /* The factors are used as they are. */
  GRAFT_PRECISION_HIGH = 1,    /* They may be rounded to TensorFloat-32. */
  GRAFT_PRECISION_MEDIUM = 2,  /* They may be rounded to bfloat16. */
};

/* Since 1.1. PyTorch's switches, as they are for one call. Put them in the key of any cache whose
 * entries depend on them. */
typedef struct graft_settings {
  size_t struct_size;

  /* Not 0 under torch.use_deterministic_algorithms: equal inputs have to give equal bits in every
   * run. A kernel that cannot promise that declines. */
  uint32_t is_deterministic;

  graft_precision matmul_precision; /* HIGHEST for an elementwise op. */
} graft_settings;

/* Since 1.1. The source of one call's temporary memory. See graft_host.allocate_scratch. */
typedef struct graft_scratch graft_scratch;

/* One call of a kernel. It is gone when the kernel returns, so queued work copies what it needs;
 * the operands' memory lasts until the stream has passed that work. */
typedef struct graft_call {
  size_t struct_size;
  void *device;
  void *stream;
  void *user_data;  /* The row's. */
  const char *name; /* The op as it was called, "aten::add_.Tensor". Lasts until `close`. */

  /* As the row's schema lists them, whichever PyTorch is running. */
  const graft_value *args;
  size_t arg_count;

  /* Tensors arrive allocated, and the kernel fills them; one that the op does not produce this time
   * is NONE. For a bool, int, float or Scalar the kernel stores the value here. A result that the
   * schema declares to be one of its mutable arguments is NONE: write to the argument. */
  graft_value *results;
  size_t result_count;

  /* For random ops. No two calls get the same pair until the user rewinds the generator, so key a
   * counter-based generator with both, and count elements from 0. */
  uint64_t seed;
  uint64_t offset;

  const graft_settings *settings; /* Since 1.1. Lasts as long as the process. */
  graft_scratch *scratch;         /* Since 1.1. */
} graft_call;

enum {
  /* Takes any strides, including 0 on operands that it only reads. Without it every operand is
   * contiguous in row-major order, and the host makes the copies that this needs. */
  GRAFT_KERNEL_TAKES_STRIDES = 1,
  /* Where the schema says Tensor, takes a Python number or 0-dimensional CPU tensor as a BOOL, INT,
   * FLOAT or COMPLEX value. Without it the host uploads the number in the dtype of the op's other
   * tensors, and passes the row over where that could change the result. */
  GRAFT_KERNEL_TAKES_NUMBERS = 2,
  /* Tensor results arrive as NONE, and the kernel calls graft_host.allocate_result. For sizes that
   * depend on data, and for custom ops with no shape function. */
  GRAFT_KERNEL_SIZES_RESULTS = 4,
  /* The row is a rule: it is tried ahead of all that are not, and of the rules of earlier tables.
   */
  GRAFT_KERNEL_RULE = 8,
  /* It computes just what PyTorch's op does, so a compiled graph may fuse the op into a program. */
  GRAFT_KERNEL_FUSIBLE = 16,
  /* For GRAFT_DEVICE_HOST_VISIBLE, and else unused. The row needs no `run`: the host lends its own
   * kernel, with its threads and libraries, and runs it in the device's memory. Such a call is
   * counted as borrowed, and GRAFT_FALLBACK does not object to it. */
  GRAFT_KERNEL_BORROWED = 32,
  /* Since 1.1. For the overrideable attention op and its backward. Without it, the row gets only
   * plain calls: no dropout, a value as wide as the key, last strides of 1, and a bias of rank 2 or
   * 4 that needs no gradient. With it, the row gets all, and attention.h defines its dropout. */
  GRAFT_KERNEL_TAKES_ANY_ATTENTION = 64,
};

/* One row of the kernel table. A call goes to the first row of its op that does not decline; rows
 * written for the very form that was called come first. If all decline, the host computes it.
 *
 * Checks: PyTorch's shape function has accepted the arguments, unless the row sizes its own results
 * or the op has no new tensor to size. Values, of indices and of floats, are the kernel's to check.
 * Shapes: the tensors of an elementwise op (PyTorch's `pointwise` tag, and aten::copy_) all have
 * the same sizes. The host broadcasts them, and unless the row sizes its own results, may merge and
 * reorder their dimensions. Overlap: no operand that is written shares memory with another operand,
 * except that an elementwise op may write exactly over an input. */
typedef struct graft_kernel {
  /* The schema that `run` was written for, as PyTorch prints it:
   *   "aten::add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor"
   * A functional schema serves the op's in-place and out= forms too. Arguments are matched by name.
   * The row is passed over when an argument that it does not list is not at its default, and unused
   * when this PyTorch has no such op. It is refused, with a warning, if PyTorch splits the op above
   * autograd (aten::linear), or if the schema is that of a view or of an out= form. */
  const char *schema;

  /* Queues the op on call->stream. May decline, before it has written anything. */
  graft_status (*run)(graft_call *call);

  /* The row is passed over unless the dtype of each tensor, argument or result, is in this set.
   * They need not be the same one. Default: every dtype of version 1.0. */
  graft_dtype_set dtypes;

  uint32_t flags; /* GRAFT_KERNEL_*. A row with a flag that the host does not know is unused. */
  void *user_data;
} graft_kernel;

typedef struct graft_kernel_ops {
  size_t struct_size;
  const graft_kernel *rows;
  size_t row_count;
  size_t row_size_bytes; /* sizeof(graft_kernel), so that rows can grow. */

  /* Since 1.1. GRAFT_ABI_MINOR, which says that the rows take any nonzero byte as true. Default:
   * they get only 0 and 1, for which the host downloads each operand of bools that they read. */
  uint64_t abi_minor;
} graft_kernel_ops;

/* Initialises a graft_kernel_ops from an array of rows. */
#define GRAFT_KERNEL_OPS(rows)                                                       \
  {                                                                                  \
    sizeof(graft_kernel_ops), (rows), sizeof(rows) / sizeof *(rows), sizeof *(rows), \
        GRAFT_ABI_MINOR                                                              \
  }

/* ---------------------------------------------------------------------------------- Step 4 */

typedef struct graft_program_ops graft_program_ops; /* See program.h. */

/* ---------------------------------------------------------------------------------- Step 5 */

/* A key-value store that several processes share. Pass the store itself to its functions. */
typedef struct graft_store graft_store;
struct graft_store {
  size_t struct_size;
  graft_status (*put)(const graft_store *store, const char *key, const void *bytes,
                      size_t size_bytes);

  /* Waits up to `timeout_ms` for the key, and passes its value to `take`, or else declines. */
  graft_status (*get)(const graft_store *store, const char *key, int64_t timeout_ms,
                      void (*take)(void *context, const void *bytes, size_t size_bytes),
                      void *context);
};

/* Processes that have come together. Each makes the same call, with its own rank. */
typedef struct graft_meeting {
  size_t struct_size;
  int32_t rank;
  int32_t size;
  /* Empty at first, and theirs alone. That of a `connect` lasts until `disconnect`. */
  const graft_store *store;
  int64_t timeout_ms; /* The call must fail rather than wait longer for the others. */
} graft_meeting;

typedef int32_t graft_reduction;
enum {
  GRAFT_REDUCTION_SUM = 0,
  GRAFT_REDUCTION_PRODUCT = 1,
  GRAFT_REDUCTION_MIN = 2,
  GRAFT_REDUCTION_MAX = 3,
  GRAFT_REDUCTION_AND = 4, /* These three are bitwise, and only for integers. */
  GRAFT_REDUCTION_OR = 5,
  GRAFT_REDUCTION_XOR = 6,
};

/* One rank's part in a collective. Like a graft_call, it is gone when the function returns, and the
 * tensors' memory lasts until the stream has passed the work. The tensors are contiguous, of rank 1
 * and of one dtype, which for a reduction is neither BOOL nor complex. They may be empty. */
typedef struct graft_collective_call {
  size_t struct_size;
  void *device;
  void *stream; /* The communicator's own, and the same in all of its calls. */
  void *communicator;
  const graft_tensor *dst;
  const graft_tensor *src; /* Shares no memory with `dst`. NULL where the work is in place. */
  graft_reduction reduction;
  int32_t root;
  const int64_t *dst_counts; /* For all_to_all: elements from, and for, each rank. Any may be 0. */
  const int64_t *src_counts;
} graft_collective_call;

/* The host builds all of torch.distributed from these. A message from one rank to another is a
 * broadcast on a communicator of those two, in which the sender is rank 0.
 *
 * Each of the five primitives queues its work on the call's stream, or without step 2, finishes it.
 * Each may be absent or decline, and the host then uses its own transport. All ranks must decline
 * alike: decide by the dtype, the reduction and, except in all_to_all, the number of elements.
 * Threads: the ranks call the primitives of a communicator in one order, and one at a time. Calls
 * for different communicators may overlap, and those of `connect` must not wait for each other.
 * Failure: `dst` holds anything, and the host calls no more primitives on the communicator.
 *
 * A primitive is given no result of failed work, so with step 2 the host first waits for the work
 * behind its input, on a thread of its own unless the program waits too. Under
 * GRAFT_PLUGIN_FAILURES_LOSE_DEVICE it waits only for its own index checks. A primitive is then
 * called as the program asks for it, on its thread, unless it has to wait its turn behind a
 * `connect` or a call that was declined. */
typedef struct graft_collective_ops {
  size_t struct_size;

  /* For a library that has to start in all processes at once. They meet here whenever they make a
   * group of them all, perhaps before `open`. No `connect` comes before that. Default: nothing. */
  graft_status (*join)(const graft_meeting *job);

  /* Required. Makes a communicator, at its first use. May decline, if all ranks do.
   * Ownership: the host passes it to `disconnect`, once no work of it is queued. That must not wait
   * for other ranks, which may be gone. */
  graft_status (*connect)(void *device, const graft_meeting *ranks, void **out_communicator);
  void (*disconnect)(void *communicator);

  /* Required. Makes all work of the communicator end soon, with any results, whether it is under
   * way, queued or called later. The host reports that work as failed. It is how a timeout ends.
   * Threads: any, at most once, and also during a primitive. */
  void (*abort)(void *communicator);

  /* Every rank's `dst` becomes the reduction of them all. */
  graft_status (*all_reduce)(const graft_collective_call *call);

  /* Rank r's `dst` becomes the r-th part of the reduction of all `src`. Default: all_reduce. */
  graft_status (*reduce_scatter)(const graft_collective_call *call);

  /* `dst` becomes the `src` of all ranks, in their order. */
  graft_status (*all_gather)(const graft_collective_call *call);

  /* Every rank's `dst` becomes that of `root`, which is only read. */
  graft_status (*broadcast)(const graft_collective_call *call);

  /* The r-th part of `src` goes to rank r, and the r-th part of `dst` comes from it. */
  graft_status (*all_to_all)(const graft_collective_call *call);
} graft_collective_ops;

/* ---------------------------------------------------------------------------------- Start-up */

/* Since 1.1. Names one piece of queued work. A plugin only copies it, and it never grows. */
typedef struct graft_work_id {
  uint64_t words[2];
} graft_work_id;

/* The host's services. The table lasts as long as the process. Its first three fields are the same
 * in every major version; check `struct_size` before using a field newer than version 1.0. */
typedef struct graft_host {
  size_t struct_size;
  uint32_t abi_major;
  uint32_t abi_minor;

  /* Makes a status with printf's formatting. Never returns NULL, even with no memory left.
   * Ownership: return it to the host, or pass it to `discard`. */
  graft_status (*fail)(graft_code code, const char *format, ...) GRAFT_PRINTF(2);

  /* Frees a status that will not be returned. Accepts NULL and GRAFT_DECLINED. */
  void (*discard)(graft_status status);

  /* For GRAFT_KERNEL_SIZES_RESULTS. Allocates result `index`, contiguous, or appends a tensor to it
   * if it is a Tensor[]. A tensor result that is never allocated is None.
   * Ownership: `sizes` is copied. `*out_tensor` is lent until the kernel returns.
   * Threads: only the one on which the kernel is running.
   * Failure: return the status from the kernel. It is GRAFT_DECLINED if the caller's in-place or
   * out= tensor cannot take this result. */
  graft_status (*allocate_result)(graft_call *call, size_t index, graft_dtype dtype, int32_t rank,
                                  const int64_t *sizes, const graft_tensor **out_tensor);

  /* Gives more rows to the device type named `device`: the one whose `probe` or `open` is calling,
   * or else the one in use. Unless they are rules, they are tried behind the device's own. They get
   * that device's `device` and `stream`. Adding the same rows again does nothing.
   * Threads: any, at any time, even from a kernel. A call that is under way may miss the rows.
   * Failure: GRAFT_CODE_INVALID for another name, or for a row that is malformed. */
  graft_status (*add_kernels)(const char *device, const graft_kernel_ops *kernels);

  /* What graft_plugin.extension of that device gives for `name`; NULL for any other device. */
  const void *(*find_extension)(const char *device, const char *name);

  /* Divides the numbers below `count` among the host's threads, calls `body` for each part, and
   * returns when all have. From within such a call, it uses only the calling thread. */
  void (*parallel_for)(uint64_t count, void (*body)(void *context, uint64_t first, uint64_t end),
                       void *context);

  /* Gives step 5 to the device type named `device`, as for add_kernels. Process groups that are
   * made from now on use the table that was added last, in place of the device's own.
   * Failure: GRAFT_CODE_INVALID for another name, or if a required function is missing. */
  graft_status (*add_collectives)(const char *device, const graft_collective_ops *collectives);

  /* For a driver that has to meet the job's other processes in order to start. Its functions fail
   * unless the plugin's package has asked for it. */
  const graft_store *job_store;

  /* Since 1.1, for GRAFT_PLUGIN_NAMES_FAILED_WORK. Names the work that is being queued.
   * Threads: the one on which the host has called the function that queues it. */
  graft_work_id (*current_work)(void);

  /* Since 1.1. Reports that this work has failed. The host raises that to the thread that queued
   * it, and to those that use its results. Ownership: takes the status over, which may be NULL.
   * Threads: any, also under the plugin's own locks. It calls nothing of the plugin. */
  void (*fail_work)(graft_work_id work, graft_status status);

  /* Since 1.1. Takes `size_bytes` (not 0) of device memory, with any contents, from the host's
   * allocator, for the work that the call with this `scratch` queues. It may be called
   * several times. The span is UINT8, and its offset a multiple of the device's alignment.
   * Ownership: the host takes the memory back once the stream has passed that work.
   * Threads: only the one on which the host made the call, until that returns. Hold no lock of
   * the plugin's, since the host may allocate, free and wait for the device.
   * Failure: GRAFT_CODE_OUT_OF_MEMORY. Return the status, or discard it and do with less. */
  graft_status (*allocate_scratch)(graft_scratch *scratch, uint64_t size_bytes,
                                   graft_span *out_span);
} graft_host;

/* One `key=value` of GRAFT_OPTIONS, with spaces trimmed. No key comes twice. */
typedef struct graft_option {
  const char *key;
  const char *value;
} graft_option;

enum {
  /* The host can use the memory directly (graft_memory_ops.address), so a fallback copies no input
   * and data_ptr() is a real address. Otherwise data_ptr() is unique, and faults if it is read. */
  GRAFT_DEVICE_HOST_VISIBLE = 1,
  /* Each storage gets an allocation of its own, of its exact size, and nothing is cached. For
   * devices that pool by themselves, or whose buffers are typed or immutable. Since 1.1, if the
   * plugin has graft_program_ops.translate, a size that keeps changing is rounded up. */
  GRAFT_DEVICE_UNPOOLED = 2,
};

/* What `open` tells about a device. It arrives zeroed but for `struct_size`, which the host sets:
 * write no field that lies past it. Zero is each field's default. */
typedef struct graft_device_info {
  size_t struct_size;
  uint32_t flags;          /* GRAFT_DEVICE_*. */
  const char *description; /* For people. Lasts until `close`. Default: the plugin's name. */

  /* The plugin is given nothing of these, but for UINT8, and a tensor of one is an error.
   * Since 1.1, INT64 stands for UINT64 too, and those two, FLOAT64 and COMPLEX128 are no error: the
   * host keeps such tensors in spans of another dtype. It computes with the integers in programs
   * that use 32-bit words, and otherwise on the CPU. */
  graft_dtype_set missing_dtypes;

  uint64_t alignment_bytes;      /* Of storages in an allocation: a power of two. Default: 64. */
  uint64_t max_allocation_bytes; /* Default: no limit. */

  /* Since 1.1, for memory with a real address. The DLDeviceType and device id under which DLPack
   * offers it to other libraries: 2 and the ordinal for CUDA. Those libraries use CUDA's legacy
   * default stream, and expect it to be in order with PyTorch's, so create blocking streams.
   * Default: it is kDLExtDev, which only PyTorch takes. */
  int32_t dlpack_device_type;
  int32_t dlpack_device_id;
} graft_device_info;

enum {
  /* Only a running driver can count the devices. So the host puts `probe` off until it needs their
   * number. It may then take time and start threads, and the process may not be forked after it. */
  GRAFT_PLUGIN_PROBES_LATE = 1,
  /* Since 1.1. Each failure of queued work goes to graft_host.fail_work, before any wait or query
   * that finds the work finished returns. Those then fail only for reasons of their own. */
  GRAFT_PLUGIN_NAMES_FAILED_WORK = 2,
  /* Since 1.1. Queued work fails only by losing its device, and no work that comes after it runs,
   * as on CUDA. So the host may queue a collective before its input has been computed. */
  GRAFT_PLUGIN_FAILURES_LOSE_DEVICE = 4,
};

/* Its first three fields are the same in every major version. */
typedef struct graft_plugin {
  size_t struct_size;
  uint32_t abi_major; /* GRAFT_ABI_MAJOR */
  uint32_t abi_minor; /* GRAFT_ABI_MINOR */

  /* Required. The device type in PyTorch: at most 31 lower-case letters and underscores. */
  const char *name;

  uint32_t flags; /* GRAFT_PLUGIN_*. */
  void *context;  /* Passed to `probe` and `open`. */

  /* Required. Counts the devices: at most 127, and 0 if the hardware is absent. It runs during
   * `import torch`, before any other function, so it must be quick, start no thread and leave the
   * process safe to fork. The options last until the last `close`. */
  graft_status (*probe)(void *context, const graft_option *options, size_t option_count,
                        int32_t *out_device_count);

  /* Prepares device `index` at its first use. A process forked after this never calls the plugin.
   * Threads: calls of `open` do not overlap.
   * Failure: that use raises, and the next one calls `open` again.
   * Default: `device` is NULL in every call, and the info keeps its defaults. */
  graft_status (*open)(void *context, int32_t index, graft_device_info *info, void **out_device);

  /* Undoes `open`, after all that the device handed out has been given back. Test programs call it;
   * PyTorch exits without, perhaps while work is still queued. Default: nothing. */
  void (*close)(void *device);

  const graft_memory_ops *memory;          /* Required. */
  const graft_stream_ops *streams;         /* Default: all work is synchronous. */
  const graft_kernel_ops *kernels;         /* Default: no kernels. */
  const graft_program_ops *programs;       /* Default: no programs. */
  const graft_collective_ops *collectives; /* Default: the host's transport. */

  /* Publishes tables for add-ons, such as the way to launch a kernel. Their names and layouts are
   * the vendor's to document. Returns NULL for a name that it does not know. It may be called
   * before `open`. Default: none. */
  const void *(*extension)(void *context, const char *name);
} graft_plugin;

/* The one function that a plugin exports. It keeps `host` and returns its table, or NULL if it
 * cannot work with this host's version. It does nothing else, and may be called more than once. */
GRAFT_EXPORT const graft_plugin *graft_plugin_entry(const graft_host *host);

/* The one function that an add-on exports. It keeps `host`, and calls host->add_kernels or
 * host->add_collectives. It declines if it cannot work with this host's version. It runs at each
 * load of the add-on, perhaps during `import torch` and before `open`, so it must start no thread
 * and leave the process safe to fork. The user may remove what it adds on this thread, and the host
 * does if it fails. */
GRAFT_EXPORT graft_status graft_addon_entry(const graft_host *host);

#ifdef __cplusplus
}
#endif

#endif
