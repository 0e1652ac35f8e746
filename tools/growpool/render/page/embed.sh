#!/bin/sh
# usage: embed.sh FILE...
# Prints each file as a C string, named after it: cli_page_css for page.css.
set -eu
for file; do
    echo "const char cli_$(basename "$file" | tr . _)[] = {"
    od -An -v -td1 "$file" | sed 's/[0-9][0-9]*/&,/g'
    echo "0};"
done
