/* Brings MPICH up in processes that torchrun started, and not mpiexec. */
#ifndef MPI_START_H
#define MPI_START_H

#include <graft/plugin.h>
#include <mpi.h>

extern const graft_host *mpi_host;

/* NULL for MPI_SUCCESS. */
graft_status mpi_check(int code);

/* MPI_COMM_WORLD becomes the job. MPI can start only once, so later jobs must be the same. */
graft_status mpi_start(const graft_meeting *job);

/* Makes a communicator of these ranks. Only they take part. */
graft_status mpi_meet(const graft_meeting *ranks, MPI_Comm *out_comm);

#endif
