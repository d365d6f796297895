/* What source for a GPU must look like: its limits, and the dialect of CUDA C. */
#include <dlfcn.h>

#include "common/identity.h"
#include "nv/nv.h"

#define CONVERT(type, how, io) type " r; asm(\"cvt." how " %0, %1;\":" io "); return r;"
#define NARROW(to) CONVERT("unsigned short", "rn." to ".f32", "\"=h\"(r) : \"f\"(real)")

#define MMA(type)                                                       \
  "asm volatile(\"mma.sync.aligned.m16n8k16.row.col.f32." type "." type \
  ".f32 "                                                               \
  "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};\" "  \
  ": \"+f\"(c[0]), \"+f\"(c[1]), \"+f\"(c[2]), \"+f\"(c[3]) "           \
  ": \"r\"(a[0]), \"r\"(a[1]), \"r\"(a[2]), \"r\"(a[3]), \"r\"(b[0]), \"r\"(b[1]))"

#define LDMATRIX(modifier)                                            \
  "asm volatile(\"ldmatrix.sync.aligned.m8n8.x4" modifier             \
  ".shared.b16 {%0, %1, %2, %3}, [%4];\" "                            \
  ": \"=r\"(out[0]), \"=r\"(out[1]), \"=r\"(out[2]), \"=r\"(out[3]) " \
  ": \"r\"((unsigned)__cvta_generic_to_shared(row)) : \"memory\")"

static const graft_dialect dialect = {
    .struct_size = sizeof dialect,
    /* Told the size of a block, the compiler rations registers so that one fits. */
    .kernel = "extern \"C\" __global__ __launch_bounds__(256)",
    .function = "static __device__ inline",
    .group_index = "blockIdx.x",
    .lane_index = "threadIdx.x",
    .shared = "__shared__",
    .barrier = "__syncthreads()",
    .global_barrier = "__syncthreads()",
    .compare_and_swap32 = "atomicCAS",
    .compare_and_swap64 = "atomicCAS",
    .fast_multiply_add = "return fma(a, b, c);",
    .from_float16 = CONVERT("float", "f32.f16", "\"=f\"(r) : \"h\"((short)bits)"),
    .to_float16 = NARROW("f16"),
    .to_bfloat16 = "#if __CUDA_ARCH__ >= 800\n" NARROW("bf16") "\n#endif",
    .atomic_add = "atomicAdd",
    .subgroup_exchange = "return __shfl_xor_sync(~0u, bits, mask);",
    .multiply_float16_fragments = MMA("f16"),
    .multiply_bfloat16_fragments = MMA("bf16"),
    .load_fragments = LDMATRIX(""),
    .load_transposed_fragments = LDMATRIX(".trans"),
};
_Static_assert(NV_LANES == 256, "the dialect names the number");

/* The newest that NVRTC knows and that is not newer than the GPU. */
static graft_status choose_architecture(nv_device *device, int capability) {
  int count = 0;
  nvrtc.GetNumSupportedArchs(&count);
  int known[count + 1];
  nvrtc.GetSupportedArchs(known);
  for (int i = 0; i < count; i++)
    if (known[i] <= capability && known[i] > device->architecture) device->architecture = known[i];
  device->takes_cubin = device->architecture == capability;
  if (device->architecture) return NULL;
  return NV_FAIL(FAILED, "%s is too old for %s; name an older NVRTC with the option nvrtc",
                 device->description, nv_nvrtc_path);
}

static graft_status identify(nv_device *device) {
  size_t size_bytes;
  FILE *text = open_memstream(&device->identity, &size_bytes);
  if (!text) return NV_FAIL(FAILED, "out of host memory");
  fprintf(text, "%s for %d", device->takes_cubin ? "cubin" : "PTX", device->architecture);
  identity_write_file(text, nv_nvrtc_path);
  Dl_info plugin; /* Its own file stands for the compiler's flags, and for the saved form. */
  if (dladdr(&dialect, &plugin)) identity_write_file(text, plugin.dli_fname);
  return fclose(text) ? NV_FAIL(FAILED, "out of host memory") : NULL;
}

graft_status nv_target_prepare(nv_device *device) {
  int major = 0, minor = 0, multiprocessors = 0, most_blocks = 0;
#define ASK(name, out) cu.DeviceGetAttribute(&(out), CU_DEVICE_ATTRIBUTE_##name, device->id)
  CUresult result = ASK(COMPUTE_CAPABILITY_MAJOR, major);
  if (!result) result = ASK(COMPUTE_CAPABILITY_MINOR, minor);
  if (!result) result = ASK(MULTIPROCESSOR_COUNT, multiprocessors);
  if (!result) result = ASK(MAX_GRID_DIM_X, most_blocks);
  graft_status status = nv_check(device->index, result, "cuDeviceGetAttribute");
  if (!status) status = choose_architecture(device, 10 * major + minor);
  if (!status) status = identify(device);
  if (status) return status;

  device->target = (graft_target){
      .struct_size = sizeof device->target,
      .dialect = &dialect,
      .identity = device->identity,
      .lanes = NV_LANES,
      .busy_groups = 4 * (uint32_t)multiprocessors,
      .argument_bytes = 4096,
      .subgroup_lanes = 32,
      .access_bytes = 16,
      .max_groups = (uint64_t)most_blocks,
  };
  if (device->architecture >= 80)
    device->target.fragment_dtypes =
        GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT16) | GRAFT_DTYPE_BIT(GRAFT_DTYPE_BFLOAT16);
  if (!nv_has_cublaslt) return NULL;
  device->target.matmul_dtypes =
      GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT32) | GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT64);
  device->target.narrow_matmul_dtypes = GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT16);
  if (major >= 8) device->target.narrow_matmul_dtypes |= GRAFT_DTYPE_BIT(GRAFT_DTYPE_BFLOAT16);
  return NULL;
}
