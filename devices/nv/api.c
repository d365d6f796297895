#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

#include "common/settings.h"
#include "nv/nv.h"

enum { OLDEST_CUDA = 12 };

struct nv_driver cu;
struct nv_nvrtc nvrtc;
struct nv_cublaslt cublasLt;
bool nv_has_cublaslt;
const char *nv_nvrtc_path;

/* What the options say of a library. With no path, it is looked for under its usual name. */
typedef struct choice {
  char path[PATH_MAX];
  bool is_wanted;
} choice;

static bool parse_path(const setting *self, settings_text value) {
  choice *chosen = self->field;
  snprintf(chosen->path, sizeof chosen->path, "%.*s", (int)value.length, value.start);
  return value.length < sizeof chosen->path;
}

static bool parse_path_or_switch(const setting *self, settings_text value) {
  choice *chosen = self->field;
  if (settings_parse_switch(value, &chosen->is_wanted)) return true;
  chosen->is_wanted = true;
  return parse_path(self, value);
}

/* Opens the newest version that the driver can serve. The plugin's run path has the folders of
 * NVIDIA's wheels, and a copy that PyTorch has loaded is found by its name. */
static void *open_library(const choice *chosen, const char *stem, int driver_major) {
  if (*chosen->path) return dlopen(chosen->path, RTLD_NOW);
  void *library = NULL;
  for (int major = driver_major; !library && major >= OLDEST_CUDA; major--) {
    char name[64];
    snprintf(name, sizeof name, "%s.so.%d", stem, major);
    library = dlopen(name, RTLD_NOW);
  }
  return library;
}

static bool find(void *library, const char *name, void *out_function) {
  void *address = dlsym(library, name);
  memcpy(out_function, &address, sizeof address);
  return address;
}

#define FIND_DRIVER(result, name, parameters) &&find(library, "cu" #name, &cu.name)
#define FIND_NVRTC(result, name, parameters) &&find(library, "nvrtc" #name, &nvrtc.name)
#define FIND_CUBLASLT(result, name, parameters) &&find(library, "cublasLt" #name, &cublasLt.name)

static graft_status load_driver(const choice *chosen, int *out_major) {
  void *library = dlopen(*chosen->path ? chosen->path : "libcuda.so.1", RTLD_NOW);
  if (!(library NV_DRIVER_FUNCTIONS(FIND_DRIVER)))
    return NV_FAIL(FAILED, "no NVIDIA driver: %s", dlerror());
  int version = 0;
  cu.DriverGetVersion(&version);
  *out_major = version / 1000;
  if (*out_major >= OLDEST_CUDA) return NULL;
  return NV_FAIL(FAILED, "the driver is for CUDA %d; install one for CUDA %d or later", *out_major,
                 OLDEST_CUDA);
}

static graft_status load_nvrtc(const choice *chosen, int driver_major) {
  void *library = open_library(chosen, "libnvrtc", driver_major);
  struct link_map *file = NULL;
  if (!(library NV_NVRTC_FUNCTIONS(FIND_NVRTC)) || dlinfo(library, RTLD_DI_LINKMAP, &file))
    return NV_FAIL(FAILED, "no NVRTC for CUDA %d (PyTorch's CUDA wheels bring it): %s",
                   driver_major, dlerror());
  nv_nvrtc_path = file->l_name;
  return NULL;
}

static graft_status load_cublaslt(const choice *chosen, int driver_major) {
  void *library = chosen->is_wanted ? open_library(chosen, "libcublasLt", driver_major) : NULL;
  nv_has_cublaslt = library NV_CUBLASLT_FUNCTIONS(FIND_CUBLASLT);
  if (nv_has_cublaslt || !*chosen->path) return NULL;
  return NV_FAIL(INVALID, "the option cublaslt names no cuBLASLt: %s", dlerror());
}

graft_status nv_api_load(const graft_option *options, size_t option_count) {
  choice driver = {0}, compiler = {0}, blas = {.is_wanted = true};
  const setting settings[] = {
      {.key = "driver", .parse = parse_path, .field = &driver, .expected = "a library's path"},
      {.key = "nvrtc", .parse = parse_path, .field = &compiler, .expected = "a library's path"},
      {.key = "cublaslt",
       .parse = parse_path_or_switch,
       .field = &blas,
       .expected = "a library's path, on or off"},
  };
  int driver_major = 0;
  graft_status status = settings_load(nv_host, "nv", settings, sizeof settings / sizeof *settings,
                                      options, option_count);
  if (!status) status = load_driver(&driver, &driver_major);
  if (!status) status = load_nvrtc(&compiler, driver_major);
  if (!status) status = load_cublaslt(&blas, driver_major);
  return status;
}
