#include "fuzz.h"

#include "launch/plan.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = text_of(data, size);
    struct gp_error error;
    struct cli_plan plan;

    /* Anything else would be taken for the name of a file. */
    if ((*text == '[' || *text == '{') && cli_plan_read(text, &plan, &error) == GP_OK) {
        for (size_t i = 0; i < plan.count; i++)
            must(plan.steps[i].op != CLI_STEP_FREE ||
                 (plan.steps[i].target < i &&
                  plan.steps[plan.steps[i].target].op == CLI_STEP_ALLOC));
        free(plan.steps);
    }
    free(text);
    return 0;
}
