/* The part of OpenCL 1.2 that the plugin uses, under OpenCL's names, so that it builds with no SDK.
 * A test holds every declaration to Khronos's header. */
#ifndef GRAFT_DEVICES_OCL_OPENCL_H
#define GRAFT_DEVICES_OCL_OPENCL_H

#include <stddef.h>
#include <stdint.h>

typedef struct ocl_platform_handle *cl_platform_id;
typedef struct ocl_device_handle *cl_device_id;
typedef struct ocl_context_handle *cl_context;
typedef struct ocl_queue_handle *cl_command_queue;
typedef struct ocl_memory_handle *cl_mem;
typedef struct ocl_program_handle *cl_program;
typedef struct ocl_kernel_handle *cl_kernel;
typedef struct ocl_event_handle *cl_event;

typedef int32_t cl_int;
typedef uint32_t cl_uint, cl_bool, cl_event_info, cl_profiling_info;
typedef uint64_t cl_ulong, cl_device_type, cl_device_fp_config, cl_mem_flags;
typedef uint64_t cl_command_queue_properties;
typedef intptr_t cl_context_properties;

enum { CL_FALSE, CL_TRUE };

/* Results, and the states of an event. */
enum {
  CL_SUCCESS = 0,
  CL_COMPLETE = 0,
  CL_DEVICE_NOT_AVAILABLE = -2,
  CL_MEM_OBJECT_ALLOCATION_FAILURE = -4,
  CL_OUT_OF_RESOURCES = -5,
  CL_OUT_OF_HOST_MEMORY = -6,
  CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST = -14,
  CL_INVALID_KERNEL_ARGS = -52,
  CL_INVALID_WORK_GROUP_SIZE = -54,
  CL_INVALID_WORK_ITEM_SIZE = -55,
  CL_INVALID_EVENT = -58,
  CL_INVALID_OPERATION = -59,
  CL_INVALID_GLOBAL_WORK_SIZE = -63,
};

/* Bits. */
#define CL_DEVICE_TYPE_ALL UINT32_MAX
enum { CL_DEVICE_TYPE_CPU = 2, CL_DEVICE_TYPE_GPU = 4 };
enum { CL_MEM_READ_WRITE = 1, CL_MEM_COPY_HOST_PTR = 32 };
enum { CL_QUEUE_PROFILING_ENABLE = 2 };
enum {
  CL_FP_INF_NAN = 2,
  CL_FP_ROUND_TO_NEAREST = 4,
  CL_FP_FMA = 32,
  CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT = 128,
};

/* The keys of properties. */
enum {
  CL_PLATFORM_VERSION = 0x901,
  CL_DEVICE_TYPE = 0x1000,
  CL_DEVICE_MAX_COMPUTE_UNITS = 0x1002,
  CL_DEVICE_MAX_WORK_GROUP_SIZE = 0x1004,
  CL_DEVICE_MAX_WORK_ITEM_SIZES = 0x1005,
  CL_DEVICE_MAX_MEM_ALLOC_SIZE = 0x1010,
  CL_DEVICE_MAX_PARAMETER_SIZE = 0x1017,
  CL_DEVICE_MEM_BASE_ADDR_ALIGN = 0x1019,
  CL_DEVICE_SINGLE_FP_CONFIG = 0x101b,
  CL_DEVICE_GLOBAL_MEM_SIZE = 0x101f,
  CL_DEVICE_LOCAL_MEM_SIZE = 0x1023,
  CL_DEVICE_ENDIAN_LITTLE = 0x1026,
  CL_DEVICE_AVAILABLE = 0x1027,
  CL_DEVICE_COMPILER_AVAILABLE = 0x1028,
  CL_DEVICE_NAME = 0x102b,
  CL_DRIVER_VERSION = 0x102d,
  CL_DEVICE_PROFILE = 0x102e,
  CL_DEVICE_VERSION = 0x102f,
  CL_DEVICE_EXTENSIONS = 0x1030,
  CL_DEVICE_PLATFORM = 0x1031,
  CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT = 0x103a,
  CL_CONTEXT_PLATFORM = 0x1084,
  CL_MEM_SIZE = 0x1102,
  CL_PROGRAM_BINARY_SIZES = 0x1165,
  CL_PROGRAM_BINARIES = 0x1166,
  CL_PROGRAM_BUILD_LOG = 0x1183,
  CL_KERNEL_NUM_ARGS = 0x1191,
  CL_KERNEL_WORK_GROUP_SIZE = 0x11b0,
  CL_KERNEL_LOCAL_MEM_SIZE = 0x11b2,
  CL_EVENT_COMMAND_EXECUTION_STATUS = 0x11d3,
  CL_PROFILING_COMMAND_END = 0x1283,
};

