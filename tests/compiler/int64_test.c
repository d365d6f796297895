/* The passes before translation keep a program's meaning, by the interpreter. */
#include "compiler/passes/passes.h"
#include "tests/compiler/random/generator.h"
#include "tests/runtime/support/fixture.h"

static void random_bits_stay_the_same(void) {
  graft_arena arena;
  graft_arena_init(&arena);
  graft_program program = {.arena = &arena, .capabilities.translates = true};
  const graft_shape shape = {1, {8}};
  graft_expr counter = graft_build_iota(&program, &shape, 0, 5, INT64_C(0x1000000100000001));
  graft_build_output(&program,
                     (graft_node){.primitive = GRAFT_PRIMITIVE_output,
                                  .dtype = GRAFT_DTYPE_UINT64,
                                  .shape = shape,
                                  .layout.strides = {1}},
                     graft_build_random(&program, counter));
  uint64_t found[2][8];
  for (int i = 0; i < 2; i++) {
    if (i) EXPECT_OK(graft_passes_prepare_translation(&program, NULL));
    interpreter state = {
        .buffers = (void *[]){found[i]}, .seed = 0xf123456789abcdef, .offset = 0x8765432198765432};
    interpreter_run(&state, program.first);
    interpreter_release(&state);
  }
  GRAFT_EXPECT(program.node_count > 100 && !memcmp(found[0], found[1], sizeof *found));
  graft_arena_release(&arena);
}

int main(void) {
  GRAFT_RUN(random_bits_stay_the_same);
  return 0;
}
