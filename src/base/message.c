#include "base/message.h"

#include "base/cancel.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* The length of the control character at `text`, in UTF-8, or 0. Those that reorder text count. */
static size_t control_length(const unsigned char *text)
{
    if (text[0] < ' ' || text[0] == 0x7f)
        return 1;
    if (text[0] == 0xc2 && text[1] >= 0x80 && text[1] < 0xa0)
        return 2;
    bool reorders = text[0] == 0xe2 && ((text[1] == 0x80 && text[2] >= 0xa8 && text[2] <= 0xae) ||
                                        (text[1] == 0x81 && text[2] >= 0xa6 && text[2] <= 0xa9));
    return reorders ? 3 : 0;
}

void gp_blank_controls(char *text)
{
    for (; *text; text++)
        memset(text, '?', control_length((unsigned char *)text));
}

enum gp_status gp_fail(struct gp_error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->text, sizeof error->text, format, arguments);
    va_end(arguments);
    gp_blank_controls(error->text);
    return GP_INVALID;
}

/* A message of ours must not be what kills a job whose stderr is a closed pipe, or a full log. */
static void write_without_signals(const char *text, size_t length)
{
    sigset_t both, before, raised;
    sigemptyset(&both);
    sigaddset(&both, SIGPIPE);
    sigaddset(&both, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &both, &before);
    if (write(STDERR_FILENO, text, length) < 0 && (errno == EPIPE || errno == EFBIG)) {
        int number = errno == EPIPE ? SIGPIPE : SIGXFSZ;
        sigemptyset(&raised);
        sigaddset(&raised, number);
        if (!sigismember(&before, number))
            sigtimedwait(&raised, NULL, &(struct timespec){0});
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void gp_say(const char *format, ...)
{
    GP_CANCEL_GUARD();
    char line[1024] = "growpool: ";
    size_t length = strlen(line);

    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + length, sizeof line - length, format, arguments);
    va_end(arguments);

    gp_blank_controls(line);
    length = strlen(line);
    line[length++] = '\n';
    write_without_signals(line, length);
}

const char *gp_human_size(char text[static GP_HUMAN_MAX], uint64_t bytes)
{
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};

    if (bytes < GP_KIB) {
        snprintf(text, GP_HUMAN_MAX, "%" PRIu64 " B", bytes);
        return text;
    }
    double value = (double)bytes / GP_KIB;
    size_t unit = 0;
    for (; value >= 1024; unit++)
        value /= 1024;
    snprintf(text, GP_HUMAN_MAX, "%.2f %s", value, units[unit]);
    return text;
}
