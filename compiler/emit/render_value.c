/* Rendering: values, and the loads and stores at their ends. */
#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

#include "compiler/emit/renderer.h"
#include "compiler/exec/alarm.h"

typedef struct name {
  char text[16];
} name;

static name name_of(int32_t variable) {
  name made;
  snprintf(made.text, sizeof made.text, "v%d", variable);
  return made;
}

void graft_renderer_line(graft_renderer *renderer, const char *format, ...) {
  char last = format[strlen(format) - 1];
  renderer->depth -= format[0] == '}';
  fprintf(renderer->body, "%*s", 2 * renderer->depth, "");
  va_list values;
  va_start(values, format);
  vfprintf(renderer->body, format, values);
  va_end(values);
  if (last != ' ') fputc('\n', renderer->body);
  if (last == '{') renderer->scopes[++renderer->depth] = ++renderer->scope_count;
}

bool graft_renderer_is_of_row(const graft_renderer *renderer, const graft_node *node) {
  graft_shape rows = graft_shape_reduced(&node->shape, renderer->step->mask);
  return graft_shape_equal(&rows, &node->shape);
}

/* ------------------------------------------------------------------------ Arguments */

static int32_t add_word(graft_renderer *renderer, graft_word word) {
  graft_rendering *out = renderer->out;
  renderer->overflows |= out->word_count == GRAFT_MAX_WORDS;
  if (renderer->overflows) return 0;
  out->words[out->word_count] = word;
  return out->word_count++;
}

int32_t graft_renderer_word(graft_renderer *renderer, const char *type, graft_word word) {
  if (renderer->next_old_word != GRAFT_NO_WORD) return renderer->next_old_word++;
  int32_t number = add_word(renderer, word);
  fprintf(renderer->head, "  const %s w%d = (%s)words.at[%d];\n", type, number, type, number);
  return number;
}

static int32_t int64_word(graft_renderer *renderer, int64_t value) {
  return graft_renderer_word(renderer, "graft_int64", (graft_word){.value = (uint64_t)value});
}

static int32_t declare_pointer(graft_renderer *renderer, const graft_place *place,
                               graft_dtype dtype) {
  if (renderer->next_old_word != GRAFT_NO_WORD) return renderer->next_old_word++;
  graft_rendering *out = renderer->out;
  int32_t buffer = 0;
  while (buffer < out->slot_count && out->slots[buffer] != place->slot) buffer++;
  int32_t start = add_word(renderer, (graft_word){(uint64_t)place->layout.offset, GRAFT_WORD_START,
                                                  place->slot, graft_dtype_size_bytes(dtype)});
  if (renderer->overflows) return 0;
  out->slot_count += buffer == out->slot_count;
  out->slots[buffer] = place->slot;
  renderer->slot_dtypes[buffer] = dtype;
  fprintf(renderer->head, "  %s %s *const p%d = b%d + words.at[%d];\n",
          renderer->target->dialect->global, graft_support_type(dtype), start, buffer, start);
  return start;
}

static int32_t declare_stride(graft_renderer *renderer, bool is_exact, int64_t stride) {
  if (is_exact && (stride == 0 || stride == 1)) return stride ? GRAFT_STRIDE_OF_ONE : GRAFT_NO_WORD;
  return graft_renderer_word(renderer, "graft_index", (graft_word){.value = (uint64_t)stride});
}

void graft_renderer_declare_walks(graft_renderer *renderer, graft_dims exact_loops) {
  const graft_space *space = &renderer->space;
  for (int32_t i = 0; i < space->walk_count; i++) {
    const graft_walk *walk = &space->walks[i];
    const graft_node *node = walk->node ? walk->node : renderer->step->stores[i].value;
    graft_walk_words *words = &renderer->walk_words[i];
    words->start = walk->place.slot < 0 ? int64_word(renderer, walk->place.layout.offset)
                                        : declare_pointer(renderer, &walk->place, node->dtype);
    int32_t rank = graft_renderer_is_of_row(renderer, node) ? space->outer_rank : space->loops.rank;
    if (!walk->node && renderer->step->stores[i].scatters) rank = 0;
    for (int32_t loop = 0; loop < space->loops.rank; loop++)
      words->strides[loop] = loop < rank ? declare_stride(renderer, exact_loops >> loop & 1,
                                                          walk->place.layout.strides[loop])
                                         : GRAFT_NO_WORD;
  }
}

