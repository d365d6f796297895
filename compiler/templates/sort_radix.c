/* Sorting with one lane: a radix sort of each row, from the lowest digit, in one launch.
 *
 * A topk sorts only candidates. It collects the keys that could still be among the first k, and
 * whenever its buffer is full, it sorts them and keeps k. So most keys cost one comparison. A full
 * sort is the case in which the buffer holds the whole row.
 *
 * Keys of 64 bits mostly differ in their leading digits, so only those take passes at first, and an
 * insertion sort does the rest. If that has too much to do, all digits take their passes. */
#include "compiler/templates/sort.h"

enum {
  MAX_INSERTED = 32, /* For so few keys, tables of digits cost more than an insertion sort. */
  MIN_DIGIT_BITS = 6,
  MAX_DIGIT_BITS = 11,
  MIN_CAPACITY = 256,
  CAPACITY_PER_RESULT = 4,
  FLOAT64_EXPONENT_BITS = 11,
};

typedef struct sorter {
  graft_template *context;
  graft_kir_builder *kir;
  graft_dtype key_dtype;

  /* Each group has two halves of each, and a pass moves the candidates from one to the other. */
  const graft_kir_variable *keys, *indices;
  graft_kir_value halves_sum;     /* Of their two starts. */
  const graft_kir_variable *from; /* The start of the half that holds the candidates. */
  const graft_kir_variable *count;

  graft_kir_value digit_bits, digit_count;
  graft_kir_value leading_bits; /* How many are sorted first. NULL for all. */
} sorter;

#define READ(variable) graft_kir_read(kir, variable)
#define APPLY(primitive, left, right) graft_kir_apply(kir, GRAFT_PRIMITIVE_##primitive, left, right)

static void increment(graft_kir_builder *kir, const graft_kir_variable *variable) {
  graft_kir_assign(kir, variable, graft_kir_add(kir, READ(variable), graft_kir_number(kir, 1)));
}

/* Opens a loop over the candidates, and returns where each is. */
static graft_kir_value open_candidates(const sorter *state) {
  graft_kir_builder *kir = state->kir;
  graft_kir_value end = graft_kir_add(kir, READ(state->from), READ(state->count));
  return graft_kir_open_range(kir, "i", READ(state->from), graft_kir_let(kir, "end", end), 1);
}

static graft_kir_value digit_of(const sorter *state, graft_kir_value key, graft_kir_value lowest,
                                graft_kir_value shift) {
  graft_kir_builder *kir = state->kir;
  graft_kir_value high = APPLY(shift_right, APPLY(sub, key, lowest), shift);
  graft_kir_value mask = graft_kir_sub(kir, state->digit_count, graft_kir_number(kir, 1));
  high = graft_kir_convert(kir, high, mask->type.dtype);
  return graft_kir_let(kir, "digit", APPLY(bit_and, high, mask));
}

/* A stable counting sort by one digit. */
static void sort_by_digit(const sorter *state, graft_kir_value lowest, graft_kir_value shift) {
  graft_kir_builder *kir = state->kir;
  graft_kir_value zero = graft_kir_number(kir, 0), one = graft_kir_number(kir, 1);
  const graft_kir_variable *places =
      graft_kir_array(kir, "places", zero->type.dtype, 1 << MAX_DIGIT_BITS);
  graft_kir_store(kir, places, graft_kir_open_range(kir, "d", zero, state->digit_count, 1), zero);
  graft_kir_close(kir);

  graft_kir_value i = open_candidates(state);
  graft_kir_value digit = digit_of(state, graft_kir_load(kir, state->keys, i), lowest, shift);
  graft_kir_store(kir, places, digit, graft_kir_add(kir, graft_kir_load(kir, places, digit), one));
  graft_kir_close(kir);

  graft_kir_value to =
      graft_kir_let(kir, "to", graft_kir_sub(kir, state->halves_sum, READ(state->from)));
  const graft_kir_variable *next = graft_kir_mutable(kir, "next", to);
  digit = graft_kir_open_range(kir, "d", zero, state->digit_count, 1);
  graft_kir_value tally = graft_kir_let(kir, "tally", graft_kir_load(kir, places, digit));
  graft_kir_store(kir, places, digit, READ(next));
  graft_kir_assign(kir, next, graft_kir_add(kir, READ(next), tally));
  graft_kir_close(kir);

  i = open_candidates(state);
  graft_kir_value key = graft_kir_let(kir, "key", graft_kir_load(kir, state->keys, i));
  digit = digit_of(state, key, lowest, shift);
  graft_kir_value place = graft_kir_let(kir, "place", graft_kir_load(kir, places, digit));
  graft_kir_store(kir, places, digit, graft_kir_add(kir, place, one));
  graft_kir_store(kir, state->keys, place, key);
  graft_kir_store(kir, state->indices, place, graft_kir_load(kir, state->indices, i));
  graft_kir_close(kir);
  graft_kir_assign(kir, state->from, to);
}

