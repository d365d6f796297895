/* Finds the devices. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ocl/ocl.h"

enum { MOST = 127, PATIENCE_SECONDS = 30 };

/* A device's indices in the ICD loader's lists. Unlike its id, they are valid in another
 * process. */
typedef struct position {
  cl_uint platform, device;
} position;

typedef struct device_list {
  bool is_complete;
  int32_t count;
  position positions[MOST];
  /* The devices that were left out, each after "; " and with the reason. */
  char unfit[1024], unwanted[1024];
} device_list;

static device_list latest;
static bool has_drivers;

static cl_uint list_platforms(cl_platform_id out_ids[MOST]) {
  cl_uint count = 0;
  if (cl.GetPlatformIDs(MOST, out_ids, &count)) return 0;
  return count < MOST ? count : MOST;
}

static cl_uint list_devices(cl_platform_id platform, cl_device_id out_ids[MOST]) {
  cl_uint count = 0;
  if (cl.GetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, MOST, out_ids, &count)) return 0;
  return count < MOST ? count : MOST;
}

static void consider(device_list *found, cl_device_id id, position place, bool wants_gpu) {
  char name[256] = "";
  OCL_INFO(id, NAME, name);
  const char *type = ocl_api_type(id);
  if (wants_gpu != !strcmp(type, "gpu") || found->count == MOST) return;
  const bool is_wanted = strstr(type, ocl_settings.type) && strcasestr(name, ocl_settings.name);
  const char *reason = is_wanted ? ocl_check_before_listing(id) : "does not match the options";
  if (!reason) {
    found->positions[found->count++] = place;
    return;
  }
  char *list = is_wanted ? found->unfit : found->unwanted;
  const size_t used = strlen(list);
  snprintf(list + used, sizeof found->unfit - used, "; the %s '%s' %s", type, name, reason);
}

static device_list take(void) {
  device_list found = {.is_complete = true};
  cl_platform_id platforms[MOST];
  cl_device_id ids[MOST];
  const cl_uint platform_count = list_platforms(platforms);
  for (int pass = 0; pass < 2; pass++) {
    for (cl_uint p = 0; p < platform_count; p++) {
      const cl_uint count = list_devices(platforms[p], ids);
      for (cl_uint i = 0; i < count; i++) consider(&found, ids[i], (position){p, i}, pass == 0);
    }
  }
  return found;
}

/* Drivers start threads when asked for devices, after which the process is unsafe to fork. */
static device_list take_in_child(void) {
  device_list *page =
      mmap(NULL, sizeof *page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANON, -1, 0);
  if (page == MAP_FAILED) return (device_list){0};
  const pid_t child = fork();
  if (child == 0) {
    signal(SIGALRM, SIG_DFL);
    alarm(PATIENCE_SECONDS);
    *page = take();
    _exit(0);
  }
  if (child > 0) TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
  const device_list found = *page;
  munmap(page, sizeof *page);
  return found;
}

graft_status ocl_count_devices(int32_t *out_count) {
  latest = has_drivers ? take() : take_in_child();
  *out_count = latest.count;
  if (!latest.is_complete) return OCL_FAIL(FAILED, "a driver crashed or hung, or fork failed");
  if (latest.count) {
    if (*latest.unfit) fprintf(stderr, "graft: ocl does not offer all devices%s\n", latest.unfit);
    return NULL;
  }
  if (*latest.unfit || *latest.unwanted) {
    return OCL_FAIL(FAILED, "no OpenCL device%s%s", latest.unfit, latest.unwanted);
  }
  return OCL_FAIL(FAILED,
                  "no OpenCL device; install your GPU's driver, or PoCL (on Debian, "
                  "pocl-opencl-icd)");
}

graft_status ocl_find_device(int32_t index, cl_device_id *out_id) {
  has_drivers = true;
  const position place = latest.positions[index];
  cl_platform_id platforms[MOST];
  cl_device_id ids[MOST];
  if (place.platform >= list_platforms(platforms) ||
      place.device >= list_devices(platforms[place.platform], ids)) {
    return OCL_FAIL(FAILED, "device %d is no longer listed", index);
  }
  *out_id = ids[place.device];
  const char *flaw = ocl_check_before_opening(*out_id);
  return flaw ? OCL_FAIL(FAILED, "device %d %s", index, flaw) : NULL;
}
