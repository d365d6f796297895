/* An add-on that gives the device `host` its collectives over MPICH 4:
 *
 *   mpicc -shared -fPIC -I "$(graft --include-dir)" collectives.c start.c -o mpi.so
 */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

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

/* MPI cannot cancel a collective, and would go on with it, in memory that has since been reused,
 * during any later call. So once one is abandoned, MPI is never called again. The lock makes sure
 * that no other thread is still in a call then. */
static pthread_mutex_t mpi_lock = PTHREAD_MUTEX_INITIALIZER;
static bool is_abandoned;

static graft_status enter(const communicator *on) {
  pthread_mutex_lock(&mpi_lock);
  if (!is_abandoned && !on->is_aborted) return NULL;
  pthread_mutex_unlock(&mpi_lock);
  return mpi_host->fail(GRAFT_CODE_FAILED, "a collective of MPI has been aborted");
}

/* Takes over the lock, and waits for the request that a call has just started with this code. */
static graft_status finish(const communicator *on, int code, MPI_Request *request) {
  int is_done = 0;
  while (code == MPI_SUCCESS && !is_abandoned && !on->is_aborted) {
    code = MPI_Test(request, &is_done, MPI_STATUS_IGNORE);
    if (is_done) break;
    pthread_mutex_unlock(&mpi_lock);
    sched_yield();
    pthread_mutex_lock(&mpi_lock);
  }
  is_abandoned |= !is_done;
  pthread_mutex_unlock(&mpi_lock);
  if (code != MPI_SUCCESS || is_done) return mpi_check(code);
  return mpi_host->fail(GRAFT_CODE_FAILED, "a collective of MPI has been aborted");
}

static void disconnect(void *each) {
  communicator *ended = each;
  pthread_mutex_lock(&mpi_lock);
  if (!is_abandoned) MPI_Comm_free(&ended->comm);
  pthread_mutex_unlock(&mpi_lock);
  free(ended);
}

/* MPI has no 16-bit floats, and MPICH 4.0 compares unsigned integers as if they had a sign. */
static MPI_Datatype type_to_reduce(const graft_collective_call *call) {
  const bool compares =
      call->reduction == GRAFT_REDUCTION_MIN || call->reduction == GRAFT_REDUCTION_MAX;
  switch (call->dst->dtype) {
    case GRAFT_DTYPE_UINT8: return compares ? MPI_DATATYPE_NULL : MPI_UINT8_T;
    case GRAFT_DTYPE_INT8: return MPI_INT8_T;
    case GRAFT_DTYPE_INT16: return MPI_INT16_T;
    case GRAFT_DTYPE_INT32: return MPI_INT32_T;
    case GRAFT_DTYPE_INT64: return MPI_INT64_T;
    case GRAFT_DTYPE_FLOAT32: return MPI_FLOAT;
    case GRAFT_DTYPE_FLOAT64: return MPI_DOUBLE;
    default: return MPI_DATATYPE_NULL;
  }
}

static MPI_Op op_of(const graft_collective_call *call) {
  const MPI_Op ops[] = {MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX, MPI_BAND, MPI_BOR, MPI_BXOR};
  return ops[call->reduction];
}

static MPI_Count bytes_of(const graft_tensor *tensor) {
  return tensor->element_count * tensor->element_size_bytes;
}

static graft_status all_reduce(const graft_collective_call *call) {
  const communicator *on = call->communicator;
  const MPI_Datatype type = type_to_reduce(call);
  graft_status status = type == MPI_DATATYPE_NULL ? GRAFT_DECLINED : enter(on);
  if (status) return status;
  MPI_Request request;
  const int code = MPI_Iallreduce_c(MPI_IN_PLACE, call->dst->address, call->dst->element_count,
                                    type, op_of(call), on->comm, &request);
  return finish(on, code, &request);
}

static graft_status reduce_scatter(const graft_collective_call *call) {
  const communicator *on = call->communicator;
  const MPI_Datatype type = type_to_reduce(call);
  if (type != MPI_DATATYPE_NULL && !call->dst->element_count) return NULL;
  graft_status status = type == MPI_DATATYPE_NULL ? GRAFT_DECLINED : enter(on);
  if (status) return status;
  MPI_Request request;
  const int code =
      MPI_Ireduce_scatter_block_c(call->src->address, call->dst->address, call->dst->element_count,
                                  type, op_of(call), on->comm, &request);
  return finish(on, code, &request);
}

static graft_status all_gather(const graft_collective_call *call) {
  const communicator *on = call->communicator;
  const MPI_Count count = bytes_of(call->src);
  graft_status status = enter(on);
  if (status) return status;
  MPI_Request request;
  const int code = MPI_Iallgather_c(call->src->address, count, MPI_BYTE, call->dst->address, count,
                                    MPI_BYTE, on->comm, &request);
  return finish(on, code, &request);
}

static graft_status broadcast(const graft_collective_call *call) {
  const communicator *on = call->communicator;
  graft_status status = enter(on);
  if (status) return status;
  MPI_Request request;
  const int code = MPI_Ibcast_c(call->dst->address, bytes_of(call->dst), MPI_BYTE, call->root,
                                on->comm, &request);
  return finish(on, code, &request);
}

static graft_status all_to_all(const graft_collective_call *call) {
  const communicator *on = call->communicator;
  static char nowhere[2]; /* MPI refuses two null pointers, as being the same buffer. */
  const size_t size = (size_t)on->size;
  MPI_Count *counts = calloc(2 * size, sizeof *counts); /* To send, and then to receive. */
  MPI_Aint *offsets = calloc(2 * size, sizeof *offsets);
  graft_status status = counts && offsets
                            ? enter(on)
                            : mpi_host->fail(GRAFT_CODE_FAILED, "the host is out of memory");
  if (!status) {
    for (size_t i = 0; i < 2 * size; i++) {
      const int64_t elements = i < size ? call->src_counts[i] : call->dst_counts[i - size];
      counts[i] = elements * call->dst->element_size_bytes;
      offsets[i] = i % size ? offsets[i - 1] + counts[i - 1] : 0;
    }
    MPI_Request request;
    const int code = MPI_Ialltoallv_c(call->src->element_count ? call->src->address : &nowhere[0],
                                      counts, offsets, MPI_BYTE,
                                      call->dst->element_count ? call->dst->address : &nowhere[1],
                                      counts + size, offsets + size, MPI_BYTE, on->comm, &request);
    status = finish(on, code, &request);
  }
  free(counts);
  free(offsets);
  return status;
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
  mpi_host = host;
  return host->add_collectives("host", &mpi_collectives);
}
