#include "disk_cache.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../heap.h"

/* A file is the identity and the source, each with its NUL, then the code, and then the hash of the
 * code. Its name is the hash of the first two. */

uint64_t graft_hash_bytes(uint64_t hash, const void *bytes, size_t size_bytes) {
  const uint64_t basis = UINT64_C(0xcbf29ce484222325), prime = UINT64_C(0x100000001b3);
  hash ^= basis;
  for (size_t i = 0; i < size_bytes; i++) hash = (hash ^ ((const unsigned char *)bytes)[i]) * prime;
  return hash ^ basis;
}

static bool name_file(const graft_disk_key *key, const char *suffix, char out_path[PATH_MAX]) {
  uint64_t hash = graft_hash_bytes(0, key->identity, strlen(key->identity) + 1);
  hash = graft_hash_bytes(hash, key->source, strlen(key->source));
  return snprintf(out_path, PATH_MAX, "%s/%016" PRIx64 "%s", key->folder, hash, suffix) < PATH_MAX;
}

static char *read_whole(const char *path, size_t *out_size_bytes) {
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return NULL;
  struct stat facts;
  bool is_file = !fstat(file, &facts) && S_ISREG(facts.st_mode) && facts.st_size;
  char *contents = is_file ? graft_heap_resize(NULL, (size_t)facts.st_size) : NULL;
  ssize_t got = contents ? read(file, contents, (size_t)facts.st_size) : 0;
  close(file);
  *out_size_bytes = got > 0 ? (size_t)got : 0;
  return contents;
}

void *graft_disk_cache_read(const graft_disk_key *key, size_t *out_size_bytes) {
  char path[PATH_MAX];
  size_t size_bytes = 0, identity_bytes = strlen(key->identity) + 1;
  size_t key_bytes = identity_bytes + strlen(key->source) + 1;
  char *contents = name_file(key, ".kernel", path) ? read_whole(path, &size_bytes) : NULL;
  if (contents && size_bytes > key_bytes + sizeof(uint64_t) &&
      !memcmp(contents, key->identity, identity_bytes) &&
      !memcmp(contents + identity_bytes, key->source, key_bytes - identity_bytes)) {
    *out_size_bytes = size_bytes - key_bytes - sizeof(uint64_t);
    uint64_t hash = graft_hash_bytes(0, contents + key_bytes, *out_size_bytes);
    if (!memcmp(&hash, contents + size_bytes - sizeof hash, sizeof hash))
      return memmove(contents, contents + key_bytes, *out_size_bytes);
  }
  free(contents);
  return NULL;
}

void graft_disk_cache_write(const graft_disk_key *key, const void *code, size_t size_bytes) {
  char path[PATH_MAX], draft[PATH_MAX];
  if (!name_file(key, ".kernel", path) || !name_file(key, ".XXXXXX", draft)) return;
  mkdir(key->folder, S_IRWXU);
  int descriptor = mkostemp(draft, O_CLOEXEC);
  if (descriptor < 0) return;
  FILE *file = fdopen(descriptor, "wb");
  uint64_t hash = graft_hash_bytes(0, code, size_bytes);
  bool is_whole = file && fwrite(key->identity, strlen(key->identity) + 1, 1, file) &&
                  fwrite(key->source, strlen(key->source) + 1, 1, file) &&
                  fwrite(code, size_bytes, 1, file) && fwrite(&hash, sizeof hash, 1, file);
  is_whole &= !(file ? fclose(file) : close(descriptor));
  if (!is_whole || rename(draft, path)) unlink(draft);
}
