/* Completion for bash. Where it offers nothing, bash completes the names of files. */
#include "cli/help.h"

static void print_verbs(const struct cli_verb *const *verbs)
{
    CLI_EACH_VERB (verb, verbs) {
        printf("    %s) words='--help", verb->name);
        for (int i = 0; i < CLI_OPTIONS; i++)
            if (verb->options & CLI_TAKES(i))
                printf(" --%s", cli_options[i].name);
        puts("' ;;");
    }
}

static void print_arguments(void)
{
    for (int i = 0; i < CLI_OPTIONS; i++) {
        const char *argument = cli_options[i].argument;
        if (!argument)
            continue;
        printf("    --%s) %swords='", cli_options[i].name,
               i == CLI_SET ? "compopt -o nospace 2>/dev/null; " : "");
        for (size_t flag = 0; i == CLI_SET && flag < gp_flag_count; flag++)
            printf("%s= ", gp_flag_table[flag].name);
        for (const char *at = strchr(argument, '|') ? argument : ""; *at; at++)
            putchar(*at == '|' ? ' ' : *at);
        puts("' ;;");
    }
}

void cli_print_completion(const struct cli_verb *const *verbs)
{
    puts("_growpool() {\n"
         "    local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} "
         "words='' i\n"
         "    COMPREPLY=()\n"
         "    for ((i = 2; i < COMP_CWORD; i++)); do\n"
         "        [[ ${COMP_WORDS[i]} == -- ]] || continue\n"
         "        [[ $previous == -- ]] && mapfile -t COMPREPLY < <(compgen -c -- \"$current\")\n"
         "        return 0\n"
         "    done\n"
         "    [[ $current == -* ]] && case ${COMP_WORDS[1]} in");
    print_verbs(verbs);
    puts("    esac\n    case $previous in");
    print_arguments();
    fputs("    esac\n    [[ $COMP_CWORD == 1 || ${COMP_WORDS[1]} == help ]] && words='--help "
          "--version help",
          stdout);
    CLI_EACH_VERB (verb, verbs)
        printf(" %s", verb->name);
    puts("'\n"
         "    mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$current\")\n"
         "}\n"
         "complete -o default -F _growpool growpool");
}
