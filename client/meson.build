core_library = static_library('core',
  'core/client.c',
  'core/connection.c',
  'core/listing.c',
  'core/options.c',
  'core/queue.c',
  'core/rail.c',
  'core/resolve.c',
  dependencies: proto,
  gnu_symbol_visibility: 'hidden',
)

core = declare_dependency(link_with: core_library, dependencies: proto)

library_objects = static_library('library',
  'core/library.c',
  'core/library_calls.c',
  'core/library_desk.c',
  'core/library_keeper.c',
  'core/library_memory.c',
  'core/library_queue.c',
  dependencies: core,
)

library_internals = declare_dependency(link_with: library_objects, dependencies: core)
library_symbols = meson.current_source_dir() / 'core/library.map'
library_include = include_directories('core')
install_headers('core/penstock.h')

fuse = declare_dependency(
  dependencies: dependency('fuse3', version: '>= 3.10'),
  compile_args: '-DFUSE_USE_VERSION=35',
)

mount_library = static_library('mount',
  'mount/call.c',
  'mount/courtesy.c',
  'mount/directory.c',
  'mount/ending.c',
  'mount/inode.c',
  'mount/intent.c',
  'mount/kernel.c',
  'mount/mount.c',
  'mount/names.c',
  'mount/open.c',
  'mount/pace.c',
  'mount/pending.c',
  'mount/point.c',
  'mount/prefetch.c',
  'mount/read.c',
  'mount/readahead.c',
  'mount/report.c',
  'mount/resize.c',
  'mount/slots.c',
  'mount/usage.c',
  'mount/walkers.c',
  'mount/worker.c',
  dependencies: [core, figures, fuse],
)

mount = declare_dependency(link_with: mount_library, dependencies: [core, figures, fuse])

cli_sources = files(
  'cli/bench.c',
  'cli/bench_load.c',
  'cli/bench_report.c',
  'cli/cat.c',
  'cli/cat_output.c',
  'cli/doctor.c',
  'cli/doctor_devices.c',
  'cli/doctor_rdma.c',
  'cli/doctor_server.c',
  'cli/doctor_system.c',
  'cli/keygen.c',
  'cli/ls.c',
  'cli/main.c',
  'cli/mount.c',
  'cli/mounting.c',
  'cli/source.c',
  'cli/stats.c',
  'cli/stats_prometheus.c',
  'cli/stats_table.c',
  'cli/stats_target.c',
)

microhttpd = dependency('libmicrohttpd', version: '>= 0.9.71', required: get_option('prometheus'))
exporter = declare_dependency()
if microhttpd.found()
  exporter = declare_dependency(
    sources: files('cli/stats_listen.c'),
    compile_args: '-DHAVE_MICROHTTPD',
    dependencies: microhttpd,
  )
endif

mount_helper_sources = files('cli/mount_helper.c', 'cli/mounting.c')

install_data('cli/penstock.bash', rename: 'penstock', install_dir: completion_dir)
install_data('cli/penstock-mount@.service', install_dir: unit_dir)
