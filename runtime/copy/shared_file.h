/* A file in memory that processes map, which knows whether others still have it. Internal. */
#ifndef GRAFT_SHARED_FILE_H
#define GRAFT_SHARED_FILE_H

#include "runtime/base/status.h"

/* Zeroed, it is closed. */
typedef struct graft_shared_file {
  struct graft_shared_header *header;
  char *contents;
  uint64_t size_bytes;
  int descriptor;
} graft_shared_file;

graft_status graft_shared_file_create(uint64_t size_bytes, graft_shared_file *out_file);

/* Comes before each handing out of the descriptor. The file then counts as shared. */
void graft_shared_file_invite(graft_shared_file *file);

/* Takes up an invitation. The descriptor stays the caller's. */
graft_status graft_shared_file_join(int descriptor, uint64_t size_bytes,
                                    graft_shared_file *out_file);

/* Whether all others have closed it or died, with no invitation open. That is then for good. */
bool graft_shared_file_is_alone(const graft_shared_file *file);

/* Around any use of the contents. Each change ends by raising the version. */
void graft_shared_file_lock(graft_shared_file *file);
void graft_shared_file_unlock(graft_shared_file *file, bool has_changed);
uint64_t graft_shared_file_version(const graft_shared_file *file);

void graft_shared_file_close(graft_shared_file *file);

#endif
