#include "runtime/dispatch/op_record.h"
#include "tests/runtime/support/fixture.h"

static graft_op *op_for(const char *schema) {
  graft_op *op;
  EXPECT_OK(graft_op_get(fixture.backend, schema, 0, &op));
  return op;
}

static void applies_the_fallback_policy(void) {
  const graft_kernel entry = mock_kernel_for(ADD, 0);
  fixture_start((mock_config){.entries = &entry, .entry_count = 1});
  graft_op *add = op_for(ADD), *reverse = op_for(REVERSE);
  GRAFT_EXPECT(op_for(ADD) == add);
  EXPECT_OK(graft_op_admit_fallback(add));
  GRAFT_EXPECT(!fixture.warnings);

  for (int round = 1; round <= 2; round++) {
    fixture_set_policy("warn");
    for (int i = 0; i < 4; i++) EXPECT_OK(graft_op_admit_fallback(i % 2 ? add : reverse));
    GRAFT_EXPECT(fixture.warnings == 2 * round);
  }

  const char *previous;
  EXPECT_OK(graft_routes_set_policy(fixture.backend, "error", &previous));
  GRAFT_EXPECT(!strcmp(previous, "warn"));
  EXPECT_STATUS(graft_routes_set_policy(fixture.backend, "Allow", &previous), GRAFT_CODE_INVALID,
                "'Allow' is not a fallback policy");
  EXPECT_STATUS(graft_op_admit_fallback(add), GRAFT_CODE_FAILED, "that takes these arguments");
  EXPECT_STATUS(graft_op_admit_fallback(reverse), GRAFT_CODE_FAILED, "mock has no kernel for it");
  fixture_stop();
}

static void knows_what_an_op_reads_and_writes(void) {
  fixture_start((mock_config){0});
  GRAFT_EXPECT(graft_op_access(op_for(ADD_IN_PLACE), 0) ==
               (GRAFT_ACCESS_READ | GRAFT_ACCESS_WRITE));
  GRAFT_EXPECT(graft_op_access(op_for(ADD_OUT), 0) == GRAFT_ACCESS_READ);
  GRAFT_EXPECT(graft_op_access(op_for(ADD_OUT), 3) == GRAFT_ACCESS_WRITE);
  GRAFT_EXPECT(graft_op_access(op_for(COPY), 0) == GRAFT_ACCESS_WRITE);
  GRAFT_EXPECT(!graft_op_may_write(op_for(ADD), 0));

  graft_op *foreign = op_for("mine::zero_(Tensor self, *, Tensor(a!) total) -> ()");
  GRAFT_EXPECT(graft_op_may_write(foreign, 0) && graft_op_access(foreign, 0) == GRAFT_ACCESS_READ);
  GRAFT_EXPECT(graft_op_access(foreign, 1) == (GRAFT_ACCESS_READ | GRAFT_ACCESS_WRITE));

  graft_op *norm = op_for("aten::native_batch_norm(Tensor input, Tensor? running_mean) -> Tensor");
  GRAFT_EXPECT(!graft_op_may_write(norm, 0) && graft_op_may_write(norm, 1));
  graft_op *index = op_for("aten::index.Tensor(Tensor self, Tensor?[] indices) -> Tensor");
  GRAFT_EXPECT(!index->args[0].takes_from_host && index->args[1].takes_from_host);
  GRAFT_EXPECT(!op_for("aten::index_x(Tensor indices) -> ()")->args[0].takes_from_host);
  fixture_stop();
}

int main(void) {
  GRAFT_RUN(applies_the_fallback_policy);
  GRAFT_RUN(knows_what_an_op_reads_and_writes);
}
