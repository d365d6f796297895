#include "compiler/buckets/series.h"

#include <inttypes.h>

#include "runtime/base/status.h"
#include "runtime/device/state.h"
#include "runtime/memory/size_classes.h"

enum {
  MAX_SERIES = 1024,
  MAX_FIGURES = 1 << 22, /* Of all series together. */
  MEMBER_SETS = 4096,
  MEMBER_WAYS = 4,

  /* The layers of a model seldom have this many sizes that are near each other. */
  MIN_PADDED_MEMBERS = 8,
  MAX_GAP_RUNS = 512,
  STEADY_LAPS = 16,
  MAX_TURNS_AWAY = 100,
  WARNING_COMPILES = 64,
};

typedef struct figure_range {
  int64_t lowest, highest;
} figure_range;

/* A new size often comes in a burst, as once for each layer. The `gap` is how many runs there have
 * lately been from one new member to the next, so no burst is much longer. A member that is run
 * more than two gaps after it was last counted has done a lap. Each lap, and each new member, is a
 * turn of the series. */
typedef struct series {
  uint64_t structure, last_use;
  uint32_t serial;
  uint64_t member_count, compile_count;
  uint64_t run_count, newest_run, gap, turn_count;
  bool is_unpaddable;
  size_t figure_count;
  figure_range ranges[]; /* The program's figures, and then the size of each buffer's storage. */
} series;

typedef struct member {
  uint64_t key, last_use;
  graft_series_ticket series;
  uint64_t counted_run, counted_turn;
  uint32_t lap_count; /* In a row. */
  bool is_steady;
} member;

struct graft_series_table {
  graft_device *device;
  pthread_mutex_t mutex; /* Guards the rest. */
  uint64_t clock;
  uint32_t serial;
  bool has_warned;
  size_t figure_count;
  series *all[MAX_SERIES];
  member members[MEMBER_SETS][MEMBER_WAYS];
};

graft_series_table *graft_series_table_create(graft_device *device) {
  graft_series_table *table = graft_heap_zeroed(sizeof *table);
  if (!table) return NULL;
  table->device = device;
  pthread_mutex_init(&table->mutex, NULL);
  return table;
}

void graft_series_table_release(graft_series_table *table) {
  if (!table) return;
  for (size_t i = 0; i < MAX_SERIES; i++) free(table->all[i]);
  pthread_mutex_destroy(&table->mutex);
  free(table);
}

/* ------------------------------------------------------------------------ Figures */

enum { MAX_INSTRUCTION_FIGURES = 2 * GRAFT_MAX_RANK + 1 };

static bool is_integer_constant(const graft_instruction *instruction) {
  return !strcmp(instruction->primitive, "constant") && graft_dtype_is_integer(instruction->dtype);
}

/* The sizes, and then either the strides and the offset, or the constant. Returns their count. */
static int32_t list_figures(const graft_instruction *instruction, int64_t *out_figures) {
  int32_t count = 0;
  for (int32_t d = 0; d < instruction->rank; d++) out_figures[count++] = instruction->sizes[d];
  for (int32_t d = 0; instruction->strides && d < instruction->rank; d++)
    out_figures[count++] = instruction->sizes[d] > 1 ? instruction->strides[d] : 0;
  if (instruction->strides)
    out_figures[count++] = instruction->offset;
  else if (is_integer_constant(instruction))
    out_figures[count++] = (int64_t)instruction->bits;
  return count;
}

static uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * UINT64_C(0x9E3779B97F4A7C15) + 1;
  return hash ^ hash >> 32;
}

static uint64_t mix_text(uint64_t hash, const char *text) {
  for (; text && *text; text++) hash = mix(hash, (uint64_t)*text);
  return mix(hash, 0);
}

