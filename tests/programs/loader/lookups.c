/*
 * Look-ups must answer under the shim as they do without. It links layers 1 and 2, but no driver.
 */
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) check(condition, #condition)

void *look_past_self(void);
extern int only_in_layer_2;

static void check(int holds, const char *condition)
{
    if (!holds) {
        fprintf(stderr, "FAILED: %s\n", condition);
        exit(EXIT_FAILURE);
    }
}

static int call(void *function)
{
    return function ? ((int (*)(void))function)() : -1;
}

static void *repeat_look_up(void *unused)
{
    for (int i = 0; i < 2000; i++)
        CHECK(call(look_past_self()) == only_in_layer_2);
    return unused;
}

int main(int argc, char **argv)
{
    pthread_t threads[8];
    for (int i = 0; i < 8; i++)
        CHECK(pthread_create(&threads[i], NULL, repeat_look_up, NULL) == 0);
    for (int i = 0; i < 8; i++)
        CHECK(pthread_join(threads[i], NULL) == 0);

    void *third = argc == 2 ? dlopen(argv[1], RTLD_NOW | RTLD_LOCAL) : NULL;
    CHECK(third != NULL);
    CHECK(call(dlsym(RTLD_DEFAULT, "cudnnCreate")) == 1);
    CHECK(call(dlsym(third, "cudnnCreate")) == 3);

    errno = EDOM;
    CHECK(call(dlsym(third, "cuMemFree_v2")) == 3);
    CHECK(errno == EDOM && dlerror() == NULL);

    CHECK(dlsym(third, "cuMemAlloc_v2") == NULL);
    const char *error = dlerror();
    CHECK(error && strstr(error, "cuMemAlloc_v2"));
    return EXIT_SUCCESS;
}
