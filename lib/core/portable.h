/* Marks an inline function that host code and CUDA kernels share. */
#ifndef WH_CORE_PORTABLE_H
#define WH_CORE_PORTABLE_H

#ifdef __CUDACC__
#define WH_PORTABLE __device__ inline
#else
#define WH_PORTABLE static inline
#endif

#endif
