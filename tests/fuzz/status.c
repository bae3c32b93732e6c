/* The text of /proc/PID/status. */
#include "client/fs/watchdog.h"
#include "tests/fuzz/fuzz.h"

FUZZ(input)
{
	char *status = take_text(input);

	if (status_shows_death(status))
		assert(strstr(status, "Pnd:") || !strstr(status, "\nVmSize:"));
	free(status);
}
