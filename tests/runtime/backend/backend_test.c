#include <sys/wait.h>
#include <unistd.h>

#include "tests/runtime/support/fixture.h"

static graft_status create(const char *options) {
  return graft_backend_create(mock_entry, options, graft_programs_hooks(), &fixture.backend);
}

static graft_status failing_probe(void *context, const graft_option *options, size_t option_count,
                                  int32_t *out_device_count) {
  return context ? GRAFT_DECLINED : mock.host->fail(GRAFT_CODE_FAILED, "no driver %d", 7);
}

static void reports_a_failing_probe(void) {
  mock_configure((mock_config){0});
  mock.plugin.probe = failing_probe;
  EXPECT_STATUS(create(""), GRAFT_CODE_FAILED, "mock devices failed: no driver 7");
  mock.plugin.context = &mock;
  EXPECT_STATUS(create(""), GRAFT_CODE_FAILED, "declined");
  GRAFT_EXPECT(!fixture.backend);
}

static void bounds_the_device_count(void) {
  const int32_t counts[] = {-1, 0, 1, GRAFT_MAX_DEVICES, GRAFT_MAX_DEVICES + 1, INT32_MAX};
  for (size_t i = 0; i < GRAFT_COUNT_OF(counts); i++) {
    mock_configure((mock_config){0});
    mock.device_count = counts[i];
    if (counts[i] < 0 || counts[i] > GRAFT_MAX_DEVICES) {
      EXPECT_STATUS(create(""), GRAFT_CODE_INVALID, "the limit is 127");
      continue;
    }
    EXPECT_OK(create(""));
    GRAFT_EXPECT(graft_backend_device_count(fixture.backend) == counts[i] && !mock.open_devices);
    graft_device *device;
    const int64_t absent[] = {-1, counts[i], INT64_C(1) << 32};
    for (size_t j = 0; j < GRAFT_COUNT_OF(absent); j++)
      EXPECT_STATUS(graft_device_get(fixture.backend, absent[j], &device), GRAFT_CODE_INVALID,
                    "invalid device ordinal");
    fixture_stop();
  }
}

static void parses_options(void) {
  const graft_option expected[] = {{"a", "1"}, {"long key", "x = y"}, {"empty", ""}};
  mock_configure((mock_config){0});
  EXPECT_OK(create(" a=1,, long key\t= x = y , empty=, "));
  GRAFT_EXPECT(mock.option_count == GRAFT_COUNT_OF(expected));
  for (size_t i = 0; i < mock.option_count; i++) {
    GRAFT_EXPECT(!strcmp(mock.options[i].key, expected[i].key));
    GRAFT_EXPECT(!strcmp(mock.options[i].value, expected[i].value));
  }
  fixture_stop();
  EXPECT_STATUS(create("a=1,flag"), GRAFT_CODE_INVALID, "GRAFT_OPTIONS: 'flag' is not of the form");
  EXPECT_STATUS(create(" =1"), GRAFT_CODE_INVALID, "not of the form");
  EXPECT_STATUS(create("a=1, a =2"), GRAFT_CODE_INVALID, "'a' is given twice");
}

static void opens_at_first_use_and_again_after_failing(void) {
  mock_configure((mock_config){.features = MOCK_STREAMS, .alignment_bytes = 4});
  mock.opens_to_fail = 1;
  EXPECT_OK(create(""));
  graft_device *device, *again;
  EXPECT_STATUS(graft_device_get(fixture.backend, 1, &device), GRAFT_CODE_FAILED,
                "cannot open mock:1: the mock is busy");
  GRAFT_EXPECT(!device && !graft_device_is_open(fixture.backend, 1));
  EXPECT_OK(graft_device_get(fixture.backend, 1, &device));
  EXPECT_OK(graft_device_get(fixture.backend, 1, &again));
  GRAFT_EXPECT(device == again && graft_device_index(device) == 1 && mock.open_devices == 1);
  GRAFT_EXPECT(graft_device_is_open(fixture.backend, 1) &&
               !graft_device_is_open(fixture.backend, 0));
  const graft_device_info *info = graft_device_get_info(device);
  GRAFT_EXPECT(!strcmp(info->description, "mock") && info->alignment_bytes == 16);
  fixture_stop();
}

