#include "compiler/exec/disk_cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/heap.h"

/* A file holds the identity and the source, each with its NUL, then the code, then the code's hash.
 * Its name is the hash of the identity and the source. Its mtime is the time of its last use. */

enum {
  BLOCK_BYTES = 4096, /* A file takes whole blocks of the disk. */
  HASH_DIGITS = 16,
  /* A temporary file's name has the same length. */
  NAME_LENGTH = HASH_DIGITS + sizeof ".kernel" - 1,

  /* Trimming reads the whole folder, so it frees an extra 1/16 of the limit, to run less often. */
  SPARE_PART = 16,
};

uint64_t graft_hash_bytes(uint64_t hash, const void *bytes, size_t size_bytes) {
  const uint64_t basis = UINT64_C(0xcbf29ce484222325), prime = UINT64_C(0x100000001b3);
  hash ^= basis;
  for (size_t i = 0; i < size_bytes; i++) hash = (hash ^ ((const unsigned char *)bytes)[i]) * prime;
  return hash ^ basis;
}

static bool name_file(const graft_disk_key *key, const char *suffix, char out_path[PATH_MAX]) {
  uint64_t hash = graft_hash_bytes(0, key->identity, strlen(key->identity) + 1);
  hash = graft_hash_bytes(hash, key->source, strlen(key->source));
  return snprintf(out_path, PATH_MAX, "%s/%016" PRIx64 "%s", key->cache->folder, hash, suffix) <
         PATH_MAX;
}

static char *read_whole(const char *path, size_t *out_size_bytes) {
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return NULL;
  struct stat facts;
  bool is_file = !fstat(file, &facts) && S_ISREG(facts.st_mode) && facts.st_size;
  char *contents = is_file ? graft_heap_resize(NULL, (size_t)facts.st_size) : NULL;
  ssize_t got = contents ? read(file, contents, (size_t)facts.st_size) : 0;
  futimens(file, NULL);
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

typedef struct entry {
  struct timespec last_use;
  uint64_t size_bytes;
  char name[NAME_LENGTH + 1];
} entry;

static int compare_newest_first(const void *left, const void *right) {
  const struct timespec a = ((const entry *)left)->last_use, b = ((const entry *)right)->last_use;
  if (a.tv_sec != b.tv_sec) return a.tv_sec > b.tv_sec ? -1 : 1;
  return (a.tv_nsec < b.tv_nsec) - (a.tv_nsec > b.tv_nsec);
}

/* Temporary files count too, since a killed process may have left one behind. */
static bool is_ours(const char *name) {
  return strlen(name) == NAME_LENGTH && strspn(name, "0123456789abcdef") == HASH_DIGITS &&
         name[HASH_DIGITS] == '.';
}

/* Lists the cache's files, or as many as there is memory for. The caller frees the result. */
static entry *list_entries(DIR *folder, size_t *out_count) {
  entry *entries = NULL;
  size_t capacity = 0;
  *out_count = 0;
  for (const struct dirent *file; (file = readdir(folder));) {
    struct stat facts;
    if (!is_ours(file->d_name) || fstatat(dirfd(folder), file->d_name, &facts, AT_SYMLINK_NOFOLLOW))
      continue;
    if (*out_count == capacity) {
      capacity = 2 * capacity + 256;
      entry *grown = graft_heap_resize(entries, capacity * sizeof *entries);
      if (!grown) break;
      entries = grown;
    }
    entry *added = &entries[(*out_count)++];
    added->last_use = facts.st_mtim;
    added->size_bytes = graft_round_up((uint64_t)facts.st_size, BLOCK_BYTES);
    memcpy(added->name, file->d_name, sizeof added->name);
  }
  return entries;
}

/* Keeps the most recently used files that fit. Processes that trim at once choose the same ones. */
static void trim(const char *path, uint64_t max_bytes) {
  DIR *folder = opendir(path);
  if (!folder) return;
  size_t count;
  entry *entries = list_entries(folder, &count);
  if (count) qsort(entries, count, sizeof *entries, compare_newest_first);
  uint64_t total_bytes = 0;
  for (size_t i = 0; i < count; i++) {
    /* A file that exceeds the limit by itself is removed without evicting all the older ones. */
    const bool is_too_large = entries[i].size_bytes > max_bytes;
    if (!is_too_large) total_bytes += entries[i].size_bytes;
    if (is_too_large || total_bytes > max_bytes) unlinkat(dirfd(folder), entries[i].name, 0);
  }
  free(entries);
  closedir(folder);
}

static void count_write(graft_disk_cache *cache, uint64_t size_bytes) {
  const int64_t taken_bytes = (int64_t)graft_round_up(size_bytes, BLOCK_BYTES);
  if (atomic_fetch_sub(&cache->spare_bytes, taken_bytes) >= taken_bytes) return;
  const uint64_t spare_bytes = cache->max_bytes / SPARE_PART;
  cache->spare_bytes = (int64_t)spare_bytes;
  trim(cache->folder, cache->max_bytes - spare_bytes);
}

void graft_disk_cache_write(const graft_disk_key *key, const void *code, size_t size_bytes) {
  char path[PATH_MAX], draft[PATH_MAX];
  if (!name_file(key, ".kernel", path) || !name_file(key, ".XXXXXX", draft)) return;
  mkdir(key->cache->folder, S_IRWXU);
  int descriptor = mkostemp(draft, O_CLOEXEC);
  if (descriptor < 0) return;
  FILE *file = fdopen(descriptor, "wb");
  uint64_t hash = graft_hash_bytes(0, code, size_bytes);
  bool is_whole = file && fwrite(key->identity, strlen(key->identity) + 1, 1, file) &&
                  fwrite(key->source, strlen(key->source) + 1, 1, file) &&
                  fwrite(code, size_bytes, 1, file) && fwrite(&hash, sizeof hash, 1, file);
  is_whole &= !(file ? fclose(file) : close(descriptor));
  if (!is_whole || rename(draft, path)) unlink(draft);
  /* Even after a failure, which a full disk may have caused. */
  count_write(key->cache,
              strlen(key->identity) + strlen(key->source) + 2 + size_bytes + sizeof hash);
}
