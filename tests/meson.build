# The tests that are written in C. Without cmocka, the unit tests and the simulation are left out.

support = declare_dependency(
  link_with: static_library('support',
    'support/chance.c',
    'support/scratch.c',
    dependencies: proto,
    build_by_default: false,
  ),
  dependencies: proto,
)

cmocka = dependency('cmocka', required: get_option('tests'), disabler: true)
tap_output = {'CMOCKA_MESSAGE_OUTPUT': 'TAP'}
unit = declare_dependency(
  link_with: static_library('unit', 'unit/unit.c',
    dependencies: [support, cmocka],
    build_by_default: false,
  ),
  dependencies: [support, cmocka],
)

unit_tests = {
  'address': proto,
  'block': server,
  'courtesy': server,
  'figures': figures,
  'habits': mount,
  'handshake': proto,
  'identity': server,
  'kept': mount,
  'nic': proto,
  'node': mount,
  'limit': server,
  'listing': remote,
  'log': proto,
  'loop': proto,
  'memlock': declare_dependency(dependencies: remote,
    link_args: '-Wl,--wrap=memlock_limit,--wrap=getpagesize',
  ),
  'options': remote,
  'order': server,
  'watchdog': mount,
  'plan': mount,
  'prefetch': declare_dependency(dependencies: mount,
    link_args: '-Wl,--wrap=queue_submit,--wrap=lock_take,--wrap=shares_allow',
  ),
  'ranges': server,
  'readahead': mount,
  'redial': remote,
  'scheduler': server,
  'seating': server,
  'share': proto,
  'sizing': mount,
  'spool': proto,
  'table': mount,
  'tally': proto,
  'verdict': declare_dependency(sources: verdict_source, dependencies: proto),
  'window': mount,
  'wire': proto,
}

foreach name, subject : unit_tests
  test(name,
    executable('test-' + name, 'unit' / name + '.c',
      dependencies: [subject, unit],
      build_by_default: false,
    ),
    env: tap_output + {'PENSTOCK_TRACES': meson.current_source_dir() / 'traces'},
    protocol: 'tap',
    suite: 'unit',
    timeout: 120,
  )
endforeach

# These objects come first in the link, so the product's clock, transports, disk and pool stay out.
world = declare_dependency(
  link_whole: static_library('world',
    'simulation/disk.c',
    'simulation/files.c',
    'simulation/host.c',
    'simulation/loan.c',
    'simulation/network.c',
    'simulation/pool.c',
    'simulation/world.c',
    dependencies: server,
    build_by_default: false,
  ),
  link_args: [
    '-Wl,--wrap=epoll_wait,--wrap=loop_init,--wrap=loop_destroy,--wrap=query_run',
    '-Wl,--wrap=block_recurs',
    '-Wl,--wrap=worker_start,--wrap=worker_join,--wrap=memlock_limit,--wrap=link_rdma_devices',
  ],
  dependencies: [server, remote, support],
)

test('simulation',
  executable('simulation', 'simulation/main.c', 'simulation/reader.c',
    dependencies: [world, unit],
    build_by_default: false,
  ),
  env: tap_output,
  protocol: 'tap',
  suite: 'simulation',
  priority: 1,
  timeout: 300,
)

test('mount-simulation',
  executable('mount-simulation',
    'simulation/mount.c', 'simulation/names.c', 'simulation/kernel.c', 'simulation/process.c',
    link_args: [
      '-Wl,--wrap=clock_gettime,--wrap=pool_submit,--wrap=habits_confirm_open',
      '-Wl,--wrap=host_survey,--wrap=host_room_for_pages,--wrap=claim_wait,--wrap=fetcher_submit',
    ],
    dependencies: [mount, world, unit],
    build_by_default: false,
  ),
  env: tap_output,
  protocol: 'tap',
  suite: 'simulation',
  priority: 1,
  timeout: 300,
)

if get_option('fuzz')
  subdir('fuzz')
endif

subdir('bench')
