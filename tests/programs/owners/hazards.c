/* usage: hazards CASE. Places where the shim's use of the stack, the loader or stdio could harm a
 * job. */
#include <cuda.h>
#include <dlfcn.h>
#include <locale.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static CUcontext context;

#define must(holds) ((holds) ? (void)0 : fail(#holds))

static _Noreturn void fail(const char *what)
{
    dprintf(STDERR_FILENO, "hazards: not so: %s\n", what);
    _exit(EXIT_FAILURE);
}

static void *allocate(void *unused)
{
    CUdeviceptr addr;
    must(!cuCtxSetCurrent(context) && !cuMemAlloc(&addr, 512) && !cuMemFree(addr));
    return unused;
}

static void *allocate_and_be_refused(void *unused)
{
    CUdeviceptr addr;
    allocate(NULL);
    must(cuMemAlloc(&addr, (size_t)1 << 40) == CUDA_ERROR_OUT_OF_MEMORY);
    return unused;
}

static void *allocate_for_ever(void *unused)
{
    while (!allocate(NULL))
        continue;
    return unused;
}

static void run_on_a_thread(void *(*run)(void *), size_t stack_size)
{
    pthread_attr_t attributes;
    pthread_t thread;

    must(!pthread_attr_init(&attributes) && !pthread_attr_setstacksize(&attributes, stack_size));
    must(!pthread_create(&thread, &attributes, run, NULL) && !pthread_join(thread, NULL));
}

/* A thread's first allocation spends the longest in the loader. */
static void *allocate_on_new_threads(void *unused)
{
    for (;;)
        run_on_a_thread(allocate, 1 << 20);
    return unused;
}

static const char *job;

/* The plugins call this as they are loaded. */
void plugin_is_loading(void);
void plugin_is_loading(void)
{
    if (strcmp(job, "constructor") == 0)
        run_on_a_thread(allocate, 1 << 20);
}

static void *use_plugin(void *path)
{
    void *plugin = dlopen(path, RTLD_NOW);
    void (*call_back)(void *(*)(void *)) = plugin ? dlsym(plugin, "call_back") : NULL;
    must(call_back);
    call_back(allocate);
    dlclose(plugin);
    return NULL;
}

static void load_in_children(void)
{
    pthread_t thread;
    int status;

    must(!pthread_create(&thread, NULL, allocate_for_ever, NULL));
    for (int i = 0; i < 2; i++)
        must(!pthread_create(&thread, NULL, allocate_on_new_threads, NULL));
    for (int i = 0; i < 1000; i++) {
        pid_t child = fork();
        if (child == 0) {
            alarm(20);
            _exit(!dlopen("./libsmall.so", RTLD_NOW));
        }
        must(waitpid(child, &status, 0) == child);
        must(!WIFSIGNALED(status) || WTERMSIG(status) != SIGALRM);
        must(status == 0);
    }
}

static void *flush_all(void *unused)
{
    fflush(NULL);
    return unused;
}

/* fflush(NULL) holds the lock on stdio's list of streams while it waits for each stream. */
static void allocate_beside_a_flush(void)
{
    pthread_t thread;

    flockfile(stdout);
    must(!pthread_create(&thread, NULL, flush_all, NULL));
    usleep(100000);
    allocate_and_be_refused(NULL);
    funlockfile(stdout);
    must(!pthread_join(thread, NULL));
}

int main(int argc, char **argv)
{
    static char large[] = "./liblarge.so", small[] = "./libsmall.so";
    pthread_t thread;

    job = argc > 1 ? argv[1] : "";
    alarm(100);
    must(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0));
    if (strcmp(job, "small_stack") == 0) {
        must(setlocale(LC_ALL, "C.UTF-8"));
        run_on_a_thread(allocate, 32 << 10);
        run_on_a_thread(allocate_and_be_refused, 16 << 10);
    } else if (strcmp(job, "flush") == 0) {
        allocate_beside_a_flush();
    } else if (strcmp(job, "fork") == 0) {
        allocate(NULL);
        load_in_children();
    } else {
        allocate(NULL);
        /* The second comes to the first one's addresses, with frames of another size. */
        use_plugin(large);
        use_plugin(small);
        must(!pthread_create(&thread, NULL, use_plugin, large) && !pthread_join(thread, NULL));
        must(!pthread_create(&thread, NULL, use_plugin, small) && !pthread_join(thread, NULL));
    }
    _exit(EXIT_SUCCESS);
}
