project('downstream', 'c', 'cython', default_options: ['buildtype=release'])

py = import('python').find_installation(pure: false)
probreg = run_command(py, '-c', 'import probreg; print(probreg.get_include())', check: true).stdout().strip()

# Nothing is linked: Cython fetches probreg's functions when the module is imported.
foreach name : ['bootstrap', 'calls']
  py.extension_module(
    name, 'src/downstream' / name + '.pyx',
    cython_args: ['-3', '-I', probreg],
    dependencies: dependency('openmp', language: 'c', required: false),
    install: true,
    subdir: 'downstream',
  )
endforeach
py.install_sources('src/downstream/__init__.py', subdir: 'downstream')
