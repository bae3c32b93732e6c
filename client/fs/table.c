/*
 * The file grows by segments, which are cut into slabs. A slab holds records of one size, and its
 * memory goes back to the system with the last of them. A number is a serial and a place.
 * Only the serial, each slab's record size and each record's number say what the table holds.
 */
#include "client/fs/table.h"

#include <errno.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#define HEAD_SIZE (64 * KIB) /* the largest page */
#define SLAB_SIZE (32 * KIB)
#define SLAB_PLACES 1024 /* so a record has 32 bytes at least */
#define SEGMENT_SLABS 128
#define SEGMENT_SIZE (SEGMENT_SLABS * SLAB_SIZE)
#define PLACE_BITS 30
#define PLACES (1U << PLACE_BITS)

struct slab {
	struct list entry;
	struct {
		uint64_t record_size; /* 0 while it is empty */
		char records[];
	} * memory;
	char *locals;
	unsigned first_place, size, used, touched, first_free; /* the last counts from 1 */
};

static struct slab *slab_at(const struct table *table, unsigned place)
{
	struct slab *segment = table->segments[place / SLAB_PLACES / SEGMENT_SLABS];

	return segment ? &segment[place / SLAB_PLACES % SEGMENT_SLABS] : NULL;
}

static struct record *record_at(const struct slab *slab, unsigned place)
{
	return (struct record *)(slab->memory->records +
				 (size_t)(place % SLAB_PLACES) * slab->size);
}

static unsigned capacity_of(const struct slab *slab)
{
	return (SLAB_SIZE - sizeof(*slab->memory)) / slab->size;
}

static off_t offset_of(unsigned slab)
{
	return (off_t)(HEAD_SIZE + slab * SLAB_SIZE);
}

static void *map(const struct table *table, off_t offset, size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, table->fd, offset);

	return memory == MAP_FAILED ? NULL : memory;
}

static int attach(struct table *table, int fd, size_t local_size)
{
	*table = (struct table){ fd, local_size };
	list_init(&table->empty);
	for (size_t i = 0; i < ARRAY_SIZE(table->with_room); i++)
		list_init(&table->with_room[i]);
	if (fd < 0)
		return -errno;
	table->segments = calloc(PLACES / SLAB_PLACES / SEGMENT_SLABS, sizeof(struct slab *));
	table->serial = map(table, 0, HEAD_SIZE);
	return table->segments && table->serial ? 0 : -ENOMEM;
}

static void count_bytes(struct table *table, size_t size)
{
	counter_add(&table->size, size);
	counter_add(&table->grown, size);
}

int table_init(struct table *table, const char *name, size_t local_size)
{
	int error = attach(table, memfd_create(name, MFD_CLOEXEC), local_size);

	/* The file handles of an earlier mount must find nothing here. */
	if (!error &&
	    (ftruncate(table->fd, HEAD_SIZE) || getentropy(table->serial, sizeof(*table->serial))))
		return -errno;
	return error;
}

void table_destroy(struct table *table)
{
	for (unsigned i = 0; i < table->segment_count; i++) {
		for (unsigned each = 0; each < SEGMENT_SLABS; each++)
			free(table->segments[i][each].locals);
		munmap(table->segments[i]->memory, SEGMENT_SIZE);
		free(table->segments[i]);
	}
	if (table->serial)
		munmap(table->serial, HEAD_SIZE);
	if (table->segments)
		close(table->fd);
	free(table->segments);
}

static bool add_segment(struct table *table, bool grow)
{
	unsigned first = table->segment_count * SEGMENT_SLABS;
	struct slab *slabs =
		first * SLAB_PLACES < PLACES ? calloc(SEGMENT_SLABS, sizeof(*slabs)) : NULL;
	char *memory = NULL;

	if (slabs && !(grow && ftruncate(table->fd, offset_of(first + SEGMENT_SLABS))))
		memory = map(table, offset_of(first), SEGMENT_SIZE);
	if (!memory) {
		free(slabs);
		return false;
	}
	for (unsigned i = 0; i < SEGMENT_SLABS; i++) {
		slabs[i].memory = (void *)(memory + i * SLAB_SIZE);
		slabs[i].first_place = (first + i) * SLAB_PLACES;
		list_append(&table->empty, &slabs[i].entry);
	}
	table->segments[table->segment_count++] = slabs;
	return true;
}

static int adopt_slab(struct table *table, struct slab *slab)
{
	uint64_t size = 0;

	/* A look through the mapping would give an empty slab a page. */
	if (pread(table->fd, &size, sizeof(size), offset_of(slab->first_place / SLAB_PLACES)) < 0)
		return -errno;
	if (!size)
		return 0;
	slab->locals = calloc(SLAB_SIZE / size, table->local_size);
	if (!slab->locals)
		return -ENOMEM;
	slab->size = size;
	slab->touched = capacity_of(slab);
	for (unsigned i = slab->touched; i--;) {
		struct record *record = record_at(slab, i);

		if (record->number) {
			slab->used++;
		} else {
			record->next_free = slab->first_free;
			slab->first_free = i + 1;
		}
	}
	table->count += slab->used;
	count_bytes(table, slab->used * (slab->size + table->local_size));
	list_remove(&slab->entry);
	if (slab->first_free)
		list_append(&table->with_room[size / TABLE_RECORD_STEP], &slab->entry);
	return 0;
}

