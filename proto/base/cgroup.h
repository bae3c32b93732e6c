/* The tightest limits of this process's cgroups, of either version. Infinite without one. */
#pragma once

/* In cores. */
double cgroup_cpu_quota(void);
/* In bytes. */
double cgroup_memory_limit(void);
/* What those limits leave for the page cache, in bytes. */
double cgroup_room_for_pages(void);
