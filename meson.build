project(
  'growpool',
  'c',
  version: '0.1.0',
  meson_version: '>=0.61',
  default_options: [
    'c_std=c11',
    'warning_level=2',
    'buildtype=debugoptimized',
    'b_lto=true',
    'b_ndebug=true',
    'libdir=lib',
  ],
)

cc = meson.get_compiler('c')
fs = import('fs')

# dlsym's first symbol version, which every later glibc keeps.
dlsym_versions = {'x86_64': 'GLIBC_2.2.5', 'aarch64': 'GLIBC_2.17'}
if host_machine.cpu_family() not in dlsym_versions
  error('growpool runs on x86-64 and aarch64 only.')
endif

add_project_arguments(
  '-D_GNU_SOURCE',
  '-DGP_DLSYM_VERSION="@0@"'.format(dlsym_versions[host_machine.cpu_family()]),
  '-fsigned-char', # as on x86-64, so that text is parsed alike on aarch64
  '-DGP_VERSION="@0@"'.format(meson.project_version()),
  cc.get_supported_arguments(
    '-Wformat=2',
    '-Wno-format-truncation',
    '-Wmissing-prototypes',
    '-Wshadow',
    '-Wstrict-prototypes',
    '-Wundef',
    '-Wvla',
    '-Wwrite-strings',
    '-fno-semantic-interposition',
    # GCC would clear a struct of 100 bytes with `rep stos`, which takes as long as placing a block.
    '-mmemset-strategy=vector_loop:256:noalign,libcall:-1:noalign',
  ),
  language: 'c',
)
add_project_link_arguments('-Wl,-z,relro,-z,now,-z,noexecstack', language: 'c')

threads = dependency('threads')
dl = cc.find_library('dl')
jansson = dependency('jansson', version: '>=2.13')
libdw = dependency('libdw', include_type: 'system')
zlib = dependency('zlib')

# Only headers are needed to build. The runtime library is for the programs that we run.
cuda_root = get_option('toolkit')
if not fs.exists(cuda_root / 'include/cuda.h')
  error('No include/cuda.h in @0@. Set -Dtoolkit, or run scripts/build.'.format(cuda_root))
endif
cuda_headers = declare_dependency(compile_args: ['-isystem', cuda_root / 'include'])
cudart_paths = []
foreach folder : ['lib64', 'lib', 'lib/@0@-linux-gnu'.format(host_machine.cpu_family())]
  foreach name : ['libcudart.so.13', 'libcudart.so.12', 'libcudart.so.11.0']
    if fs.exists(cuda_root / folder / name)
      cudart_paths += cuda_root / folder / name
    endif
  endforeach
endforeach
cudart = disabler()
if cudart_paths.length() > 0
  # RUNPATH rather than RPATH, so that a test can choose another runtime.
  cudart = declare_dependency(
    dependencies: cuda_headers,
    link_args: [cudart_paths[0], '-Wl,--enable-new-dtags,-rpath,' + fs.parent(cudart_paths[0])],
  )
endif

subdir('include')
subdir('src')
subdir('preload')
subdir('tools')
install_data('README.md', install_dir: get_option('datadir') / 'doc/growpool')
install_subdir('docs', install_dir: get_option('datadir') / 'doc/growpool')
if get_option('tests')
  subdir('tests')
endif
