project(
  'probabilistic-regression', 'c', 'cython',
  meson_version: '>=1.3',
  default_options: ['buildtype=release', 'c_std=gnu11'],
)

py = import('python').find_installation(pure: false)
cc = meson.get_compiler('c')
if cc.get_id() not in ['gcc', 'clang', 'clang-cl']
  error('probreg needs GCC or Clang: its vector code uses their vector types.')
endif

openmp = dependency('openmp', language: 'c', required: get_option('openmp'))
libm = cc.find_library('m', required: false)

subdir('src/probreg')
