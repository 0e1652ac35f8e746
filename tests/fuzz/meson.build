# With libFuzzer's main (scripts/fuzz), or else with one that only runs the inputs that were kept.
fuzz_main = get_option('fuzz') ? declare_dependency(link_args: '-fsanitize=fuzzer') : declare_dependency(sources: 'files.c')

executable('fuzz_flags', 'flags.c', dependencies: [analysis, fuzz_main])
executable('fuzz_reader', 'reader.c', dependencies: [analysis, fuzz_main])
executable('fuzz_plan', 'plan.c', dependencies: [analysis, plan_reader, fuzz_main])
