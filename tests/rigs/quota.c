/* A stand-in for a user's quota, for LD_PRELOAD. While the file QUOTA_FILE holds a number, a write
   below QUOTA_FOLDER that would take more bytes than that is cut short, and the next one fails with
   EDQUOT. As under a real quota, the disk's free space stays what it is. */
#define _GNU_SOURCE
#include <errno.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static __thread long used;

static int add(const char *path, const struct stat *status, int kind) {
    if (kind == FTW_F) used += status->st_size;
    return 0;
}

/* How many of `size` bytes may be written to the file. */
static size_t allowed(int file, size_t size) {
    char link[32], path[4096] = "", *folder = getenv("QUOTA_FOLDER");
    long limit;
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (!folder || readlink(link, path, sizeof path - 1) < 0) return size;
    if (strncmp(path, folder, strlen(folder))) return size;
    FILE *limits = fopen(getenv("QUOTA_FILE"), "r");
    if (!limits) return size;
    int is_set = fscanf(limits, "%ld", &limit) == 1;
    fclose(limits);
    if (!is_set) return size;
    used = 0;
    while (ftw(folder, add, 8) && !access(folder, F_OK)) used = 0; /* a file went meanwhile */
    if (used >= limit) return 0;
    return size < (size_t)(limit - used) ? size : (size_t)(limit - used);
}

ssize_t write(int file, const void *data, size_t size) {
    size_t room = allowed(file, size);
    if (size && !room) {
        errno = EDQUOT;
        return -1;
    }
    return syscall(SYS_write, file, data, room);
}

ssize_t writev(int file, const struct iovec *parts, int count) {
    size_t size = 0;
    for (int i = 0; i < count; i++) size += parts[i].iov_len;
    if (allowed(file, size) == size) return syscall(SYS_writev, file, parts, count);
    while (!parts->iov_len) parts++;
    return write(file, parts->iov_base, parts->iov_len);
}
