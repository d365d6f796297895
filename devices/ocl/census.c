#include "ocl/census.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ocl/options.h"

enum { MOST = 64, PATIENCE_SECONDS = 30 };

/* Smaller than PIPE_BUF, so that it crosses a pipe in one piece. */
typedef struct census {
  int32_t count;
  cl_device_id ids[MOST];
  char others[1024]; /* The devices that were left out. */
} census;

static bool has_drivers;

static bool is_usable(cl_device_id id) {
  cl_bool is_available = CL_FALSE, has_compiler = CL_FALSE;
  char version[256] = "";
  OCL_INFO(id, AVAILABLE, is_available);
  OCL_INFO(id, COMPILER_AVAILABLE, has_compiler);
  OCL_INFO(id, VERSION, version);
  return is_available && has_compiler && strverscmp(version, "OpenCL 1.2") >= 0;
}

static void consider(census *found, cl_device_id id, bool wants_gpu) {
  cl_device_type type = 0;
  char name[256] = "";
  OCL_INFO(id, TYPE, type);
  OCL_INFO(id, NAME, name);
  if (wants_gpu != !!(type & CL_DEVICE_TYPE_GPU) || found->count == MOST) return;
  if (is_usable(id) && type & ocl_settings.type && strcasestr(name, ocl_settings.name)) {
    found->ids[found->count++] = id;
    return;
  }
  const size_t used = strlen(found->others);
  snprintf(found->others + used, sizeof found->others - used, "%s'%s' %s", used ? "; " : "", name,
           is_usable(id) ? "does not match the options name and type"
                         : "is unavailable, has no compiler or is older than OpenCL 1.2");
}

static census take(void) {
  census found = {0};
  cl_platform_id platforms[MOST];
  cl_uint platform_count = 0;
  if (cl.GetPlatformIDs(MOST, platforms, &platform_count)) return found;
  for (int pass = 0; pass < 2; pass++) {
    for (cl_uint p = 0; p < platform_count && p < MOST; p++) {
      cl_device_id ids[MOST];
      cl_uint count = 0;
      if (cl.GetDeviceIDs(platforms[p], CL_DEVICE_TYPE_ALL, MOST, ids, &count)) continue;
      for (cl_uint i = 0; i < count && i < MOST; i++) consider(&found, ids[i], pass == 0);
    }
  }
  return found;
}

static graft_status take_in_child(census *out_found) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC)) {
    return ocl_host->fail(GRAFT_CODE_FAILED, "ocl: cannot make a pipe: %s", strerror(errno));
  }
  const pid_t child = fork();
  if (child == 0) {
    const census found = take();
    _exit(write(ends[1], &found, sizeof found) < 0);
  }
  const char *problem = child < 0 ? strerror(errno) : NULL;
  close(ends[1]);
  if (child > 0) {
    struct pollfd answer = {.fd = ends[0], .events = POLLIN};
    if (TEMP_FAILURE_RETRY(poll(&answer, 1, PATIENCE_SECONDS * 1000)) <= 0) {
      problem = "a driver hung";
      kill(child, SIGKILL);
    } else if (read(ends[0], out_found, sizeof *out_found) != sizeof *out_found) {
      problem = "a driver crashed";
    }
    TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
  }
  close(ends[0]);
  return problem ? ocl_host->fail(GRAFT_CODE_FAILED, "ocl: cannot count devices: %s", problem)
                 : NULL;
}

graft_status ocl_census_count(int32_t *out_count) {
  /* A driver that is running already might not work in a child. */
  census found = has_drivers ? take() : (census){0};
  graft_status status = has_drivers ? NULL : take_in_child(&found);
  *out_count = found.count;
  if (status || found.count) return status;
  return ocl_host->fail(GRAFT_CODE_FAILED, "ocl: no OpenCL device: %s",
                        *found.others ? found.others
                                      : "install the driver of your GPU, or PoCL for the CPU "
                                        "(on Debian, pocl-opencl-icd)");
}

graft_status ocl_census_find(int32_t index, cl_device_id *out_id) {
  has_drivers = true;
  const census found = take();
  if (index >= found.count) {
    return ocl_host->fail(GRAFT_CODE_FAILED, "ocl:%d: the driver no longer lists it", index);
  }
  *out_id = found.ids[index];
  return NULL;
}
