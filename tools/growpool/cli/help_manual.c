/* The man page. */
#include "cli/help.h"

/* Prints `markup` as it is, and then `text` so that troff takes none of it for markup. */
static void put(const char *markup, const char *text)
{
    fputs(markup, stdout);
    for (const char *at = text; *at; at++) {
        if (*at == '.' && (at == text || at[-1] == '\n'))
            fputs("\\&", stdout);
        const char *escape = *at == '-'    ? "\\-"
                             : *at == '\\' ? "\\e"
                             : *at == '\'' ? "\\(aq"
                             : *at == '`'  ? "\\(ga"
                                           : NULL;
        if (escape)
            fputs(escape, stdout);
        else
            putchar(*at);
    }
}

static void put_verb(const struct cli_verb *verb)
{
    put(".SS growpool ", verb->name);
    put(" [OPTION]...", cli_operands_of(verb));
    put("\n", verb->details);
    for (int i = 0; i < CLI_OPTIONS; i++) {
        const struct cli_option_form *option = &cli_options[i];
        if (!(verb->options & CLI_TAKES(i)))
            continue;
        put(".TP\n\\fB\\-\\-", option->name);
        put("\\fR \\fI", option->argument ? option->argument : "");
        put("\\fR\n", option->help);
        putchar('\n');
    }
    put(".PP\n.EX\n", verb->examples);
    puts(".EE");
}

static void put_flag(const struct gp_flag *flag)
{
    put(".TP\n\\fB", flag->name);
    put("\\fR (default: ", *flag->fallback ? flag->fallback : "none");
    put(")\n", flag->help);
    for (size_t i = 0; flag->choices && flag->choices[i]; i++)
        put(i ? ", " : ": ", flag->choices[i]);
    putchar('\n');
}

void cli_print_manual(const struct cli_verb *const *verbs)
{
    puts(".TH GROWPOOL 1 \"\" \"growpool " GP_VERSION "\"\n.nh\n.ad l\n"
         ".SH NAME\ngrowpool \\- a GPU memory pool, limit and trace for CUDA jobs\n"
         ".SH SYNOPSIS\n.B growpool\n.I VERB\n.RI [ OPTION ]...");
    put(".SH DESCRIPTION\n", CLI_PURPOSE);
    put(".PP\n", CLI_ABOUT_TRACES);
    put(".PP\n", CLI_ABOUT_SIZES);
    puts(".SH VERBS");
    CLI_EACH_VERB (verb, verbs)
        put_verb(verb);
    put(".SH ENVIRONMENT\nThese are the flags that a job reads.\n", CLI_ABOUT_FLAGS);
    for (size_t i = 0; i < gp_flag_count; i++)
        put_flag(&gp_flag_table[i]);
    put(".SH EXIT STATUS\n", CLI_ABOUT_STATUS "run passes on the job's.\n");
    puts(".SH SEE ALSO\nThe whole manual is installed in\n.IR share/doc/growpool .");
}
