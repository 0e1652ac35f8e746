shim_dependencies = [core, api_headers, cuda_headers, declare_dependency(include_directories: '.')]
shim_arguments = ['-ftls-model=initial-exec', '-DCUDA_ENABLE_DEPRECATED']
shim_exports = meson.current_source_dir() / 'exports.map'
shim_link_arguments = ['-Wl,--version-script=' + shim_exports, '-Wl,-Bsymbolic', '-Wl,-z,nodelete']

loader_sources = files('dlsym.S', 'loader.c')
shim_sources = files(
  'alloc.c',
  'api.c',
  'async.c',
  'backend.c',
  'barrier.c',
  'blocks.c',
  'capture.c',
  'claim.c',
  'context.c',
  'direct.c',
  'driver.c',
  'driver_pools.c',
  'dump.c',
  'export.c',
  'fork_gate.c',
  'framework.c',
  'free.c',
  'gpu.c',
  'handles.c',
  'held.c',
  'hooks.c',
  'import.c',
  'lanes.c',
  'lifecycle.c',
  'mempool.c',
  'nvml.c',
  'peers.c',
  'pointer.c',
  'query.c',
  'queued.c',
  'reclaim.c',
  'refusal.c',
  'resolver.c',
  'scope.c',
  'shim.c',
  'stacks/modules.c',
  'stacks/python.c',
  'stacks/stack.c',
  'stacks/unwind.c',
  'status.c',
  'virtual.c',
  'wait.c',
)

# See loader.c for why it is built apart.
loader_arguments = shim_arguments + ['-fno-sanitize=all', '-fno-builtin']
loader = static_library(
  'loader',
  loader_sources,
  c_args: loader_arguments,
  override_options: 'b_lto=false',
  dependencies: shim_dependencies,
)

shim = shared_library(
  'growpool',
  shim_sources,
  c_args: shim_arguments,
  link_whole: loader,
  link_args: shim_link_arguments,
  link_depends: shim_exports,
  dependencies: shim_dependencies,
  install: true,
  install_rpath: get_option('bundled') ? '$ORIGIN/growpool' : '',
)

import('pkgconfig').generate(
  name: 'growpool',
  description: 'A GPU memory pool, limit and trace for CUDA jobs',
  libraries: ['-L${libdir}', '-lgrowpool'],
)
