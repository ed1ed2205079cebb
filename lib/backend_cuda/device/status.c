/* Turns the results of NVIDIA's calls into whet's statuses and messages. */
#include "backend_cuda/device/gpu.h"

#include <stdarg.h>
#include <stdio.h>

static void (*_Atomic library_set_error)(const char *format, ...);
static _Thread_local char message[WH_MESSAGE_SIZE];

void wh_report_errors_to(void (*set_error)(const char *format, ...))
{
    library_set_error = set_error;
}

/* The module's own copies of the core files report through this, to the library's message. */
void wh_set_error(const char *format, ...)
{
    char text[WH_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    library_set_error("%s", text);
    memcpy(message, text, sizeof message);
}

const char *wh_last_error(void)
{
    return message;
}

bool wh_is_fatal(CUresult result)
{
    return result == CUDA_ERROR_ILLEGAL_ADDRESS || result == CUDA_ERROR_LAUNCH_TIMEOUT ||
           result == CUDA_ERROR_ECC_UNCORRECTABLE || result == CUDA_ERROR_ASSERT ||
           (result >= CUDA_ERROR_HARDWARE_STACK_ERROR && result <= CUDA_ERROR_LAUNCH_FAILED);
}

whet_status wh_cuda_status(CUresult result, const char *call)
{
    if (result == CUDA_SUCCESS)
        return WHET_OK;
    const char *text = "unknown error";
    cuGetErrorString(result, &text);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        return WH_FAIL(WHET_OUT_OF_MEMORY,
                       "%s: the GPU is out of memory; use a smaller batch or size", call);
    if (result == CUDA_ERROR_NO_BINARY_FOR_GPU)
        return WH_FAIL(
            WHET_UNSUPPORTED,
            "whet was not built for this GPU; configure it with a wider --with-cuda-arch");
    return WH_FAIL(wh_is_fatal(result)                  ? WHET_DEVICE_LOST
                   : result == CUDA_ERROR_INVALID_VALUE ? WHET_INVALID_ARGUMENT
                                                        : WHET_INTERNAL_ERROR,
                   "%s: %s (CUDA error %d)", call, text, (int)result);
}

whet_status wh_cudnn_status(cudnnStatus_t status, const char *call)
{
    if (status == CUDNN_STATUS_SUCCESS)
        return WHET_OK;
    char detail[400] = "";
    wh_cudnn.GetLastErrorString(detail, sizeof detail);
    whet_status own = CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED
                          ? WHET_UNSUPPORTED
                          : WHET_INTERNAL_ERROR;
    if (status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED ||
        status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED)
        own = WHET_OUT_OF_MEMORY;
    return WH_FAIL(own, "%s: %s %s", call, wh_cudnn.GetErrorString(status), detail);
}
