/* Monotonic time. */
#ifndef WH_CORE_OS_CLOCK_H
#define WH_CORE_OS_CLOCK_H

#include <time.h>

static inline double wh_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* For less than a second. */
static inline void wh_sleep_microseconds(long count)
{
    nanosleep(&(struct timespec){.tv_nsec = 1000 * count}, NULL);
}

#endif