/* Sizes of 0 and 1 and strides of 0 belong to the structure, since they decide what broadcasts. */
static uint64_t mix_structure(uint64_t hash, const graft_instruction *instruction) {
  hash = mix_text(mix_text(hash, instruction->primitive), instruction->combiner);
  const int32_t fields[] = {instruction->dtype,   instruction->rank, instruction->operand_count,
                            instruction->storage, instruction->word, (int32_t)instruction->dims};
  for (size_t i = 0; i < GRAFT_COUNT_OF(fields); i++) hash = mix(hash, (uint64_t)fields[i]);
  for (int32_t i = 0; i < instruction->operand_count; i++)
    hash = mix(hash, (uint64_t)instruction->operands[i]);
  for (int32_t d = 0; d < instruction->rank; d++) {
    const bool repeats = instruction->strides && !instruction->strides[d];
    hash = mix(hash, instruction->sizes[d] > 1 ? 2U + repeats : (uint64_t)instruction->sizes[d]);
  }
  return is_integer_constant(instruction) ? hash : mix(hash, instruction->bits);
}

graft_program_hashes graft_series_hash(const graft_export *program) {
  graft_program_hashes hashes = {.structure = mix(0, (uint64_t)program->buffer_count)};
  for (int32_t number = 0; number < program->instruction_count; number++) {
    int64_t figures[MAX_INSTRUCTION_FIGURES];
    const int32_t count = list_figures(&program->instructions[number], figures);
    for (int32_t i = 0; i < count; i++) hashes.figures = mix(hashes.figures, (uint64_t)figures[i]);
    hashes.structure = mix_structure(hashes.structure, &program->instructions[number]);
  }
  return hashes;
}

typedef struct figure {
  int64_t value;
  bool is_size;
} figure;

/* In the order of series.ranges. The result goes to free(). */
static figure *figures_of(const graft_sized_run *run, size_t *out_count) {
  const graft_export *program = run->program;
  size_t most = (size_t)program->buffer_count;
  for (int32_t number = 0; number < program->instruction_count; number++)
    most += 2 * (size_t)program->instructions[number].rank + 1;
  figure *all = graft_heap_zeroed(most * sizeof *all), *next = all;
  if (!all) return NULL;
  for (int32_t number = 0; number < program->instruction_count; number++) {
    int64_t values[MAX_INSTRUCTION_FIGURES];
    const int32_t count = list_figures(&program->instructions[number], values);
    for (int32_t i = 0; i < count; i++)
      *next++ = (figure){values[i], i < program->instructions[number].rank};
  }
  for (int32_t i = 0; i < program->buffer_count; i++)
    *next++ = (figure){(int64_t)run->storage_bytes[i], true};
  *out_count = (size_t)(next - all);
  return all;
}

static bool varies(const figure_range *range) { return range->lowest != range->highest; }

/* ------------------------------------------------------------------------ Series
 * The mutex is held, here and for members. */

static series *find_series(const graft_series_table *table, graft_series_ticket ticket) {
  series *found = table->all[ticket.index];
  return found && found->serial == ticket.serial ? found : NULL;
}

static bool is_long(const series *own) { return own->member_count >= MIN_PADDED_MEMBERS; }

/* A size is near if it is less than a factor of 2 from the others. What is fixed in a long series
 * stays so, since its padded programs are compiled for that. */
static bool admits(const series *own, const figure *figures) {
  for (size_t i = 0; i < own->figure_count; i++) {
    const figure_range *range = &own->ranges[i];
    const int64_t value = figures[i].value;
    if (value == range->lowest) continue;
    if (is_long(own) && !varies(range)) return false;
    if (figures[i].is_size && (value <= range->lowest / 2 || value / 2 >= range->highest))
      return false;
  }
  return true;
}

/* The index of the longest series that admits the figures, or MAX_SERIES. */
static uint32_t choose_series(const graft_series_table *table, uint64_t structure,
                              const figure *figures, size_t figure_count) {
  uint32_t chosen = MAX_SERIES;
  uint64_t most_members = 0;
  for (uint32_t index = 0; index < MAX_SERIES; index++) {
    const series *each = table->all[index];
    if (!each || each->structure != structure || each->figure_count != figure_count ||
        each->member_count <= most_members || !admits(each, figures))
      continue;
    chosen = index;
    most_members = each->member_count;
  }
  return chosen;
}