/* ------------------------------------------------------------------------ Expressions */

static void write_walk(graft_renderer *renderer, int32_t walk) {
  const graft_walk_words *words = &renderer->walk_words[walk];
  bool is_iota = renderer->space.walks[walk].place.slot < 0;
  fprintf(renderer->body, is_iota ? "w%d + (" : "p%d[", words->start);
  const char *plus = "";
  for (int32_t loop = 0; loop < renderer->space.loops.rank; loop++) {
    if (words->strides[loop] == GRAFT_NO_WORD) continue;
    fprintf(renderer->body, "%sc%d", plus, loop);
    if (words->strides[loop] != GRAFT_STRIDE_OF_ONE)
      fprintf(renderer->body, " * w%d", words->strides[loop]);
    plus = " + ";
  }
  fprintf(renderer->body, "%s%c", *plus ? "" : "0", is_iota ? ')' : ']');
}

/* The call that makes a value of its bits, or else nothing; and its opposite. */
static const char *from_bits(graft_renderer *renderer, graft_dtype dtype) {
  if (graft_dtype_family(dtype) != GRAFT_FAMILY_REAL) return "";
  renderer->support |= dtype == GRAFT_DTYPE_FLOAT32 ? GRAFT_SUPPORT_BITS32 : GRAFT_SUPPORT_BITS64;
  return dtype == GRAFT_DTYPE_FLOAT32 ? "graft_float32" : "graft_float64";
}

static const char *to_bits(graft_dtype dtype) {
  return dtype == GRAFT_DTYPE_FLOAT32   ? "graft_bits32"
         : dtype == GRAFT_DTYPE_FLOAT64 ? "graft_bits64"
                                        : "";
}

static const char *unsigned_type(graft_dtype dtype) {
  return graft_dtype_size_bytes(dtype) == 8 ? "graft_uint64" : "unsigned";
}

/* By its bits, since no spelling of a float is exact in every dialect and locale. */
static void write_constant(graft_renderer *renderer, graft_dtype dtype, uint64_t bits) {
  fprintf(renderer->body, "%s((%s)0x%" PRIx64 "u)", from_bits(renderer, dtype),
          unsigned_type(dtype), bits);
}

void graft_renderer_neutral(graft_renderer *renderer, const graft_node *total) {
  graft_primitive combiner = total->combiner;
  graft_dtype dtype = total->dtype;
  bool is_max = combiner == GRAFT_PRIMITIVE_max;
  fprintf(renderer->body, "(%s)", graft_support_type(dtype));
  if (!is_max && combiner != GRAFT_PRIMITIVE_min)
    fputs(combiner == GRAFT_PRIMITIVE_mul ? "1" : "0", renderer->body);
  else if (dtype == GRAFT_DTYPE_FLOAT32)
    write_constant(renderer, dtype, is_max ? 0xff800000 : 0x7f800000);
  else if (dtype == GRAFT_DTYPE_FLOAT64)
    write_constant(renderer, dtype, UINT64_C(0x7ff) << 52 | (uint64_t)is_max << 63);
  else
    write_constant(renderer, dtype,
                   (uint64_t)(is_max ? graft_dtype_lowest : graft_dtype_highest)(dtype).integer);
  fputs(";\n", renderer->body);
}

/* A library's erf or tanh may stop just short of 1, as libclc's erf does. GELU multiplies that gap
 * by its input, so gelu(-1e12) would be -30,000. Past these limits even a double rounds to 1. */
static void write_saturation(graft_renderer *renderer, graft_primitive primitive, const char *x) {
  if (primitive != GRAFT_PRIMITIVE_erf && primitive != GRAFT_PRIMITIVE_tanh) return;
  const int limit = primitive == GRAFT_PRIMITIVE_erf ? 6 : 20;
  fprintf(renderer->body, "%s > %d ? 1 : %s < -%d ? -1 : ", x, limit, x, limit);
}

