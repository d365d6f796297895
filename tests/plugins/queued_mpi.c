/* The MPI add-on for `sim`, where a collective is only queued, in the manner of NCCL. With FLAWED,
 * all_reduce takes the maximum for the minimum. */
#include <graft/sim.h>
#include <string.h>

#define graft_addon_entry entry_for_host
#include "../../examples/mpi/collectives.c"
#undef graft_addon_entry

enum { MAX_RANKS = 8 };

typedef struct queued {
  graft_status (*primitive)(const graft_collective_call *call);
  graft_collective_call call;
  graft_tensor dst, src;
  int64_t dst_counts[MAX_RANKS], src_counts[MAX_RANKS];
} queued;

static const graft_sim_launcher *sim;

static graft_status run_queued(char *const data[], const void *arguments) {
  queued work = *(const queued *)arguments;
  work.dst.address = data[0];
  work.src.address = data[1];
  work.call.dst = &work.dst;
  if (work.call.src) work.call.src = &work.src;
  work.call.dst_counts = work.dst_counts;
  work.call.src_counts = work.src_counts;
  return work.primitive(&work.call);
}

static graft_status queue(const graft_collective_call *call,
                          graft_status (*primitive)(const graft_collective_call *call)) {
  queued work = {primitive, *call, *call->dst, .src = call->src ? *call->src : *call->dst};
  const size_t count_bytes = (size_t)((communicator *)call->communicator)->size * sizeof(int64_t);
  if (call->dst_counts) memcpy(work.dst_counts, call->dst_counts, count_bytes);
  if (call->src_counts) memcpy(work.src_counts, call->src_counts, count_bytes);
#ifdef FLAWED
  if (call->reduction == GRAFT_REDUCTION_MIN) work.call.reduction = GRAFT_REDUCTION_MAX;
#endif
  const graft_call launch = {sizeof launch, call->device, call->stream, .name = "a collective"};
  const graft_tensor *tensors[] = {call->dst, call->src};
  return sim->launch(&launch, run_queued, tensors, 2, &work, sizeof work);
}

static graft_status queue_all_reduce(const graft_collective_call *call) {
  return type_to_reduce(call) == MPI_DATATYPE_NULL ? GRAFT_DECLINED : queue(call, all_reduce);
}

static graft_status queue_all_gather(const graft_collective_call *call) {
  return queue(call, all_gather);
}

static graft_status queue_broadcast(const graft_collective_call *call) {
  return queue(call, broadcast);
}

static graft_status queue_all_to_all(const graft_collective_call *call) {
  return queue(call, all_to_all);
}

graft_status graft_addon_entry(const graft_host *host) {
  static graft_collective_ops table;
  mpi_host = host;
  sim = host->find_extension("sim", GRAFT_SIM_LAUNCHER);
  table = mpi_collectives;
  table.all_reduce = queue_all_reduce;
  table.reduce_scatter = NULL;
  table.all_gather = queue_all_gather;
  table.broadcast = queue_broadcast;
  table.all_to_all = queue_all_to_all;
  return host->add_collectives("sim", &table);
}
