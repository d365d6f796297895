#include "ocl/api.h"

#include <dlfcn.h>

#include "common/libraries.h"

struct ocl_api cl;

bool ocl_api_load(void) {
  /* A preloaded OpenCL, such as Oclgrind's, goes first, as it does for CLBlast's own calls. */
  void *library = RTLD_DEFAULT;
  if (!dlsym(library, "clGetPlatformIDs")) {
    library = dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) return false;
  }
#define FIND(name) &&library_find(library, "cl" #name, &cl.name)
  return true OCL_FUNCTIONS(FIND);
}

const char *ocl_api_type(cl_device_id id) {
  cl_device_type type = 0;
  OCL_INFO(id, TYPE, type);
  return type & CL_DEVICE_TYPE_GPU ? "gpu" : type & CL_DEVICE_TYPE_CPU ? "cpu" : "other";
}
