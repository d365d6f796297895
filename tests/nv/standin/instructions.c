#include "instructions.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#define SIGNED "s16|s32|s64"
#define UNSIGNED "u16|u32|u64"
#define INTEGER SIGNED "|" UNSIGNED
#define BITS "b16|b32|b64"
#define FLOAT "f32|f64"
#define NUMBER INTEGER "|" BITS "|" FLOAT
#define CONVERTIBLE "s8|u8|" INTEGER
#define STORABLE "b8|s8|u8|" NUMBER

#define ORDERED "eq|ne|lt|le|gt|ge"
#define UNORDERED "equ|neu|ltu|leu|gtu|geu|num|nan"
#define DIRECTED "rz|rm|rp"
#define WHOLE "rni|rzi|rmi|rpi"

/* In each of these, $2 is the state space. */
#define LOAD "ld.volatile?.global|const|shared|local|param?.nc?."
#define STORE "st.volatile?.global|shared|local|param?."
#define ATOMIC "atom|red.global|shared?."
#define CELLS(count) "$T *cells = AT($T, " #count ", SPACE_$2, $a, $L); "
#define JOIN "ATOMICALLY($T, AT($T, 1, SPACE_$2, $a, $L), $b, JOIN_$3)"
#define JOINS "add|and|or|xor|exch|min|max.b32|b64|s32|s64|u32|u64|f64"
#define FLOAT_SUM                                                                 \
  "ATOMICALLY(f32, AT(f32, 1, SPACE_$2, $a, $L), $b, flush_ftz(flush_ftz(old) + " \
  "flush_ftz(given)))"

/* The second wait keeps a lane's offer until all have read it. */
#define IN_WARP(offer, read)                                              \
  offer "; T->members = $m.u32; YIELD(THREAD_AWAITS_WARP, $N, $L); " read \
        "; YIELD(THREAD_AWAITS_WARP, $N, $L)"
#define IN_WHOLE_WARP(offer, read)                              \
  offer                                                         \
      "; T->members = ~0U; YIELD(THREAD_AWAITS_WARP, $N, $L); " \
      "expect_whole_warp(T, $L); " read "; YIELD(THREAD_AWAITS_WARP, $N, $L)"
#define SOURCE_LANE "s32 lane; lane = shuffle_source(T, SHUFFLE_$1, $b, $c); "

#define MMA(types) "mma.sync.aligned.m16n8k16.row.col.f32." types ".f32"
#define MMA_OPERANDS "{d,e,f,g},{a,b,c,h},{i,j},{k,l,m,n}"
#define MMA_MEANING(widen)                                                              \
  IN_WHOLE_WARP("offer_factors(T, " widen                                               \
                ", (u32[]){$a.u32, $b.u32, $c.u32, $h.u32, $i.u32, $j.u32})",           \
                "f32 sums[4]; sums[0] = $k; sums[1] = $l; sums[2] = $m; sums[3] = $n; " \
                "add_products(T, sums); "                                               \
                "$d = sums[0]; $e = sums[1]; $f = sums[2]; $g = sums[3]")

