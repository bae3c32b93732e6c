scdoc = find_program('scdoc', native: true, required: get_option('manual'), disabler: true)

pages = ['penstock.1', 'libpenstock.3', 'mount.penstock.8']
if get_option('server')
  pages += ['penstockd.8', 'penstockd.conf.5']
endif

foreach page : pages
  custom_target(input: page + '.scd', output: page,
    command: scdoc,
    feed: true,
    capture: true,
    install: true,
    install_dir: get_option('mandir') / 'man' + page.split('.')[-1],
  )
endforeach
