executable('pool_speed', 'pool_speed.c', dependencies: analysis)
executable(
  'pairs',
  'pairs.c',
  dependencies: [cudart, threads, dl, core.partial_dependency(includes: true)],
)
executable('churn', 'churn.c', dependencies: cudart)
