project('penstock', 'c',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>= 0.61',
  default_options: ['c_std=gnu11', 'buildtype=debugoptimized', 'warning_level=2'],
)

add_project_arguments(
  '-D_GNU_SOURCE',
  '-DPENSTOCK_VERSION="@0@"'.format(meson.project_version()),
  '-Wno-unused-parameter',
  '-Wno-missing-field-initializers',
  '-Wshadow',
  '-Wmissing-prototypes',
  language: 'c',
)

root = include_directories('.')
json_c = dependency('json-c')

subdir('proto')
subdir('server')
subdir('client')

# These stand here so that they are built at the top of the build folder.
penstockd = executable('penstockd', 'server/main.c', dependencies: server, install: true)
penstock = executable('penstock', cli_sources,
  dependencies: [library_internals, mount],
  install: true,
)

libpenstock = shared_library('penstock',
  link_whole: library_objects,
  dependencies: core,
  link_args: '-Wl,--version-script=' + library_symbols,
  link_depends: library_symbols,
  version: meson.project_version(),
  install: true,
)

import('pkgconfig').generate(
  name: 'penstock',
  description: 'Reads from a Penstock server straight into the memory of the caller',
  libraries: ['-L${libdir}', '-lpenstock'],
)

subdir('tests')
