/* The input is a function's symbol. Only one that looks like C++ may be given another name. */
#include "fuzz.h"

#include "tracing/mangled.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *symbol = text_of(data, size), text[GP_PLAIN_NAME_MAX];
    const char *name = gp_plain_name(text, symbol);

    must(name == symbol || (strncmp(symbol, "_Z", 2) == 0 && *name && strlen(name) < sizeof text));
    free(symbol);
    return 0;
}