/* With `moves_left`, it counts its moves there, and leaves the remaining keys once none are left.
 */
static void sort_by_insertion(const sorter *state, const graft_kir_variable *moves_left) {
  graft_kir_builder *kir = state->kir;
  graft_kir_value i = open_candidates(state);
  if (moves_left) graft_kir_open_if(kir, APPLY(le, graft_kir_number(kir, 0), READ(moves_left)));
  graft_kir_value key = graft_kir_let(kir, "key", graft_kir_load(kir, state->keys, i));
  graft_kir_value index = graft_kir_let(kir, "index", graft_kir_load(kir, state->indices, i));
  const graft_kir_variable *gap = graft_kir_mutable(kir, "gap", i);
  graft_kir_value before = graft_kir_sub(kir, READ(gap), graft_kir_number(kir, 1));
  graft_kir_value other = graft_kir_load(kir, state->keys, before);
  graft_kir_value has_other = graft_kir_less(kir, READ(state->from), READ(gap));
  graft_kir_open_while(kir, graft_kir_and(kir, has_other, graft_kir_less(kir, key, other)));
  graft_kir_store(kir, state->keys, READ(gap), other);
  graft_kir_store(kir, state->indices, READ(gap), graft_kir_load(kir, state->indices, before));
  graft_kir_assign(kir, gap, before);
  graft_kir_close(kir);
  graft_kir_store(kir, state->keys, READ(gap), key);
  graft_kir_store(kir, state->indices, READ(gap), index);
  if (moves_left) {
    graft_kir_value moves = graft_kir_sub(kir, i, READ(gap));
    graft_kir_assign(kir, moves_left, graft_kir_sub(kir, READ(moves_left), moves));
    graft_kir_close(kir);
  }
  graft_kir_close(kir);
}

/* The digits from bit `first_shift` up. */
static void sort_from_bit(const sorter *state, graft_kir_value lowest, graft_kir_value range,
                          graft_kir_value first_shift) {
  graft_kir_builder *kir = state->kir;
  graft_kir_value shift = graft_kir_counter(kir, "shift", state->key_dtype);
  graft_kir_value has_more =
      graft_kir_compare_zero(kir, GRAFT_PRIMITIVE_ne, APPLY(shift_right, range, shift));
  graft_kir_open_for(kir, shift, first_shift, has_more, APPLY(add, shift, state->digit_bits));
  sort_by_digit(state, lowest, shift);
  graft_kir_close(kir);
}

/* Every step is stable, so the second round, if there is one, starts from a valid order. */
static void sort_leading_bits_first(const sorter *state, graft_kir_value lowest,
                                    graft_kir_value range) {
  graft_kir_builder *kir = state->kir;
  graft_kir_value none = graft_kir_constant(kir, state->key_dtype, 0);
  const graft_kir_variable *skipped = graft_kir_mutable(kir, "skipped", none);
  graft_kir_value excess =
      APPLY(shift_right, APPLY(shift_right, range, READ(skipped)), state->leading_bits);
  graft_kir_open_while(kir, APPLY(ne, excess, none));
  graft_kir_assign(kir, skipped,
                   APPLY(add, READ(skipped), graft_kir_constant(kir, state->key_dtype, 1)));
  graft_kir_close(kir);

  graft_kir_open_while(kir, graft_kir_constant(kir, GRAFT_DTYPE_BOOL, 1));
  sort_from_bit(state, lowest, range, READ(skipped));
  const graft_kir_variable *moves_left = graft_kir_mutable(kir, "moves_left", READ(state->count));
  graft_kir_open_if(kir, APPLY(ne, READ(skipped), none));
  sort_by_insertion(state, moves_left);
  graft_kir_close(kir);
  graft_kir_open_if(kir, APPLY(le, graft_kir_number(kir, 0), READ(moves_left)));
  graft_kir_break(kir);
  graft_kir_close(kir);
  graft_kir_assign(kir, skipped, none);
  graft_kir_close(kir);
}

