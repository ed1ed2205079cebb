/* This process, its environment and the machine that it runs on. */
#ifndef WH_CORE_OS_PROCESS_H
#define WH_CORE_OS_PROCESS_H

#include <stddef.h>

/* Never 0. */
long wh_process_id(void);

/* NULL if the variable is not set, or if the program is setuid. */
const char *wh_environment(const char *name);

enum { WH_HOST_NAME_SIZE = 256 };
void wh_host_name(char name[WH_HOST_NAME_SIZE]);

/* Asks for huge pages behind this memory, where the system has them. */
void wh_advise_huge_pages(void *memory, size_t size);

#endif
