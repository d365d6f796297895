#include <dlfcn.h>

#include "common/libraries.h"
#include "nv/nv.h"

enum { OLDEST_CUDA = 12 };

struct nv_driver cu;
struct nv_nvrtc nvrtc;
struct nv_cublaslt cublasLt;
bool nv_has_cublaslt;
const char *nv_nvrtc_path;

#define FIND_DRIVER(result, name, parameters) &&library_find(library, "cu" #name, &cu.name)
#define FIND_NVRTC(result, name, parameters) &&library_find(library, "nvrtc" #name, &nvrtc.name)
#define FIND_CUBLASLT(result, name, parameters) \
  &&library_find(library, "cublasLt" #name, &cublasLt.name)

static graft_status load_driver(const library_choice *chosen, int *out_major) {
  void *library = library_open(chosen, "libcuda", 1, 1);
  if (!(library NV_DRIVER_FUNCTIONS(FIND_DRIVER)))
    return NV_FAIL(FAILED, "no NVIDIA driver: %s", dlerror());
  int version = 0;
  cu.DriverGetVersion(&version);
  *out_major = version / 1000;
  if (*out_major >= OLDEST_CUDA) return NULL;
  return NV_FAIL(FAILED, "the driver is for CUDA %d; install one for CUDA %d or later", *out_major,
                 OLDEST_CUDA);
}

static graft_status load_nvrtc(const library_choice *chosen, int driver_major) {
  void *library = library_open(chosen, "libnvrtc", driver_major, OLDEST_CUDA);
  if (!(library NV_NVRTC_FUNCTIONS(FIND_NVRTC)))
    return NV_FAIL(FAILED, "no NVRTC for CUDA %d (PyTorch's CUDA wheels bring it): %s",
                   driver_major, dlerror());
  nv_nvrtc_path = library_path(library);
  return NULL;
}

static graft_status load_cublaslt(const library_choice *chosen, int driver_major) {
  void *library = library_open(chosen, "libcublasLt", driver_major, OLDEST_CUDA);
  nv_has_cublaslt = library NV_CUBLASLT_FUNCTIONS(FIND_CUBLASLT);
  if (nv_has_cublaslt || !*chosen->path) return NULL;
  return NV_FAIL(INVALID, "the option cublaslt names no cuBLASLt: %s", dlerror());
}

graft_status nv_api_load(const graft_option *options, size_t option_count) {
  library_choice driver = {0}, compiler = {0}, blas = {0};
  const setting settings[] = {library_setting("driver", &driver),
                              library_setting("nvrtc", &compiler),
                              library_optional_setting("cublaslt", &blas)};
  int driver_major = 0;
  graft_status status = settings_load(nv_host, "nv", settings, sizeof settings / sizeof *settings,
                                      options, option_count);
  if (!status) status = load_driver(&driver, &driver_major);
  if (!status) status = load_nvrtc(&compiler, driver_major);
  if (!status) status = load_cublaslt(&blas, driver_major);
  return status;
}