static const instruction table[] = {
    /* Control. Calls and returns are in ptx.c. */
    {"bra.uni?", "l", "goto $l"},
    {"exit", "", "T->state = THREAD_EXITED; return"},
    {"trap", "", "T->trap(T, \"a trap\", $L)"},
    {"bar|barrier.sync", "a", "YIELD(THREAD_AT_BARRIER, $N, $L)"},
    {"membar.cta|gl|sys", "", "__atomic_thread_fence(__ATOMIC_SEQ_CST)"},

    /* Moves */
    {"mov." NUMBER, "d,a", "$d = $a"},
    {"mov.pred", "d,a", "$d = $a != 0"},
    {"mov.b32", "d,{a,b}", "$d = $a.u16 | (u32)$b.u16 << 16"},
    {"mov.b64", "d,{a,b}", "$d = $a.u32 | (u64)$b.u32 << 32"},
    {"mov.b32", "{d,e},a", "u32 both = $a; $d.u16 = both; $e.u16 = both >> 16"},
    {"mov.b64", "{d,e},a", "u64 both = $a; $d.u32 = both; $e.u32 = both >> 32"},
    {"selp." NUMBER, "d,a,b,p", "$d = $p.pred ? $a : $b"},

    /* Memory */
    {"cvta.to?.global|const|local|param.u64", "d,a", "$d = $a"},
    {"cvta.shared.u64", "d,a", "$d = $a + WINDOW_START(WINDOW_SHARED)"},
    {"cvta.to.shared.u64", "d,a", "$d = $a - WINDOW_START(WINDOW_SHARED)"},
    {LOAD STORABLE, "d,[a]", "$d.$W = *AT($T, 1, SPACE_$2, $a, $L)"},
    {LOAD "v2." STORABLE, "{d,e},[a]", CELLS(2) "$d.$W = cells[0]; $e.$W = cells[1]"},
    {LOAD "v4." STORABLE, "{d,e,f,g},[a]",
     CELLS(4) "$d.$W = cells[0]; $e.$W = cells[1]; $f.$W = cells[2]; $g.$W = cells[3]"},
    {STORE STORABLE, "[a],b", "*AT($T, 1, SPACE_$2, $a, $L) = $b"},
    {STORE "v2." STORABLE, "[a],{b,c}", CELLS(2) "cells[0] = $b; cells[1] = $c"},
    {STORE "v4." STORABLE, "[a],{b,c,d,e}",
     CELLS(4) "cells[0] = $b; cells[1] = $c; cells[2] = $d; cells[3] = $e"},
    {ATOMIC "cas." BITS, "d,[a],b,c",
     "$d = __sync_val_compare_and_swap(AT($T, 1, SPACE_$2, $a, $L), $b, $c)"},
    {ATOMIC JOINS, "d,[a],b", "$d = " JOIN},
    {ATOMIC JOINS, "[a],b", JOIN},
    {ATOMIC "add.f32", "d,[a],b", "$d = " FLOAT_SUM},
    {ATOMIC "add.f32", "[a],b", FLOAT_SUM},

    /* Integers. They wrap, and a division by 0 gives some value and no fault. */
    {"add|sub." INTEGER, "d,a,b", "$d = $a OP_$1 $b"},
    {"mul.lo|hi." INTEGER, "d,a,b", "$d = PRODUCT_$1($T, $a, $b)"},
    {"mad.lo|hi." INTEGER, "d,a,b,c", "$d = PRODUCT_$1($T, $a, $b) + $c"},
    {"mul.wide.s16|s32|u16|u32", "d,a,b", "$d.s64 = (s64)$a * $b"},
    {"mad.wide.s16|s32|u16|u32", "d,a,b,c", "$d.s64 = (s64)$a * $b + $c.s64"},
    {"div." UNSIGNED, "d,a,b", "$d = $b ? $a / $b : -1"},
    {"rem." UNSIGNED, "d,a,b", "$d = $b ? $a % $b : -1"},
    {"div." SIGNED, "d,a,b", "$d = $b == -1 ? -$a : $b ? $a / $b : -1"},
    {"rem." SIGNED, "d,a,b", "$d = $b == -1 ? 0 : $b ? $a % $b : -1"},
    {"neg." SIGNED, "d,a", "$d = -$a"},
    {"abs." SIGNED, "d,a", "$d = $a < 0 ? -$a : $a"},
    {"min." INTEGER, "d,a,b", "$d = $a < $b ? $a : $b"},
    {"max." INTEGER, "d,a,b", "$d = $a > $b ? $a : $b"},
    {"add|sub.cc.u32", "d,a,b", "$d = carry_cc(T, (u64)$a OP_$1 $b)"},
    {"addc.cc?.u32", "d,a,b", "$d = carry_$1(T, (u64)$a + $b + T->carry)"},
    {"subc.cc?.u32", "d,a,b", "$d = carry_$1(T, (u64)$a - $b - T->carry)"},
    {"mad.lo|hi.cc.u32", "d,a,b,c", "$d = carry_cc(T, (u64)PRODUCT_$1(u32, $a, $b) + $c)"},
    {"madc.lo|hi.cc?.u32", "d,a,b,c",
     "$d = carry_$2(T, (u64)PRODUCT_$1(u32, $a, $b) + $c + T->carry)"},

    /* Bits */
    {"and|or|xor.pred|" BITS, "d,a,b", "$d = $a OP_$1 $b"},
    {"not." BITS, "d,a", "$d = ~$a"},
    {"not.pred", "d,a", "$d = !$a"},
    {"shl." BITS, "d,a,b", "$d = $b.u32 < BITS_OF($T) ? $a << $b.u32 : 0"},
    {"shr." BITS "|" UNSIGNED, "d,a,b", "$d = $b.u32 < BITS_OF($T) ? $a >> $b.u32 : 0"},
    {"shr." SIGNED, "d,a,b", "$d = $a >> ($b.u32 < BITS_OF($T) ? $b.u32 : BITS_OF($T) - 1)"},
    {"shf.l.wrap|clamp.b32", "d,a,b,c", "$d = ((u64)$b << 32 | $a) << FUNNEL_$1($c) >> 32"},
    {"shf.r.wrap|clamp.b32", "d,a,b,c", "$d = ((u64)$b << 32 | $a) >> FUNNEL_$1($c)"},
    {"popc.b32|b64", "d,a", "$d.u32 = count_ones($a)"},
    {"clz.b32|b64", "d,a", "$d.u32 = BITS_OF($T) - ($a ? 64 - __builtin_clzll($a) : 0)"},
    {"brev.b32|b64", "d,a", "$d = reverse_bits($a, BITS_OF($T))"},
    {"bfe.s32|s64|u32|u64", "d,a,b,c", "$d = extract_field($a, $b.u32, $c.u32, ($T)-1 < 0)"},
    {"bfi.b32|b64", "d,a,b,c,e", "$d = insert_field($a, $b, $c.u32, $e.u32)"},
    {"prmt.b32", "d,a,b,c", "$d = permute_bytes((u64)$b << 32 | $a, $c)"},

    /* Comparisons */
    {"setp." ORDERED "." NUMBER, "p,a,b", "$p.pred = IS_$1($a, $b)"},
    {"setp." UNORDERED "." FLOAT, "p,a,b", "$p.pred = IS_$1($a, $b)"},

    /* Floats. A sum or product that names no rounding is refused, since a GPU may fuse it. */
    {"add|sub|mul|div.rn." FLOAT, "d,a,b", "$d = result_$T($a OP_$1 $b)"},
    {"add|sub|mul|div." DIRECTED "." FLOAT, "d,a,b",
     "ROUNDED(ROUND_$2, $d = result_$T($a OP_$1 $b))"},
    {"add|sub|mul|div.rn.ftz.f32", "d,a,b",
     "$d = result_f32(flush_ftz(flush_ftz($a) OP_$1 flush_ftz($b)))"},
    {"fma.rn." FLOAT, "d,a,b,c", "$d = result_$T(MATHS_$T(fma)($a, $b, $c))"},
    {"fma." DIRECTED "." FLOAT, "d,a,b,c",
     "ROUNDED(ROUND_$1, $d = result_$T(MATHS_$T(fma)($a, $b, $c)))"},
    {"rcp.rn." FLOAT, "d,a", "$d = result_$T(1 / $a)"},
    {"sqrt.rn." FLOAT, "d,a", "$d = result_$T(MATHS_$T(sqrt)($a))"},
    {"neg." FLOAT, "d,a", "$d = -$a"},
    {"abs." FLOAT, "d,a", "$d = MATHS_$T(fabs)($a)"},
    {"copysign." FLOAT, "d,a,b", "$d = MATHS_$T(copysign)($b, $a)"},
    {"min|max." FLOAT, "d,a,b", "$d = result_$T(EXTREME_$1($a, $b))"},
    {"rcp|rsqrt|sqrt|ex2|lg2|sin|cos|tanh.approx.ftz?.f32", "d,a",
     "$d = result_f32(flush_$2(APPROX_$1(flush_$2($a))))"},
    {"rcp|rsqrt.approx.ftz.f64", "d,a", "$d = upper_half(APPROX_$1(upper_half($a)))"},
    {"div.approx.ftz?.f32", "d,a,b",
     "$d = result_f32(flush_$1(flush_$1($a) * (f64)flush_ftz(1 / flush_$1($b))))"},

    /* Conversions */
    {"cvt." CONVERTIBLE "." CONVERTIBLE, "d,a", "$d.s64 = ($1)$a"},
    {"cvt.rn." FLOAT "." CONVERTIBLE, "d,a", "$d.$1 = $a"},
    {"cvt." DIRECTED "." FLOAT "." CONVERTIBLE, "d,a", "ROUNDED(ROUND_$1, $d.$2 = $a)"},
    {"cvt." WHOLE "." CONVERTIBLE "." FLOAT, "d,a",
     "$d.u64 = to_integer(WHOLE_$1($a), BITS_OF($2), ($2)-1 < 0, BITS_OF($T))"},
    {"cvt." WHOLE ".f32.f32", "d,a", "$d = result_f32(WHOLE_$1($a))"},
    {"cvt." WHOLE ".f64.f64", "d,a", "$d = WHOLE_$1($a)"},
    {"cvt.sat.f32.f32", "d,a", "$d = $a > 1 ? 1 : $a > 0 ? $a : 0"},
    {"cvt.f64.f32", "d,a", "$d.f64 = $a"},
    {"cvt.rn.f32.f64", "d,a", "$d.f32 = $a"},
    {"cvt.f32.f16|bf16", "d,a", "$d.f32 = from_$1($a.u16)"},
    {"cvt.rn.f16|bf16.f32", "d,a", "$d.u16 = to_$1($a)"},

    /* Warps */
    {"bar.warp.sync", "m", "T->members = $m.u32; YIELD(THREAD_AWAITS_WARP, $N, $L)"},
    {"shfl.sync.up|down|bfly|idx.b32", "d,a,b,c,m",
     IN_WARP("T->offered[0].u32 = $a", SOURCE_LANE "$d = shuffled(T, lane)")},
    {"shfl.sync.up|down|bfly|idx.b32", "d|p,a,b,c,m",
     IN_WARP("T->offered[0].u32 = $a", SOURCE_LANE "$d = shuffled(T, lane); $p.pred = lane >= 0")},
    {"vote.sync.ballot.b32", "d,p,m", IN_WARP("T->offered[0].pred = $p.pred", "$d = ballot(T, 1)")},
    {"vote.sync.any.pred", "d,p,m", IN_WARP("T->offered[0].pred = $p", "$d = ballot(T, 1) != 0")},
    {"vote.sync.all.pred", "d,p,m", IN_WARP("T->offered[0].pred = $p", "$d = ballot(T, 0) == 0")},

    /* Matrices */
    {"ldmatrix.sync.aligned.m8n8.x4.trans?.shared.b16", "{d,e,f,g},[a]",
     IN_WHOLE_WARP("__builtin_memcpy(T->offered, AT(u16, 8, SPACE_shared, $a, $L), 16)",
                   "$d.u32 = matrix_pair_$1(T, 0); $e.u32 = matrix_pair_$1(T, 1); "
                   "$f.u32 = matrix_pair_$1(T, 2); $g.u32 = matrix_pair_$1(T, 3)")},
    {MMA("f16.f16"), MMA_OPERANDS, MMA_MEANING("from_f16")},
    {MMA("bf16.bf16"), MMA_OPERANDS, MMA_MEANING("from_bf16")},
};

