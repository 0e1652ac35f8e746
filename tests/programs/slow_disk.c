/*
 * Preloaded, this delays each write to a descriptor of the shim's, which are numbered from 256.
 * The main thread's are delayed less, so that they overtake any that they fail to wait for.
 */
#include <sys/syscall.h>
#include <unistd.h>

ssize_t write(int fd, const void *bytes, size_t count)
{
    if (fd >= 256)
        usleep(syscall(SYS_gettid) == getpid() ? 10000 : 40000);
    return syscall(SYS_write, fd, bytes, count);
}
