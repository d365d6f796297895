/* What a graph does around its ops. The mock has no programs, so each op is a call. */
#include <unistd.h>

#include "compiler/graph.h"
#include "runtime/copy/shared_uses.h"
#include "tests/runtime/support/fixture.h"

/* An alias of the first input is written to, and the second input is only read. */
enum { WRITTEN, READ, ALIAS, RESULT, BUFFER_COUNT };

static struct {
  graft_view tensors[BUFFER_COUNT];
  bool is_dropped[BUFFER_COUNT];
  size_t call_count;
} test;

static graft_status call(void *context, size_t index) {
  GRAFT_EXPECT(index == test.call_count++);
  return index == 1 ? graft_copy(&test.tensors[WRITTEN], &test.tensors[READ], true) : NULL;
}

static graft_status find_stream(void *context, graft_device *device, graft_stream **out_stream) {
  return graft_stream_get(device, 0, out_stream);
}

static void drop(void *context, int32_t buffer) { test.is_dropped[buffer] = true; }

static graft_view peek(void *context, int32_t buffer) { return test.tensors[buffer]; }

static graft_traced_call traced(const char *schema, const graft_graph_view *views,
                                size_t read_count, size_t make_count) {
  graft_traced_call made = {.views = views, .read_count = read_count, .make_count = make_count};
  EXPECT_OK(graft_op_get(fixture.backend, schema, 0, &made.op));
  return made;
}

static void expect_dump(const graft_compiled_graph *graph, const char *first_line) {
  char path[] = "/tmp/graft_graph_XXXXXX", line[64] = "";
  FILE *file = fdopen(mkstemp(path), "r");
  GRAFT_EXPECT(file);
  EXPECT_OK(graft_compiled_graph_dump(graph, path));
  GRAFT_EXPECT(fgets(line, sizeof line, file) && !strcmp(line, first_line));
  fclose(file);
  unlink(path);
  EXPECT_STATUS(graft_compiled_graph_dump(graph, "/"), GRAFT_CODE_FAILED, "cannot write /");
}

static void a_write_through_a_view_counts_as_one_to_the_input(void) {
  fixture_start((mock_config){.features = MOCK_STREAMS});
  test.tensors[WRITTEN] = FIXTURE_FLOATS(1, 2);
  test.tensors[READ] = FIXTURE_FLOATS(3, 4);
  const graft_view theirs = FIXTURE_FLOATS(0, 0), shape = {.tensor = test.tensors[READ].tensor};
  int file;
  EXPECT_OK(graft_sharing_invite(test.tensors[WRITTEN].buffer, theirs.stream, &file));
  EXPECT_OK(graft_sharing_join(theirs.buffer, theirs.stream, file));

  graft_graph_buffer buffers[BUFFER_COUNT];
  for (int i = 0; i < BUFFER_COUNT; i++)
    buffers[i] = (graft_graph_buffer){shape.tensor, i == RESULT, fixture.devices[0]};
  const graft_graph_view views[] = {
      {shape, .buffer = WRITTEN}, {shape, .buffer = ALIAS},
      {shape, .buffer = ALIAS},   {shape, .buffer = READ, .arg_index = 1},
      {shape, .buffer = READ},    {shape, .buffer = RESULT}};
  const graft_traced_call calls[] = {
      traced("aten::alias(Tensor(a) self) -> Tensor(a)", views, 1, 1),
      traced(COPY, views + 2, 2, 0),
      traced(REVERSE, views + 4, 1, 1),
  };
  const graft_traced_graph description = {
      buffers, calls, (const int32_t[]){WRITTEN, READ}, BUFFER_COUNT, 3, 2, GRAFT_DTYPE_FLOAT32};
  graft_compiled_graph *graph;
  EXPECT_OK(graft_compiled_graph_create(fixture.backend, &description, false, &graph));
  const graft_frame frame = {.call = call,
                             .find_stream = find_stream,
                             .drop = drop,
                             .settings = graft_settings_get(false, GRAFT_PRECISION_HIGHEST),
                             .peek = peek};
  EXPECT_OK(graft_compiled_graph_run(graph, &frame));

  /* The written input is kept to the end, when its new contents are published. */
  GRAFT_EXPECT(test.call_count == 3 && test.is_dropped[READ] && test.is_dropped[ALIAS]);
  GRAFT_EXPECT(!test.is_dropped[WRITTEN] && !test.is_dropped[RESULT]);
  const graft_view seen = FIXTURE_FLOATS(0, 0);
  EXPECT_OK(graft_copy_tensor(&seen, &theirs, true));
  GRAFT_EXPECT(FIXTURE_HOLDS(&seen, 3, 4));

  GRAFT_EXPECT(!graft_compiled_graph_maker(graph, READ));
  GRAFT_EXPECT(!strcmp(graft_compiled_graph_maker(graph, RESULT), "aten::reverse"));
  expect_dump(graph, "aten::alias %0[2] -> %2[2]\n");
  graft_compiled_graph_release(graph);
  graft_buffer_release(seen.buffer);
  graft_buffer_release(theirs.buffer);
  for (int i = WRITTEN; i <= READ; i++) graft_buffer_release(test.tensors[i].buffer);
  fixture_stop();
}

int main(void) { GRAFT_RUN(a_write_through_a_view_counts_as_one_to_the_input); }
