/* How many cores this process can keep busy. */
#include "core/os/cores.h"

#include "core/error.h"
#include "core/memory.h"
#include "core/os/process.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* The first or the second number of a file's first line; 0 if there is none. */
static long long read_number(const char *directory, const char *name, bool second)
{
    char path[2 * PATH_MAX];
    char line[64] = "";
    snprintf(path, sizeof path, "%s/%s", directory, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    char *rest = fgets(line, sizeof line, file);
    fclose(file);
    long long first = rest ? strtoll(line, &rest, 10) : 0;
    return second && rest ? strtoll(rest, NULL, 10) : first;
}

static int quota_of(const char *directory, bool is_version_2)
{
    long long quota = read_number(directory, is_version_2 ? "cpu.max" : "cpu.cfs_quota_us", false);
    long long period =
        read_number(directory, is_version_2 ? "cpu.max" : "cpu.cfs_period_us", is_version_2);
    return quota > 0 && period > 0 ? (int)WH_MIN((quota - 1) / period + 1, INT_MAX) : INT_MAX;
}

/* In a container, the mount is the container's own group, so folders that are missing are skipped.
 */
static int lowest_quota(const char *mount, const char *group, bool is_version_2)
{
    char directory[PATH_MAX];
    snprintf(directory, sizeof directory, "%s%s%s", mount, is_version_2 ? "" : "/cpu", group);
    int lowest = INT_MAX;
    for (char *end = strchr(directory, '\0'); end && end >= directory + strlen(mount);
         end = strrchr(directory, '/')) {
        *end = '\0';
        int quota = quota_of(directory, is_version_2);
        lowest = WH_MIN(lowest, quota);
    }
    return lowest;
}

int wh_quota_in_cores(const char *membership, const char *mount)
{
    int lowest = INT_MAX;
    FILE *file = fopen(membership, "re");
    if (!file)
        return lowest;
    /* Each line is ID:CONTROLLERS:GROUP. Version 2 has no controllers there. */
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);) {
        line[strcspn(line, "\n")] = '\0';
        const char *controllers = strchr(line, ':');
        const char *group = controllers ? strchr(controllers + 1, ':') : NULL;
        if (!group)
            continue;
        bool is_version_2 = group == controllers + 1;
        const char *cpu = strstr(controllers, "cpu,");
        if (is_version_2 || (cpu && cpu < group) ||
            (group - controllers > 3 && strncmp(group - 3, "cpu", 3) == 0)) {
            int quota = lowest_quota(mount, group + 1, is_version_2);
            lowest = WH_MIN(lowest, quota);
        }
    }
    fclose(file);
    return lowest;
}

int wh_available_cores(void)
{
    cpu_set_t set;
    int cores = sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set) : 1;
    int quota = wh_quota_in_cores("/proc/self/cgroup", "/sys/fs/cgroup");
    const char *setting = wh_environment("OMP_NUM_THREADS");
    long wanted = setting ? strtol(setting, NULL, 10) : 0;
    cores = WH_MIN(cores, quota);
    return wanted > 0 && wanted < cores ? (int)wanted : cores;
}

int wh_machine_cores(void)
{
    return (int)sysconf(_SC_NPROCESSORS_ONLN);
}