/* Nothing links to these functions: api.h takes their types. */

/* A query ends with a key, the size and place of the answer, and a place for its true size. */
#define OCL_QUERY(name, ...) \
  cl_int clGet##name##Info(__VA_ARGS__, cl_uint, size_t, void *, size_t *)
OCL_QUERY(Platform, cl_platform_id);
OCL_QUERY(Device, cl_device_id);
OCL_QUERY(MemObject, cl_mem);
OCL_QUERY(Event, cl_event);
OCL_QUERY(EventProfiling, cl_event);
OCL_QUERY(Program, cl_program);
OCL_QUERY(ProgramBuild, cl_program, cl_device_id);
OCL_QUERY(Kernel, cl_kernel);
OCL_QUERY(KernelWorkGroup, cl_kernel, cl_device_id);
#undef OCL_QUERY

/* A command ends with the events that it waits for, and a place for its own. */
#define OCL_COMMAND(name, ...) \
  cl_int clEnqueue##name(__VA_ARGS__, cl_uint, const cl_event *, cl_event *)
OCL_COMMAND(WriteBuffer, cl_command_queue, cl_mem, cl_bool, size_t, size_t, const void *);
OCL_COMMAND(ReadBuffer, cl_command_queue, cl_mem, cl_bool, size_t, size_t, void *);
OCL_COMMAND(CopyBuffer, cl_command_queue, cl_mem, cl_mem, size_t, size_t, size_t);
OCL_COMMAND(MarkerWithWaitList, cl_command_queue);
OCL_COMMAND(BarrierWithWaitList, cl_command_queue);
OCL_COMMAND(NDRangeKernel, cl_command_queue, cl_kernel, cl_uint, const size_t *, const size_t *,
            const size_t *);
#undef OCL_COMMAND

cl_int clGetPlatformIDs(cl_uint, cl_platform_id *, cl_uint *);
cl_int clGetDeviceIDs(cl_platform_id, cl_device_type, cl_uint, cl_device_id *, cl_uint *);
cl_context clCreateContext(const cl_context_properties *, cl_uint, const cl_device_id *,
                           void (*)(const char *, const void *, size_t, void *), void *, cl_int *);
cl_int clReleaseContext(cl_context);

cl_mem clCreateBuffer(cl_context, cl_mem_flags, size_t, void *, cl_int *);
cl_int clReleaseMemObject(cl_mem);

cl_command_queue clCreateCommandQueue(cl_context, cl_device_id, cl_command_queue_properties,
                                      cl_int *);
cl_int clFlush(cl_command_queue);
cl_int clFinish(cl_command_queue);
cl_int clReleaseCommandQueue(cl_command_queue);
cl_int clWaitForEvents(cl_uint, const cl_event *);
cl_int clReleaseEvent(cl_event);

cl_program clCreateProgramWithSource(cl_context, cl_uint, const char **, const size_t *, cl_int *);
cl_program clCreateProgramWithBinary(cl_context, cl_uint, const cl_device_id *, const size_t *,
                                     const unsigned char **, cl_int *, cl_int *);
cl_int clBuildProgram(cl_program, cl_uint, const cl_device_id *, const char *,
                      void (*)(cl_program, void *), void *);
cl_int clReleaseProgram(cl_program);
cl_kernel clCreateKernel(cl_program, const char *, cl_int *);
cl_int clSetKernelArg(cl_kernel, cl_uint, size_t, const void *);
cl_int clReleaseKernel(cl_kernel);

#endif
