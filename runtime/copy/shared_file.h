/* A memfd that several processes map, and that can tell whether any other still has it.
 * Internal. */
#ifndef GRAFT_SHARED_FILE_H
#define GRAFT_SHARED_FILE_H

#include "runtime/base/status.h"

/* All zero means closed. */
typedef struct graft_shared_file {
  struct graft_shared_header *header;
  char *contents;
  uint64_t size_bytes;
  int descriptor;
} graft_shared_file;

graft_status graft_shared_file_create(uint64_t size_bytes, graft_shared_file *out_file);

/* Call before each time that the descriptor is sent to another process. */
void graft_shared_file_invite(graft_shared_file *file);

/* Maps a file that another process has sent. The descriptor stays the caller's. */
graft_status graft_shared_file_join(int descriptor, uint64_t size_bytes,
                                    graft_shared_file *out_file);

/* Whether every other process has closed the file or died, and none is about to join. Once true, it
 * stays true. */
bool graft_shared_file_is_alone(const graft_shared_file *file);

/* Hold the lock for any use of the contents. Unlocking with `has_changed` raises the version. */
void graft_shared_file_lock(graft_shared_file *file);
void graft_shared_file_unlock(graft_shared_file *file, bool has_changed);
uint64_t graft_shared_file_version(const graft_shared_file *file);

void graft_shared_file_close(graft_shared_file *file);

#endif