/* Only the digits of the keys' range take a pass, so small integers take one in any dtype. */
static void sort_by_digits(const sorter *state) {
  graft_kir_builder *kir = state->kir;
  graft_kir_value first = graft_kir_load(kir, state->keys, READ(state->from));
  const graft_kir_variable *lowest = graft_kir_mutable(kir, "lowest", first);
  const graft_kir_variable *highest = graft_kir_mutable(kir, "highest", first);
  graft_kir_value i = open_candidates(state);
  graft_kir_value key = graft_kir_let(kir, "key", graft_kir_load(kir, state->keys, i));
  graft_kir_assign(kir, lowest, APPLY(min, READ(lowest), key));
  graft_kir_assign(kir, highest, APPLY(max, READ(highest), key));
  graft_kir_close(kir);

  graft_kir_value range = graft_kir_let(kir, "range", APPLY(sub, READ(highest), READ(lowest)));
  const int32_t constant_bits = graft_sort_constant_bits(state->context->op);
  if (state->leading_bits)
    sort_leading_bits_first(state, READ(lowest), range);
  else
    sort_from_bit(state, READ(lowest), range,
                  graft_kir_constant(kir, state->key_dtype, constant_bits));
}

static void sort_candidates(const sorter *state) {
  graft_kir_builder *kir = state->kir;
  graft_kir_value most = graft_kir_number(kir, MAX_INSERTED);
  graft_kir_open_if(kir, APPLY(le, READ(state->count), most));
  sort_by_insertion(state, NULL);
  graft_kir_close(kir);
  graft_kir_open_if(kir, graft_kir_less(kir, most, READ(state->count)));
  sort_by_digits(state);
  graft_kir_close(kir);
}

/* Appends the keys up to `limit`, from `at` on, until the row ends or the buffer is full. */
static void collect(const sorter *state, const graft_sort_source *source,
                    const graft_kir_variable *at, graft_kir_value has_more,
                    graft_kir_value capacity, graft_kir_value limit) {
  graft_kir_builder *kir = state->kir;
  graft_kir_value has_room = graft_kir_less(kir, READ(state->count), capacity);
  graft_kir_open_while(kir, graft_kir_and(kir, has_more, has_room));
  graft_kir_value key = graft_sort_load_key(state->context, source, READ(at));
  graft_kir_open_if(kir, APPLY(le, key, limit));
  graft_kir_value place = graft_kir_add(kir, READ(state->from), READ(state->count));
  graft_kir_store(kir, state->keys, place, key);
  graft_kir_store(kir, state->indices, place, READ(at));
  increment(kir, state->count);
  graft_kir_close(kir);
  increment(kir, at);
  graft_kir_close(kir);
}

/* A table of digits costs as much as so many keys, so it should be shorter than the buffer. */
static int32_t choose_digit_bits(int64_t capacity) {
  const int64_t bits = 63 - __builtin_clzll((uint64_t)capacity);
  if (bits >= MAX_DIGIT_BITS + 1) return MAX_DIGIT_BITS;
  return (int32_t)graft_template_clamp(bits, MIN_DIGIT_BITS, 8);
}

/* Whole digits, and enough of them to tell most of so many random keys apart. */
static int32_t choose_leading_bits(graft_dtype dtype, int64_t capacity, int32_t digit_bits) {
  const int32_t exponent_bits = dtype == GRAFT_DTYPE_FLOAT64 ? FLOAT64_EXPONENT_BITS + 1 : 0;
  const int32_t wanted = exponent_bits + 65 - __builtin_clzll((uint64_t)capacity);
  return (int32_t)graft_template_divide_up(wanted, digit_bits) * digit_bits;
}

