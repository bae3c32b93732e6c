/* The way to one server, found by connecting as a mount would: address, key, version, transport. */
#include <errno.h>
#include <unistd.h>

#include "client/cli/doctor/doctor.h"
#include "client/cli/stats/stats.h"

#define SERVERS_KEY "/etc/penstock/key"

/* For ssh and ping: without brackets and port. */
static struct word host_of(const char *source)
{
	bool bracketed = *source == '[';
	size_t length = strcspn(source, "/") - 1;
	struct word host;

	if (bracketed)
		length = strcspn(++source, "]");
	else if (memchr(source, ':', length) == memrchr(source, ':', length))
		length = strcspn(source, ":");
	snprintf(host.text, sizeof(host.text), "%.*s", (int)length, source);
	return quoted(host.text);
}

static void suggest_servers_key(const char *source, const char *path)
{
	remedy("ssh -- %s sudo cat " SERVERS_KEY " | install -D -m 600 /dev/stdin %s",
	       host_of(source).text, quoted(path).text);
}

static bool check_key_file(const char *source, const char *path)
{
	struct failure failure;
	struct key key;
	int error = key_load(&key, path, &failure);

	explicit_bzero(&key, sizeof(key));
	if (error)
		finding(FAILURE, "key", "%s", failure.text);
	if (error == -EACCES)
		remedy("chown %u %s && chmod 600 %s", geteuid(), quoted(path).text,
		       quoted(path).text);
	else if (error)
		suggest_servers_key(source, path);
	return !error;
}

static void explain_failure(const char *source, const char *key, int error, const char *cause)
{
	struct word host = host_of(source);

	if (error == -EKEYREJECTED && strstr(cause, "--alias")) {
		finding(FAILURE, "server", "%s", cause);
		remedy("penstockd %s ...", strstr(cause, "--alias"));
	} else if (error == -EKEYREJECTED) {
		finding(FAILURE, "key", "%s", cause);
		suggest_servers_key(source, key);
	} else if (error == -EPROTONOSUPPORT) {
		finding(FAILURE, "version", "%s", cause);
		remedy("apt install --only-upgrade 'penstock*'  # on the older end");
	} else {
		finding(FAILURE, "server", "%s", cause);
		remedy("ping -c 1 -- %s && ssh -- %s systemctl status penstockd  # if it runs, "
		       "open "
		       "its port in the firewall",
		       host.text, host.text);
	}
}

/* Insisting on RDMA brings out why it was passed over. */
static void explain_fallback(const char *source, const struct options *options,
			     const struct route *route)
{
	struct options insisting = *options;
	struct penstock *server = NULL;
	int error;

	insisting.transport = TRANSPORT_RDMA;
	log_hold();
	error = source_connect(source, &insisting, &server);
	finding(WARNING, "transport", "%s would be read over TCP%s%s", route->name,
		error ? ": " : "", error ? penstock_error() : "");
	remedy("ssh -- %s penstock doctor  # both ends need RDMA, on the interface with this "
	       "address",
	       host_of(source).text);
	penstock_disconnect(server);
	log_release(false);
}

static void check_rails(const char *source, const struct options *options,
			const struct client *client)
{
	for (unsigned i = 0; i < client->route_count; i++) {
		const struct route *route = &client->routes[i];
		enum route_state state = route->state;

		if (state >= ROUTE_DOWN) {
			finding(WARNING, "transport", "the rail %s does not answer", route->name);
			remedy("ping -c 1 -- %s  # and see that penstockd listens on it",
			       quoted(address_show_host(route->remote).text).text);
		} else if (state == ROUTE_TCP && options->transport == TRANSPORT_AUTO) {
			explain_fallback(source, options, route);
		} else {
			finding(FINE, "transport", "%s would be read over %s", route->name,
				link_kind_name((enum link_kind)state));
		}
	}
}

static void check_path(const char *source, struct penstock *server)
{
	struct penstock_attributes attributes;

	if (penstock_stat(server, source_path(source), &attributes)) {
		finding(FAILURE, "server", "%s", penstock_error());
		remedy("ssh -- %s journalctl -u penstockd  # says what is exported, and what is "
		       "away",
		       host_of(source).text);
	}
}

static void suggest_capability(const char *source, const char *name)
{
	remedy("ssh -t -- %s sudo systemctl edit penstockd  # add %s to AmbientCapabilities= and "
	       "CapabilityBoundingSet=, and restart it",
	       host_of(source).text, name);
}

/* Only a key for the whole server is told these. */
static void check_privileges(const char *source, const struct figures *figures)
{
	if (!figures->known[METRIC_workers])
		return;
	if (!figures->known[METRIC_may_lease]) {
		finding(WARNING, "version", "the server is too old to be mounted from here");
		remedy("ssh -t -- %s sudo apt install --only-upgrade penstock-server",
		       host_of(source).text);
		return;
	}
	if (figures->values[METRIC_may_lease]) {
		finding(FINE, "leases", "the server can tell whether a file has a writer");
	} else {
		finding(WARNING, "leases",
			"without CAP_LEASE the server sees writers only on files that it owns; of "
			"others, a mount may keep bytes from the middle of a write that lasts over "
			"2 s");
		suggest_capability(source, "CAP_LEASE");
	}
	if (figures->values[METRIC_may_read_trusted]) {
		finding(FINE, "xattrs", "the server may read trusted.* attributes");
	} else {
		finding(WARNING, "xattrs",
			"without CAP_SYS_ADMIN the server serves no trusted.* attributes; that "
			"matters "
			"only for layers of an overlay, which would show deleted files");
		suggest_capability(source, "CAP_SYS_ADMIN");
	}
}

void check_server(const char *source, struct options *options)
{
	struct target target = { source, options };
	struct figures figures = {};
	struct failure failure;
	char usual_key[PATH_MAX];
	const char *key = options->key ?: usual_key;
	int error;

	key_default_path(usual_key);
	if (!check_key_file(source, key))
		return;
	error = target_ask(&target, &figures, &failure);
	if (error) {
		explain_failure(source, key, error, failure.text);
	} else {
		finding(FINE, "server", "%s answers", target.server->client->routes[0].name);
		finding(FINE, "key", "%s is accepted; exports that it opens: %u", key,
			HASH_COUNT(figures.rows[GROUP_EXPORTS]));
		finding(FINE, "version", "%s there and %s here, with a protocol in common",
			figures.version, PENSTOCK_VERSION);
		check_privileges(source, &figures);
		check_rails(source, options, target.server->client);
		check_path(source, target.server);
	}
	target_close(&target);
	figures_destroy(&figures);
}
