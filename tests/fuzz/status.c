/* The input is a job's reply to `growpool top`. */
#include "fuzz.h"
#include "top.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *reply = text_of(data, size);
    check_top(reply);
    free(reply);
    return 0;
}
