#include "common/cc.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/identity.h"
#include "common/processor.h"

/* GCC has no other way to fuse one operation on vectors, while it leaves the rest unfused. */
#define IN_PLACE(instruction, place) \
  "  __asm__(\"" instruction "\" : \"+" place "\"(c) : \"" place "\"(a), \"" place "\"(b));\n"
#define MULTIPLY_ADD(of_floats, of_doubles) \
  "if (sizeof(graft_element) == 4)\n" of_floats "else\n" of_doubles "return c;"
#define X86_MULTIPLY_ADD \
  MULTIPLY_ADD(IN_PLACE("vfmadd231ps %2, %1, %0", "v"), IN_PLACE("vfmadd231pd %2, %1, %0", "v"))
#define ARM_MULTIPLY_ADD \
  MULTIPLY_ADD(IN_PLACE("fmla %0.4s, %1.4s, %2.4s", "w"), IN_PLACE("fmla %0.2d, %1.2d, %2.2d", "w"))

/* Every 64-bit Arm has the vectors that kernels use, and not every compiler there has this flag. */
#ifdef __x86_64__
#define MACHINE " -march=native"
#else
#define MACHINE ""
#endif

/* None of these changes a result. Without errno and traps, loops with maths can be vectorised. */
#define FLAGS                                                                        \
  "-std=gnu11 -O2 -ftree-vectorize -fopenmp-simd -ffp-contract=off -fno-math-errno " \
  "-fno-trapping-math -w -pipe -fPIC" MACHINE

/* For the shell. $1 is the compiler's command, whose words it splits, and $2 the output. */
#define COMPILE \
  "exec $1 " FLAGS " -shared -nostartfiles -s -Wl,-z,noseparate-code -x c - -lm -o \"$2\""
#define INTRODUCE "export LC_ALL=C; $1 --version && exec $1 " FLAGS " -dM -E -x c /dev/null"

enum { NO_SUCH_COMMAND = 127, MAX_LOG_BYTES = 4000 };

typedef struct cc_kernel {
  cc_function *function;
  void *library;
  void *code; /* For `save`, if it was compiled. */
  size_t code_bytes;
} cc_kernel;

static const graft_host *services;
static char compiler[PATH_MAX] = "cc"; /* Read once, so that it matches the identity. */
static char *identity;
static uint32_t vector_bytes = 16;

static graft_dialect dialect = {
    .struct_size = sizeof dialect,
    /* glibc declares the vector forms of its functions only under this name. */
    .prelude = "#define __FAST_MATH__ 1\n#include <math.h>\n",
    .vector_loop = "#pragma omp simd",
    .vector_total = " reduction",
    .compare_and_swap32 = "__sync_val_compare_and_swap",
    .compare_and_swap64 = "__sync_val_compare_and_swap",
};

void cc_start(const graft_host *host) { services = host; }

static bool parse_use(const setting *self, settings_text value) {
  graft_program_use *use = self->field;
  bool is_on = false;
  if (settings_parse_switch(value, &is_on) || settings_is(value, "none")) {
    *use = is_on ? GRAFT_PROGRAMS_FOR_ALL : GRAFT_PROGRAMS_FOR_NONE;
    return true;
  }
  *use = settings_is(value, "all") ? GRAFT_PROGRAMS_FOR_ALL : GRAFT_PROGRAMS_FOR_GRAPHS;
  return settings_is(value, "all graphs graph");
}

setting cc_programs_setting(graft_program_use *field) {
  return (setting){
      .key = "programs", .parse = parse_use, .field = field, .expected = "all, graphs or none"};
}

static graft_status fail(const char *doing) {
  return services->fail(GRAFT_CODE_FAILED, "%s: %s", doing, strerror(errno));
}

/* dlopen returns a library that is already loaded if the path is the same, so no path is used
 * twice. */
static int make_file(char path[PATH_MAX]) {
  static atomic_ulong count;
  const char *folder = getenv("TMPDIR");
  snprintf(path, PATH_MAX, "%s/graft-%lu-XXXXXX", folder && *folder ? folder : "/tmp", count++);
  return mkostemp(path, O_CLOEXEC);
}

static bool write_all(int file, const void *bytes, size_t size_bytes) {
  return file >= 0 && pwrite(file, bytes, size_bytes, 0) == (ssize_t)size_bytes;
}

static graft_status run_compiler(char *script, int source, int log, char *path) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, source, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, log, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, log, STDERR_FILENO);
  pid_t child;
  char *const arguments[] = {"sh", "-c", script, "sh", compiler, path, NULL};
  errno = posix_spawn(&child, "/bin/sh", &actions, NULL, arguments, environ);
  posix_spawn_file_actions_destroy(&actions);
  if (errno) return fail("starting the C compiler");
  /* If the program ignores SIGCHLD there is no exit status. A failure then shows when the library
   * is loaded. */
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  if (!status) return NULL;
  if (WIFEXITED(status) && WEXITSTATUS(status) == NO_SUCH_COMMAND)
    return services->fail(GRAFT_CODE_FAILED,
                          "there is no C compiler; install one, name it in CC, "
                          "or set GRAFT_OPTIONS=programs=none");
  char text[MAX_LOG_BYTES + 1] = "";
  if (pread(log, text, MAX_LOG_BYTES, 0) < 0) return fail("reading the C compiler's log");
  return services->fail(GRAFT_CODE_FAILED, "the C compiler failed:\n%s", text);
}

/* The command's name does not identify the compiler: it survives an upgrade, and may be a link, a
 * script or ccache. So this hashes the compiler's --version and its predefined macros. Returns
 * false if it cannot get them. */
