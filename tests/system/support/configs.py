"""Config files for penstockd, and reloading them."""

import signal

from .waiting import wait_for


def config_text(exports, keys=()):
    """`exports` maps each name to a path, or to a path and a key."""
    lines = ["[server]", *(f"key = {key}" for key in keys)]
    for name, value in exports.items():
        values = value if isinstance(value, tuple) else (value,)
        lines += [f"[export {name}]", *map("{} = {}".format, ("path", "key"), values)]
    return "\n".join(lines) + "\n"


def serve_config(rig, exports, *arguments, **how):
    """Start a server whose `config` has these exports and the rig's key."""
    config = rig.unique_path("penstockd.conf")
    config.write_text(config_text(exports, [rig.key]))
    server = rig.serve("--config", config, *arguments, key=None, **how)
    server.config, server.key = config, rig.key
    return server


def reload(server, text=None):
    """Send SIGHUP, and return what the server logs until it is done."""
    if text is not None:
        server.config.write_text(text)
    earlier = len(server.log())
    server.signal(signal.SIGHUP)
    wait_for(lambda: "reloaded" in server.log()[earlier:], "the reload")
    return server.log()[earlier:]


def listed(rig, server, **options):
    """The exports that a client sees, or None if it is refused."""
    result = rig.run("penstock", "ls", *rig.client_arguments(server, **options))
    return None if "refused our key" in result.stderr else sorted(result.stdout.splitlines())
