# A target is NAME.c, with a FUZZ() function, and a line here.
fuzz_targets = {
  'config': server,
  'hostile_client': world,
  'hostile_server': world,
  'key': proto,
  'listing': remote,
  'options': remote,
  'rdma_fragments': proto,
  'settings': server,
  'source': declare_dependency(dependencies: remote, link_args: '-Wl,--wrap=getaddrinfo'),
  'status': mount,
  'tcp_frames': proto,
  'wire': proto,
}

fuzz_flags = [
  '-seed=1',
  '-max_total_time=3',
  '-max_len=512',
  '-len_control=0',
  '-use_value_profile=1',
  '-timeout=20',
  '-error_exitcode=1', # meson would take libFuzzer's own 77 for a skip
]

foreach name, subject : fuzz_targets
  test(name,
    executable(name, name + '.c',
      dependencies: [subject, support],
      link_args: '-fsanitize=fuzzer',
      build_by_default: false,
    ),
    args: [fuzz_flags, '-artifact_prefix=' + meson.current_build_dir() / name + '-'],
    suite: 'fuzz',
    timeout: 0,
  )
endforeach
