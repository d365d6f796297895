/* Step 4 of the Graft plugin ABI: the plugin compiles and launches source. The host writes that
 * source in a dialect of C, or else the plugin translates whole programs to a language of its own.
 *
 * The rules at the top of plugin.h hold here too. This header has a version of its own. A host
 * ignores a table of another version, with a warning, and the plugin's ops then take the other
 * routes. The first two fields of graft_program_ops are the same in every version. "Since ABI 1.1"
 * refers to the version of plugin.h. */
#ifndef GRAFT_PROGRAM_H
#define GRAFT_PROGRAM_H

#include "plugin.h"

#ifdef __cplusplus
extern "C" {
#endif

#define GRAFT_PROGRAM_VERSION 1

/* Each source defines one kernel, under this name. */
#define GRAFT_PROGRAM_ENTRY "graft_kernel"

enum {
  /* Since ABI 1.1. A float32 quotient or square root may be up to 8 units in the last place off.
   * The host then corrects each in the source, since `trunc(6.f / 3.f)` must not be 1. */
  GRAFT_DIALECT_APPROXIMATE_DIVISION = 1,
};

/* How the device's language spells what C does not. A NULL text is an empty one, unless it says
 * otherwise, so a table of zeros describes plain C.
 *
 * With `group_index`, the device runs the groups, and a kernel is declared as
 *
 *   <kernel> void graft_kernel(<global> T0 *b0, <global> T1 *b1, ..., graft_words words)
 *
 * where graft_words is a struct of graft_launch.word_count 64-bit words. Without, it is
 *
 *   <kernel> void graft_kernel(void *const *buffers, const void *words, int64 first, int64 end)
 *
 * and runs the groups from `first` up to `end`. Threads may run different groups at once.
 *
 * For a plugin built with ABI 1.1 or later whose missing_dtypes has INT64, no source has a 64-bit
 * integer. A word or an element is then a struct of two `unsigned`, the low half first, `first` and
 * `end` are `int`, and `int64` and `compare_and_swap64` are unused. If missing_dtypes has FLOAT64,
 * no source has a double.
 *
 * The compiler must keep to IEEE 754: no fast maths, no fused multiply-add that the source does not
 * ask for, and NaN, infinities and signed zeros as they are. */
typedef struct graft_dialect {
  size_t struct_size;
  const char *prelude;      /* Starts each source. It must declare the functions of C's math.h. */
  const char *kernel;       /* "__kernel" */
  const char *function;     /* Qualifies a function that kernels call. Default: "static inline". */
  const char *global;       /* Qualifies a pointer to device memory: "__global". */
  const char *int64;        /* Default: "long long". `unsigned` may be put before it. */
  const char *float_suffix; /* Makes `exp` take a float. Default: "f". */

  const char *group_index; /* "get_group_id(0)" */

  /* Required for groups of several lanes. */
  const char *lane_index; /* "get_local_id(0)" */
  const char *shared;     /* Qualifies an array that a group shares: "__local". */
  const char *barrier;    /* "barrier(CLK_LOCAL_MEM_FENCE)" */

  /* For groups of one lane. A line that has the next loop vectorised, and its sums and products
   * regrouped: "#pragma omp simd". No iteration reads memory that another writes. */
  const char *vector_loop;
  /* Added to that line for each such total, with "(+:name)" or the like after it: " reduction". */
  const char *vector_total;
  /* A fused multiply-add of floats, if that is one instruction: "fmaf". With it, the host writes
   * the commonest functions of math.h itself, in a form that can be vectorised. */
  const char *multiply_add;

  /* Functions of (pointer, expected, desired), on unsigned integers in device memory, that return
   * what was there. Default: ops that accumulate into scattered elements of that width fall back.
   */
  const char *compare_and_swap32;
  const char *compare_and_swap64;

  uint64_t flags; /* Since ABI 1.1. GRAFT_DIALECT_APPROXIMATE_DIVISION */

  /* Since ABI 1.1. The body of a function of `a`, `b` and `c`, which are scalars or vectors of the
   * floating type graft_element. It returns a * b + c in the fastest way, fused or not. Tiled
   * products spend their time in it. No vector is wider than graft_target.vector_bytes.
   * Default: "return a * b + c;". */
  const char *fast_multiply_add;

  /* Since ABI 1.1. Statements that start a function which converts between the float `real` and the
   * unsigned `bits` of a 16-bit float, and return the result. It is rounded to the nearest, with
   * subnormals, and a NaN may become any NaN. If they do not return, as under an #if, the host's
   * own integer arithmetic follows. */
  const char *from_float16, *to_float16, *to_bfloat16;

  /* Since ABI 1.1. A function of (pointer, value) that adds atomically to a float, or to an
   * unsigned integer of 32 or 64 bits, in device memory: "atomicAdd". It may take subnormals for 0,
   * since the host adds tiny floats by other means. Default: a loop around compare_and_swap. */
  const char *atomic_add;

  /* Since ABI 1.1. Required with graft_target.subgroup_lanes. The body of a function that returns
   * the unsigned `bits` of the lane whose index differs from the caller's by the exclusive or with
   * the int `mask`. All lanes of the group call it together, with one mask that is below
   * subgroup_lanes. */
  const char *subgroup_exchange;

  /* Since ABI 1.1. Required with graft_target.fragment_dtypes, which has the layouts. Each is the
   * body of a macro: one statement, on one line. All lanes of the group run it together.
   *
   * The first two add the product of the fragments in `unsigned a[4]` and `unsigned b[2]` to that
   * in `float c[4]`, as PTX's mma.sync.aligned.m16n8k16.row.col does. */
  const char *multiply_float16_fragments, *multiply_bfloat16_fragments;

  /* These two load four squares of 16-bit elements, or their transposes, into `unsigned out[4]`, as
   * PTX's ldmatrix does. In lane 8 * i + j, `row` points at row j of square i: 8 elements of a
   * shared array, at a multiple of 16 bytes. */
  const char *load_fragments, *load_transposed_fragments;

  /* Since ABI 1.1, for groups of several lanes. As `barrier`, and it also shows each lane the
   * others' stores to device memory: "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)".
   * Default: a matrix factorization takes several launches for each column. */
  const char *global_barrier;
} graft_dialect;

enum { GRAFT_FRAGMENT_LANES = 32 }; /* Since ABI 1.1. See graft_target.fragment_dtypes. */

/* Since ABI 1.1. A row of graft_target.primitives. These come in arrays, so they never grow. */
typedef struct graft_listed_primitive {
  const char *name; /* As in graft_instruction. The host ignores one that it does not know. */

  /* Those of the values that it works on, and so not of its indices or of a comparison's result.
   * For convert and fft, both sides have to be here. For matmul and convolutions, the factors. */
  graft_dtype_set dtypes;
} graft_listed_primitive;

/* What a device takes. It arrives zeroed but for `struct_size`: write no field that lies past
 * that. Its texts last until `close`. */
typedef struct graft_target {
  size_t struct_size;
  const graft_dialect *dialect; /* Required, unless the plugin translates. */

  /* Names all besides the source that compiled code depends on, such as the driver's version and
   * the compiler's flags. Default: compiled code is not kept on disk. */
  const char *identity;

  /* Of every group: a power of two with which every kernel can be launched. Each lane takes an
   * element, or a share of a row. But a group of one lane, which suits a CPU, goes through a whole
   * tile in loops that are made to be vectorised. Default: 1.
   *
   * Since ABI 1.1, a kernel that does not fit can be made smaller. Define the macro GRAFT_LANES as
   * a lower power of two when compiling its source, and launch proportionally more groups. */
  uint32_t lanes;

  /* How many groups it takes to keep the device busy. Default: 1. */
  uint32_t busy_groups;

  /* The most bytes of a kernel's arguments, with 8 for each buffer. Default: 1024. */
  uint32_t argument_bytes;

  /* Products of these go to graft_program_ops.matmul, or are instructions to translate.
   * Default: the host generates their kernels, or gives `translate` sums of products. */
  graft_dtype_set matmul_dtypes;

  /* Since ABI 1.1, for a plugin that translates. Past so many kernels, the host releases the least
   * recently used, even if queued work uses it, and loads or compiles it again when it is needed.
   * Default: all are kept until `close`. */
  uint64_t max_kernels;

  /* Since ABI 1.1. The most groups of one launch. The host divides a larger grid among several. A
   * plugin that lowers GRAFT_LANES leaves room for the groups that it adds. Default: no limit. */
  uint64_t max_groups;

  /* Since ABI 1.1, with a dialect. FLOAT16, BFLOAT16 or both: factors of these go to
   * graft_program_ops.matmul as they are. Default: they are widened to float32 first. */
  graft_dtype_set narrow_matmul_dtypes;

  /* Since ABI 1.1, for groups of one lane, if the compiler has GCC's vector extensions. The size of
   * a vector register, which is 16, 32 or 64, and how many there are. Tiled products keep their
   * sums in these. Default: in scalars, which is several times slower. */
  uint32_t vector_bytes, vector_registers;

  /* Since ABI 1.1, for groups of one lane. How much a tiled product may keep in local arrays, which
   * is best a little over half of a core's own cache. At least, and by default, 65536. */
  uint64_t private_bytes;

  /* Since ABI 1.1, for groups of several lanes. How many adjacent lanes can exchange values with no
   * barrier, as a warp's 32 can: a power of two, and at most GRAFT_LANES. Default: reductions go
   * through shared arrays, with a barrier for each halving. */
  uint32_t subgroup_lanes;

  /* Since ABI 1.1, for groups of several lanes. The widest load of one lane, which is 8 or 16
   * bytes. A lane then takes several elements. The compiler must know
   * `__attribute__((aligned(16)))`, and casts from a pointer to an integer. Default: a lane loads
   * one element at a time. */
  uint32_t access_bytes;

  /* Since ABI 1.1. FLOAT16, BFLOAT16 or both: generated kernels multiply these on matrix units, and
   * keep the sums in float32. Default: they are widened, and multiplied one element at a time.
   *
   * Each GRAFT_FRAGMENT_LANES adjacent lanes hold a matrix together, as a fragment. It consists of
   * squares of 8 by 8, of which lane 4 * g + t has the elements [g][2 * t] and [g][2 * t + 1]. Two
   * 16-bit elements share an `unsigned`, the first in the low half. The squares come in this order:
   *   a  16 rows by a depth of 16     top left, bottom left, top right, bottom right
   *   b  8 columns by a depth of 16   left, right
   *   c  16 rows by 8 columns         top, bottom
   *
   * The target needs 64 to 256 lanes, which the plugin does not lower, 32 subgroup_lanes or more,
   * 16 access_bytes and 48 KiB for a group's shared arrays. A plain pointer must reach those. */
  graft_dtype_set fragment_dtypes;

  /* Since ABI 1.1, for a plugin that translates. The instructions that it takes, up to a row with
   * no name. They last until `close`, and the row "matmul" takes the place of matmul_dtypes. The
   * host writes what is not listed in other instructions, or else falls back.
   *
   * Every plugin takes input, output, view, constant, parameter and select, listed or not.
   * Default: all of ABI 1.0, and no whole op of 1.1. */
  const graft_listed_primitive *primitives;
} graft_target;

/* One value of a whole program. Its primitive says which of the fields after `operands` it uses.
 *
 * Element (i, j, ...) of these four lies at offset + i * strides[0] + j * strides[1] + ..., plus
 * the word numbered `word`, unless that is -1. A stride may be 0 or negative.
 *   input      That element of `storage`, as it was before the run.
 *   output     Writes the operand there. Outputs take effect in order, and are nobody's operand.
 *   view       That element of the operand, in row-major order.
 *   iota       That number itself, as an int64.
 *
 *   constant   `bits` everywhere. Only this primitive may have no elements.
 *   parameter  The low bits of the word numbered `word`, everywhere.
 *   reduce     By `combiner`, which is add, mul, max or min, over `dims`, which keep a size of 1.
 *   matmul     As graft_matmul, of any strides.
 *   concatenate  Along the dimension in `dims`.
 *   argsort    The int64 indices that sort it stably along the dimension in `dims`, with the min or
 *              the max first as `combiner` says. NaN is the largest, and -0 equals 0.
 *   gather     (source, an int64 index for each of its dimensions). 0 if one is out of range.
 *   scatter    (base, updates, an index for each dimension of base). Joins each update with its
 *              element by `combiner`, in any order, or replaces it if that is select. Leaves out an
 *              update whose index is out of range.
 *
 * The rest are elementwise. Their operands have one rank, in which a size of 1 stands for any, and
 * so do those of an output, and indices and updates.
 *   convert    A float that is out of range becomes the lowest int32, or for int64 and unsigned
 *              integers the lowest int64, and then wraps. 16-bit floats come from and go to float32
 *              only, and are otherwise only moved, as complex and 8-bit floats are.
 *   select     (condition, then, otherwise)
 *   eq ne lt le  add sub mul div rem max min neg abs  floor ceil trunc rint
 *   bit_not bit_and bit_or bit_xor shift_left shift_right
 *              As in C, but integers wrap, give 0 when divided by 0, and may be shifted by any
 *              count, which is taken as unsigned; max and min keep NaN; and bools add as `or`.
 *   sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh
 *   atanh erf erfc lgamma pow atan2 hypot copysign nextafter
 *              As in math.h.
 *
 * Since ABI 1.1, a plugin that lists them gets these whole ops. Each has elements, and a struct
 * that is named here is in graft_translation.attributes.
 *   matmul     Also of 16-bit floats. The sums are float32, and the result is too, or else has the
 *              factors' dtype. The same goes for convolutions.
 *   conv  conv_input_gradient  conv_weight_gradient
 *              With graft_conv. As the graft_library_op of that name, but never with a bias. The
 *              input's gradient sums only terms that exist: an infinite weight makes no NaN of
 *              padding, or of the gaps that a stride leaves.
 *   reduce_window  With graft_windows. Reduces each window by `combiner`. The instruction's last
 *              sizes count the windows. What they reach outside the operand does not count.
 *   pad        With graft_padding. (operand, a filler of rank 0)
 *   scan       Inclusive, along the dimension in `dims`, by `combiner`, in any grouping.
 *   sort topk  The keys in the order of argsort. A topk has only the first few.
 *   result     The indices of the sort or topk that is its operand. It needs no listing.
 *   fft        With graft_fft. As GRAFT_LIBRARY_FFT.
 *   triangular_solve  With graft_triangular. As GRAFT_LIBRARY_TRIANGULAR_SOLVE.
 *   complex real imag  (real, imaginary) of one shape, and either part of a complex value. They
 *              come only around an fft or a solve in a complex dtype, and need no listing.
 *
 * For a plugin built with ABI 1.1 or later whose missing_dtypes has INT64, no instruction or
 * storage has a 64-bit integer. An iota, an index and a sort's indices are then int32, only the low
 * 32 bits of a word count, and a float converts to no unsigned integer. Each storage has fewer than
 * 2^31 elements. */
typedef struct graft_instruction {
  const char *primitive;
  graft_dtype dtype;
  int32_t rank; /* At most GRAFT_PROGRAM_MAX_RANK. */
  const int64_t *sizes;
  int32_t operand_count;
  const int32_t *operands; /* The numbers of earlier instructions. */

  int64_t offset; /* In elements, as the strides are. */
  const int64_t *strides;
  int32_t storage, word;
  uint64_t bits;
  uint32_t dims; /* A bit for each dimension. */
  const char *combiner;
} graft_instruction;

#define GRAFT_PROGRAM_MAX_RANK 12

/* Since ABI 1.1. The attributes of the instruction reduce_window. Each list has an item for each of
 * the last 1 to 3 dimensions, and then zeros. */
typedef struct graft_windows {
  size_t struct_size;
  int64_t window[3];
  int64_t stride[3];
  int64_t padding[3]; /* How far before the operand the first window starts. */
  int64_t dilation[3];
} graft_windows;

/* Since ABI 1.1. The attributes of the instruction pad. */
typedef struct graft_padding {
  size_t struct_size;
  int64_t before[GRAFT_PROGRAM_MAX_RANK]; /* Where the operand starts. Below 0, it is cropped. */
} graft_padding;

/* A program, for one arrangement of its tensors in storages. */
typedef struct graft_translation {
  size_t struct_size;
  void *device;
  const graft_instruction *instructions;
  size_t instruction_count;

  /* Whole allocations, each once, and here with no handle. One that has the dtype UINT8 may be read
   * and written as any other. One that is REPLACEd has an output that covers it. */
  const graft_span *storages;
  size_t storage_count;
  size_t word_count;

  void (*write)(void *file, const void *bytes, size_t size_bytes); /* Appends to the source. */
  void *file;

  /* Since ABI 1.1. Under `is_deterministic`, a scatter has to join its updates in a fixed order,
   * and of those that replace one element, the last has to stay. What the settings change must show
   * in the source, since equal sources share their code. */
  const graft_settings *settings;

  const void *const *attributes; /* Since ABI 1.1. By instruction: its struct, or NULL. */
} graft_translation;

/* Since ABI 1.1. A source to compile. */
typedef struct graft_compilation {
  size_t struct_size;
  void *device;
  const char *source;

  /* For a profiler to show: a C identifier of at most 63 characters that the source does not use.
   * It names the op that first needed the kernel, and tells that op's kernels apart. `load` is
   * not told it, so a plugin that needs it there has `save` write it. */
  const char *label;
} graft_compilation;

/* One run of a kernel. */
typedef struct graft_launch {
  size_t struct_size;
  void *device;
  void *stream;
  void *kernel;
  const char *name; /* The op, for messages. Lasts until `close`. */

  /* Whole allocations, as from graft_memory_ops.allocate or .wrap: offsets are among the words. One
   * allocation may come several times, to be read and written in different places. */
  void *const *handles;
  size_t handle_count;

  const uint64_t *words; /* At least one, unless the source was translated. */
  size_t word_count;

  uint64_t group_count; /* Never 0. */

  /* In place of the handles, if the source was translated: those of its graft_translation. */
  const graft_span *storages;
  size_t storage_count;
} graft_launch;

/* out[b, i, j] = the sum over k of left[b, i, k] * right[b, k, j]. All three have rank 3, one
 * floating dtype and some elements. In each, one of the last two strides is 1, and the other at
 * least the size of that one's dimension. An input's first stride may be anything, even 0. `out`
 * is row-major, overlaps neither input, and holds any bytes, NaN among them.
 *
 * Since ABI 1.1, factors of graft_target.narrow_matmul_dtypes are the exception: the sum is kept in
 * float32 from start to end, and `out` is either float32, or of their dtype and rounded once. */
typedef struct graft_matmul {
  size_t struct_size;
  void *device;
  void *stream;
  const graft_tensor *out, *left, *right;
  const graft_settings *settings; /* Since ABI 1.1. */
  graft_scratch *scratch;         /* Since ABI 1.1. */
} graft_matmul;

/* Since ABI 1.1. The ops that a plugin can claim for its library, each with its inputs. One with a
 * question mark is left out if the call has none. Each op has one output, unless it says otherwise.
 *
 * Sums are kept in float32 for 16-bit floats, and otherwise in the output's dtype. A bias has the
 * output's dtype, and is added to the sum before that is rounded. */
typedef int64_t graft_library_op;
enum {
  /* (left, right, bias?). As graft_matmul, plus bias[0, 0, j]. The factors have one dtype, which
   * may be an integer. The output has that dtype, or else float32 for 16-bit floats and int32 for
   * 8-bit integers. No attributes. */
  GRAFT_LIBRARY_DOT = 1,

  /* The three passes of PyTorch's convolution, in one floating dtype, with graft_conv as
   * attributes. The input is [batch, channel, spatial sizes], the weight is [output channel, input
   * channel of the group, spatial sizes], and a bias has one value for each channel of the call's
   * output. The pass for the input's gradient is also a transposed convolution. */
  GRAFT_LIBRARY_CONV = 2,                 /* (input, weight, bias?) */
  GRAFT_LIBRARY_CONV_INPUT_GRADIENT = 3,  /* (grad_output, weight, bias?) */
  GRAFT_LIBRARY_CONV_WEIGHT_GRADIENT = 4, /* (grad_output, input) */

  /* Scaled dot-product attention, with graft_attention as attributes. The query, key and value are
   * [batch, head, position, width], in one floating dtype. The key and value may have fewer heads:
   * query head h then uses their head h / (query heads / key heads). The value's width is its own.
   *
   *   scores    = scale * query @ key^T + bias, and -inf where `is_causal` and key > query position
   *   logsumexp = log(sum(exp(scores))) of each row, as [batch, head, position]
   *   output    = dropout(softmax(scores)) @ value
   *
   * A row whose scores are all -inf has zeros as its output and as its logsumexp. The logsumexp and
   * the scores' gradient are float32, or float64 for such inputs. The bias is float32 or of the
   * query's dtype, and has rank 4, where a size of 1 stands for any. With dropout, `seed` and
   * `offset` are each one int64 in device memory, and graft/attention.h says which weights stay.
   *
   * (query, key, value, bias?, seed?, offset?) -> (output, logsumexp) */
  GRAFT_LIBRARY_ATTENTION = 5,

  /* The keys may be one block of those that made `output` and `logsumexp`, as under context
   * parallelism. The scores' gradient is asked for only if the bias is learnt.
   *
   * (query, key, value, grad_output, output, logsumexp, bias?, seed?, offset?)
   *   -> (grad_query, grad_key, grad_value, grad_scores?) */
  GRAFT_LIBRARY_ATTENTION_BACKWARD = 6,

  /* A discrete Fourier transform of `length` points along `dim`, with graft_fft as attributes:
   *
   *   output[k] = scale * the sum over j of input[j] * exp(-2 pi i j k / length)
   *
   * The exponent is positive if `is_inverse`. The parts are float32 or float64, and one side may be
   * real: the input of a forward transform, or the output of an inverse one. The other side then
   * has only the frequencies up to length / 2. The imaginary parts of the frequencies 0 and, for an
   * even length, length / 2 are ignored in such an input, and are 0 in such an output.
   *
   * (input) */
  GRAFT_LIBRARY_FFT = 7,

  /* Linear algebra on [batch, rows, columns], in float32, float64, complex64 or complex128. Each is
   * LAPACK's routine, with its pivots and signs, but leaves its input as it is. An output matrix is
   * column-major. `pivots` is int32 [batch, min(rows, columns)] and counts from 1. `info` is int32
   * [batch]: 0, or the step, from 1, that failed first. Only the named triangle of `a` counts.
   *
   * trsm from the left, with graft_triangular as attributes. (a, b) -> x, for which a x = b */
  GRAFT_LIBRARY_TRIANGULAR_SOLVE = 8,
  GRAFT_LIBRARY_CHOLESKY = 9, /* potrf of the lower triangle. a -> (l, with zeros above, info) */
  GRAFT_LIBRARY_LU = 10,      /* getrf. a -> (lu, pivots, info) */
  GRAFT_LIBRARY_GEQRF = 11,   /* a -> (r and the reflectors, tau as [batch, min(rows, columns)]) */

  /* sytrf or hetrf of the lower triangle, with graft_ldl as attributes.
   * a -> (ld, with zeros above, pivots, info) */
  GRAFT_LIBRARY_LDL = 12,

  /* These two take [batch, rows, columns] in float32, float64, complex64 or complex128, and have no
   * attributes. Each matrix is finite, and scaled so that its largest elements are near 1. The
   * values are real, as [batch, columns]. `info` is an int32 for each matrix: 0, or positive if the
   * iteration did not converge, which the host raises. The vectors are asked for only if they
   * are needed, and may have any signs or phases.
   *
   * matrix = V diag(values) V^H, with ascending values. The matrix is Hermitian, and has both
   * triangles. V is column-major.
   *
   * (matrix) -> (values, info, V?) */
  GRAFT_LIBRARY_EIGH = 13,

  /* matrix = U diag(values) V^H, with descending values. There are no more columns than rows. U is
   * column-major, and has as many columns as the matrix, or else is square. V^H is row-major.
   *
   * (matrix) -> (values, info, U?, V^H?) */
  GRAFT_LIBRARY_SVD = 14,
};

/* Since ABI 1.1. The attributes of GRAFT_LIBRARY_TRIANGULAR_SOLVE. */
typedef struct graft_triangular {
  size_t struct_size;
  int64_t is_upper;
  int64_t is_unit; /* The diagonal counts as ones. */
} graft_triangular;

/* Since ABI 1.1. The attributes of GRAFT_LIBRARY_LDL. */
typedef struct graft_ldl {
  size_t struct_size;
  int64_t is_hermitian; /* Otherwise symmetric, as a real matrix always is. */
} graft_ldl;

/* Since ABI 1.1. The attributes of GRAFT_LIBRARY_FFT. */
typedef struct graft_fft {
  size_t struct_size;
  int64_t dim, length, is_inverse;
  double scale;
} graft_fft;

/* Since ABI 1.1. The attributes of GRAFT_LIBRARY_ATTENTION and its backward. */
typedef struct graft_attention {
  size_t struct_size;
  double scale;
  double dropout_p; /* From 0 to 1. */
  int64_t is_causal, has_bias;
} graft_attention;

/* Since ABI 1.1. The attributes of a convolution's three passes. Each list has an item for each of
 * the 1 to 3 spatial dimensions, and then zeros. */
typedef struct graft_conv {
  size_t struct_size;
  int64_t stride[3];
  int64_t padding[3]; /* With zeros, on both sides. */
  int64_t dilation[3];
  int64_t groups;
} graft_conv;

/* Since ABI 1.1. An op for the plugin's library, as it is offered and as it is run.
 *
 * Every tensor has elements. An input may have any positive strides, and a dot's factors are laid
 * out as in graft_matmul. An output is row-major, unless its op says otherwise, or perhaps
 * channels-last for a convolution and [batch, position, head, width] in memory for attention. It
 * overlaps no other tensor, and holds any bytes. */
typedef struct graft_library_call {
  size_t struct_size;
  void *device;
  graft_library_op op;
  const void *attributes; /* The op's struct, or NULL. */
  const graft_tensor *const *inputs;
  size_t input_count;
  const graft_tensor *const *outputs;
  size_t output_count;
  const graft_settings *settings; /* In an offer, `matmul_precision` is always HIGHEST. */

  /* In an offer these are NULL, and the tensors have no memory. */
  void *stream;
  graft_scratch *scratch;
} graft_library_call;

typedef int32_t graft_program_use;
enum {
  GRAFT_PROGRAMS_FOR_ALL = 0,
  /* For a device on which the fallback is as good as a kernel. While GRAFT_FALLBACK allows it, that
   * takes single ops, and whatever in a compiled graph gains nothing from fusion. */
  GRAFT_PROGRAMS_FOR_GRAPHS = 1,
  GRAFT_PROGRAMS_FOR_NONE = 2,
};

struct graft_program_ops {
  size_t struct_size;
  uint32_t version; /* GRAFT_PROGRAM_VERSION */

  /* Required. Describes an open device. */
  graft_status (*describe)(void *device, graft_target *target);

  /* Required, or else `build`. Compiles a source. A failure's text should hold the compiler's log.
   * Since ABI 1.1, a plugin that translates may decline here too: see `translate`.
   * Ownership: the host passes the kernel to `release` once, when no queued work uses it, but
   * see graft_target.max_kernels. */
  graft_status (*compile)(void *device, const char *source, void **out_kernel);
  void (*release)(void *device, void *kernel);

  /* Required. Queues a kernel. Several threads may launch one kernel at once. */
  graft_status (*launch)(const graft_launch *launch);

  /* Both or neither, for the cache on disk. `save` calls `write` once with a kernel's compiled
   * code, and `load` makes a kernel of what it wrote on a device of the same identity. It is given
   * no damaged bytes. Either may decline or fail: the host then does without. */
  graft_status (*save)(void *device, void *kernel,
                       void (*write)(void *file, const void *bytes, size_t size_bytes), void *file);
  graft_status (*load)(void *device, const void *bytes, size_t size_bytes, void **out_kernel);

  /* Required with a dialect and matmul_dtypes. Queues a product with the device's own library. */
  graft_status (*matmul)(const graft_matmul *product);

  /* Asked once with graft_plugin.context, after `probe` unless that comes late.
   * Default: GRAFT_PROGRAMS_FOR_ALL. */
  graft_program_use (*use)(void *context);

  /* For a GRAFT_DEVICE_UNPOOLED device whose compiler takes whole graphs. Writes the source of one
   * kernel that runs all of the program, as text. Equal sources share their compiled code.
   *
   * Since ABI 1.1, it may decline. The host then runs a compiled graph in smaller pieces, tries a
   * single op without its whole ops, and at last falls back. It remembers the answer.
   * Default: the host fuses the program and writes each kernel in the target's dialect. */
  graft_status (*translate)(const graft_translation *program);

  /* Since ABI 1.1. Does what `compile` does, and is called in its place. A plugin that also runs on
   * a 1.0 host needs both. */
  graft_status (*build)(const graft_compilation *compilation, void **out_kernel);

  /* Since ABI 1.1, with a dialect. Both or neither. While a program is planned, `claim` is offered
   * each op that a library could run. It returns NULL to take the op, or GRAFT_DECLINED, as it must
   * for an op that it does not know. The host then runs the op on the device by other means.
   * `call` queues an op that was taken, with the same dtypes, sizes and strides, and at any
   * offsets. It cannot decline. Default: the host generates the kernels, or calls `matmul`. */
  graft_status (*claim)(const graft_library_call *offer);
  graft_status (*call)(const graft_library_call *call);
};

#ifdef __cplusplus
}
#endif

#endif
