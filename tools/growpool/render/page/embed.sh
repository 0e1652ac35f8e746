#!/bin/sh
# usage: embed.sh FILE...
# Prints each file as a C string, named cli_page_ and its extension.
set -eu
for file; do
    echo "const char cli_page_${file##*.}[] = {"
    od -An -v -td1 "$file" | sed 's/[0-9][0-9]*/&,/g'
    echo "0};"
done
