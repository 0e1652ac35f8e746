# With libFuzzer's main (scripts/fuzz), or else with one that only runs the inputs that were kept.
fuzz_main = get_option('fuzz') ? declare_dependency(link_args: '-fsanitize=fuzzer') : declare_dependency(sources: 'files.c')
fuzz_includes = include_directories('../../preload', '../../tools/growpool')

# Link-time optimisation would object to the types of these stand-ins.
unreached = static_library('unreached', 'unreached.c', override_options: 'b_lto=false').extract_objects('unreached.c')
top = [
  static_library('top', 'top.c', include_directories: fuzz_includes, dependencies: analysis).extract_objects('top.c'),
  cli.extract_objects(
    'cli/output.c',
    'commands/top.c',
    'render/groups.c',
    'render/prometheus.c',
    'render/sites.c',
    'render/spill.c',
  ),
]

# Each target, and what it needs beyond src/.
foreach name, objects : {
  'alloc_conf': [unreached, cli.extract_objects('launch/own_tensors.c'), shim.extract_objects('process/pytorch_settings.c')],
  'elf': shim.extract_objects('process/elf_file.c'),
  'flags': [],
  'group': [top, shim.extract_objects('device/group_notice.c', 'device/member.c', 'process/state.c')],
  'host': [],
  'importer': shim.extract_objects(
    'ipc/page_client.c',
    'ipc/page_imports.c',
    'process/fork_gate.c',
    'process/state.c',
  ),
  'ipc': [unreached, shim.extract_objects('ipc/imports.c', 'ipc/page_exports.c', 'process/state.c')],
  'paddle': [],
  'plan': cli.extract_objects('launch/plan.c'),
  'pool': [],
  'reader': [],
  'status': top,
  'symbol': shim.extract_objects('tracing/mangled.c'),
}
  executable(
    'fuzz_' + name,
    name + '.c',
    objects: objects,
    c_args: '-DCUDA_ENABLE_DEPRECATED',
    include_directories: fuzz_includes,
    dependencies: [analysis, cuda_headers, fuzz_main],
  )
endforeach
