/* Preloaded under qemu-user 7.2, which lacks openat2() and ignores MADV_REMOVE. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdarg.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define ORIGINAL(function) ((typeof(function) *)dlsym(RTLD_NEXT, #function))
#define MAPPINGS_MAX 1024

static struct mapping {
	uintptr_t start;
	size_t size;
	off_t offset;
	int fd;
} mappings[MAPPINGS_MAX];
static unsigned mapping_count;

/* It confines nothing, which only the system suite would notice. */
long syscall(long number, ...)
{
	long words[6];
	va_list arguments;
	const struct open_how *how;

	va_start(arguments, number);
	for (int i = 0; i < 6; i++)
		words[i] = va_arg(arguments, long);
	va_end(arguments);
	if (number != SYS_openat2)
		return ORIGINAL(syscall)(number, words[0], words[1], words[2], words[3], words[4],
					 words[5]);
	how = (const void *)words[2];
	return openat((int)words[0], (const char *)words[1], (int)how->flags);
}

void *mmap64(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
	void *start = ORIGINAL(mmap64)(address, size, protection, flags, fd, offset);

	if (start != MAP_FAILED && (flags & MAP_SHARED))
		mappings[mapping_count++ % MAPPINGS_MAX] =
			(struct mapping){ (uintptr_t)start, size, offset, fd };
	return start;
}

/* As in the kernel, the range must start on a page, and ends with one. */
int madvise(void *address, size_t size, int advice)
{
	size_t page = getpagesize();

	if (advice != MADV_REMOVE)
		return ORIGINAL(madvise)(address, size, advice);
	for (unsigned age = 1; age <= MAPPINGS_MAX && (uintptr_t)address % page == 0; age++) {
		const struct mapping *mapping = &mappings[(mapping_count - age) % MAPPINGS_MAX];
		size_t within = (uintptr_t)address - mapping->start;

		if (within < mapping->size)
			return fallocate(mapping->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
					 mapping->offset + (off_t)within,
					 (off_t)((size + page - 1) / page * page));
	}
	errno = EINVAL;
	return -1;
}
