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

if get_option('fuzz')
  add_project_arguments('-fsanitize=fuzzer-no-link', language: 'c')
  add_project_link_arguments('-fsanitize=fuzzer-no-link', language: 'c')
endif

root = include_directories('.')
json_c = dependency('json-c')

prefix = get_option('prefix')
bindir = prefix / get_option('bindir')
unit_dir = 'lib/systemd/system'
completion_dir = get_option('datadir') / 'bash-completion/completions'

# mount(8) looks for its helpers in /sbin alone.
mount_helper_dir = get_option('mount_helper_dir')
if mount_helper_dir == ''
  mount_helper_dir = prefix in ['/usr', '/usr/local'] ? '/sbin' : get_option('sbindir')
endif

subdir('proto')
server = disabler()
if get_option('server')
  subdir('server')
endif
subdir('client')

# These stand here so that they are built at the top of the build folder.
penstockd = executable('penstockd', 'server/main.c', dependencies: server, install: true)
penstock = executable('penstock', cli_sources,
  dependencies: [exporter, library_internals, mount],
  install: true,
)
executable('mount.penstock', mount_helper_sources,
  dependencies: mount,
  install: true,
  install_dir: mount_helper_dir,
)

# mount -o remount goes by the type that the kernel shows.
install_symlink('mount.fuse.penstock', pointing_to: 'mount.penstock', install_dir: mount_helper_dir)

libpenstock = shared_library('penstock',
  link_whole: library_objects,
  dependencies: remote,
  # The thread of a dial that was given up may outlive a dlclose().
  link_args: ['-Wl,--version-script=' + library_symbols, '-Wl,-z,nodelete'],
  link_depends: library_symbols,
  version: meson.project_version(),
  install: true,
)

import('pkgconfig').generate(
  name: 'penstock',
  description: 'Reads from a Penstock server straight into the memory of the caller',
  libraries: ['-L${libdir}', '-lpenstock'],
)

# The library's users, which the system suite runs. They find it beside themselves.
foreach name, source : {
  'reader': 'examples/library/reader.c',
  'library_cases': 'tests/system/support/library_cases.c',
}
  executable(name, source,
    include_directories: library_include,
    link_with: libpenstock,
    dependencies: dependency('threads'),
  )
endforeach

subdir('docs')
subdir('tests')

summary({
  'penstockd': get_option('server'),
  'its systemd unit': get_option('server') and libsystemd.found(),
  'manual pages': scdoc.found(),
  'mount.penstock in': prefix / mount_helper_dir,
}, bool_yn: true)
