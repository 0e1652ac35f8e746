/* usage: hazards CASE. Places where the shim's use of the stack or the loader could harm a job. */
#include <cuda.h>
#include <dlfcn.h>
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

static void *allocate_for_ever(void *unused)
{
    while (!allocate(NULL))
        continue;
    return unused;
}

static void allocate_on_a_thread(size_t stack_size)
{
    pthread_attr_t attributes;
    pthread_t thread;

    must(!pthread_attr_init(&attributes) && !pthread_attr_setstacksize(&attributes, stack_size));
    must(!pthread_create(&thread, &attributes, allocate, NULL) && !pthread_join(thread, NULL));
}

/* A thread's first allocation spends the longest in the loader. */
static void *allocate_on_new_threads(void *unused)
{
    for (;;)
        allocate_on_a_thread(1 << 20);
    return unused;
}

static const char *job;

/* The plugins call this as they are loaded. */
void plugin_is_loading(void);
void plugin_is_loading(void)
{
    if (strcmp(job, "constructor") == 0)
        allocate_on_a_thread(1 << 20);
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

int main(int argc, char **argv)
{
    static char large[] = "./liblarge.so", small[] = "./libsmall.so";
    pthread_t thread;

    job = argc > 1 ? argv[1] : "";
    alarm(100);
    must(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0));
    allocate(NULL);
    if (strcmp(job, "small_stack") == 0) {
        allocate_on_a_thread(16 << 10);
    } else if (strcmp(job, "fork") == 0) {
        load_in_children();
    } else {
        /* The second comes to the first one's addresses, with frames of another size. */
        use_plugin(large);
        use_plugin(small);
        must(!pthread_create(&thread, NULL, use_plugin, large) && !pthread_join(thread, NULL));
        must(!pthread_create(&thread, NULL, use_plugin, small) && !pthread_join(thread, NULL));
    }
    _exit(EXIT_SUCCESS);
}
