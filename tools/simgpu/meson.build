simgpu_install_dir = get_option('libdir') / 'growpool/simgpu'
simgpu_build_dir = meson.current_build_dir()
simgpu_header = declare_dependency(include_directories: '.')

driver_exports = meson.current_source_dir() / 'driver/exports.map'
simgpu_driver = shared_library(
  'cuda',
  'driver/array.c',
  'driver/capture.c',
  'driver/capture_rules.c',
  'driver/card.c',
  'driver/context.c',
  'driver/copy.c',
  'driver/core.c',
  'driver/device.c',
  'driver/entry.c',
  'driver/event.c',
  'driver/forms.c',
  'driver/graph.c',
  'driver/graph_memory.c',
  'driver/heap.c',
  'driver/ipc.c',
  'driver/memory.c',
  'driver/pointer.c',
  'driver/pool.c',
  'driver/queue.c',
  'driver/resolver.c',
  'driver/shared_pages.c',
  'driver/stream.c',
  'driver/testing.c',
  'driver/virtual.c',
  'driver/visible.c',
  c_args: '-DCUDA_ENABLE_DEPRECATED',
  soversion: '1',
  # Like the real driver's, its calls to itself never reach a preloaded library.
  link_args: ['-Wl,--version-script=' + driver_exports, '-Wl,-Bsymbolic', '-Wl,-z,nodelete'],
  link_depends: driver_exports,
  dependencies: [cuda_headers, threads, dl],
  install: true,
  install_dir: simgpu_install_dir,
)

shared_library(
  'nvidia-ml',
  'nvml.c',
  soversion: '1',
  link_with: simgpu_driver,
  link_args: '-Wl,-Bsymbolic',
  dependencies: cuda_headers,
  install: true,
  install_dir: simgpu_install_dir,
  install_rpath: '$ORIGIN',
)

foreach major, version : {'11.0': 11080, '12': 12090, '13': 13000}
  soname = 'libcudart.so.' + major
  exports = configure_file(
    input: 'runtime/exports.map.in',
    output: soname + '.map',
    configuration: {'SONAME': soname},
  )
  # Meson wants a name for each target, so each is built under one and copied to its soname.
  runtime = shared_library(
    'runtime-@0@'.format(version),
    'runtime/array.c',
    'runtime/device.c',
    'runtime/error.c',
    'runtime/graph.c',
    'runtime/kernel.c',
    'runtime/load.c',
    'runtime/memory.c',
    'runtime/stream.c',
    'runtime/unsupported.c',
    c_args: [
      '-DSIM_RUNTIME_VERSION=@0@'.format(version),
      '-Wno-missing-prototypes', # the headers declare only one form of each call
    ],
    link_args: [
      '-Wl,-soname,' + soname,
      '-Wl,--version-script=' + simgpu_build_dir / soname + '.map',
      '-Wl,-Bsymbolic',
    ],
    link_depends: exports,
    dependencies: [cuda_headers, threads, dl],
  )
  custom_target(
    soname,
    input: runtime,
    output: soname,
    command: ['cp', '@INPUT@', '@OUTPUT@'],
    build_by_default: true,
    install: true,
    install_dir: simgpu_install_dir,
  )
endforeach
