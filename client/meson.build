remote_library = static_library('remote',
  'remote/client.c',
  'remote/connection.c',
  'remote/key_file.c',
  'remote/listing.c',
  'remote/options.c',
  'remote/queue.c',
  'remote/rail.c',
  'remote/redial.c',
  'remote/resolve.c',
  dependencies: proto,
  gnu_symbol_visibility: 'hidden',
)

remote = declare_dependency(link_with: remote_library, dependencies: proto)

library_objects = static_library('library',
  'lib/library.c',
  'lib/calls.c',
  'lib/context.c',
  'lib/background.c',
  'lib/memory.c',
  'lib/queue.c',
  dependencies: remote,
)

library_internals = declare_dependency(link_with: library_objects, dependencies: remote)
library_symbols = meson.current_source_dir() / 'lib/library.map'
library_include = include_directories('lib')
install_headers('lib/penstock.h')

fuse = declare_dependency(
  dependencies: dependency('fuse3', version: '>= 3.10'),
  compile_args: '-DFUSE_USE_VERSION=35',
)

mount_library = static_library('mount',
  'cache/claims.c',
  'cache/fetcher.c',
  'cache/fill.c',
  'cache/host.c',
  'cache/lock.c',
  'cache/meter.c',
  'cache/plan.c',
  'cache/prefetch.c',
  'cache/presence.c',
  'cache/read.c',
  'cache/readahead.c',
  'cache/reader.c',
  'cache/sizing.c',
  'cache/slots.c',
  'cache/stride.c',
  'cache/trail.c',
  'fs/access.c',
  'fs/attributes.c',
  'fs/budget.c',
  'fs/call.c',
  'fs/directory.c',
  'fs/forget.c',
  'fs/fs.c',
  'fs/habits.c',
  'fs/kept.c',
  'fs/lookup.c',
  'fs/mounts.c',
  'fs/node.c',
  'fs/open.c',
  'fs/outage.c',
  'fs/read.c',
  'fs/recall.c',
  'fs/renew.c',
  'fs/reply.c',
  'fs/report.c',
  'fs/resize.c',
  'fs/space.c',
  'fs/store.c',
  'fs/survey.c',
  'fs/table.c',
  'fs/takeover.c',
  'fs/watchdog.c',
  'fs/xattr.c',
  'fuse/channel.c',
  'fuse/control.c',
  'fuse/founder.c',
  'fuse/guard.c',
  'fuse/holdings.c',
  'fuse/init.c',
  'fuse/journal.c',
  'fuse/keeper.c',
  'fuse/message.c',
  'fuse/mount.c',
  'fuse/mount_point.c',
  'fuse/role.c',
  'fuse/seats.c',
  'fuse/successor.c',
  'fuse/worker.c',
  dependencies: [remote, figures, fuse],
)

mount = declare_dependency(link_with: mount_library, dependencies: [remote, figures, fuse])

verdict_source = files('cli/check/verdict.c')
mounting_sources = files('cli/mounting.c', 'cli/remounting.c', 'cli/scope.c')
cli_sources = verdict_source + mounting_sources + files(
  'cli/bench/bench.c',
  'cli/bench/load.c',
  'cli/bench/report.c',
  'cli/cat.c',
  'cli/cat_output.c',
  'cli/check/bytes.c',
  'cli/check/check.c',
  'cli/check/document.c',
  'cli/check/mounted.c',
  'cli/check/print.c',
  'cli/check/samples.c',
  'cli/check/speeds.c',
  'cli/doctor/doctor.c',
  'cli/doctor/devices.c',
  'cli/doctor/rdma.c',
  'cli/doctor/server.c',
  'cli/doctor/system.c',
  'cli/keygen.c',
  'cli/ls.c',
  'cli/main.c',
  'cli/mount.c',
  'cli/remount.c',
  'cli/source.c',
  'cli/stats/stats.c',
  'cli/stats/prometheus.c',
  'cli/stats/table.c',
  'cli/stats/target.c',
)

microhttpd = dependency('libmicrohttpd', version: '>= 0.9.71', required: get_option('prometheus'))
exporter = declare_dependency()
if microhttpd.found()
  exporter = declare_dependency(
    sources: files('cli/stats/listen.c'),
    compile_args: '-DHAVE_MICROHTTPD',
    dependencies: microhttpd,
  )
endif

mount_helper_sources = mounting_sources + files('cli/mount_helper.c')

install_data('cli/penstock.bash', rename: 'penstock', install_dir: completion_dir)
install_data('cli/penstock-mount@.service', install_dir: unit_dir)
