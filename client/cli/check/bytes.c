/*
 * Reads ranges of each sample with checksums, and then in every other way, cut differently each
 * time. That covers the way from the server's memory on. The digest is for the rest: the user
 * compares it with the drive's own.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#include "client/cli/check/check.h"

#define CHANGED 1

const char *const way_names[WAYS] = { "the library over RDMA", "the library over TCP",
				      "the mount, buffered", "the mount, direct",
				      "the mount, mapped" };

struct comparison {
	struct check *check;
	struct penstock *checked, *servers[LINK_KINDS];
	char *expected, *actual;
	EVP_MD_CTX *digest;

	struct sample *sample;
	uint64_t offset;
};

/* The two return like penstock_pread(). */
static int64_t read_in_pieces(struct comparison *comparison, unsigned turn,
			      struct penstock_file *file, int fd)
{
	static const size_t sizes[] = { 1, 511, 4096, MIB + 3, 65537, 128 * KIB, 300007 };
	size_t done = 0;
	int64_t got;

	do {
		size_t size = sizes[turn++ % ARRAY_SIZE(sizes)];
		uint64_t offset = comparison->offset + done;

		size = MIN(size, RANGE_SIZE - done);
		got = file ? penstock_pread(file, comparison->actual + done, size, offset)
			   : pread(fd, comparison->actual + done, size, (off_t)offset);
		done += MAX(got, 0);
	} while (got > 0 && done < RANGE_SIZE);
	return got >= 0 ? (int64_t)done : file ? got : -errno;
}

/* The kernel does the copying, so that a page that cannot be read is an error and not SIGBUS. */
static int64_t read_mapped(struct comparison *comparison, int fd, size_t length)
{
	char *pages = mmap(NULL, length, PROT_READ, MAP_PRIVATE, fd, (off_t)comparison->offset);
	int64_t got;
	int copy;

	if (pages == MAP_FAILED)
		return -errno;
	copy = memfd_create("copy", MFD_CLOEXEC);
	if (copy < 0)
		got = -errno;
	else if (write(copy, pages, length) != (ssize_t)length)
		got = -EIO;
	else
		got = pread(copy, comparison->actual, length, 0);
	close(copy);
	munmap(pages, length);
	return got;
}

static int64_t read_by_library(struct comparison *comparison, struct penstock *server,
			       unsigned turn)
{
	struct penstock_file *file = NULL;
	int64_t got = penstock_open(server, comparison->sample->path, &file, NULL)
			      ?: read_in_pieces(comparison, turn, file, -1);

	penstock_close(file);
	return got;
}

static int64_t read_by_mount(struct comparison *comparison, enum way way, size_t length)
{
	const struct sample *sample = comparison->sample;
	int fd = mounted_open(comparison->check, sample, way == WAY_DIRECT ? O_DIRECT : 0);
	int64_t got = fd;

	if (fd >= 0) {
		posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED); /* what the last way left */
		got = way == WAY_MAPPED ? read_mapped(comparison, fd, length)
					: read_in_pieces(comparison, way, NULL, fd);
		close(fd);
	}
	if (got >= 0)
		return got;
	return library_fail((int)got, "cannot read %.400s by %s: %s", sample->path, way_names[way],
			    strerror((int)-got));
}

static bool agrees(const struct comparison *comparison, int64_t got, int64_t length)
{
	return got == length && !memcmp(comparison->actual, comparison->expected, length);
}

static int compare_way(struct comparison *comparison, enum way way, int64_t length)
{
	struct failure trouble;
	int64_t got, again, same = 0;

	/* A byte that is never delivered must not be right by chance. */
	for (int64_t i = 0; i < length; i++)
		comparison->actual[i] = (char)~comparison->expected[i];
	got = way < WAY_BUFFERED ? read_by_library(comparison, comparison->servers[way], way)
				 : read_by_mount(comparison, way, length);
	if (agrees(comparison, got, length))
		return 0;
	trouble = library_failure;
	while (same < MIN(got, length) && comparison->actual[same] == comparison->expected[same])
		same++;

	again = read_by_library(comparison, comparison->checked, WAYS);
	if (again >= 0 && !agrees(comparison, again, length))
		return CHANGED;
	if (got < 0 || again < 0)
		return got < 0 ? library_fail((int)got, "%s", trouble.text) : (int)again;
	comparison->check->facts.mismatch = true;
	return library_fail(-EBADMSG, "%.400s differs at byte %" PRIu64 " when read by %s",
			    comparison->sample->path, comparison->offset + same, way_names[way]);
}

