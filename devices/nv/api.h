/* NVIDIA's libraries, found at run time so that the plugin loads where there are none. */
#ifndef GRAFT_DEVICES_NV_API_H
#define GRAFT_DEVICES_NV_API_H

#include <graft/plugin.h>

#include "nv/functions.h"
#include "nv/types.h"

#define NV_DECLARE(result, name, parameters) __typeof__(result parameters) *name;
extern struct nv_driver { NV_DRIVER_FUNCTIONS(NV_DECLARE) } cu;
extern struct nv_nvrtc { NV_NVRTC_FUNCTIONS(NV_DECLARE) } nvrtc;
extern struct nv_cublaslt { NV_CUBLASLT_FUNCTIONS(NV_DECLARE) } cublasLt;

extern bool nv_has_cublaslt;
extern const char *nv_nvrtc_path; /* The file that NVRTC was loaded from. */

/* Reads the options, and fills the three tables. Only cuBLASLt may be missing. */
graft_status nv_api_load(const graft_option *options, size_t option_count);

#endif
