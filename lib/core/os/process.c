/* This process, its environment and the machine that it runs on. */
#include "core/os/process.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

long wh_process_id(void)
{
    return getpid();
}

const char *wh_environment(const char *name)
{
    return secure_getenv(name);
}

void wh_host_name(char name[WH_HOST_NAME_SIZE])
{
    memset(name, 0, WH_HOST_NAME_SIZE);
    gethostname(name, WH_HOST_NAME_SIZE - 1);
}

void wh_advise_huge_pages(void *memory, size_t size)
{
#ifdef MADV_HUGEPAGE
    madvise(memory, size, MADV_HUGEPAGE);
#endif
}