/* Whether the `length` characters at `word` are among those of a pattern's `part`. */
static bool part_takes(const char *part, const char *word, size_t length) {
  for (;; part++) {
    const size_t offered = strcspn(part, "|?.");
    if (offered == length && !memcmp(part, word, length)) return true;
    part += offered;
    if (*part != '|') return false;
  }
}

static bool mnemonic_matches(const char *pattern, const char *mnemonic, instruction_match *match) {
  for (int choice_count = 0; *pattern;) {
    const size_t part_length = strcspn(pattern, "."), word_length = strcspn(mnemonic, ".");
    const bool is_taken = part_takes(pattern, mnemonic, word_length);
    if (!is_taken && pattern[part_length - 1] != '?') return false;
    if (strcspn(pattern, "|?") < part_length)
      snprintf(match->choices[choice_count++], MAX_CHOICE_BYTES, "%.*s",
               is_taken ? (int)word_length : 0, mnemonic);
    if (is_taken) mnemonic += word_length + (mnemonic[word_length] == '.');
    pattern += part_length + (pattern[part_length] == '.');
  }
  return !*mnemonic;
}

static bool shape_matches(const char *operands, const char *shape) {
  for (; *operands; operands++, shape++)
    if (*shape != (islower(*operands) ? 'x' : *operands)) return false;
  return !*shape;
}

instruction_match instruction_find(const char *mnemonic, const char *shape) {
  for (size_t i = 0; i < sizeof table / sizeof *table; i++) {
    instruction_match match = {.row = &table[i]};
    if (shape_matches(table[i].operands, shape) &&
        mnemonic_matches(table[i].mnemonic, mnemonic, &match))
      return match;
  }
  return (instruction_match){0};
}
