/* The table of inodes. */
#include "client/fs/node.h"

#include "tests/unit/unit.h"

static const struct wire_attributes folder = { { { 1 } }, .mode = S_IFDIR | 0755 };
static const struct wire_attributes file = { { { 2 } }, .size = 10, .mode = S_IFREG | 0644 };
static struct inodes inodes;

static void begin(const char *root)
{
	inodes = (struct inodes){};
	assert_int_equal(inodes_init(&inodes, root, &folder), 0);
}

static struct inode *look_up(struct inode *parent, const char *name,
			     const struct wire_attributes *attributes)
{
	return inode_link(&inodes, parent, name, strlen(name), attributes);
}

static bool keeps_inode(struct wire_attributes before, struct wire_attributes after)
{
	bool kept;

	begin("");
	kept = look_up(inodes.root, "name", &before) == look_up(inodes.root, "name", &after);
	inodes_destroy(&inodes);
	return kept;
}

#define changed(original, change)                         \
	({                                                \
		struct wire_attributes copy = (original); \
		copy.change;                              \
		copy;                                     \
	})

TEST(a_changed_file_gets_a_new_inode)
{
	assert_true(keeps_inode(file, file));
	assert_true(keeps_inode(file, changed(file, accessed.seconds++)));
	assert_false(keeps_inode(file, changed(file, size++)));
	assert_false(keeps_inode(file, changed(file, modified.nanoseconds++)));
	assert_false(keeps_inode(file, changed(file, changed.nanoseconds++)));
	assert_false(keeps_inode(file, changed(file, identity.bytes[15]++)));
	assert_false(keeps_inode(file, changed(file, mode = S_IFLNK)));
}

TEST(directories_and_drives_keep_theirs_when_their_times_change)
{
	struct wire_attributes drive = changed(file, flags = WIRE_DRIVE);

	assert_true(keeps_inode(folder, changed(folder, modified.seconds++)));
	assert_false(keeps_inode(folder, changed(folder, identity.bytes[0]++)));
	assert_true(keeps_inode(drive, changed(drive, modified.seconds++)));
	assert_false(keeps_inode(drive, changed(drive, size++)));
}

static void assert_path(const struct inode *inode, const char *name, const char *expected)
{
	size_t length = inode_path(inode, name, NULL);
	char *path = malloc(length + 1);

	assert_int_equal(inode_path(inode, name, path), strlen(expected));
	assert_string_equal(path, expected);
	free(path);
}

TEST(paths_start_at_what_was_mounted)
{
	begin("");
	assert_path(inodes.root, NULL, "");
	assert_path(inodes.root, "a", "a");
	assert_path(look_up(look_up(inodes.root, "a", &folder), "bc", &folder), "d", "a/bc/d");
	inodes_destroy(&inodes);

	begin("tree/part");
	assert_path(inodes.root, NULL, "tree/part");
	assert_path(look_up(inodes.root, "a", &file), NULL, "tree/part/a");
	inodes_destroy(&inodes);
}

PROPERTY(an_inode_lives_exactly_as_long_as_a_lookup_or_a_child, 200)
{
	struct {
		struct inode *inode;
		char path[256];
	} held[64] = {};

	begin("root");
	for (int step = 0; step < 1000; step++) {
		size_t index = chance_between(0, ARRAY_SIZE(held) - 1),
		       parent = chance_scale(ARRAY_SIZE(held) - 1);
		struct wire_attributes version =
			changed(folder, identity.bytes[0] = chance_one_in(8));
		char name[] = { (char)chance_between('a', 'c'), '\0' }, path[256];

		if (held[index].inode) {
			assert_path(held[index].inode, NULL, held[index].path);
			inode_forget(&inodes, held[index].inode, 1);
			held[index].inode = NULL;
		} else if (snprintf(path, sizeof(path), "%s/%s",
				    held[parent].inode ? held[parent].path : "root",
				    name) < (int)sizeof(path)) {
			held[index].inode =
				look_up(held[parent].inode ?: inodes.root, name, &version);
			memcpy(held[index].path, path, sizeof(path));
			assert_true(inode_has_version(held[index].inode, &version));
		}
	}
	for (size_t i = 0; i < ARRAY_SIZE(held); i++) {
		if (held[i].inode)
			inode_forget(&inodes, held[i].inode, 1);
	}
	assert_int_equal(inodes.count, 0);
	assert_null(inodes.current);
	assert_null(inodes.superseded);
	inodes_destroy(&inodes);
}
