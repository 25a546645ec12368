fs = import('fs')

# Sources are found when meson configures, which every install does. An editable one misses new files until then.
find = 'import glob, sys; print(*sorted(glob.glob(sys.argv[1], root_dir=sys.argv[2], recursive=True)))'
here = meson.current_source_dir()
cython_modules = run_command(py, '-c', find, '**/*.pyx', here, check: true).stdout().split()
vector_sources = run_command(py, '-c', find, '_core/simd/**/*.c', here, check: true).stdout().split()

# Each file in _core/simd/families is the kernel of one family, and family.c takes their list from this macro.
family_kernels = []
foreach source : run_command(py, '-c', find, '_core/simd/families/*.c', here, check: true).stdout().split()
  family_kernels += 'X(' + fs.stem(source) + ')'
endforeach
configure_file(
  output: 'family_kernels.h',
  configuration: {'FOR_EACH_FAMILY_KERNEL(X)': ' '.join(family_kernels)},
)

# Never -ffast-math: it breaks isnan and flushes subnormals for the whole interpreter.
math_args = ['-fno-trapping-math', '-fno-math-errno']
headers = include_directories('_core', '_core/simd')

# The vector code is compiled once per instruction set; _core/runtime/dispatch.pyx picks one at import.
instruction_sets = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  instruction_sets += {
    'avx2': ['-mavx2', '-mfma'],
    'avx512': ['-mavx512f', '-mavx512dq', '-mavx512vl', '-mavx512bw', '-mfma', '-mprefer-vector-width=512'],
  }
endif
vector_libraries = []
foreach name, flags : instruction_sets
  vector_libraries += static_library(
    'vector_' + name, vector_sources,
    c_args: flags + math_args + ['-ffp-contract=fast', '-DVARIANT_NAME=' + name, '-include', 'family_kernels.h'],
    include_directories: headers,
    gnu_symbol_visibility: 'hidden',
    pic: true,
  )
endforeach

# One copy of Cython's memoryview support serves every module, which keeps the build and the import short.
py.extension_module(
  '_cython_support',
  custom_target(
    output: '_cython_support.c',
    command: [meson.get_compiler('cython').cmd_array(), '-3', '--generate-shared=@OUTPUT@'],
  ),
  install: true,
  subdir: 'probreg/_core',
)

cython_args = [
  '-3', '-I', meson.project_source_root() / 'src',
  '--shared', 'probreg._core._cython_support',
  '-X', 'boundscheck=False,wraparound=False,cdivision=True,initializedcheck=False,auto_pickle=False,cpow=True',
]
foreach source : cython_modules
  py.extension_module(
    fs.stem(source), source,
    cython_args: cython_args,
    c_args: math_args,
    dependencies: source == '_core/runtime/thread_team.pyx' ? [libm, openmp] : [libm],
    include_directories: headers,
    link_with: vector_libraries,
    install: true,
    subdir: 'probreg' / fs.parent(source),
  )
endforeach

# The public declarations are the only compiled source that is installed.
unshipped = ['meson.build'] + cython_modules
unshipped += run_command(py, '-c', find, '*/**/*.px[di]', here, check: true).stdout().split()
unshipped_directories = ['_core/simd']
foreach package : run_command(py, '-c', find, '**/__init__.py', here, check: true).stdout().split()
  unshipped_directories += package.replace('__init__.py', '__pycache__')
endforeach
install_subdir(
  '.',
  install_dir: py.get_install_dir() / 'probreg',
  exclude_files: unshipped,
  exclude_directories: unshipped_directories,
  strip_directory: true,
  install_tag: 'python-runtime',
)