static void declare_buffers(sorter *state, int64_t capacity, graft_kir_value capacity_value) {
  graft_template *context = state->context;
  graft_kir_builder *kir = state->kir;
  const int64_t count = 2 * capacity * (int64_t)context->schedule.group_count;
  const graft_place keys = graft_template_scratch(context, state->key_dtype, count);
  const graft_place indices = graft_template_scratch(context, context->index_dtype, count);
  state->keys = graft_lower_memory(context->lowerer, &keys, state->key_dtype);
  state->indices = graft_lower_memory(context->lowerer, &indices, context->index_dtype);

  graft_kir_value both = graft_kir_add(kir, capacity_value, capacity_value);
  graft_kir_value first =
      graft_kir_let(kir, "first_half", graft_kir_mul(kir, context->lowerer->group, both));
  graft_kir_value second = graft_kir_add(kir, first, capacity_value);
  state->halves_sum = graft_kir_let(kir, "halves_sum", graft_kir_add(kir, first, second));
  state->from = graft_kir_mutable(kir, "from", first);
  state->count = graft_kir_mutable(kir, "count", graft_kir_number(kir, 0));

  const int32_t bits = choose_digit_bits(capacity);
  state->digit_bits = graft_lower_argument(context->lowerer, "digit_bits", state->key_dtype,
                                           (graft_scalar_arg){.value = (uint64_t)bits});
  state->digit_count = graft_template_size(context, "digit_count", INT64_C(1) << bits);
  if (state->key_dtype != GRAFT_DTYPE_UINT64) return;
  const int32_t leading = choose_leading_bits(context->op->operands[0]->dtype, capacity, bits);
  state->leading_bits = graft_lower_argument(context->lowerer, "leading_bits", state->key_dtype,
                                             (graft_scalar_arg){.value = (uint64_t)leading});
}

graft_status graft_sort_by_radix(graft_template *context) {
  const graft_node *op = context->op;
  graft_kir_builder *kir = context->kir;
  sorter state = {.context = context, .kir = kir, .key_dtype = graft_sort_key_dtype(op)};
  const int64_t row_length = graft_row_length(op, op->operands[0]);
  const int64_t wanted = CAPACITY_PER_RESULT * graft_row_length(op, op);
  const int64_t buffer_length =
      graft_template_clamp(wanted > MIN_CAPACITY ? wanted : MIN_CAPACITY, 1, row_length);

  graft_kir_value row =
      graft_template_begin_tasks(context, "radix sort", graft_row_count(op), row_length);
  graft_kir_value length = graft_template_size(context, "length", row_length);
  graft_kir_value k = graft_template_size(context, "k", graft_row_length(op, op));
  graft_kir_value capacity = graft_template_size(context, "capacity", buffer_length);
  declare_buffers(&state, buffer_length, capacity);
  const graft_sort_source source = graft_sort_open_source(context, row);

  graft_kir_value zero = graft_kir_number(kir, 0);
  graft_kir_value highest = APPLY(bit_not, graft_kir_constant(kir, state.key_dtype, 0), NULL);
  const graft_kir_variable *at = graft_kir_mutable(kir, "at", zero);
  const graft_kir_variable *limit = graft_kir_mutable(kir, "limit", highest);
  graft_kir_value has_more = graft_kir_less(kir, READ(at), length);
  graft_kir_open_while(kir, has_more);
  collect(&state, &source, at, has_more, capacity, READ(limit));
  sort_candidates(&state);
  /* A later tie loses. If the last key is 0, the limit wraps and admits all, which is only slower.
   */
  graft_kir_assign(kir, state.count, k);
  graft_kir_value last =
      graft_kir_add(kir, READ(state.from), graft_kir_sub(kir, k, graft_kir_number(kir, 1)));
  graft_kir_value one = graft_kir_constant(kir, state.key_dtype, 1);
  graft_kir_assign(kir, limit, APPLY(sub, graft_kir_load(kir, state.keys, last), one));
  graft_kir_close(kir);

  const graft_sort_sink sink = graft_sort_open_sink(context, row);
  graft_kir_value place = graft_kir_open_range(kir, "place", zero, k, 1);
  graft_sort_store(context, &sink, place,
                   graft_kir_load(kir, state.indices, graft_kir_add(kir, READ(state.from), place)));
  return graft_template_launch(context);
}
