/* What is set on a parent binds its children too, so each limit is sought up to the root. */
#include "proto/base/cgroup.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/sysfs.h"

#define CGROUP_ROOT "/sys/fs/cgroup"

/* "max" and -1 both mean none. */
static double own_quota(const char *group)
{
	long long quota, period;
	char text[64], *rest;

	if (sysfs_text(text, sizeof(text), CGROUP_ROOT "%s/cpu.max", group)) {
		quota = strtoll(text, &rest, 10);
		period = strtoll(rest, NULL, 10);
	} else {
		quota = sysfs_number(0, CGROUP_ROOT "/cpu%s/cpu.cfs_quota_us", group);
		period = sysfs_number(0, CGROUP_ROOT "/cpu%s/cpu.cfs_period_us", group);
	}
	return quota > 0 && period > 0 ? (double)quota / (double)period : INFINITY;
}

static double bytes_in(const char *hierarchy, const char *group, const char *file)
{
	long long limit = sysfs_number(0, CGROUP_ROOT "%s%s/%s", hierarchy, group, file);

	return limit > 0 ? (double)limit : INFINITY;
}

static double own_memory_limit(const char *group)
{
	return fmin(fmin(bytes_in("", group, "memory.max"), bytes_in("", group, "memory.high")),
		    bytes_in("/memory", group, "memory.limit_in_bytes"));
}

static double own_room_for_pages(const char *group)
{
	double limit = own_memory_limit(group), used = bytes_in("", group, "memory.current");
	long long pages;

	if (isinf(limit))
		return limit;
	if (isinf(used)) {
		used = (double)sysfs_number(0, CGROUP_ROOT "/memory%s/memory.usage_in_bytes",
					    group);
		pages = sysfs_field("total_active_file", CGROUP_ROOT "/memory%s/memory.stat",
				    group) +
			sysfs_field("total_inactive_file", CGROUP_ROOT "/memory%s/memory.stat",
				    group);
	} else {
		pages = sysfs_field("active_file", CGROUP_ROOT "%s/memory.stat", group) +
			sysfs_field("inactive_file", CGROUP_ROOT "%s/memory.stat", group);
	}
	return fmax(limit - used + (double)pages, 0);
}

/* The second version names no controllers. */
static bool governs(char *controllers, const char *wanted)
{
	if (!*controllers)
		return true;
	while (controllers) {
		if (!strcmp(strsep(&controllers, ","), wanted))
			return true;
	}
	return false;
}

static double tightest(const char *controller, double (*own_limit)(const char *group))
{
	FILE *groups = fopen("/proc/self/cgroup", "re");
	double limit = INFINITY;
	char line[PATH_MAX];

	while (groups && fgets(line, sizeof(line), groups)) {
		char *group = line, *controllers;

		strsep(&group, ":");
		controllers = strsep(&group, ":");
		if (!group || !governs(controllers, controller))
			continue;
		for (char *end = strchrnul(group, '\n'); end; end = strrchr(group, '/')) {
			*end = '\0';
			limit = fmin(limit, own_limit(group));
		}
	}
	if (groups)
		fclose(groups);
	return limit;
}

double cgroup_cpu_quota(void)
{
	return tightest("cpu", own_quota);
}

double cgroup_memory_limit(void)
{
	return tightest("memory", own_memory_limit);
}

double cgroup_room_for_pages(void)
{
	return tightest("memory", own_room_for_pages);
}
