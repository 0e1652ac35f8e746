test(
  'unit',
  executable(
    'unit',
    'rig.c',
    'test_containers.c',
    'test_host_memory.c',
    'test_model.c',
    'test_pool.c',
    'test_redirect.c',
    'test_stitch.c',
    'test_values.c',
    'test_verdicts.c',
    '../../preload/process/redirect.c',
    include_directories: include_directories('../../preload'),
    dependencies: [analysis, dependency('criterion', include_type: 'system')],
  ),
  timeout: 300,
)
