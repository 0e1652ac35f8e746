#include "harness.h"

#include <pthread.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#define BRIEF_MS   30
#define TIMEOUT_MS 10000

static struct {
    const char *name;
    void (*run)(void);
} cases[256];
static size_t case_count;
static const char *running;
static atomic_int failures;

void harness_add(const char *name, void (*run)(void))
{
    cases[case_count].name = name;
    cases[case_count++].run = run;
}

void harness_expect(long long got, long long expected, const char *what, const char *file, int line)
{
    if (got == expected)
        return;
    fprintf(stderr, "FAILED %s: %s:%d: %s is %lld, not %lld\n", running, file, line, what, got,
            expected);
    if (++failures > 50)
        _exit(EXIT_FAILURE);
}

int run_role(const char *role, const void *input, size_t size)
{
    char *arguments[] = {(char *)"/proc/self/exe", (char *)role, NULL};
    posix_spawn_file_actions_t actions;
    int ends[2], status = -1;
    pid_t child;

    OK(pipe(ends));
    EQUAL(write(ends[1], input, size), size);
    close(ends[1]);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[0], STDIN_FILENO);
    if (posix_spawn(&child, arguments[0], &actions, NULL, arguments, environ) == 0)
        waitpid(child, &status, 0);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[0]);
    return status;
}

void read_input(void *input, size_t size)
{
    EQUAL(read(STDIN_FILENO, input, size), size);
}

void on_another_thread(void *(*function)(void *), void *argument)
{
    pthread_t thread;
    OK(pthread_create(&thread, NULL, function, argument));
    OK(pthread_join(thread, NULL));
}

char *allocate(size_t size)
{
    void *block = NULL;
    OK(cudaMalloc(&block, size));
    return block;
}

char *allocate_filled(size_t size, int byte)
{
    char *block = allocate(size);
    OK(cudaMemset(block, byte, size));
    OK(cudaStreamSynchronize(NULL));
    return block;
}

bool holds(const void *block, size_t size, int byte)
{
    unsigned char *copy = malloc(size);
    bool same = copy && cudaMemcpy(copy, block, size, cudaMemcpyDeviceToHost) == cudaSuccess;
    same = same && copy[0] == byte && memcmp(copy, copy + 1, size - 1) == 0;
    free(copy);
    return same;
}

cudaStream_t new_stream(void)
{
    cudaStream_t stream = NULL;
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

int device_count(void)
{
    int count = 0;
    OK(cudaGetDeviceCount(&count));
    return count;
}

CUresult create_context(CUcontext *context, CUdevice device)
{
#if CUDA_VERSION >= 13000
    return cuCtxCreate(context, NULL, 0, device);
#else
    return cuCtxCreate(context, 0, device);
#endif
}

static void pass(void *argument)
{
    struct gate *gate = argument;
    for (int ms = 0; !gate->open && ms < (gate->brief ? BRIEF_MS : TIMEOUT_MS); ms++)
        usleep(1000);
    gate->timed_out = !gate->open;
    gate->passed = true;
}

void stall_briefly(cudaStream_t stream, struct gate *gate)
{
    *gate = (struct gate){.brief = true};
    OK(cudaLaunchHostFunc(stream, pass, gate));
}

void stall_until_opened(cudaStream_t stream, struct gate *gate)
{
    *gate = (struct gate){.brief = false};
    OK(cudaLaunchHostFunc(stream, pass, gate));
}

void open_gate(cudaStream_t stream, struct gate *gate)
{
    gate->open = true;
    OK(cudaStreamSynchronize(stream));
    CHECK(!gate->timed_out);
}

static bool is_chosen(const char *name, char **filters)
{
    bool named = false, any_named = false;
    for (; *filters; filters++) {
        const char *prefix = *filters + (**filters == '-');
        bool matches = strncmp(name, prefix, strlen(prefix)) == 0;
        if (prefix != *filters && matches)
            return false;
        any_named |= prefix == *filters;
        named |= prefix == *filters && matches;
    }
    return any_named ? named : strncmp(name, "role_", 5) != 0;
}

int main(int argc, char **argv)
{
    int ran = 0;

    setvbuf(stdout, NULL, _IOLBF, 0);
    for (size_t i = 0; i < case_count && argc > 0; i++) {
        if (!is_chosen(cases[i].name, argv + 1))
            continue;
        running = cases[i].name;
        cases[i].run();
        cudaGetLastError();
        ran++;
    }
    if (ran == 0)
        fputs("no such case\n", stderr);
    return failures || ran == 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
