/* MPICH finds its peers by asking its launcher, in the PMI-1 protocol, to put and get keys. So this
 * file plays the launcher, on a socket within the process, and keeps the keys in Graft's store. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "start.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

enum { KEY_BYTES = 64, VALUE_BYTES = 1024 };

const graft_host *mpi_host;
static int world_rank, world_size; /* 0 before the start, and -1 after one that failed. */

graft_status mpi_check(int code) {
  if (code == MPI_SUCCESS) return NULL;
  char text[MPI_MAX_ERROR_STRING];
  int length;
  MPI_Error_string(code, text, &length);
  return mpi_host->fail(GRAFT_CODE_FAILED, "MPI: %s", text);
}

/* ------------------------------------------------------------------------ The store */

static void take_text(void *text, const void *bytes, size_t size_bytes) {
  snprintf(text, VALUE_BYTES, "%.*s", (int)size_bytes, (const char *)bytes);
}

/* Each rank gives a number, and learns those of all. */
static graft_status exchange(const graft_meeting *ranks, const char *topic, int mine,
                             int *out_all) {
  const graft_store *store = ranks->store;
  char key[KEY_BYTES], text[VALUE_BYTES];
  snprintf(key, sizeof key, "%s/%d", topic, ranks->rank);
  graft_status status = store->put(store, key, text, (size_t)sprintf(text, "%d", mine));
  for (int rank = 0; !status && rank < ranks->size; rank++) {
    snprintf(key, sizeof key, "%s/%d", topic, rank);
    status = store->get(store, key, ranks->timeout_ms, take_text, text);
    if (status == GRAFT_DECLINED)
      return mpi_host->fail(GRAFT_CODE_FAILED, "timed out waiting for a rank to come to MPI");
    if (out_all) out_all[rank] = (int)strtol(text, NULL, 10);
  }
  return status;
}

/* ------------------------------------------------------------------------ The launcher */

static graft_status answer(const graft_meeting *job, const char *request, int socket,
                           int *barriers) {
  const graft_store *store = job->store;
  char command[32] = "", key[KEY_BYTES + 1], value[VALUE_BYTES + 1];
  sscanf(request, "cmd=%31s kvsname=%*s key=%64s value=%1024s", command, key, value);
  graft_status status = NULL;
  if (!strcmp(command, "init")) {
    dprintf(socket, "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0\n");
  } else if (!strcmp(command, "get_maxes")) {
    dprintf(socket, "cmd=maxes kvsname_max=16 keylen_max=%d vallen_max=%d\n", KEY_BYTES,
            VALUE_BYTES);
  } else if (!strcmp(command, "get_appnum")) {
    dprintf(socket, "cmd=appnum appnum=0\n");
  } else if (!strcmp(command, "get_my_kvsname")) {
    dprintf(socket, "cmd=my_kvsname kvsname=graft\n");
  } else if (!strcmp(command, "put")) {
    status = store->put(store, key, value, strlen(value));
    if (!status) dprintf(socket, "cmd=put_result rc=0 msg=success\n");
  } else if (!strcmp(command, "get")) {
    status = store->get(store, key, 0, take_text, value);
    if (!status) dprintf(socket, "cmd=get_result rc=0 msg=success value=%s\n", value);
    if (status != GRAFT_DECLINED) return status;
    dprintf(socket, "cmd=get_result rc=-1 msg=absent value=none\n");
    return NULL;
  } else if (!strcmp(command, "barrier_in")) {
    snprintf(key, sizeof key, "barrier %d", (*barriers)++);
    status = exchange(job, key, 0, NULL);
    if (!status) dprintf(socket, "cmd=barrier_out\n");
  } else {
    status = mpi_host->fail(GRAFT_CODE_FAILED, "MPI asked its launcher for '%s'", command);
  }
  return status;
}

static int sockets[2], init_code, thread_level;

static void *initialize(void *unused) {
  init_code = MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &thread_level);
  shutdown(sockets[1], SHUT_RDWR);
  return NULL;
}

static void set_variable(const char *name, int value) {
  char text[16];
  snprintf(text, sizeof text, "%d", value);
  setenv(name, text, 1);
}

/* A socket that has a timeout does not resume a read after a signal. */
static bool read_line(char *line, int size, FILE *file) {
  while (!fgets(line, size, file)) {
    if (feof(file) || errno != EINTR) return false;
    clearerr(file);
  }
  return true;
}

/* After a failure MPI's thread is left waiting for its answer, since a refusal would make it end
 * the process. */
