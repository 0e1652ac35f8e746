demo = executable('demo', 'demo.c', dependencies: cudart)
