# These name libcuda.so.1 but not where it is, so the same program runs on simgpu and on a GPU.
driver_link = {
  'link_args': ['-L' + simgpu_build_dir, '-l:libcuda.so.1'],
  'link_depends': simgpu_driver,
}
harness = declare_dependency(
  include_directories: '.',
  compile_args: '-DCUDA_ENABLE_DEPRECATED',
  sources: 'harness.c',
  dependencies: [cudart, threads],
)
# Link-time optimisation would run the cases' constructors, and so the cases, in another order.
driver_link += {'override_options': 'b_lto=false'}

executable(
  'conformance_test',
  'conformance/calls.c',
  'conformance/waits.c',
  'conformance/capture.c',
  'conformance/graphs.c',
  'conformance/pointers.c',
  'conformance/pointer_calls.c',
  'conformance/stream_ordered.c',
  'conformance/ipc.c',
  'conformance/contexts.c',
  dependencies: harness,
  kwargs: driver_link,
)

late_free = shared_library('late_free', 'late_free.c', dependencies: cuda_headers, kwargs: driver_link)
executable(
  'scenarios',
  'jobs/descriptors.c',
  'jobs/last_thread.c',
  'jobs/processes.c',
  'jobs/simulator.c',
  'jobs/stream_order.c',
  'jobs/threads.c',
  link_with: late_free,
  dependencies: harness,
  kwargs: driver_link,
)
executable('client', 'client.c', link_with: shim, dependencies: [api_headers, cuda_headers], kwargs: driver_link)
executable('api', 'api.c', link_with: shim, dependencies: [harness, api_headers], kwargs: driver_link)
executable(
  'limit',
  'limit.c',
  'routes.c',
  link_with: shim,
  dependencies: [harness, api_headers, dl],
  kwargs: driver_link,
)
executable('graph_limit', 'graph_limit.c', link_with: shim, dependencies: [harness, api_headers, dl], kwargs: driver_link)
executable(
  'races_test',
  'races/cancel.c',
  'races/evictions.c',
  'races/first_use.c',
  'races/frees.c',
  'races/graphs.c',
  'races/imports.c',
  'races/racer.c',
  'races/tables.c',
  'races/teardown.c',
  c_args: '-Wno-missing-field-initializers',
  export_dynamic: true,
  link_with: shim,
  dependencies: [harness, api_headers, simgpu_header],
  kwargs: driver_link,
)
executable(
  'stress_test',
  'stress/cache.c',
  'stress/footprint.c',
  'stress/marks.c',
  'stress/model.c',
  'stress/partner.c',
  'stress/stress.c',
  'stress/worker.c',
  link_with: shim,
  dependencies: [api_headers, cuda_headers, threads, dl],
  kwargs: driver_link,
)
shared_module('c10_cuda_for_stress', 'stress/c10_cuda.c', dependencies: cuda_headers, kwargs: driver_link)

executable('hazards', 'owners/hazards.c', export_dynamic: true, dependencies: [cuda_headers, threads, dl], kwargs: driver_link)
shared_module('large', 'owners/frame.c', c_args: '-DFRAME_BYTES=(1 << 20)')
shared_module('small', 'owners/frame.c', c_args: '-DFRAME_BYTES=256')

layers = []
foreach number : ['1', '2', '3']
  layers += shared_library('layer' + number, 'loader/layer.c', c_args: '-DLAYER=' + number, dependencies: dl)
endforeach
executable(
  'lookups',
  'loader/lookups.c',
  link_with: [layers[0], layers[1]],
  dependencies: [dl, threads],
)
shared_library('interposer', 'loader/interposer.c', dependencies: dl)

# Whether a wrapper of dlsym becomes a tail call depends on the optimiser. Ours must not.
shared_library(
  'growpool_unoptimised',
  shim_sources,
  c_args: shim_arguments,
  link_whole: static_library(
    'loader_unoptimised',
    loader_sources,
    c_args: loader_arguments,
    dependencies: shim_dependencies,
    override_options: ['optimization=0', 'b_lto=false'],
  ),
  link_args: shim_link_arguments,
  dependencies: shim_dependencies,
  override_options: ['optimization=0', 'b_lto=false'],
)
foreach name : ['bind_calls', 'count_calls', 'paddle_symbols', 'slow_disk']
  shared_library(name, name + '.c', override_options: ['b_sanitize=none', 'b_lto=false'])
endforeach
add_languages('cpp', native: false)
# Without optimisation, its calls of its own functions go through the dynamic linker, as PyTorch's do.
shared_library(
  'torch_symbols',
  'torch_symbols.cc',
  dependencies: threads,
  gnu_symbol_visibility: 'default',
  override_options: ['b_sanitize=none', 'b_lto=false', 'optimization=0', 'cpp_std=c++17'],
)
