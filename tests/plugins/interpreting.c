/* A device that translates programs, and runs them by the interpreter of the C tests. Comparing it
 * with the CPU shows that the interpreter means what PyTorch does.
 *
 * A kernel's source is its nodes in hexadecimal, each followed by the numbers of its operands. */
#include <string.h>

#include "runtime/base/testing.h"
#include "tests/compiler/interpreter/points.h"
#include "tests/compiler/random/guarded.h"

typedef struct record {
  graft_node node; /* With no pointers. */
  int32_t word;
  _Alignas(int64_t) char attributes[sizeof(graft_padding)];
} record;

/* ------------------------------------------------------------------------ Translating */

static graft_primitive find_primitive(const char *name) {
  if (!strcmp(name, "matmul")) return GRAFT_PRIMITIVE_dot;
  graft_primitive primitive = 0;
  while (strcmp(graft_primitive_name(primitive), name) != 0)
    GRAFT_EXPECT(++primitive < GRAFT_PRIMITIVE_COUNT);
  return primitive;
}

static void write_bytes(const graft_translation *program, const void *bytes, size_t size_bytes) {
  for (const unsigned char *at = bytes; size_bytes--; at++) {
    const char digits[] = {(char)('a' + *at / 16), (char)('a' + *at % 16)};
    program->write(program->file, digits, sizeof digits);
  }
}

static const char *read_bytes(const char *source, void *bytes, size_t size_bytes) {
  for (unsigned char *at = bytes; size_bytes--; source += 2)
    *at++ = (unsigned char)((source[0] - 'a') * 16 + source[1] - 'a');
  return source;
}

/* A node of a reduce_window keeps the reduced dimensions, before those that count the windows. */
static void keep_reduced_dims(graft_shape *shape, const graft_windows *windows) {
  const int32_t count = windows->window[2] ? 3 : windows->window[1] ? 2 : 1;
  for (int32_t d = shape->rank - count; d < shape->rank; d++) {
    shape->sizes[d + count] = shape->sizes[d];
    shape->sizes[d] = 1;
  }
  shape->rank += count;
}

static graft_status translate(const graft_translation *program) {
  write_bytes(program, &program->instruction_count, sizeof program->instruction_count);
  for (size_t i = 0; i < program->instruction_count; i++) {
    const graft_instruction *from = &program->instructions[i];
    record made;
    memset(&made, 0, sizeof made); /* Its padding too. */
    graft_node *node = &made.node;
    node->primitive = find_primitive(from->primitive);
    node->dtype = from->dtype;
    node->accumulator = graft_dtype_widen(from->dtype);
    node->shape.rank = from->rank;
    for (int32_t d = 0; d < from->rank; d++) {
      node->shape.sizes[d] = from->sizes[d];
      if (from->strides) node->layout.strides[d] = from->strides[d];
    }
    node->layout.offset = from->offset;
    node->operand_count = from->operand_count;
    node->buffer_index = from->storage;
    node->bits = from->bits;
    node->mask = from->dims;
    if (from->combiner) node->combiner = find_primitive(from->combiner);
    node->id = (int32_t)i;
    node->result_index = node->primitive == GRAFT_PRIMITIVE_result;
    made.word = from->word;
    const size_t *attributes = program->attributes[i]; /* Each struct starts with its size. */
    if (attributes) memcpy(made.attributes, attributes, *attributes);
    if (attributes && node->primitive == GRAFT_PRIMITIVE_reduce_window)
      keep_reduced_dims(&node->shape, program->attributes[i]);
    write_bytes(program, &made, sizeof made);
    write_bytes(program, from->operands, (size_t)from->operand_count * sizeof *from->operands);
  }
  return NULL;
}

/* ------------------------------------------------------------------------ Running */

static graft_status launch(const graft_launch *request) {
  size_t count;
  const char *source = read_bytes(request->kernel, &count, sizeof count);
  record *records = interpreter_allocate((int64_t)count, sizeof *records);
  for (size_t i = 0; i < count; i++) {
    source = read_bytes(source, &records[i], sizeof *records);
    graft_node *node = &records[i].node;
    const graft_node **operands = interpreter_allocate(node->operand_count, sizeof(graft_node *));
    for (int32_t each = 0, number; each < node->operand_count; each++) {
      source = read_bytes(source, &number, sizeof number);
      operands[each] = &records[number].node;
    }
    node->operands = operands;
    node->attributes = records[i].attributes;
    node->next = i + 1 < count ? &records[i + 1].node : NULL;
    if (records[i].word < 0) continue;
    node->bits = request->words[records[i].word];
    if (node->primitive != GRAFT_PRIMITIVE_parameter) node->layout.offset += (int64_t)node->bits;
  }

  void **buffers = interpreter_allocate((int64_t)request->storage_count, sizeof *buffers);
  for (size_t i = 0; i < request->storage_count; i++) buffers[i] = request->storages[i].handle;
  interpreter state = {.buffers = buffers};
  interpreter_run(&state, &records->node);
  interpreter_release(&state);
  for (size_t i = 0; i < count; i++) free((void *)records[i].node.operands);
  free(buffers);
  free(records);
  return NULL;
}

static graft_status compile(void *device, const char *source, void **out_kernel) {
  *out_kernel = strdup(source);
  GRAFT_EXPECT(*out_kernel);
  return NULL;
}

static void release(void *device, void *kernel) { free(kernel); }

static graft_status describe(void *device, graft_target *target) {
  target->matmul_dtypes =
      GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT32) | GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT64);
  return NULL;
}

static graft_status probe(void *context, const graft_option *options, size_t option_count,
                          int32_t *out_device_count) {
  *out_device_count = 1;
  return NULL;
}

const graft_plugin *graft_plugin_entry(const graft_host *host) {
  static const graft_program_ops programs = {
      .struct_size = sizeof programs,
      .version = GRAFT_PROGRAM_VERSION,
      .describe = describe,
      .translate = translate,
      .compile = compile,
      .release = release,
      .launch = launch,
  };
  static const graft_plugin plugin = {
      .struct_size = sizeof plugin,
      .abi_major = GRAFT_ABI_MAJOR,
      .abi_minor = GRAFT_ABI_MINOR,
      .name = "interpreting",
      .probe = probe,
      .open = guarded_open,
      .memory = &guarded_memory,
      .programs = &programs,
  };
  return &plugin;
}
