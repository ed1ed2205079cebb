/* Loads NVIDIA's large libraries. */
#include "backend_cuda/device/libraries.h"

#include "core/os/thread.h"

/* The toolkit's libraries take its major version, as cuBLAS's header states it. */
#define TOOLKIT_FILE(name) WH_LIBRARY_FILE(name, CUBLAS_VER_MAJOR)

struct wh_cudnn_functions wh_cudnn;
struct wh_cublas_functions wh_cublas;
struct wh_nvrtc_functions wh_nvrtc;

typedef struct library {
    const char *title;
    const char *file;
    const char *names;
    void *pointers;
    wh_mutex lock;
    bool tried;
    wh_library_fault fault;
} library;

static whet_status load(library *wanted)
{
    wh_mutex_lock(&wanted->lock);
    if (!wanted->tried)
        wanted->fault = wh_library_bind(wanted->file, wanted->names, wanted->pointers);
    wanted->tried = true;
    wh_mutex_unlock(&wanted->lock);
    if (!*wanted->fault.text)
        return WHET_OK;
    return WH_FAIL(WHET_UNSUPPORTED,
                   "this needs %s, which could not be loaded (%s); install it for CUDA %d, or use "
                   "the device cpu",
                   wanted->title, wanted->fault.text, CUBLAS_VER_MAJOR);
}

whet_status wh_load_cudnn(void)
{
    static library cudnn = {"cuDNN 9", WH_LIBRARY_FILE("cudnn", CUDNN_MAJOR),
                            WH_CUDNN_FUNCTIONS(WH_FUNCTION_NAME), &wh_cudnn, .lock = WH_MUTEX_INIT};
    return load(&cudnn);
}

whet_status wh_load_cublas(void)
{
    static library cublas = {"cuBLASLt", TOOLKIT_FILE("cublasLt"),
                             WH_CUBLAS_FUNCTIONS(WH_FUNCTION_NAME), &wh_cublas,
                             .lock = WH_MUTEX_INIT};
    return load(&cublas);
}

whet_status wh_load_nvrtc(void)
{
    static library nvrtc = {"NVRTC", TOOLKIT_FILE("nvrtc"), WH_NVRTC_FUNCTIONS(WH_FUNCTION_NAME),
                            &wh_nvrtc, .lock = WH_MUTEX_INIT};
    return load(&nvrtc);
}
