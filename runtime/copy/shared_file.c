/* Each process that holds the file has a read lock on its own open file description. The kernel
 * drops that lock even if the process is killed, so the locks tell who is left. */
#include "runtime/copy/shared_file.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct graft_shared_header {
  _Alignas(64) pthread_mutex_t mutex;
  atomic_uint_fast64_t version;
  atomic_uint_fast64_t invited, joined; /* A holder that has no lock never counts as joined. */
} graft_shared_header;

static graft_status last_error(const char *action) {
  return graft_status_make(
      GRAFT_CODE_FAILED, "cannot %s shared memory: %s%s", action, strerror(errno),
      errno == EMFILE ? "; each shared storage takes one, so raise `ulimit -n`, "
                        "or clone what this process receives"
                      : "");
}

static bool take_read_lock(int descriptor) {
  return !fcntl(descriptor, F_OFD_SETLK, &(struct flock){.l_type = F_RDLCK});
}

/* Consumes the descriptor. */
static graft_status map(int descriptor, uint64_t size_bytes, graft_shared_file *out_file) {
  graft_shared_header *header =
      mmap(NULL, sizeof *header + size_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (header == MAP_FAILED) {
    graft_status status = last_error("map");
    close(descriptor);
    return status;
  }
  *out_file = (graft_shared_file){.header = header,
                                  .contents = (char *)(header + 1),
                                  .size_bytes = size_bytes,
                                  .descriptor = descriptor};
  return NULL;
}

graft_status graft_shared_file_create(uint64_t size_bytes, graft_shared_file *out_file) {
  const int descriptor = memfd_create("graft", MFD_CLOEXEC);
  if (descriptor < 0) return last_error("create");
  if (ftruncate(descriptor, (off_t)(sizeof(graft_shared_header) + size_bytes))) {
    graft_status status = last_error("allocate");
    close(descriptor);
    return status;
  }
  GRAFT_TRY(map(descriptor, size_bytes, out_file));
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(&out_file->header->mutex, &attributes);
  pthread_mutexattr_destroy(&attributes);
  if (!take_read_lock(descriptor)) out_file->header->invited++;
  return NULL;
}

void graft_shared_file_invite(graft_shared_file *file) { file->header->invited++; }

graft_status graft_shared_file_join(int descriptor, uint64_t size_bytes,
                                    graft_shared_file *out_file) {
  struct stat about;
  if (fstat(descriptor, &about)) return last_error("open");
  if ((uint64_t)about.st_size != sizeof(graft_shared_header) + size_bytes)
    return graft_status_make(GRAFT_CODE_INVALID, "the shared memory is not of the storage's size");
  char path[32];
  snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
  int own = open(path, O_RDWR | O_CLOEXEC);
  const bool has_lock = own >= 0 && take_read_lock(own);
  if (own < 0) own = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  if (own < 0) return last_error("open");
  GRAFT_TRY(map(own, size_bytes, out_file));
  if (has_lock) out_file->header->joined++;
  return NULL;
}

/* `invited` is read twice, since another holder may invite a third and exit during the fcntl. */
bool graft_shared_file_is_alone(const graft_shared_file *file) {
  const uint64_t joined = file->header->joined;
  struct flock lock = {.l_type = F_WRLCK};
  return file->header->invited == joined && !fcntl(file->descriptor, F_OFD_GETLK, &lock) &&
         lock.l_type == F_UNLCK && file->header->invited == joined;
}

void graft_shared_file_lock(graft_shared_file *file) {
  if (pthread_mutex_lock(&file->header->mutex) != EOWNERDEAD) return;
  pthread_mutex_consistent(&file->header->mutex);
  file->header->version++; /* Its holder may have died in the middle of a change. */
}

void graft_shared_file_unlock(graft_shared_file *file, bool has_changed) {
  if (has_changed) file->header->version++;
  pthread_mutex_unlock(&file->header->mutex);
}

uint64_t graft_shared_file_version(const graft_shared_file *file) { return file->header->version; }

void graft_shared_file_close(graft_shared_file *file) {
  if (!file->header) return;
  munmap(file->header, sizeof *file->header + file->size_bytes);
  close(file->descriptor);
  *file = (graft_shared_file){0};
}
