#include "runtime/device/meter.h"

#include "tests/runtime/support/fixture.h"

typedef struct query {
  const char *op;
  graft_cost cost;
} query;

static void add_cost(void *context, const char *op, graft_route route, const graft_cost *cost) {
  query *wanted = context;
  if (!strcmp(op, wanted->op)) wanted->cost = *cost;
}

static graft_cost cost_of(const graft_op *op) {
  query wanted = {graft_op_name(op), {0}};
  graft_routes_visit_costs(fixture.backend, add_cost, &wanted);
  return wanted.cost;
}

static void run_moving(graft_op *op, uint64_t size_bytes, graft_op *inner) {
  graft_meter_reading start = graft_meter_start();
  graft_meter_note_transfer(size_bytes);
  graft_meter_reading inner_start = graft_meter_start();
  if (inner) {
    graft_meter_note_transfer(1000);
    EXPECT_OK(graft_op_stop_meter(inner, &inner_start, GRAFT_ROUTE_FALLBACK, fixture.streams[0]));
  }
  EXPECT_OK(graft_op_stop_meter(op, &start, GRAFT_ROUTE_KERNEL, fixture.streams[0]));
}

static void charges_each_op_its_own_cost(void) {
  fixture_start((mock_config){0});
  graft_op *add, *copy = graft_op_copy(fixture.backend);
  EXPECT_OK(graft_op_get(fixture.backend, ADD, 0, &add));
  run_moving(add, 1, NULL);
  GRAFT_EXPECT(!cost_of(add).count);

  GRAFT_EXPECT(!graft_meter_enable(true));
  run_moving(add, 20, copy);
  GRAFT_EXPECT(!graft_meter_pause(true));
  run_moving(add, 300, NULL);
  GRAFT_EXPECT(graft_meter_pause(false));
  run_moving(add, 4, NULL);
  GRAFT_EXPECT(graft_meter_enable(false));

  GRAFT_EXPECT(cost_of(add).count == 2 && cost_of(add).moved_bytes == 24);
  GRAFT_EXPECT(cost_of(copy).count == 1 && cost_of(copy).moved_bytes == 1000);
  fixture_stop();
}

int main(void) { GRAFT_RUN(charges_each_op_its_own_cost); }
