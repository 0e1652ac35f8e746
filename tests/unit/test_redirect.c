/* A slot that the loader has made read-only, as in a library that is linked with -z now. */
#include "process/redirect.h"

#include <criterion/criterion.h>
#include <sys/mman.h>
#include <unistd.h>

Test(redirect, a_repeat_leaves_the_page_as_another_thread_has_set_it)
{
    void **slots = mmap(NULL, getpagesize(), PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct gp_redirect redirect = {.slot = slots, .is_protected = true};

    cr_assert(gp_redirect_to(&redirect, &redirect) && slots[0] == &redirect);
    cr_assert(mprotect(slots, getpagesize(), PROT_READ | PROT_WRITE) == 0);
    cr_assert(gp_redirect_to(&redirect, &redirect));
    ((void *volatile *)slots)[1] = &redirect; /* the other thread's write */
}
