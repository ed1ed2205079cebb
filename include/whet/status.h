/* Statuses, error messages and the library's version. */
#ifndef WHET_STATUS_H
#define WHET_STATUS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* clang-format off */
#ifdef __cplusplus
#define WHET_BEGIN extern "C" {
#define WHET_END }
#else
#define WHET_BEGIN
#define WHET_END
#endif
/* clang-format on */

#define WHET_API __attribute__((visibility("default")))

WHET_BEGIN

typedef enum whet_status {
    WHET_OK = 0,
    WHET_INVALID_ARGUMENT = 1,
    WHET_UNSUPPORTED = 2, /* a valid request that this build, device or release cannot serve */
    WHET_OUT_OF_MEMORY = 3,
    WHET_IO_ERROR = 4,
    WHET_BAD_FILE = 5,
    WHET_DEVICE_LOST = 6,
    WHET_TIMED_OUT = 7,
    WHET_CANCELLED = 8,
    WHET_DIVERGED = 9, /* training produces nothing but infinities or NaNs */
    WHET_INTERNAL_ERROR = 10,
    WHET_PEER_FAILED = 11 /* another replica ended with an error, which the message repeats */
} whet_status;

/* Why the calling thread's latest failed call failed. Valid until that thread's next call. */
WHET_API const char *whet_last_error(void);

/* A short English name, such as "bad file". */
WHET_API const char *whet_status_name(whet_status status);

/* The version of the library that is running, such as "0.2.0". */
WHET_API const char *whet_version(void);

/* Frees text that whet handed out through a `char **` argument. */
WHET_API void whet_text_free(char *text);

WHET_END

#endif
