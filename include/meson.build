api_headers = declare_dependency(include_directories: '.')
install_headers('growpool/growpool.h', subdir: 'growpool')