static void write_arithmetic(graft_renderer *renderer, graft_primitive primitive, graft_dtype dtype,
                             const char *left, const char *right) {
  uint32_t own = graft_support_maths_for(primitive);
  if (own && dtype == GRAFT_DTYPE_FLOAT32 && *renderer->target->dialect->multiply_add) {
    renderer->support |= own | GRAFT_SUPPORT_BITS32;
    fprintf(renderer->body, "graft_%s(%s)", graft_primitive_name(primitive), left);
    return;
  }
  if (dtype == GRAFT_DTYPE_FLOAT32 &&
      renderer->target->dialect->flags & GRAFT_DIALECT_APPROXIMATE_DIVISION) {
    if (primitive == GRAFT_PRIMITIVE_div) {
      renderer->support |= GRAFT_SUPPORT_DIVIDE | GRAFT_SUPPORT_BITS32;
      fprintf(renderer->body, "graft_divide(%s, %s)", left, right);
      return;
    }
    if (primitive == GRAFT_PRIMITIVE_sqrt) {
      renderer->support |= GRAFT_SUPPORT_SQRT | GRAFT_SUPPORT_BITS32;
      const char *suffix = renderer->target->dialect->float_suffix;
      fprintf(renderer->body, "graft_correct_sqrt(%s, sqrt%s(%s))", left, suffix, left);
      return;
    }
  }
  write_saturation(renderer, primitive, left);
  const char *suffix = dtype == GRAFT_DTYPE_FLOAT32 ? renderer->target->dialect->float_suffix : "";
  for (const char *at = graft_primitive_pattern(primitive, dtype); *at; at++) {
    if (*at != '$')
      fputc(*at, renderer->body);
    else if (*++at == 'B')
      fprintf(renderer->body, "%u", 8 * graft_dtype_size_bytes(dtype));
    else
      fputs(*at == '0'   ? left
            : *at == '1' ? right
            : *at == 'U' ? unsigned_type(dtype)
                         : suffix,
            renderer->body);
  }
}

void graft_renderer_join(graft_renderer *renderer, graft_primitive combiner, graft_dtype dtype,
                         const char *into, const char *other) {
  LINE("%s = ", into);
  fprintf(renderer->body, "(%s)(", graft_support_type(dtype));
  write_arithmetic(renderer, combiner, dtype, into, other);
  fputs(");\n", renderer->body);
}

/* C leaves a float that is out of range undefined. This gives what x86 does. */
static void write_truncation(graft_renderer *renderer, graft_dtype to, const char *value) {
  FILE *body = renderer->body;
  if (to == GRAFT_DTYPE_UINT64)
    fprintf(body, "%s >= 0 && %s < 18446744073709551616.f ? (graft_uint64)%s : ", value, value,
            value);
  bool is_narrow = graft_dtype_family(to) == GRAFT_FAMILY_SIGNED && to != GRAFT_DTYPE_INT64;
  const char *limit = is_narrow ? "2147483648.f" : "9223372036854775808.f";
  fprintf(body, "%s > -%s && %s < %s ? (graft_uint64)(%s)%s : (graft_uint64)1 << %d", value, limit,
          value, limit, is_narrow ? "int" : "graft_int64", value, is_narrow ? 31 : 63);
}

static void write_conversion(graft_renderer *renderer, graft_dtype from, graft_dtype to,
                             const char *value) {
  bool widens = graft_dtype_family(from) == GRAFT_FAMILY_HALF;
  if (widens || graft_dtype_family(to) == GRAFT_FAMILY_HALF) {
    graft_dtype half = widens ? from : to;
    renderer->support |=
        half == GRAFT_DTYPE_FLOAT16 ? GRAFT_SUPPORT_FLOAT16 : GRAFT_SUPPORT_BFLOAT16;
    fprintf(renderer->body, "graft_%s_%s(%s)", widens ? "from" : "to", graft_dtype_name(half),
            value);
  } else if (graft_dtype_is_floating(from) && graft_dtype_is_integer(to)) {
    write_truncation(renderer, to, value);
  } else {
    fprintf(renderer->body, to == GRAFT_DTYPE_BOOL ? "%s != 0" : "%s", value);
  }
}

/* As a list of `&&`, each index being below its size. Seen as unsigned, a negative one is not. */
static void write_in_range(graft_renderer *renderer, const graft_shape *shape,
                           const name *indices) {
  for (int32_t d = 0; d < shape->rank; d++)
    fprintf(renderer->body, "%s(graft_uint64)%s < w%d", d ? " && " : "", indices[d].text,
            graft_renderer_word(renderer, "graft_uint64",
                                (graft_word){.value = (uint64_t)shape->sizes[d]}));
}

