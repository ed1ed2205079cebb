/* NVIDIA's large libraries. Each is loaded when a program first needs it, so a predictor whose
 * kernels are all in the cache needs only the driver. */
#ifndef WH_BACKEND_CUDA_DEVICE_LIBRARIES_H
#define WH_BACKEND_CUDA_DEVICE_LIBRARIES_H

#include "core/error.h"
#include "core/os/library.h"

#include <cublasLt.h>
#include <cudnn.h>
#include <nvrtc.h>

#define WH_CUDNN_FUNCTIONS(X) \
    X(cudnn, BackendCreateDescriptor) \
    X(cudnn, BackendDestroyDescriptor) \
    X(cudnn, BackendExecute) \
    X(cudnn, BackendFinalize) \
    X(cudnn, BackendGetAttribute) \
    X(cudnn, BackendSetAttribute) \
    X(cudnn, Create) \
    X(cudnn, Destroy) \
    X(cudnn, GetCudartVersion) \
    X(cudnn, GetErrorString) \
    X(cudnn, GetLastErrorString) \
    X(cudnn, GetMaxDeviceVersion) \
    X(cudnn, GetVersion) \
    X(cudnn, SetStream)

#define WH_CUBLAS_FUNCTIONS(X) \
    X(cublasLt, Create) \
    X(cublasLt, Destroy) \
    X(cublasLt, GetStatusString) \
    X(cublasLt, GetVersion) \
    X(cublasLt, Matmul) \
    X(cublasLt, MatmulAlgoConfigGetAttribute) \
    X(cublasLt, MatmulAlgoGetHeuristic) \
    X(cublasLt, MatmulDescCreate) \
    X(cublasLt, MatmulDescDestroy) \
    X(cublasLt, MatmulDescSetAttribute) \
    X(cublasLt, MatmulPreferenceCreate) \
    X(cublasLt, MatmulPreferenceDestroy) \
    X(cublasLt, MatmulPreferenceSetAttribute) \
    X(cublasLt, MatrixLayoutCreate) \
    X(cublasLt, MatrixLayoutDestroy) \
    X(cublasLt, MatrixLayoutSetAttribute)

#define WH_NVRTC_FUNCTIONS(X) \
    X(nvrtc, CompileProgram) \
    X(nvrtc, CreateProgram) \
    X(nvrtc, DestroyProgram) \
    X(nvrtc, GetCUBIN) \
    X(nvrtc, GetCUBINSize) \
    X(nvrtc, GetErrorString) \
    X(nvrtc, GetNumSupportedArchs) \
    X(nvrtc, GetProgramLog) \
    X(nvrtc, GetProgramLogSize) \
    X(nvrtc, GetSupportedArchs) \
    X(nvrtc, Version)

extern struct wh_cudnn_functions {
    WH_CUDNN_FUNCTIONS(WH_FUNCTION_POINTER)
} wh_cudnn;

extern struct wh_cublas_functions {
    WH_CUBLAS_FUNCTIONS(WH_FUNCTION_POINTER)
} wh_cublas;

extern struct wh_nvrtc_functions {
    WH_NVRTC_FUNCTIONS(WH_FUNCTION_POINTER)
} wh_nvrtc;

/* Each fills its struct above, the first time. WHET_UNSUPPORTED says what to install. */
whet_status wh_load_cudnn(void);
whet_status wh_load_cublas(void);
whet_status wh_load_nvrtc(void);

#endif
