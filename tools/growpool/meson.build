libdir_from_bindir = run_command(
  'realpath',
  '--canonicalize-missing',
  '--no-symlinks',
  '--relative-to=' + get_option('prefix') / get_option('bindir'),
  get_option('prefix') / get_option('libdir'),
  check: true,
).stdout().strip()

plan_reader = declare_dependency(sources: 'plan.c', include_directories: '.')

page = custom_target(
  input: ['page/page.html', 'page/page.css', 'page/page.js'],
  output: 'page_parts.c',
  command: [find_program('page/embed.sh'), '@INPUT@'],
  capture: true,
)

cli = executable(
  'growpool',
  page,
  'check.c',
  'diff.c',
  'doctor.c',
  'dump.c',
  'env.c',
  'explain.c',
  'export.c',
  'export_chrome.c',
  'flags.c',
  'gpu.c',
  'help.c',
  'help_completion.c',
  'help_manual.c',
  'install.c',
  'job.c',
  'launch.c',
  'main.c',
  'merge.c',
  'options.c',
  'out_file.c',
  'output.c',
  'own_tensors.c',
  'page.c',
  'plan.c',
  'probe.c',
  'profiling.c',
  'ranks.c',
  'replay.c',
  'report.c',
  'run.c',
  'running.c',
  'search.c',
  'sources.c',
  'top.c',
  'traces.c',
  'trials.c',
  'tune.c',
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
