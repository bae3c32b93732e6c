/*
 * The one description of what is counted. The counters themselves, the reports of both ends, the
 * tables, the JSON and the Prometheus text all come from these lists of X(name, UNIT, help).
 */
#pragma once

#include "proto/base/counter.h"

/* clang-format off */

/* Of one queue of a client. */
#define CLIENT_COUNTERS(X) \
	X(requests, COUNT, "Round trips between client and server, without pings.") \
	X(reads, COUNT, "Reads that the server answered.") \
	X(read_bytes, BYTES, "Data in the server's answers to reads.") \
	X(checksummed_bytes, BYTES, "Data whose checksum was verified.") \
	X(checksum_errors, COUNT, "Replies that were damaged on the way.") \
	X(resends, COUNT, "Requests sent again after a connection broke.") \
	X(reopens, COUNT, "Files opened again because the server had closed them.") \
	X(errors, COUNT, "Requests that ended in an I/O error.")

/* Of one worker of a mount. */
#define MOUNT_COUNTERS(X) \
	X(fuse_requests, COUNT, "Requests from the kernel.") \
	X(fuse_reads, COUNT, "Reads from the kernel.") \
	X(fuse_read_bytes, BYTES, "Data in the answers to the kernel's reads.") \
	X(handed_reads, COUNT, "Reads that a worker sent over the connections of another.") \
	X(read_ahead_hits, COUNT, "Reads whose data was there already.")

/* Of one worker of a server, beside requests, reads and read_bytes. */
#define SERVER_COUNTERS(X) \
	X(shared_bytes, BYTES, "Data answered from a block that another read had fetched.") \
	X(read_errors, COUNT, "Reads that a drive failed.") \
	X(clients_refused, COUNT, "Connections refused for their key, address, version or number.") \
	X(clients_dropped, COUNT, "Connections dropped as silent, stuck or broken.")

#define COUNTERS(X) \
	CLIENT_COUNTERS(X) \
	MOUNT_COUNTERS(X) \
	SERVER_COUNTERS(X) \
	X(read_ahead_bytes, BYTES, "Data fetched before anybody asked for it.") \
	X(read_ahead_wasted_bytes, BYTES, "Data fetched ahead and dropped unread.") \
	X(stored_bytes, BYTES, "Data fetched ahead and stored into the page cache.") \
	X(timeouts, COUNT, "Requests failed because the server did not answer within timeout=.") \
	X(reconnects, COUNT, "Times that a rail came back.") \
	X(held_files_closed, COUNT, "Files that a client had open, closed by the server for want of room.") \
	X(polls, COUNT, "Turns that workers spent spinning.") \
	X(sleeps, COUNT, "Times that workers went to sleep.")

/* These only grow, but stand beside the gauges in JSON. */
#define CLOCKS(X) \
	X(uptime, TIME, "Time since the start.") \
	X(cpu, TIME, "Processor time used.")

#define GAUGES(X) \
	X(pid, COUNT, "The ID of the mount's process.") \
	X(depth, COUNT, "The most buffers of 1 MiB that may be in flight.") \
	X(in_flight_limit, COUNT, "The most reads that may be in flight, if they are small and share buffers.") \
	X(in_flight, COUNT, "Reads at the server now; on a server, reads at its drives.") \
	X(in_flight_peak, COUNT, "The most reads that have been in flight at once.") \
	X(memory, BYTES, "All data buffers.") \
	X(buffers_in_use, COUNT, "Buffers of 1 MiB that hold or await data.") \
	X(threads, COUNT, "Worker threads of a mount.") \
	X(fuse_descriptors, COUNT, "Descriptors of /dev/fuse: one for each worker, if the mount could open them.") \
	X(thread_cores, COUNT, "Cores near the NICs that the mount keeps its workers on; 0 if it chose none.") \
	X(threads_per_stream, COUNT, "Workers over whose connections one stream may be spread.") \
	X(numa_node_mask, COUNT, "A bit for each NUMA node that the buffers were put on; 0 for any.") \
	X(rail_bandwidth, BYTES, "What the rails carry in a second, if the mount was sized for that; 0 below 100 Gb/s.") \
	X(workers, COUNT, "Worker threads of a server.") \
	X(inodes, COUNT, "Inodes that the mount remembers.") \
	X(inode_memory, BYTES, "Memory of those inodes.") \
	X(inode_memory_limit, BYTES, "Above this, the mount has the kernel forget inodes.") \
	X(kept_listings, BYTES, "Memory of the listings that the mount keeps, or that open directories hold.") \
	X(connections, COUNT, "Open connections; a mount has one for each thread and rail.") \
	X(open_files, COUNT, "Files and drives that the server holds open.") \
	X(may_lease, COUNT, "1 if the server has CAP_LEASE, to see whether any file has a writer.") \
	X(may_read_trusted, COUNT, "1 if the server has CAP_SYS_ADMIN, to read trusted.* attributes.") \
	X(rails_down, COUNT, "Rails without a connection.") \
	X(rails_fallen_back, COUNT, "Rails on TCP although transport=auto prefers RDMA.") \
	X(rows_left_out, COUNT, "Rows that did not fit in the report.")

/* Of all reads together, and of each export, rail, client, process and file. */
#define TALLY_SUMS(X) \
	X(reads, COUNT, "Reads") \
	X(bytes, BYTES, "Data read") \
	X(errors, COUNT, "I/O errors") \
	X(drive_wait, TIME, "Time that reads waited for a drive") \
	X(network_wait, TIME, "Time that reads waited for the network") \
	X(reader_wait, TIME, "Time that data fetched ahead waited for its reader")

/* clang-format on */

#define METRIC_COUNTER(name, unit, help) counter name;