/* Forgets the least recently used series until there is room, and returns a free index. */
static uint32_t make_room(graft_series_table *table, size_t figure_count) {
  for (;;) {
    uint32_t vacant = MAX_SERIES, oldest = MAX_SERIES;
    for (uint32_t index = 0; index < MAX_SERIES; index++) {
      if (!table->all[index])
        vacant = index;
      else if (oldest == MAX_SERIES || table->all[index]->last_use < table->all[oldest]->last_use)
        oldest = index;
    }
    const bool fits = vacant < MAX_SERIES && table->figure_count + figure_count <= MAX_FIGURES;
    if (fits || oldest == MAX_SERIES) return vacant;
    table->figure_count -= table->all[oldest]->figure_count;
    free(table->all[oldest]);
    table->all[oldest] = NULL;
  }
}

/* Returns its index, or MAX_SERIES if there is no memory. */
static uint32_t start_series(graft_series_table *table, uint64_t structure, const figure *figures,
                             size_t figure_count) {
  series *added = graft_heap_zeroed(sizeof *added + figure_count * sizeof *added->ranges);
  if (!added) return MAX_SERIES;
  added->structure = structure;
  added->serial = ++table->serial;
  added->figure_count = figure_count;
  for (size_t i = 0; i < figure_count; i++)
    added->ranges[i] = (figure_range){figures[i].value, figures[i].value};
  const uint32_t index = make_room(table, figure_count);
  table->all[index] = added;
  table->figure_count += figure_count;
  return index;
}

static void add_member(series *own, const figure *figures) {
  for (size_t i = 0; i < own->figure_count; i++) {
    figure_range *range = &own->ranges[i];
    if (figures[i].value < range->lowest) range->lowest = figures[i].value;
    if (figures[i].value > range->highest) range->highest = figures[i].value;
  }
  const uint64_t since = own->run_count - own->newest_run;
  own->gap = own->gap * 3 / 4;
  if (since > own->gap) own->gap = since < MAX_GAP_RUNS ? since : MAX_GAP_RUNS;
  own->newest_run = own->run_count;
  own->member_count++;
  own->turn_count++;
}

static bool is_padded(const series *own) { return is_long(own) && !own->is_unpaddable; }

static void round_varying_storages(const graft_series_table *table, const series *own,
                                   const graft_sized_run *run) {
  const size_t count = (size_t)run->program->buffer_count;
  const figure_range *ranges = own->ranges + own->figure_count - count;
  for (size_t i = 0; i < count; i++)
    if (varies(&ranges[i]))
      graft_size_classes_round_near(graft_allocator_size_classes(table->device),
                                    run->storage_bytes[i]);
}

/* ------------------------------------------------------------------------ Members */

/* The run's member, or else the least recently used of its set, emptied for it. */
static member *find_member(graft_series_table *table, const graft_sized_run *run) {
  uint64_t key = mix(run->hashes.structure, run->hashes.figures);
  for (int32_t i = 0; i < run->program->buffer_count; i++) key = mix(key, run->storage_bytes[i]);
  member *set = table->members[key % MEMBER_SETS], *oldest = set;
  for (member *each = set; each < set + MEMBER_WAYS; each++) {
    if (each->key == key) return each;
    if (each->last_use < oldest->last_use) oldest = each;
  }
  *oldest = (member){.key = key};
  return oldest;
}

/* NULL if there is no memory. */
static series *join_series(graft_series_table *table, member *joining, const graft_sized_run *run) {
  size_t count;
  figure *figures = figures_of(run, &count);
  if (!figures) return NULL;
  uint32_t index = choose_series(table, run->hashes.structure, figures, count);
  if (index == MAX_SERIES) index = start_series(table, run->hashes.structure, figures, count);
  series *own = index < MAX_SERIES ? table->all[index] : NULL;
  if (own) {
    add_member(own, figures);
    joining->series = (graft_series_ticket){index, own->serial};
    joining->counted_run = own->run_count;
    joining->counted_turn = own->turn_count;
    if (is_padded(own)) round_varying_storages(table, own, run);
  }
  free(figures);
  return own;
}

/* A member that comes back only after many others, as each length of a long text does in the next
 * text, is not steady: there are too many such to compile and to keep. */
