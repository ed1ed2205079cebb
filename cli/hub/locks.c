/* Takes turns at the cache with other processes, and leaves nothing half written in it. */
#include "../clock.h"
#include "hub.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* A lock's holder that writes nothing for so many stall time-outs is stopped or stuck. */
enum { PATIENCE = 10 };

static const double poll_seconds = 0.1;
static const char partial_pattern[] = "download-*.part";

static const int fatal_signals[] = {SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGXFSZ};
static struct sigaction earlier_actions[COUNT(fatal_signals)];
static char doomed_path[PATH_MAX];

/* Adds up the sizes of a folder's files that match, and may remove them. */
static int64_t visit_files(const char *path, const char *pattern, bool remove_them)
{
    int64_t total = 0;
    DIR *folder = opendir(path);
    if (!folder)
        return 0;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        struct stat about;
        if (fnmatch(pattern, entry->d_name, 0) != 0)
            continue;
        if (fstatat(dirfd(folder), entry->d_name, &about, 0) == 0)
            total += about.st_size;
        if (remove_them)
            unlinkat(dirfd(folder), entry->d_name, 0);
    }
    closedir(folder);
    return total;
}

/* It changes while whet or Python downloads. */
static int64_t bytes_written(const repository *repo)
{
    char path[PATH_MAX];
    return visit_files(repo->folder, partial_pattern, false) +
           visit_files(blob_path(repo, "", path), "*", false);
}

/* Returns the locked descriptor, or -1 with EWOULDBLOCK in errno if it is worth another try. */
static int try_lock(const char *path)
{
    int lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0664);
    /* Another user's lock file can be locked though it cannot be written. */
    if (lock < 0 && errno == EACCES)
        lock = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW);
    if (lock < 0)
        return -1;
    struct stat about;
    int error = flock(lock, LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
    /* A holder may remove the file as it lets go, and a lock on that one would bar nobody. */
    if (!error && fstat(lock, &about) == 0 && about.st_nlink == 0)
        error = EWOULDBLOCK;
    if (error)
        close(lock);
    errno = error;
    return error ? -1 : lock;
}

int take_lock(const repository *repo, const char *name)
{
    char path[PATH_MAX];
    if (!make_parents(make_path(path, "%s/%s.lock", repo->locks, name)))
        return -1;
    int64_t seen = -1;
    double deadline = 0;
    for (;;) {
        int lock = try_lock(path);
        if (lock >= 0 || errno != EWOULDBLOCK)
            return lock;
        if (seen < 0)
            note("waiting for another process that is downloading %s", repo->id);
        int64_t written = bytes_written(repo);
        if (written != seen)
            deadline = monotonic_seconds() + PATIENCE * repo->stall_timeout;
        seen = written;
        if (monotonic_seconds() > deadline) {
            failure("warning: the process that holds %s makes no progress; going on without it",
                    path);
            return -1;
        }
        pause_for(poll_seconds);
    }
}

void release_lock(int lock)
{
    if (lock >= 0)
        close(lock);
}

static void on_fatal_signal(int number)
{
    unlink(doomed_path);
    signal(number, SIG_DFL);
    raise(number);
    /* A container's first process outlives its own signals. */
    _exit(128 + number);
}

int begin_writing(repository *repo)
{
    int lock = take_lock(repo, "whet");
    /* Under the lock, any partial file is that of a process that was killed. */
    if (lock >= 0)
        visit_files(repo->folder, partial_pattern, true);
    /* Containers that share a cache may share a process id too. */
    make_path(repo->partial, "%s/download-%ld-%.0f.part", repo->folder, (long)getpid(),
              1e9 * monotonic_seconds());
    make_path(doomed_path, "%s", repo->partial);
    struct sigaction action = {.sa_handler = on_fatal_signal, .sa_flags = SA_NODEFER};
    for (size_t i = 0; i < COUNT(fatal_signals); i++) {
        sigaction(fatal_signals[i], NULL, &earlier_actions[i]);
        if (earlier_actions[i].sa_handler != SIG_IGN)
            sigaction(fatal_signals[i], &action, NULL);
    }
    return lock;
}

void end_writing(const repository *repo, int lock)
{
    unlink(repo->partial);
    for (size_t i = 0; i < COUNT(fatal_signals); i++)
        sigaction(fatal_signals[i], &earlier_actions[i], NULL);
    release_lock(lock);
}