static graft_status launch(const graft_meeting *job) {
  FILE *requests = NULL;
  if (!socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets))
    requests = fdopen(sockets[0], "r");
  if (!requests) return mpi_host->fail(GRAFT_CODE_FAILED, "cannot make a socket for MPI");
  const struct timeval patience = {job->timeout_ms / 1000, job->timeout_ms % 1000 * 1000};
  setsockopt(sockets[0], SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  set_variable("PMI_FD", sockets[1]);
  set_variable("PMI_RANK", job->rank);
  set_variable("PMI_SIZE", job->size);
  pthread_t thread;
  graft_status status = NULL;
  if (pthread_create(&thread, NULL, initialize, NULL))
    status = mpi_host->fail(GRAFT_CODE_FAILED, "cannot start a thread for MPI");
  char request[2 * VALUE_BYTES];
  for (int barriers = 0; !status && read_line(request, sizeof request, requests);)
    status = answer(job, request, sockets[0], &barriers);
  if (!status && !feof(requests)) status = mpi_host->fail(GRAFT_CODE_FAILED, "MPI_Init timed out");
  unsetenv("PMI_FD");
  unsetenv("PMI_RANK");
  unsetenv("PMI_SIZE");
  if (status) return status;
  pthread_join(thread, NULL);
  fclose(requests);
  return mpi_check(init_code);
}

/* MPI_Finalize is never called: it would wait for ranks that may be dead. */
graft_status mpi_start(const graft_meeting *job) {
  if (world_size == job->size && world_rank == job->rank) return NULL;
  int is_started;
  MPI_Initialized(&is_started);
  if (world_size || is_started)
    return mpi_host->fail(GRAFT_CODE_INVALID, "MPI has been started before, and cannot be again");
  world_size = -1;
  graft_status status = launch(job);
  if (status) return status;
  if (thread_level < MPI_THREAD_MULTIPLE)
    return mpi_host->fail(GRAFT_CODE_FAILED, "this MPI lacks MPI_THREAD_MULTIPLE");
  world_rank = job->rank;
  world_size = job->size;
  return mpi_check(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN));
}

/* ------------------------------------------------------------------------ Communicators */

typedef struct creation {
  MPI_Group members;
  int tag, code;
  MPI_Comm comm;
} creation;

static void *create(void *argument) {
  creation *task = argument;
  task->code = MPI_Comm_create_group(MPI_COMM_WORLD, task->members, task->tag, &task->comm);
  MPI_Group_free(&task->members);
  return NULL;
}

/* On a thread that can be left behind, as the call has no timeout. */
static graft_status create_in_time(const graft_meeting *ranks, const int *members, int tag,
                                   MPI_Comm *out_comm) {
  creation *task = calloc(1, sizeof *task);
  if (!task) return mpi_host->fail(GRAFT_CODE_FAILED, "the host is out of memory");
  MPI_Group world;
  MPI_Comm_group(MPI_COMM_WORLD, &world);
  MPI_Group_incl(world, ranks->size, members, &task->members);
  MPI_Group_free(&world);
  task->tag = tag;
  pthread_t thread;
  const struct timespec deadline = {time(NULL) + ranks->timeout_ms / 1000 + 1, 0};
  if (pthread_create(&thread, NULL, create, task) || pthread_timedjoin_np(thread, NULL, &deadline))
    return mpi_host->fail(GRAFT_CODE_FAILED, "MPI made no communicator in time");
  *out_comm = task->comm;
  const int code = task->code;
  free(task);
  return mpi_check(code);
}

graft_status mpi_meet(const graft_meeting *ranks, MPI_Comm *out_comm) {
  static atomic_int meetings;
  if (world_size < 1)
    return mpi_host->fail(GRAFT_CODE_INVALID, "load the add-on before init_process_group");
  int *numbers = calloc((size_t)ranks->size, sizeof *numbers);
  if (!numbers) return mpi_host->fail(GRAFT_CODE_FAILED, "the host is out of memory");
  /* A tag tells apart the meetings that are under way at once. The first rank's is taken. */
  const int offer = meetings++ % 256 * world_size + world_rank;
  graft_status status = exchange(ranks, "tag", offer, numbers);
  const int tag = numbers[0];
  if (!status) status = exchange(ranks, "rank", world_rank, numbers);
  if (!status) status = create_in_time(ranks, numbers, tag, out_comm);
  free(numbers);
  return status;
}
