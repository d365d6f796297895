/* `interpreting`, as a graph compiler that lists what it takes, and declines what a test says. */
#include <graft/plugin.h>

const graft_plugin *interpreting_entry(const graft_host *host);
#define graft_plugin_entry interpreting_entry
#include "interpreting.c"
#undef graft_plugin_entry

#define EXPORTED __attribute__((visibility("default")))

/* Tests set these. The first two are a primitive for which that function declines a program. */
EXPORTED char translate_declines[32], compile_declines[32];
EXPORTED size_t max_instructions;

/* Tests read these. The first has " name " for each primitive of a program that was translated. */
EXPORTED char seen[4096];
EXPORTED int declined_count;

static const char unlisted[] =
    " ne le neg sub max min abs ceil trunc exp2 tan asin acos atan sinh cosh erf triangular_solve ";

static graft_listed_primitive rows[GRAFT_PRIMITIVE_COUNT + 3];

static bool has_word(const char *list, const char *word) {
  char spaced[40];
  snprintf(spaced, sizeof spaced, " %s ", word);
  return strstr(list, spaced);
}

/* It computes with no int8, and convolves only float32. It also lists what the host must ignore:
 * an unknown name, and the high-level ops that have no instruction. */
static graft_dtype_set dtypes_of(const char *name) {
  if (has_word(unlisted, name)) return 0;
  if (!strncmp(name, "conv_", 5) || !strcmp(name, "conv"))
    return GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT32);
  const graft_primitive primitive = find_primitive(name);
  const bool computes = primitive >= GRAFT_PRIMITIVE_add || primitive == GRAFT_PRIMITIVE_reduce;
  return computes ? ~GRAFT_DTYPE_BIT(GRAFT_DTYPE_INT8) : UINT64_MAX;
}

static graft_status describe_listing(void *device, graft_target *target) {
  graft_listed_primitive *row = rows;
  for (graft_primitive primitive = 0; primitive < GRAFT_PRIMITIVE_COUNT; primitive++) {
    const char *name = graft_primitive_name(primitive);
    *row++ = (graft_listed_primitive){name, dtypes_of(name)};
  }
  *row++ = (graft_listed_primitive){"of a later release", UINT64_MAX};
  *row = (graft_listed_primitive){
      "matmul", GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT32) | GRAFT_DTYPE_BIT(GRAFT_DTYPE_BFLOAT16)};
  target->primitives = rows;
  return NULL;
}

static bool has_primitive(const graft_translation *program, const char *name) {
  for (size_t i = 0; i < program->instruction_count; i++)
    if (!strcmp(program->instructions[i].primitive, name)) return true;
  return false;
}

static graft_status decline(void) {
  declined_count++;
  return GRAFT_DECLINED;
}

static graft_status translate_listed(const graft_translation *program) {
  if (has_primitive(program, translate_declines) ||
      (max_instructions && program->instruction_count > max_instructions))
    return decline();
  if (has_primitive(program, compile_declines)) {
    program->write(program->file, "!", 1);
    return translate(program);
  }
  for (size_t i = 0; i < program->instruction_count; i++) {
    const graft_instruction *step = &program->instructions[i];
    const graft_dtype dtype =
        step->operand_count ? program->instructions[*step->operands].dtype : step->dtype;
    GRAFT_EXPECT(dtypes_of(step->primitive) & GRAFT_DTYPE_BIT(dtype));
    const size_t length = strlen(seen);
    if (!has_word(seen, step->primitive))
      snprintf(seen + length, sizeof seen - length, " %s ", step->primitive);
  }
  return translate(program);
}

static graft_status compile_listed(void *device, const char *source, void **out_kernel) {
  return *source == '!' ? decline() : compile(device, source, out_kernel);
}

const graft_plugin *graft_plugin_entry(const graft_host *host) {
  static graft_program_ops programs;
  static graft_plugin plugin;
  plugin = *interpreting_entry(host);
  programs = *plugin.programs;
  programs.describe = describe_listing;
  programs.translate = translate_listed;
  programs.compile = compile_listed;
  plugin.name = "listing";
  plugin.programs = &programs;
  return &plugin;
}
