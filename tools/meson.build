subdir('growpool')
subdir('simgpu')
subdir('demo')