static void write_indexed(graft_renderer *renderer, int32_t pointer, const graft_place *place,
                          int32_t rank, const name *indices) {
  fprintf(renderer->body, "p%d[", pointer);
  for (int32_t d = 0; d < rank; d++)
    fprintf(renderer->body, "%s%s * w%d", d ? " + " : "", indices[d].text,
            int64_word(renderer, place->layout.strides[d]));
  fputc(']', renderer->body);
}

/* Ends a load. In memory any byte but 0 is true, and the arithmetic of bools counts on 1. */
static const char *after_load(const graft_node *node) {
  return node->dtype == GRAFT_DTYPE_BOOL ? " != 0" : "";
}

static void write_gather(graft_renderer *renderer, const graft_node *source, const name *indices) {
  graft_place place;
  graft_schedule_locate(renderer->schedule, renderer->step, source, &place);
  write_in_range(renderer, &source->shape, indices);
  fputs(" ? ", renderer->body);
  write_indexed(renderer, declare_pointer(renderer, &place, source->dtype), &place,
                source->shape.rank, indices);
  fprintf(renderer->body, "%s : 0", after_load(source));
}

static void write_random(graft_renderer *renderer, const char *counter) {
  renderer->support |= GRAFT_SUPPORT_RANDOM;
  int32_t seed =
      graft_renderer_word(renderer, "graft_uint64", (graft_word){.kind = GRAFT_WORD_SEED});
  int32_t offset =
      graft_renderer_word(renderer, "graft_uint64", (graft_word){.kind = GRAFT_WORD_OFFSET});
  fprintf(renderer->body, "graft_random(w%d, w%d, (graft_uint64)%s)", seed, offset, counter);
}

static void write_expression(graft_renderer *renderer, const graft_node *node, const name *in) {
  switch (node->primitive) {
    case GRAFT_PRIMITIVE_constant: write_constant(renderer, node->dtype, node->bits); break;
    case GRAFT_PRIMITIVE_parameter:
      fprintf(renderer->body, "%s(w%d)", from_bits(renderer, node->dtype),
              graft_renderer_word(renderer, unsigned_type(node->dtype),
                                  (graft_word){.value = node->bits}));
      break;
    case GRAFT_PRIMITIVE_convert:
      write_conversion(renderer, node->operands[0]->dtype, node->dtype, in[0].text);
      break;
    case GRAFT_PRIMITIVE_select:
      fprintf(renderer->body, "%s ? %s : %s", in[0].text, in[1].text, in[2].text);
      break;
    case GRAFT_PRIMITIVE_keep:
    case GRAFT_PRIMITIVE_check: fputs(in[0].text, renderer->body); break;
    case GRAFT_PRIMITIVE_random: write_random(renderer, in[0].text); break;
    case GRAFT_PRIMITIVE_gather: write_gather(renderer, node->operands[0], in + 1); break;
    default:
      write_arithmetic(renderer, node->primitive, node->operands[0]->dtype, in[0].text, in[1].text);
  }
}

/* ------------------------------------------------------------------------ Statements */

static void write_check(graft_renderer *renderer, const graft_node *node, const char *condition) {
  const graft_word token = {(uint64_t)renderer->check_count, .kind = GRAFT_WORD_ALARM};
  if (renderer->next_old_word == GRAFT_NO_WORD) {
    graft_complaints_write(renderer->complaints, node->origin, node->complaint);
    renderer->check_count++;
  }
  const graft_place alarm = {.slot = renderer->schedule->slot_count};
  int32_t pointer = declare_pointer(renderer, &alarm, GRAFT_DTYPE_UINT64);
  LINE("if (%s!%s) *p%d = w%d;", renderer->has_idle_lanes ? "is_active && " : "", condition,
       pointer, graft_renderer_word(renderer, "graft_uint64", token));
}

/* A function of math.h costs more than a store and a load, so later passes get it from an array. */
static void hold_if_costly(graft_renderer *renderer, const graft_node *node, graft_note *note) {
  if (!renderer->spare_row_count || !note->varies || note->walk >= 0 || note->held_at ||
      node->primitive <= GRAFT_PRIMITIVE_sqrt)
    return;
  renderer->spare_row_count--;
  note->held = note->variable;
  note->held_at = "[at]";
  fprintf(renderer->head, "  %s h%d[%d];\n", graft_support_type(node->dtype), note->held,
          GRAFT_LONGEST_HELD_ROW);
  LINE("h%d[at] = v%d;", note->held, note->variable);
}

