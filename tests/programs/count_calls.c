/* Preloaded ahead of the shim, this counts calls of malloc, calloc, realloc and write. */
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

/* NOLINTBEGIN(bugprone-reserved-identifier) */
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *memory, size_t size);
/* NOLINTEND(bugprone-reserved-identifier) */

atomic_long counted_mallocs, counted_writes;

void *malloc(size_t size)
{
    counted_mallocs++;
    return __libc_malloc(size);
}

void *calloc(size_t count, size_t size)
{
    counted_mallocs++;
    return __libc_calloc(count, size);
}

void *realloc(void *memory, size_t size)
{
    counted_mallocs++;
    return __libc_realloc(memory, size);
}

ssize_t write(int fd, const void *bytes, size_t count)
{
    counted_writes++;
    return syscall(SYS_write, fd, bytes, count);
}
