subdir('growpool')
subdir('simgpu')
subdir('demo')
subdir('bench')
