"""
usage: tidy_database.py <compile_commands.json

Prints the commands for clang-tidy, which checks a file once for each. Several programs compile some files,
so only the commands that differ in their macros are kept.
"""

import json
import re
import sys

commands = {
    (each["file"], *re.findall(r"-D\S+", each["command"])): each
    | {"command": re.sub(r" -mmemset-strategy=\S+", "", each["command"])}  # which only GCC knows
    for each in json.load(sys.stdin)
}
json.dump(list(commands.values()), sys.stdout)
