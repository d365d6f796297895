#include "compiler.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <spawn.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "checked.h"
#include "ptx.h"

/* Most kernels run once on a few elements, so optimising would cost more than it gains. */
static char command[] =
    "exec cc -std=gnu11 -O0 -fwrapv -ffp-contract=off -frounding-math -fno-strict-aliasing "
    "-Werror=implicit-function-declaration -fno-asynchronous-unwind-tables -pipe -fPIC "
    "-shared -nostdlib -s -x c - -o \"$0\"";

/* The three headers that start each source, as one string. */
extern const char standin_prelude[];
__asm__(
    ".pushsection .rodata\n"
    ".hidden standin_prelude\n"
    ".global standin_prelude\n"
    "standin_prelude:\n"
    ".incbin \"thread.h\"\n"
    ".incbin \"narrow.h\"\n"
    ".incbin \"prelude.h\"\n"
    ".byte 0\n"
    ".popsection");

static char folder[PATH_MAX];

/* Linking each kernel with the maths library would be slow, so they find it in the process. */
static void prepare(void) {
  Dl_info self;
  dlopen("libm.so.6", RTLD_NOW | RTLD_GLOBAL);
  char *path = checked(dladdr(folder, &self) ? realpath(self.dli_fname, NULL) : NULL);
  snprintf(folder, sizeof folder, "%s.kernels", path);
  free(path);
  mkdir(folder, 0777);
}

/* FNV-1a */
static u64 hash_on(u64 hash, const char *text) {
  for (; *text; text++) hash = (hash ^ (u8)*text) * 0x100000001b3;
  return hash;
}

static bool run_compiler(const char *source, char *output) {
  const int input = memfd_create("source", MFD_CLOEXEC);
  if (input < 0) return false;
  bool is_done = dprintf(input, "%s%s", standin_prelude, source) > 0 && !lseek(input, 0, SEEK_SET);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  char *const arguments[] = {"sh", "-c", command, output, NULL};
  pid_t child;
  is_done = is_done && !posix_spawn(&child, "/bin/sh", &actions, NULL, arguments, environ);
  posix_spawn_file_actions_destroy(&actions);
  close(input);
  int status = 0;
  while (is_done && waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return is_done && !status;
}

/* Other processes share the folder, so a library gets its name only when it is whole. */
static bool compile(const char *source, const char *path) {
  char partial[PATH_MAX + 64];
  snprintf(partial, sizeof partial, "%s.%d", path, gettid());
  if (run_compiler(source, partial) && !rename(partial, path)) return true;
  fprintf(stderr, "stand-in: cannot compile a kernel to %s\n", path);
  unlink(partial);
  return false;
}

void *compiler_load(const char *source, thread_step **out_step) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, prepare);
  const u64 hash = hash_on(hash_on(hash_on(0xcbf29ce484222325, command), standin_prelude), source);
  char path[PATH_MAX + 32];
  snprintf(path, sizeof path, "%s/%016llx.so", folder, hash);
  if (access(path, R_OK) && !compile(source, path)) return NULL;
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) {
    fprintf(stderr, "stand-in: %s\n", dlerror());
    return NULL;
  }
  void *step = dlsym(library, PTX_STEP_NAME);
  memcpy(out_step, &step, sizeof step);
  return library;
}
