/* An add-on that gives the device `host` its collectives over MPICH 4:
 *
 *   mpicc -shared -fPIC -I "$(graft --include-dir)" collectives.c start.c -o mpi.so
 */
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "start.h"

typedef struct communicator {
  MPI_Comm comm;
  int size;
  atomic_bool is_aborted;
} communicator;

static graft_status connect_ranks(void *device, const graft_meeting *ranks, void **out) {
  communicator *made = calloc(1, sizeof *made);
  if (!made) return mpi_host->fail(GRAFT_CODE_FAILED, "the host is out of memory");
  made->size = ranks->size;
  graft_status status = mpi_meet(ranks, &made->comm);
  if (status)
    free(made);
  else
    *out = made;
  return status;
}

static void abort_work(void *each) { ((communicator *)each)->is_aborted = true; }

static void disconnect(void *each) {
  MPI_Comm_free(&((communicator *)each)->comm);
  free(each);
}

/* MPI cannot cancel a collective, and may go on with an aborted one during any later call. So it
 * works on copies, which an abort leaves to it for good. */
typedef struct task {
  const graft_collective_call *call;
  MPI_Comm comm;
  size_t size;
  char *dst, *src;
  MPI_Count dst_bytes, src_bytes;
  MPI_Count *counts; /* For each rank to send, and then for each to receive. */
  MPI_Aint *offsets;
  MPI_Request request;
} task;

static MPI_Count bytes_of(const graft_tensor *tensor) {
  return tensor ? tensor->element_count * tensor->element_size_bytes : 0;
}

static void copy(void *dst, const void *src, MPI_Count size_bytes) {
  if (size_bytes) memcpy(dst, src, (size_t)size_bytes);
}

static graft_status run(const graft_collective_call *call, int (*start)(task *work)) {
  const communicator *on = call->communicator;
  task work = {call, on->comm, (size_t)on->size, .dst_bytes = bytes_of(call->dst),
               .src_bytes = bytes_of(call->src)};
  const size_t table_bytes = 2 * work.size * (sizeof *work.counts + sizeof *work.offsets);
  char *block = malloc(table_bytes + (size_t)(work.dst_bytes + work.src_bytes) + 16);
  if (!block) return mpi_host->fail(GRAFT_CODE_FAILED, "the host is out of memory");
  work.counts = (MPI_Count *)block;
  work.offsets = (MPI_Aint *)(work.counts + 2 * work.size);
  work.dst = block + table_bytes;
  work.src = work.dst + work.dst_bytes + 16; /* MPI refuses one address for two empty buffers. */
  if (call->dst->access & GRAFT_ACCESS_READ) copy(work.dst, call->dst->address, work.dst_bytes);
  if (call->src) copy(work.src, call->src->address, work.src_bytes);

  int code = on->is_aborted ? MPI_SUCCESS : start(&work), is_done = 0;
  while (code == MPI_SUCCESS && !is_done && !on->is_aborted) {
    code = MPI_Test(&work.request, &is_done, MPI_STATUS_IGNORE);
    if (!is_done) sched_yield();
  }
  /* NOLINTBEGIN(clang-analyzer-unix.Malloc) */
  if (code != MPI_SUCCESS) return mpi_check(code);
  if (!is_done) return mpi_host->fail(GRAFT_CODE_FAILED, "a collective of MPI has been aborted");
  /* NOLINTEND(clang-analyzer-unix.Malloc) */
  if (call->dst->access & GRAFT_ACCESS_WRITE) copy(call->dst->address, work.dst, work.dst_bytes);
  free(block);
  return NULL;
}

/* MPI has no 16-bit floats, and MPICH 4.0 compares unsigned integers as if they had a sign. */
static MPI_Datatype type_to_reduce(const graft_collective_call *call) {
  switch (call->dst->dtype) {
    case GRAFT_DTYPE_INT8: return MPI_INT8_T;
    case GRAFT_DTYPE_INT16: return MPI_INT16_T;
    case GRAFT_DTYPE_INT32: return MPI_INT32_T;
    case GRAFT_DTYPE_INT64: return MPI_INT64_T;
    case GRAFT_DTYPE_FLOAT32: return MPI_FLOAT;
    case GRAFT_DTYPE_FLOAT64: return MPI_DOUBLE;
    default: return MPI_DATATYPE_NULL;
  }
}

/* MPI_MIN and MPI_MAX choose between a NaN and a number, or between -0 and +0, by the order of
 * their operands, which differs by rank. Here -0 is below +0, and any NaN gives the same NaN. */
