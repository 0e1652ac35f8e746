#include "fuzz.h"

#include <stdio.h>

int main(int argc, char **argv)
{
    static _Alignas(max_align_t) uint8_t data[1 << 20];

    for (int i = 1; i < argc; i++) {
        FILE *file = fopen(argv[i], "rb");
        must(file != NULL);
        LLVMFuzzerTestOneInput(data, fread(data, 1, sizeof data, file));
        fclose(file);
    }
    return argc < 2;
}