static void closes_a_device_whose_info_is_wrong(void) {
  mock_configure((mock_config){.features = MOCK_VISIBLE, .alignment_bytes = 48});
  mock.memory.address = NULL;
  EXPECT_OK(create(""));
  graft_device *device;
  EXPECT_STATUS(graft_device_get(fixture.backend, 0, &device), GRAFT_CODE_INVALID, "power of two");
  mock.config.alignment_bytes = 0;
  EXPECT_STATUS(graft_device_get(fixture.backend, 0, &device), GRAFT_CODE_INVALID,
                "memory.address");
  GRAFT_EXPECT(!mock.open_devices);
  fixture_stop();
}

static void needs_neither_open_nor_close(void) {
  mock_configure((mock_config){0});
  mock.plugin.open = NULL;
  mock.plugin.close = NULL;
  fixture_start_plugin(mock_entry, "");
  GRAFT_EXPECT(graft_device_get_info(fixture.devices[0])->alignment_bytes == 64);
  uint64_t free_bytes, total_bytes;
  EXPECT_OK(graft_device_query_memory(fixture.devices[0], &free_bytes, &total_bytes));
  GRAFT_EXPECT(total_bytes && free_bytes <= total_bytes);
  fixture_stop();
}

/* True in the child. The parent returns once the child has succeeded. */
static bool is_child(void) {
  pid_t child = fork();
  int outcome = 0;
  GRAFT_EXPECT(!child || (waitpid(child, &outcome, 0) == child && outcome == 0));
  return !child;
}

static void works_in_a_child_forked_before_any_use(void) {
  mock_configure((mock_config){.features = MOCK_STREAMS});
  EXPECT_OK(create(""));
  if (is_child()) {
    graft_device *device;
    EXPECT_OK(graft_device_get(fixture.backend, 0, &device));
    GRAFT_EXPECT(!graft_backend_is_forked(fixture.backend));
    _exit(0);
  }
  fixture_stop();
}

static void never_calls_the_plugin_in_a_child_forked_later(void) {
  fixture_start((mock_config){.features = MOCK_STREAMS | MOCK_UNPOOLED | MOCK_PINNED});
  graft_view x = FIXTURE_FLOATS(1, 2);
  graft_event *event;
  graft_pinned *pinned;
  EXPECT_OK(graft_event_record(fixture.streams[0], false, &event));
  EXPECT_OK(graft_pinned_allocate(fixture.devices[0], 100, &pinned));
  for (bool in_child = is_child();; _exit(0)) {
    GRAFT_EXPECT(graft_backend_is_forked(fixture.backend) == in_child);
    mock_state before;
    memcpy(&before, &mock, sizeof mock);
    graft_buffer_release(x.buffer);
    graft_event_release(event);
    graft_pinned_release(pinned);
    graft_pinned_empty_cache(fixture.backend);
    if (!in_child) break;
    graft_device *device;
    EXPECT_STATUS(graft_device_get(fixture.backend, 0, &device), GRAFT_CODE_FAILED, "'spawn'");
    GRAFT_EXPECT(!graft_device_is_open(fixture.backend, 0));
    graft_backend_release(fixture.backend);
    GRAFT_EXPECT(!memcmp(&before, &mock, sizeof mock));
  }
  fixture_stop();
}

int main(void) {
  GRAFT_RUN(reports_a_failing_probe);
  GRAFT_RUN(bounds_the_device_count);
  GRAFT_RUN(parses_options);
  GRAFT_RUN(opens_at_first_use_and_again_after_failing);
  GRAFT_RUN(closes_a_device_whose_info_is_wrong);
  GRAFT_RUN(needs_neither_open_nor_close);
  GRAFT_RUN(works_in_a_child_forked_before_any_use);
  GRAFT_RUN(never_calls_the_plugin_in_a_child_forked_later);
}
