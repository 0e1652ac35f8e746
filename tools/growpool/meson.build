libdir_from_bindir = run_command(
  'realpath',
  '--canonicalize-missing',
  '--no-symlinks',
  '--relative-to=' + get_option('prefix') / get_option('bindir'),
  get_option('prefix') / get_option('libdir'),
  check: true,
).stdout().strip()

plan_reader = declare_dependency(sources: 'launch/plan.c', include_directories: '.')

page = custom_target(
  input: ['render/page/page.html', 'render/page/page.css', 'render/page/page.js'],
  output: 'page_parts.c',
  command: [find_program('render/page/embed.sh'), '@INPUT@'],
  capture: true,
)

cli = executable(
  'growpool',
  page,
  'cli/help.c',
  'cli/help_completion.c',
  'cli/help_manual.c',
  'cli/option_table.c',
  'cli/options.c',
  'cli/out_file.c',
  'cli/output.c',
  'commands/check.c',
  'commands/diff.c',
  'commands/doctor.c',
  'commands/dump.c',
  'commands/env.c',
  'commands/explain.c',
  'commands/export.c',
  'commands/flags.c',
  'commands/merge.c',
  'commands/probe.c',
  'commands/replay.c',
  'commands/report.c',
  'commands/run.c',
  'commands/top.c',
  'commands/tune.c',
  'input/profiling.c',
  'input/sources.c',
  'input/traces.c',
  'launch/gpu.c',
  'launch/install.c',
  'launch/job.c',
  'launch/launch.c',
  'launch/own_tensors.c',
  'launch/plan.c',
  'launch/status_client.c',
  'main.c',
  'render/export_chrome.c',
  'render/page.c',
  'render/ranks.c',
  'tuning/candidates.c',
  'tuning/search.c',
  c_args: '-DLIBDIR_FROM_BINDIR="@0@"'.format(libdir_from_bindir),
  dependencies: [analysis, api_headers],
  install: true,
  install_rpath: get_option('bundled') ? '$ORIGIN' / libdir_from_bindir / 'growpool' : '',
)

custom_target(
  output: 'growpool.1',
  command: [cli, 'help', '--man'],
  capture: true,
  install: true,
  install_dir: get_option('mandir') / 'man1',
)
custom_target(
  output: 'growpool.bash',
  command: [cli, 'help', '--bash'],
  capture: true,
  install: true,
  install_dir: get_option('datadir') / 'bash-completion/completions',
)
