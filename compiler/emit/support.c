#include "compiler/emit/support.h"

static const graft_support_function functions[] = {
    {GRAFT_SUPPORT_BITS32 | GRAFT_SUPPORT_RANK32 | GRAFT_SUPPORT_FLOAT16 | GRAFT_SUPPORT_BFLOAT16,
     "float graft_float32(unsigned bits) {\n"
     "  union { unsigned bits; float real; } both;\n"
     "  both.bits = bits;\n"
     "  return both.real;\n"},
    {GRAFT_SUPPORT_BITS32 | GRAFT_SUPPORT_RANK32 | GRAFT_SUPPORT_FLOAT16 | GRAFT_SUPPORT_BFLOAT16,
     "unsigned graft_bits32(float real) {\n"
     "  union { unsigned bits; float real; } both;\n"
     "  both.real = real;\n"
     "  return both.bits;\n"},
    {GRAFT_SUPPORT_BITS64 | GRAFT_SUPPORT_RANK64,
     "double graft_float64(graft_uint64 bits) {\n"
     "  union { graft_uint64 bits; double real; } both;\n"
     "  both.bits = bits;\n"
     "  return both.real;\n"},
    {GRAFT_SUPPORT_BITS64 | GRAFT_SUPPORT_RANK64,
     "graft_uint64 graft_bits64(double real) {\n"
     "  union { graft_uint64 bits; double real; } both;\n"
     "  both.real = real;\n"
     "  return both.bits;\n"},
    {GRAFT_SUPPORT_RANK32,
     "int graft_rank32(float real, int is_nan_lowest) {\n"
     "  int bits = real == real ? (int)graft_bits32(real) : is_nan_lowest ? -1 : 0x7fc00000;\n"
     "  return bits ^ (bits >> 31 & 0x7fffffff);\n"},
    {GRAFT_SUPPORT_RANK32,
     "float graft_unrank32(int rank) {\n"
     "  int bits = rank ^ (rank >> 31 & 0x7fffffff);\n"
     "  return graft_float32((unsigned)(bits == -1 ? 0x7fc00000 : bits));\n"},
    {GRAFT_SUPPORT_RANK64,
     "graft_int64 graft_rank64(double real, int is_nan_lowest) {\n"
     "  graft_int64 nan = is_nan_lowest ? -1 : 0x7ff8000000000000;\n"
     "  graft_int64 bits = real == real ? (graft_int64)graft_bits64(real) : nan;\n"
     "  return bits ^ (bits >> 63 & 0x7fffffffffffffff);\n"},
    {GRAFT_SUPPORT_RANK64,
     "double graft_unrank64(graft_int64 rank) {\n"
     "  graft_int64 bits = rank ^ (rank >> 63 & 0x7fffffffffffffff);\n"
     "  return graft_float64((graft_uint64)(bits == -1 ? 0x7ff8000000000000 : bits));\n"},
    {GRAFT_SUPPORT_BFLOAT16,
     "float graft_from_bfloat16(unsigned bits) {\n"
     "  return graft_float32(bits << 16);\n"},
    /* After Granlund and Montgomery (1994). See graft_lower_reciprocal. */
    {GRAFT_SUPPORT_QUOTIENT,
     "int graft_quotient(int dividend, graft_uint64 reciprocal) {\n"
     "  graft_uint64 product = (graft_uint64)((unsigned)dividend << 1) * (unsigned)reciprocal;\n"
     "  return (int)((unsigned)(product >> 32) >> (unsigned)(reciprocal >> 32));\n"},
    /* Both factors are below 2^58, so the two middle products and the carry fit one word. */
    {GRAFT_SUPPORT_WIDE_QUOTIENT,
     "graft_int64 graft_wide_quotient(graft_int64 dividend, graft_uint64 reciprocal) {\n"
     "  graft_uint64 a = (graft_uint64)dividend >> 32, b = (unsigned)dividend;\n"
     "  graft_uint64 c = reciprocal << 6 >> 38, d = (unsigned)reciprocal;\n"
     "  graft_uint64 middle = a * d + b * c + (b * d >> 32);\n"
     "  return (graft_int64)(((a * c << 8) + (middle >> 24)) >> (reciprocal >> 58));\n"},
    /* Philox 4x32-10, by Salmon, Moraes, Dror and Shaw (2011). */
    {GRAFT_SUPPORT_RANDOM,
     "graft_uint64 graft_random(graft_uint64 seed, graft_uint64 offset, graft_uint64 count) {\n"
     "  unsigned a = (unsigned)count, b = (unsigned)(count >> 32) & ~0x40000000u;\n"
     "  unsigned c = (unsigned)offset, d = (unsigned)(offset >> 32);\n"
     "#ifdef __clang__\n#pragma unroll\n#endif\n" /* Or PoCL cannot vectorise the caller's loop. */
     "  for (unsigned turn = 0; turn < 10; turn++) {\n"
     "    graft_uint64 left = (graft_uint64)a * 0xd2511f53u, right = (graft_uint64)c * "
     "0xcd9e8d57u;\n"
     "    a = (unsigned)(right >> 32) ^ b ^ ((unsigned)seed + turn * 0x9e3779b9u);\n"
     "    c = (unsigned)(left >> 32) ^ d ^ ((unsigned)(seed >> 32) + turn * 0xbb67ae85u);\n"
     "    b = (unsigned)right;\n"
     "    d = (unsigned)left;\n"
     "  }\n"
     "  return count >> 62 & 1 ? (graft_uint64)d << 32 | c : (graft_uint64)b << 32 | a;\n"},
    {0},
};

