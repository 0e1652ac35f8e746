shim_dependencies = [core, api_headers, cuda_headers, declare_dependency(include_directories: '.')]
shim_arguments = ['-ftls-model=initial-exec', '-DCUDA_ENABLE_DEPRECATED']
shim_exports = meson.current_source_dir() / 'exports.map'
shim_link_arguments = ['-Wl,--version-script=' + shim_exports, '-Wl,-Bsymbolic', '-Wl,-z,nodelete']

loader_sources = files('driver/lookup.c', 'hooks/dlsym.S', 'hooks/dlsym_route.c')
shim_sources = files(
  'alloc/context_pool.c',
  'alloc/direct.c',
  'alloc/evict.c',
  'alloc/free.c',
  'alloc/malloc.c',
  'alloc/ordered_frees.c',
  'alloc/pools.c',
  'alloc/reclaim.c',
  'alloc/stream_ordered.c',
  'alloc/stream_pool.c',
  'alloc/teardown.c',
  'api/blocks.c',
  'api/stats.c',
  'device/backend.c',
  'device/context_refs.c',
  'device/driver_frees.c',
  'device/driver_pools.c',
  'device/gpu.c',
  'device/peers.c',
  'device/pending_releases.c',
  'device/vmm.c',
  'driver/array_size.c',
  'driver/context.c',
  'driver/driver.c',
  'driver/event.c',
  'driver/stream.c',
  'hooks/alloc.c',
  'hooks/alloc_async.c',
  'hooks/context.c',
  'hooks/direct.c',
  'hooks/ipc.c',
  'hooks/mem_info.c',
  'hooks/mempool.c',
  'hooks/nvml.c',
  'hooks/pointer.c',
  'hooks/stream.c',
  'hooks/table.c',
  'hooks/vmm.c',
  'ipc/exports.c',
  'ipc/imports.c',
  'process/fault_injection.c',
  'process/fork_gate.c',
  'process/framework.c',
  'process/paddle_flags.c',
  'process/state.c',
  'process/stopwatch.c',
  'startup.c',
  'status/dump.c',
  'status/oom.c',
  'status/server.c',
  'sync/capture.c',
  'sync/deferred_frees.c',
  'sync/fence.c',
  'sync/idle_probe.c',
  'sync/stream_events.c',
  'sync/wait.c',
  'tracing/modules.c',
  'tracing/python.c',
  'tracing/scope.c',
  'tracing/stack.c',
  'tracing/tracer.c',
  'tracing/unwind.c',
)

# See hooks/dlsym_route.c for why these are built apart.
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
