/*
 * Tells whether a file has a writer. Its times cannot: one write() may last for many seconds, and
 * stamps the file only as it starts. The process must ignore SIGIO. Any thread may call.
 */
#pragma once

#include "server/io/descriptor.h"

/*
 * For a file that has been left alone long enough. False also where the kernel will not tell; only
 * its word lets the file's blocks be shared. Only a file that is not local may block.
 */
bool lease_finds_writer(const struct export *export, struct descriptor *descriptor,
			const struct description *description);
