/* Answers Prometheus over HTTP, with figures fetched afresh for each scrape. */
#include <microhttpd.h>
#include <signal.h>
#include <unistd.h>

#include "client/cli/stats/stats.h"

#define CONNECTIONS_MAX 64
#define CONNECTIONS_FOR_ONE_HOST 16
#define IDLE_SECONDS 10

static void scrape(FILE *output, struct target *target)
{
	struct figures figures = {};
	struct failure failure;
	int error = target_ask(target, &figures, &failure);

	if (error)
		log_unless_repeated("%s", failure.text);
	prometheus_print(output, error ? NULL : &figures);
	figures_destroy(&figures);
}

static enum MHD_Result answer(void *target, struct MHD_Connection *connection, const char *path,
			      const char *method, const char *version, const char *upload,
			      size_t *upload_size, void **state)
{
	bool wanted = !strcmp(path, "/metrics") && !strcmp(method, MHD_HTTP_METHOD_GET);
	struct MHD_Response *response;
	enum MHD_Result result;
	char *text = NULL;
	size_t size;
	FILE *output = open_memstream(&text, &size);

	if (!output)
		return MHD_NO;
	if (wanted)
		scrape(output, target);
	else
		fputs("There is only GET /metrics.\n", output);
	response = fclose(output)
			   ? NULL
			   : MHD_create_response_from_buffer(size, text, MHD_RESPMEM_MUST_FREE);
	if (!response) {
		free(text);
		return MHD_NO;
	}
	MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
				"text/plain; version=0.0.4; charset=utf-8");
	result =
		MHD_queue_response(connection, wanted ? MHD_HTTP_OK : MHD_HTTP_NOT_FOUND, response);
	MHD_destroy_response(response);
	return result;
}

int prometheus_serve(struct target *target, const char *address, struct failure *failure)
{
	union address local;
	int fd;

	if (address_resolve(address, 0, &local, 1, failure) < 0 || !address_port(&local))
		return fail(failure, EXIT_USAGE,
			    "--listen %s: give an address of this host and a port, such as "
			    "127.0.0.1:9744 or [::]:9744",
			    address);
	signal(SIGPIPE, SIG_IGN);
	fd = socket(local.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) ||
	    bind(fd, &local.any, address_size(&local)) || listen(fd, CONNECTIONS_MAX))
		return fail(failure, EXIT_FAILURE,
			    "cannot listen on %s: %m; give another address or port", address);
	log_line("listening on http://%s/metrics", address_show(&local).text);
	if (!MHD_start_daemon(MHD_USE_AUTO_INTERNAL_THREAD, 0, NULL, NULL, answer, target,
			      MHD_OPTION_LISTEN_SOCKET, fd, MHD_OPTION_CONNECTION_LIMIT,
			      CONNECTIONS_MAX, MHD_OPTION_PER_IP_CONNECTION_LIMIT,
			      CONNECTIONS_FOR_ONE_HOST, MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS,
			      MHD_OPTION_END))
		return fail(failure, EXIT_FAILURE, "cannot start the HTTP server: %m");
	for (;;)
		pause();
}