static void count_lap(series *own, member *back) {
  if (own->run_count - back->counted_run <= 2 * own->gap) return;
  const bool is_soon = own->turn_count - back->counted_turn <= MAX_TURNS_AWAY;
  back->lap_count = is_soon ? back->lap_count + 1 : 0;
  back->counted_run = own->run_count;
  back->counted_turn = ++own->turn_count;
}

/* If the run has its exact program already, being steady costs no compile, so one lap will do. */
static void try_to_settle(const graft_series_table *table, const series *own, member *back,
                          const graft_sized_run *run) {
  back->is_steady = back->lap_count >= (is_long(own) || run->has_slack ? STEADY_LAPS : 1);
  for (int32_t i = 0; back->is_steady && i < run->program->buffer_count; i++)
    if (run->storage_bytes[i])
      graft_size_classes_keep_exact(graft_allocator_size_classes(table->device),
                                    run->storage_bytes[i]);
}

bool graft_series_note_run(graft_series_table *table, const graft_sized_run *run,
                           graft_series_ticket *out_ticket) {
  pthread_mutex_lock(&table->mutex);
  member *known = find_member(table, run);
  known->last_use = ++table->clock;
  series *own = find_series(table, known->series);
  if (!own && !known->is_steady) own = join_series(table, known, run);
  if (own && !known->is_steady) {
    count_lap(own, known);
    try_to_settle(table, own, known, run);
  }
  if (own) {
    own->run_count++;
    own->last_use = table->clock;
  }
  const bool is_passing = own && !known->is_steady;
  *out_ticket = is_passing ? known->series : (graft_series_ticket){0};
  const bool pads = is_passing && is_padded(own);
  pthread_mutex_unlock(&table->mutex);
  return pads;
}

/* ------------------------------------------------------------------------ After a miss */

/* `ranges` are in the order of list_figures. */
static graft_variation variation_of(const graft_instruction *instruction,
                                    const figure_range *ranges) {
  graft_variation found = {0};
  const int32_t rank = instruction->rank;
  for (int32_t d = 0; d < rank; d++) {
    found.sizes |= (graft_dims)varies(&ranges[d]) << d;
    if (instruction->strides) found.strides |= (graft_dims)varies(&ranges[rank + d]) << d;
  }
  if (instruction->strides)
    found.offset = varies(&ranges[rank + rank]);
  else if (is_integer_constant(instruction))
    found.bits = varies(&ranges[rank]);
  return found;
}

graft_status graft_series_variations(graft_series_table *table, graft_series_ticket ticket,
                                     const graft_export *program, graft_variation *out_variations) {
  pthread_mutex_lock(&table->mutex);
  const series *own = find_series(table, ticket);
  const figure_range *ranges = own ? own->ranges : NULL;
  for (int32_t number = 0; own && number < program->instruction_count; number++) {
    int64_t figures[MAX_INSTRUCTION_FIGURES];
    out_variations[number] = variation_of(&program->instructions[number], ranges);
    ranges += list_figures(&program->instructions[number], figures);
  }
  pthread_mutex_unlock(&table->mutex);
  return own ? NULL : GRAFT_DECLINED;
}

void graft_series_keep_exact(graft_series_table *table, graft_series_ticket ticket) {
  pthread_mutex_lock(&table->mutex);
  series *own = find_series(table, ticket);
  if (own) own->is_unpaddable = true;
  pthread_mutex_unlock(&table->mutex);
}

void graft_series_note_compile(graft_series_table *table, graft_series_ticket ticket,
                               const char *op) {
  pthread_mutex_lock(&table->mutex);
  series *own = find_series(table, ticket);
  const uint64_t count = own ? ++own->compile_count : 0;
  const bool warns =
      own && !table->has_warned && count >= WARNING_COMPILES && 2 * count > own->member_count;
  table->has_warned |= warns;
  pthread_mutex_unlock(&table->mutex);

  const graft_frontend *frontend = table->device->backend->frontend;
  if (!warns || !frontend) return;
  char message[512];
  snprintf(message, sizeof message,
           "%s has compiled %s %" PRIu64
           " times, because its sizes keep changing and Graft cannot pad them. Each new size will "
           "cost another compile. Pad or crop its inputs to a few fixed sizes, before they go to "
           "the device. This is said only once.",
           table->device->name, op, count);
  frontend->warn(message);
}