int table_adopt(struct table *table, int fd, size_t local_size)
{
	int error = attach(table, fd, local_size);
	struct stat status;

	if (error || fstat(fd, &status))
		return error ?: -errno;
	while (!error && offset_of(table->segment_count * SEGMENT_SLABS) < status.st_size) {
		error = add_segment(table, false) ? 0 : -ENOMEM;
		for (unsigned i = 0; i < SEGMENT_SLABS && !error; i++)
			error = adopt_slab(table, &table->segments[table->segment_count - 1][i]);
	}
	return error;
}

static struct slab *start_slab(struct table *table, unsigned size)
{
	struct slab *slab;

	if (list_empty(&table->empty))
		add_segment(table, true);
	slab = list_first(&table->empty, struct slab, entry);
	if (!slab || !(slab->locals = malloc(SLAB_SIZE / size * table->local_size)))
		return NULL;
	slab->memory->record_size = slab->size = size;
	list_move_last(&table->with_room[size / TABLE_RECORD_STEP], &slab->entry);
	return slab;
}

void *table_add(struct table *table, size_t size)
{
	struct record *record;
	struct slab *slab;
	unsigned place;

	size = MAX(round_up(size, TABLE_RECORD_STEP), SLAB_SIZE / SLAB_PLACES);
	slab = list_first(&table->with_room[size / TABLE_RECORD_STEP], struct slab, entry)
		       ?: start_slab(table, size);
	if (!slab)
		return NULL;
	place = slab->first_place + (slab->first_free ? slab->first_free - 1 : slab->touched++);
	record = record_at(slab, place);
	slab->first_free = record->next_free;
	if (++slab->used == capacity_of(slab))
		list_remove(&slab->entry);
	table->count++;
	count_bytes(table, size + table->local_size);

	/* Numbers below PLACES are left to the caller. */
	*table->serial += (*table->serial + 1) << PLACE_BITS ? 1 : 2;
	memset(record, 0, size);
	atomic_signal_fence(memory_order_seq_cst); /* a numbered record has no remains of another */
	record->number = *table->serial << PLACE_BITS | place;
	record->generation = *table->serial >> (64 - PLACE_BITS);
	memset(table_local(table, record), 0, table->local_size);
	return record;
}

void table_remove(struct table *table, struct record *record)
{
	unsigned place = record->number % PLACES;
	struct slab *slab = slab_at(table, place);
	struct list *with_room = &table->with_room[slab->size / TABLE_RECORD_STEP];

	*record = (struct record){ .next_free = slab->first_free };
	slab->first_free = place % SLAB_PLACES + 1;
	table->count--;
	counter_add(&table->size, -(uint64_t)(slab->size + table->local_size));
	if (!list_linked(&slab->entry))
		list_append(with_room, &slab->entry);
	/* The last one stays, or each open and close would cost a page fault. */
	if (--slab->used || with_room->next == with_room->previous ||
	    madvise(slab->memory, SLAB_SIZE, MADV_REMOVE))
		return;
	free(slab->locals);
	slab->locals = NULL;
	slab->touched = slab->first_free = slab->size = 0;
	list_move_last(&table->empty, &slab->entry);
}

void *table_allocate(struct table *table, size_t size)
{
	void *memory = calloc(1, size);

	count_bytes(table, malloc_usable_size(memory));
	return memory;
}

void table_free(struct table *table, void *memory)
{
	counter_add(&table->size, -(uint64_t)malloc_usable_size(memory));
	free(memory);
}

void *table_find(const struct table *table, uint64_t number)
{
	unsigned place = number % PLACES;
	const struct slab *slab = number < PLACES ? NULL : slab_at(table, place);

	if (!slab || !slab->size || place % SLAB_PLACES >= capacity_of(slab))
		return NULL;
	return record_at(slab, place)->number == number ? record_at(slab, place) : NULL;
}

void *table_local(const struct table *table, const struct record *record)
{
	unsigned place = record->number % PLACES;

	return slab_at(table, place)->locals + place % SLAB_PLACES * table->local_size;
}

void *table_next(const struct table *table, uint64_t number)
{
	const struct slab *slab;

	for (unsigned place = number ? number % PLACES + 1 : 0;
	     place < PLACES && (slab = slab_at(table, place)); place++) {
		if (place % SLAB_PLACES >= slab->touched)
			place = slab->first_place + SLAB_PLACES - 1;
		else if (record_at(slab, place)->number)
			return record_at(slab, place);
	}
	return NULL;
}
