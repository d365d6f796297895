/* A PJRT library that has NVIDIA's plugin, in $NVIDIA_PJRT, compile each program for an H100, with
 * the options that Graft gives. That needs no GPU. XLA's CPU plugin, in $REAL_PJRT, then runs the
 * program, so that Graft can go on.
 *
 * The HLO and PTX of program N go to the folder $H100_DUMP/N. It refuses the override $REFUSED. */
#include <dlfcn.h>
#include <pjrt_c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A stream_executor.GpuTargetConfigProto, with the limits of compute capability 9.0. */
static const char h100[] =
    "platform_name: 'CUDA' device_description_str: 'H100' dnn_version_info { major: 9 minor: 10 }"
    "gpu_device_info {"
    "  cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }"
    "  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.7"
    "  device_memory_size: 80000000000 memory_bandwidth: 3350000000000 l2_cache_size: 50000000"
    "  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048"
    "  block_dim_limit_x: 0x7fffffff block_dim_limit_y: 0xffff block_dim_limit_z: 0xffff"
    "  registers_per_block_limit: 0x10000 registers_per_core_limit: 0x10000"
    "  shared_memory_per_block: 0xc000 shared_memory_per_block_optin: 0x38c00"
    "  shared_memory_per_core: 0x39000"
    "}";

/* One replica, one partition, and portable. */
static const char plain_options[] = "\x1a\x04\x20\x01\x28\x01\x20\x01";

static PJRT_Api table;
static const PJRT_Api *cpu, *nvidia;
static PJRT_TopologyDescription *topology;

_Atomic int compiled_count, refused_count; /* For tests to read. */

#define ARGS(function, name, ...) \
  PJRT_##function##_Args name = {.struct_size = PJRT_##function##_Args_STRUCT_SIZE, __VA_ARGS__}

static const PJRT_Api *load(const char *variable) {
  void *library = dlopen(getenv(variable), RTLD_LAZY | RTLD_LOCAL);
  if (!library) fprintf(stderr, "%s\n", dlerror());
  void *address = library ? dlsym(library, "GetPjrtApi") : NULL;
  if (!address) abort();
  const PJRT_Api *(*get_table)(void);
  memcpy(&get_table, &address, sizeof address);
  return get_table();
}

/* Prints an error of NVIDIA's, since Graft can be given only the CPU plugin's. */
static bool has_failed(PJRT_Error *error) {
  if (!error) return false;
  ARGS(Error_Message, text, .error = error);
  nvidia->PJRT_Error_Message(&text);
  fprintf(stderr, "NVIDIA's plugin: %.*s\n", (int)text.message_size, text.message);
  return true;
}

static PJRT_NamedValue text_option(const char *name, const char *text) {
  return (PJRT_NamedValue){.struct_size = PJRT_NamedValue_STRUCT_SIZE,
                           .name = name,
                           .name_size = strlen(name),
                           .type = PJRT_NamedValue_kString,
                           .string_value = text,
                           .value_size = strlen(text)};
}

static PJRT_Error *create_client(PJRT_Client_Create_Args *args) {
  ARGS(Plugin_Initialize, start, .extension_start = NULL);
  const PJRT_NamedValue options[] = {text_option("target_config", h100),
                                     text_option("topology", "1x1x1")};
  ARGS(TopologyDescription_Create, made, .create_options = options, .num_options = 2);
  if (has_failed(nvidia->PJRT_Plugin_Initialize(&start)) ||
      has_failed(nvidia->PJRT_TopologyDescription_Create(&made)))
    abort();
  topology = made.topology;
  args->num_options = 0;
  return cpu->PJRT_Client_Create(args);
}

static PJRT_Error *get_platform(PJRT_Client_PlatformName_Args *args) {
  args->platform_name = "cuda";
  args->platform_name_size = strlen("cuda");
  return NULL;
}

/* Appends an entry to a CompileOptionsProto's env_option_overrides. Lengths take two bytes. */
static void append_override(FILE *options, const char *flag, const char *text) {
  const size_t flag_bytes = strlen(flag), text_bytes = strlen(text);
#define LENGTH(number) (int)((number)&127) | 128, (int)((number) >> 7)
  fprintf(options, "\x3a%c%c", LENGTH(flag_bytes + text_bytes + 9));
  fprintf(options, "\x0a%c%c%s", LENGTH(flag_bytes), flag);
  fprintf(options, "\x12%c%c\x0a%c%c%s", LENGTH(text_bytes + 3), LENGTH(text_bytes), text);
}

static bool compiles_for_h100(const PJRT_Client_Compile_Args *args) {
  const char *refused = getenv("REFUSED");
  if (refused &&
      memmem(args->compile_options, args->compile_options_size, refused, strlen(refused)))
    return false;
  char folder[4096], *options;
  size_t size_bytes;
  snprintf(folder, sizeof folder, "%s/%d", getenv("H100_DUMP"), compiled_count++);
  FILE *text = open_memstream(&options, &size_bytes);
  fwrite(args->compile_options, args->compile_options_size, 1, text);
  append_override(text, "xla_dump_to", folder);
  append_override(text, "xla_dump_emitter_re", "ptx");
  append_override(text, "xla_gpu_dump_llvmir", "True");
  fclose(text);
  ARGS(Compile, made, .topology = topology, .program = args->program, .compile_options = options,
       .compile_options_size = size_bytes);
  const bool is_refused = has_failed(nvidia->PJRT_Compile(&made));
  refused_count += is_refused;
  free(options);
  return !is_refused;
}

static PJRT_Error *compile(PJRT_Client_Compile_Args *args) {
  PJRT_Program program = *args->program;
  if (!compiles_for_h100(args)) program.code_size /= 2; /* For an error of the CPU plugin's. */
  args->program = &program;
  args->compile_options = plain_options;
  args->compile_options_size = sizeof plain_options - 1;
  return cpu->PJRT_Client_Compile(args);
}

const PJRT_Api *GetPjrtApi(void);

const PJRT_Api *GetPjrtApi(void) {
  nvidia = load("NVIDIA_PJRT");
  cpu = load("REAL_PJRT");
  table = *cpu;
  table.PJRT_Client_Create = create_client;
  table.PJRT_Client_PlatformName = get_platform;
  table.PJRT_Client_Compile = compile;
  table.PJRT_Executable_Serialize = NULL; /* So that each run compiles everything. */
  return &table;
}