static void write_computed(graft_renderer *renderer, const graft_node *node, graft_note *note) {
  name in[1 + GRAFT_MAX_RANK] = {0};
  for (int32_t i = graft_node_first_aligned(node); i < node->operand_count; i++)
    in[i] = name_of(graft_renderer_value(renderer, node->operands[i]));
  renderer->next_old_word = note->first_word;
  if (note->first_word == GRAFT_NO_WORD) note->first_word = renderer->out->word_count;
  if (node->primitive == GRAFT_PRIMITIVE_check) write_check(renderer, node, in[1].text);
  const char *type = graft_support_type(node->dtype);
  LINE("const %s v%d = ", type, renderer->variable_count);
  fprintf(renderer->body, "(%s)(", type);
  write_expression(renderer, node, in);
  fputs(");\n", renderer->body);
  renderer->next_old_word = GRAFT_NO_WORD;
}

int32_t graft_renderer_value(graft_renderer *renderer, const graft_node *node) {
  graft_note *note = &renderer->notes[node->id];
  if (note->scope && note->depth <= renderer->depth && renderer->scopes[note->depth] == note->scope)
    return note->variable;
  const char *type = graft_support_type(node->dtype);
  if (note->held_at) {
    LINE("const %s v%d = h%d%s;", type, renderer->variable_count, note->held, note->held_at);
  } else if (note->walk >= 0) {
    LINE("const %s v%d = ", type, renderer->variable_count);
    write_walk(renderer, note->walk);
    fprintf(renderer->body, "%s;\n", after_load(node));
  } else {
    write_computed(renderer, node, note);
  }
  note->variable = renderer->variable_count++;
  note->depth = renderer->depth;
  note->scope = renderer->scopes[renderer->depth];
  hold_if_costly(renderer, node, note);
  return note->variable;
}

/* The first round guesses that the element is zero, which spares a read that is not atomic. */
static void write_accumulation(graft_renderer *renderer, const graft_node *node,
                               const char *update) {
  const graft_dialect *dialect = renderer->target->dialect;
  const char *type = graft_support_type(node->dtype), *bits = unsigned_type(node->dtype);
  LINE("for (%s expected = 0;;) {", bits);
  LINE("const %s old = (%s)%s(expected);", type, type, from_bits(renderer, node->dtype));
  LINE("const %s joined = ", bits);
  fprintf(renderer->body, "(%s)%s(", bits, to_bits(node->dtype));
  write_arithmetic(renderer, node->combiner, node->dtype, "old", update);
  fputs(");\n", renderer->body);
  LINE("const %s seen = %s((%s %s *)element, expected, joined);", bits,
       graft_dtype_size_bytes(node->dtype) == 8 ? dialect->compare_and_swap64
                                                : dialect->compare_and_swap32,
       dialect->global, bits);
  LINE("if (seen == expected) break;");
  LINE("expected = seen;");
  LINE("}");
}

static void write_scatter(graft_renderer *renderer, const graft_kernel_store *store,
                          int32_t pointer) {
  const graft_node *node = store->value;
  name in[2 + GRAFT_MAX_RANK] = {0};
  for (int32_t i = 1; i < node->operand_count; i++)
    in[i] = name_of(graft_renderer_value(renderer, node->operands[i]));
  LINE("if ");
  fputc('(', renderer->body);
  write_in_range(renderer, &node->shape, in + 2);
  fputs(")\n", renderer->body);
  LINE("{");
  LINE("%s %s *const element = ", renderer->target->dialect->global,
       graft_support_type(node->dtype));
  fputc('&', renderer->body);
  write_indexed(renderer, pointer, &store->place, node->shape.rank, in + 2);
  fputs(";\n", renderer->body);
  if (node->combiner == GRAFT_PRIMITIVE_select)
    LINE("*element = %s;", in[1].text);
  else
    write_accumulation(renderer, node, in[1].text);
  LINE("}");
}

void graft_renderer_store(graft_renderer *renderer, int32_t store) {
  if (renderer->step->stores[store].scatters) {
    write_scatter(renderer, &renderer->step->stores[store], renderer->walk_words[store].start);
    return;
  }
  int32_t value = graft_renderer_value(renderer, renderer->step->stores[store].value);
  fprintf(renderer->body, "%*s", 2 * renderer->depth, "");
  write_walk(renderer, store);
  fprintf(renderer->body, " = v%d;\n", value);
}