static void write_wanted(const graft_dialect *dialect, const graft_support_function *table,
                         uint32_t wanted, FILE *file) {
  for (const graft_support_function *row = table; row->text; row++)
    if (row->serves & wanted) fprintf(file, "%s %s}\n", dialect->function, row->text);
}

/* Functions that start with the dialect's own statements. */
static void write_native(const graft_dialect *dialect, uint32_t wanted, FILE *file) {
  const struct {
    uint32_t serves;
    const char *head, *native, *rest;
  } rows[] = {
      {GRAFT_SUPPORT_FLOAT16, "float graft_from_float16(unsigned bits)", dialect->from_float16,
       "  unsigned size = bits & 0x7fffu, wide = (size << 13) + 0x38000000u;\n"
       "  if (size >= 0x7c00u) wide |= 0x7f800000u;\n"
       "  if (size < 0x400u) wide = graft_bits32((float)size * 5.9604644775390625e-8f);\n"
       "  return graft_float32((bits & 0x8000u) << 16 | wide);\n"},
      /* Adding 0.5 leaves a tiny value rounded to multiples of 2^-24, as a subnormal is. */
      {GRAFT_SUPPORT_FLOAT16, "unsigned graft_to_float16(float real)", dialect->to_float16,
       "  unsigned bits = graft_bits32(real), size = bits & 0x7fffffffu;\n"
       "  unsigned narrow = (size - 0x38000000u + 0xfffu + (size >> 13 & 1u)) >> 13;\n"
       "  if (size < 0x38800000u) narrow = graft_bits32(graft_float32(size) + 0.5f) - "
       "0x3f000000u;\n"
       "  if (size >= 0x477ff000u) narrow = size > 0x7f800000u ? 0x7e00u : 0x7c00u;\n"
       "  return (bits >> 16 & 0x8000u) | narrow;\n"},
      {GRAFT_SUPPORT_BFLOAT16, "unsigned graft_to_bfloat16(float real)", dialect->to_bfloat16,
       "  unsigned bits = graft_bits32(real);\n"
       "  return real != real ? 0x7fc0u : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16;\n"},
      {GRAFT_SUPPORT_EXCHANGE, "unsigned graft_exchange(unsigned bits, int mask)",
       dialect->subgroup_exchange, ""},
  };
  for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {
    if (!(rows[i].serves & wanted)) continue;
    fprintf(file, "%s %s {\n", dialect->function, rows[i].head);
    if (*rows[i].native) fprintf(file, "  {\n%s\n  }\n", rows[i].native);
    fprintf(file, "%s}\n", rows[i].rest);
  }
}

void graft_support_write(const graft_dialect *dialect, uint32_t wanted, FILE *file) {
  write_wanted(dialect, functions, wanted, file);
  write_native(dialect, wanted, file);
  if (wanted >= GRAFT_SUPPORT_EXP) fprintf(file, "#define FMA %s\n", dialect->multiply_add);
  write_wanted(dialect, graft_support_maths, wanted, file);
}

const char *graft_support_type(graft_dtype dtype) {
  if (graft_dtype_family(dtype) == GRAFT_FAMILY_REAL)
    return dtype == GRAFT_DTYPE_FLOAT32 ? "float" : "double";
  bool is_signed = graft_dtype_family(dtype) == GRAFT_FAMILY_SIGNED;
  switch (graft_dtype_size_bytes(dtype)) {
    case 1: return is_signed ? "signed char" : "unsigned char";
    case 2: return is_signed ? "short" : "unsigned short";
    case 4: return is_signed ? "int" : "unsigned";
    default: return is_signed ? "graft_int64" : "graft_uint64";
  }
}
