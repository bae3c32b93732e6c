/* What the kernel lets this process do to files that are not its own. */
#pragma once

#include <stdbool.h>

/* @capability is a CAP_* of <linux/capability.h>. One within a user namespace does not count. */
bool privileges_include(unsigned capability);