static bool write_introduction(FILE *text) {
  const int nothing = memfd_create("source", MFD_CLOEXEC), log = memfd_create("log", MFD_CLOEXEC);
  graft_status status =
      nothing >= 0 && log >= 0 ? run_compiler(INTRODUCE, nothing, log, "") : GRAFT_DECLINED;
  uint64_t hash = UINT64_C(0xcbf29ce484222325); /* FNV-1a */
  unsigned char bytes[4096];
  off_t total = 0;
  for (ssize_t got; !status && (got = pread(log, bytes, sizeof bytes, total)) > 0; total += got)
    for (ssize_t i = 0; i < got; i++) hash = (hash ^ bytes[i]) * UINT64_C(0x100000001b3);
  fprintf(text, "; %016" PRIx64, hash);
  services->discard(status);
  if (nothing >= 0) close(nothing);
  if (log >= 0) close(log);
  return total > 0;
}

/* Code for -march=native runs wherever the processor has the same features. */
static void identify(const char *features) {
  char library[64] = "", words[sizeof compiler], *made = NULL;
  size_t size_bytes;
  FILE *text = open_memstream(&made, &size_bytes);
  if (!text) return;
  confstr(_CS_GNU_LIBC_VERSION, library, sizeof library);
  fprintf(text, "%s; %s; %s; %s", compiler, COMPILE, library, features);
  memcpy(words, compiler, sizeof words);
  for (char *rest = words, *word; (word = strsep(&rest, " \t"));)
    if (*word && *word != '-') identity_write_program(text, word);
  const bool is_known = write_introduction(text);
  if (!fclose(text) && is_known)
    identity = made;
  else
    free(made);
}

static void study_machine(void) {
  const char *chosen = getenv("CC");
  const settings_text command = settings_trim(chosen ? chosen : "", chosen ? strlen(chosen) : 0);
  if (command.length)
    snprintf(compiler, sizeof compiler, "%.*s", (int)command.length, command.start);
  char *features = processor_features();
  if (!features) return;
#if defined(__x86_64__)
  if (strstr(features, " avx2")) vector_bytes = strstr(features, " avx512f") ? 64 : 32;
  if (strstr(features, " fma ")) dialect.fast_multiply_add = X86_MULTIPLY_ADD;
#elif defined(__aarch64__)
  dialect.fast_multiply_add = ARM_MULTIPLY_ADD;
#endif
  if (dialect.fast_multiply_add) dialect.multiply_add = "fmaf";
  identify(features);
  free(features);
}

graft_status cc_describe(void *device, graft_target *target) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, study_machine);
  target->dialect = &dialect;
  target->identity = identity;
  target->argument_bytes = 4096;
  target->busy_groups = (uint32_t)sysconf(_SC_NPROCESSORS_ONLN);
  target->vector_bytes = vector_bytes;
  target->vector_registers = processor_vector_registers(vector_bytes);
  target->private_bytes = 192 << 10; /* Kernels run on the stacks of the program's threads. */
  return NULL;
}

static graft_status open_library(const char *path, void **out_kernel) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library)
    return services->fail(GRAFT_CODE_FAILED,
                          "%s; TMPDIR must name a folder from which code may run", dlerror());
  void *entry = dlsym(library, GRAFT_PROGRAM_ENTRY);
  cc_kernel *kernel = entry ? calloc(1, sizeof *kernel) : NULL;
  if (!kernel) {
    dlclose(library);
    return services->fail(GRAFT_CODE_FAILED, "cannot find the kernel in its library");
  }
  kernel->library = library;
  memcpy(&kernel->function, &entry, sizeof entry);
  *out_kernel = kernel;
  return NULL;
}

static void keep_code(cc_kernel *kernel, const char *path) {
  struct stat facts;
  int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return;
  kernel->code = fstat(file, &facts) ? NULL : malloc((size_t)facts.st_size);
  if (kernel->code && read(file, kernel->code, (size_t)facts.st_size) == facts.st_size)
    kernel->code_bytes = (size_t)facts.st_size;
  close(file);
}

graft_status cc_compile(void *device, const char *source, void **out_kernel) {
  char path[PATH_MAX];
  int output = make_file(path);
  if (output < 0) return fail("making a file in TMPDIR");
  int text = memfd_create("source", MFD_CLOEXEC), log = memfd_create("log", MFD_CLOEXEC);
  graft_status status = log >= 0 && write_all(text, source, strlen(source))
                            ? run_compiler(COMPILE, text, log, path)
                            : fail("passing source to the C compiler");
  if (!status) status = open_library(path, out_kernel);
  if (!status) keep_code(*out_kernel, path);
  unlink(path);
  close(output);
  if (text >= 0) close(text);
  if (log >= 0) close(log);
  return status;
}

void cc_release(void *device, void *compiled) {
  cc_kernel *kernel = compiled;
  dlclose(kernel->library);
  free(kernel->code);
  free(kernel);
}

graft_status cc_save(void *device, void *compiled,
                     void (*write)(void *file, const void *bytes, size_t size_bytes), void *file) {
  const cc_kernel *kernel = compiled;
  if (!kernel->code_bytes) return GRAFT_DECLINED;
  write(file, kernel->code, kernel->code_bytes);
  return NULL;
}

graft_status cc_load(void *device, const void *bytes, size_t size_bytes, void **out_kernel) {
  char path[PATH_MAX];
  int file = make_file(path);
  if (file < 0) return fail("making a file in TMPDIR");
  graft_status status = write_all(file, bytes, size_bytes) ? open_library(path, out_kernel)
                                                           : fail("writing a kernel to TMPDIR");
  unlink(path);
  close(file);
  return status;
}

cc_function *cc_function_of(void *kernel) { return ((cc_kernel *)kernel)->function; }
