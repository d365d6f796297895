/* cublasLt.h needs this header of the CUDA toolkit, which PyTorch's wheels do not bring. To a C
 * compiler, CUDA's qualifiers mean nothing but for alignment. */
#ifndef STANDIN_CRT_HOST_DEFINES_H
#define STANDIN_CRT_HOST_DEFINES_H

/* NOLINTBEGIN(bugprone-reserved-identifier) */
#define __host__
#define __device__
#define __device_builtin__
#define __cudart_builtin__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__(bytes) __align__(bytes)
/* NOLINTEND(bugprone-reserved-identifier) */
#define CUDARTAPI

#endif
