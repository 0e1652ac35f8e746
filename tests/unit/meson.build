test(
  'unit',
  executable(
    'unit',
    'rig.c',
    'test_containers.c',
    'test_host_memory.c',
    'test_model.c',
    'test_pool.c',
    'test_stitch.c',
    'test_values.c',
    'test_verdicts.c',
    dependencies: [analysis, dependency('criterion', include_type: 'system')],
  ),
  timeout: 300,
)
