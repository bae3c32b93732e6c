/* How a range is cut: into reads for the wire, and those into pieces for the drive. */
#include "server/io/disk.h"
#include "tests/unit/unit.h"

static bool within_one(uint64_t unit, uint64_t offset, uint64_t length)
{
	return offset / unit == (offset + length - 1) / unit;
}

PROPERTY(a_range_is_cut_into_the_fewest_valid_reads, 5000)
{
	uint64_t start = chance_scale(1ULL << 42) * MIB + chance_scale(MIB);
	uint64_t end = start + 1 + chance_scale(8 * MIB), reads = 0;

	for (uint64_t at = start; at < end; reads++) {
		struct wire_request read = { WIRE_READ, .offset = at,
					     .length = wire_first_piece(at, end - at) };
		uint8_t bytes[WIRE_REQUEST_SIZE];

		assert_in_range(read.length, 1, end - at);
		assert_true(within_one(MIB, at, read.length));
		assert_int_equal(
			wire_decode_request(bytes, wire_encode_request(bytes, &read), &read), 0);
		at += read.length;
	}
	assert_int_equal(reads, (end - 1) / MIB - start / MIB + 1);
}

PROPERTY(a_read_is_cut_only_where_the_drive_needs_it, 5000)
{
	uint32_t alignment = 512 << chance_between(0, 3);
	struct geometry geometry = {
		.alignment = alignment,
		.piece_size = MIB >> chance_between(0, 8),
		/* RAID stripes need not be a power of two. */
		.chunk_size = chance_one_in(2) ? 0 : alignment * (1 + chance_scale(1024)),
		.start = alignment * chance_scale(1ULL << 32),
	};
	uint64_t offset = chance_scale(1ULL << 50);
	uint64_t end =
		round_up(offset + wire_first_piece(offset, 1 + chance_scale(4 * MIB)), alignment);
	uint64_t at = round_down(offset, alignment);

	assert_true(within_one(SLOT_SIZE, at, end - at));
	while (at < end) {
		uint32_t length = disk_piece(&geometry, at, end);

		assert_in_range(length, alignment, MIN(geometry.piece_size, end - at));
		assert_int_equal(length % alignment, 0);
		assert_true(!geometry.chunk_size ||
			    within_one(geometry.chunk_size, geometry.start + at, length));
		at += length;
		assert_true(
			at == end || at % geometry.piece_size == 0 ||
			(geometry.chunk_size && (geometry.start + at) % geometry.chunk_size == 0));
	}
}