static int compare_range(struct comparison *comparison)
{
	struct check *check = comparison->check;
	int64_t length = read_by_library(comparison, comparison->checked, WAYS);
	bool compared = false;
	int result = 0;

	if (length <= 0)
		return length ? (int)length : CHANGED;
	memcpy(comparison->expected, comparison->actual, length);
	for (enum way way = 0; way < WAYS && !result; way++) {
		if (!check->untried[way].text[0]) {
			result = compare_way(comparison, way, length);
			compared = !result;
		}
	}
	check->facts.compared += compared ? length : 0;
	for (int64_t i = 0; i < length && !comparison->sample->has_data; i++)
		comparison->sample->has_data = comparison->expected[i];
	if (!result && !EVP_DigestUpdate(comparison->digest, comparison->expected, length))
		return library_fail(-ENOMEM, "OpenSSL cannot compute a digest");
	return result;
}

/* The first, the last, and some anywhere between, so that each run sees others. */
static void choose_ranges(struct sample *sample)
{
	uint64_t all = howmany(sample->size, RANGE_SIZE), chance = 0;

	getentropy(&chance, sizeof(chance));
	sample->range_count = MIN(all, RANGES_MAX);
	for (unsigned i = 1; i < sample->range_count; i++) {
		uint64_t part = all / sample->range_count;

		sample->ranges[i] = i * part + chance % part;
	}
	sample->ranges[sample->range_count - 1] = all - 1;
}

static int compare_sample(struct comparison *comparison, struct sample *sample)
{
	uint8_t digest[EVP_MAX_MD_SIZE];
	unsigned size = 0;
	int result = 0;

	if (!EVP_DigestInit(comparison->digest, EVP_sha256()))
		return library_fail(-ENOMEM, "OpenSSL cannot compute a digest");
	comparison->sample = sample;
	choose_ranges(sample);
	for (unsigned i = 0; i < sample->range_count && !result; i++) {
		comparison->offset = sample->ranges[i] * RANGE_SIZE;
		result = compare_range(comparison);
	}
	if (!result)
		EVP_DigestFinal(comparison->digest, digest, &size);
	for (size_t i = 0; i < size; i++)
		snprintf(sample->digest + 2 * i, 3, "%02x", digest[i]);
	sample->changing = result == CHANGED;
	return MIN(result, 0);
}

static void open_ways(struct comparison *comparison)
{
	struct check *check = comparison->check;

	for (enum link_kind kind = 0; kind < LINK_KINDS; kind++) {
		struct options options = check->options;

		options.transport = kind == LINK_RDMA ? TRANSPORT_RDMA : TRANSPORT_TCP;
		if (!link_kind_chosen(kind, check->options.transport))
			failure_set(&check->untried[kind], "transport= rules it out");
		else if (check_connect(check, &options, 0, &comparison->servers[kind]))
			check->untried[kind] = library_failure;
		else /* If the memlock limit forbids this, the library copies. */
			penstock_register(comparison->servers[kind], comparison->actual,
					  RANGE_SIZE);
	}
	for (enum way way = WAY_BUFFERED; way < WAYS && check->mount_fd < 0; way++)
		failure_set(&check->untried[way], "there is no mount");
}

/* With one thread, one context has made all the calls. */
static void close_server(struct check *check, struct penstock *server)
{
	struct context *context = server ? context_take(server) : NULL;

	if (!context)
		return;
	check->facts.damaged += counter_get(&context->queue->core->counters.checksum_errors);
	context_give_back(context);
	penstock_disconnect(server);
}

void bytes_compare(struct check *check)
{
	struct comparison comparison = {
		.check = check,
		.expected = malloc(RANGE_SIZE),
		.actual = aligned_alloc(RANGE_SIZE, RANGE_SIZE),
		.digest = EVP_MD_CTX_new(),
	};
	struct options options = check->options;
	int error;

	options.checksum = CHECKSUM_ON;
	error = comparison.expected && comparison.actual && comparison.digest
			? check_connect(check, &options, 0, &comparison.checked)
			: library_fail(-ENOMEM, "out of memory");
	if (!error)
		open_ways(&comparison);
	for (unsigned i = 0; i < check->facts.sample_count && !error; i++)
		error = compare_sample(&comparison, &check->samples[i]);
	if (error)
		check_record(check, STAGE_BYTES, error);
	close_server(check, comparison.checked);
	for (enum link_kind kind = 0; kind < LINK_KINDS; kind++)
		close_server(check, comparison.servers[kind]);
	EVP_MD_CTX_free(comparison.digest);
	free(comparison.actual);
	free(comparison.expected);
}
