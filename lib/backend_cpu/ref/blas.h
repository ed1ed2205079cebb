/* The reference's matmul in f64: by OpenBLAS, which is loaded on first use, or else by plain loops.
 */
#ifndef WH_BACKEND_CPU_REF_BLAS_H
#define WH_BACKEND_CPU_REF_BLAS_H

#include "backend.h"

/* c [rows, columns] = a * b + keep * c, where `keep` is 0 or 1. */
void wh_dgemm(double *c, double keep, const double *a, bool transpose_a, const double *b,
              bool transpose_b, int64_t rows, int64_t columns, int64_t inner);

void wh_blas_report(wh_take_library take, void *user);

#endif