static double extreme(double a, double b, bool wants_least) {
  if (isnan(a) || isnan(b)) return NAN;
  const bool is_below = a == b ? signbit(a) : a < b;
  return is_below == wants_least ? a : b;
}

static void keep_extremes(const void *given, void *held, MPI_Count count, MPI_Datatype type,
                          bool wants_least) {
  for (MPI_Count i = 0; i < count; i++)
    if (type == MPI_FLOAT)
      ((float *)held)[i] =
          (float)extreme(((const float *)given)[i], ((float *)held)[i], wants_least);
    else
      ((double *)held)[i] = extreme(((const double *)given)[i], ((double *)held)[i], wants_least);
}

static void keep_least(void *given, void *held, MPI_Count *count, MPI_Datatype *type) {
  keep_extremes(given, held, *count, *type, true);
}

static void keep_greatest(void *given, void *held, MPI_Count *count, MPI_Datatype *type) {
  keep_extremes(given, held, *count, *type, false);
}

static MPI_Op least_float, greatest_float;

static void create_ops(void) {
  MPI_Op_create_c(keep_least, true, &least_float);
  MPI_Op_create_c(keep_greatest, true, &greatest_float);
}

static MPI_Op op_of(const graft_collective_call *call) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, create_ops);
  const bool is_float =
      call->dst->dtype == GRAFT_DTYPE_FLOAT32 || call->dst->dtype == GRAFT_DTYPE_FLOAT64;
  if (is_float && call->reduction == GRAFT_REDUCTION_MIN) return least_float;
  if (is_float && call->reduction == GRAFT_REDUCTION_MAX) return greatest_float;
  const MPI_Op ops[] = {MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX, MPI_BAND, MPI_BOR, MPI_BXOR};
  return ops[call->reduction];
}

static int start_all_reduce(task *t) {
  return MPI_Iallreduce_c(MPI_IN_PLACE, t->dst, t->call->dst->element_count,
                          type_to_reduce(t->call), op_of(t->call), t->comm, &t->request);
}

static int start_reduce_scatter(task *t) {
  return MPI_Ireduce_scatter_block_c(t->src, t->dst, t->call->dst->element_count,
                                     type_to_reduce(t->call), op_of(t->call), t->comm, &t->request);
}

static int start_all_gather(task *t) {
  return MPI_Iallgather_c(t->src, t->src_bytes, MPI_BYTE, t->dst, t->src_bytes, MPI_BYTE, t->comm,
                          &t->request);
}

static int start_broadcast(task *t) {
  return MPI_Ibcast_c(t->dst, t->dst_bytes, MPI_BYTE, t->call->root, t->comm, &t->request);
}

static int start_all_to_all(task *t) {
  const graft_collective_call *call = t->call;
  for (size_t i = 0; i < 2 * t->size; i++) {
    const int64_t elements = i < t->size ? call->src_counts[i] : call->dst_counts[i - t->size];
    t->counts[i] = elements * call->dst->element_size_bytes;
    t->offsets[i] = i % t->size ? t->offsets[i - 1] + t->counts[i - 1] : 0;
  }
  return MPI_Ialltoallv_c(t->src, t->counts, t->offsets, MPI_BYTE, t->dst, t->counts + t->size,
                          t->offsets + t->size, MPI_BYTE, t->comm, &t->request);
}

static graft_status all_reduce(const graft_collective_call *call) {
  return type_to_reduce(call) == MPI_DATATYPE_NULL ? GRAFT_DECLINED : run(call, start_all_reduce);
}

static graft_status reduce_scatter(const graft_collective_call *call) {
  if (type_to_reduce(call) == MPI_DATATYPE_NULL) return GRAFT_DECLINED;
  return call->dst->element_count ? run(call, start_reduce_scatter) : NULL;
}

static graft_status all_gather(const graft_collective_call *call) {
  return run(call, start_all_gather);
}

static graft_status broadcast(const graft_collective_call *call) {
  return run(call, start_broadcast);
}

static graft_status all_to_all(const graft_collective_call *call) {
  return run(call, start_all_to_all);
}

const graft_collective_ops mpi_collectives = {
    .struct_size = sizeof mpi_collectives,
    .join = mpi_start,
    .connect = connect_ranks,
    .disconnect = disconnect,
    .abort = abort_work,
    .all_reduce = all_reduce,
    .reduce_scatter = reduce_scatter,
    .all_gather = all_gather,
    .broadcast = broadcast,
    .all_to_all = all_to_all,
};

graft_status graft_addon_entry(const graft_host *host) {
  if (host->abi_major != GRAFT_ABI_MAJOR) return GRAFT_DECLINED;
  mpi_host = host;
  return host->add_collectives("host", &mpi_collectives);
}
