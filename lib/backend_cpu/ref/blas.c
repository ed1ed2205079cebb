/* The reference's matmul in f64. CBLAS's interface is fixed, so building needs no header of it. */
#include "backend_cpu/ref/blas.h"

#include "core/os/library.h"
#include "core/os/thread.h"

enum { ROW_MAJOR = 101, NOT_TRANSPOSED = 111, TRANSPOSED = 112, OWN_THREADS = 1 };

static struct {
    void (*dgemm)(int order, int form_a, int form_b, int rows, int columns, int inner, double alpha,
                  const double *a, int stride_a, const double *b, int stride_b, double beta,
                  double *c, int stride_c);
    const char *(*get_config)(void);
    int (*get_parallel)(void);
} openblas;
static wh_library_fault fault;

static void bind_functions(void)
{
    fault = wh_library_bind("libopenblas.so.0",
                            "cblas_dgemm\0openblas_get_config\0openblas_get_parallel\0", &openblas);
}

static bool load(void)
{
    static wh_once once = WH_ONCE_INIT;
    wh_call_once(&once, bind_functions);
    return !*fault.text;
}

void wh_dgemm(double *c, double keep, const double *a, bool transpose_a, const double *b,
              bool transpose_b, int64_t rows, int64_t columns, int64_t inner)
{
    if (load()) {
        openblas.dgemm(ROW_MAJOR, transpose_a ? TRANSPOSED : NOT_TRANSPOSED,
                       transpose_b ? TRANSPOSED : NOT_TRANSPOSED, (int)rows, (int)columns,
                       (int)inner, 1, a, (int)(transpose_a ? rows : inner), b,
                       (int)(transpose_b ? inner : columns), keep, c, (int)columns);
        return;
    }
    if (keep == 0)
        memset(c, 0, (size_t)(rows * columns) * sizeof *c);
    for (int64_t i = 0; i < rows; i++)
        for (int64_t k = 0; k < inner; k++) {
            double factor = a[transpose_a ? k * rows + i : i * inner + k];
            for (int64_t j = 0; j < columns; j++)
                c[i * columns + j] += factor * b[transpose_b ? j * inner + k : k * columns + j];
        }
}

void wh_blas_report(wh_take_library take, void *user)
{
    char version[40] = "";
    if (!load()) {
        take(user, "OpenBLAS", NULL,
             "checking a model and the device ref are slow; install libopenblas0-openmp");
        return;
    }
    sscanf(openblas.get_config(), "OpenBLAS %39s", version);
    take(user, "OpenBLAS", version,
         openblas.get_parallel() != OWN_THREADS
             ? NULL
             : "it ignores the thread count; install libopenblas0-openmp");
}
