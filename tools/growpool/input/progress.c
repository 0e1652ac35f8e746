#include "input/progress.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#define BAR       "##############################"
#define BAR_WIDTH ((int)sizeof BAR - 1)

static bool is_shown;

void cli_show_progress(double done, const char *format, ...)
{
    char text[80];
    va_list arguments;

    if (!isatty(STDERR_FILENO))
        return;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    fflush(stdout);
    if (done < 0)
        fprintf(stderr, "\r%s", text);
    else /* rounded down, so that 100% means done */
        fprintf(stderr, "\r[%-*.*s] %3d%% %s", BAR_WIDTH, (int)(done * BAR_WIDTH), BAR,
                (int)(100 * done), text);
    is_shown = true;
}

void cli_clear_progress(void)
{
    if (is_shown)
        fputs("\r\033[K", stderr);
    is_shown = false;
}
