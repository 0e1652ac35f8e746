executable('pool_speed', 'pool_speed.c', dependencies: analysis)
executable(
  'pairs',
  'pairs.c',
  dependencies: [cudart, threads, core.partial_dependency(includes: true)],
)
