/* The table of nodes. */
#include "client/fs/node.h"

#include "tests/unit/unit.h"

static const struct wire_attributes folder = { { { 1 } }, .mode = S_IFDIR | 0755 };
static const struct wire_attributes file = { { { 2 } }, .size = 10, .mode = S_IFREG | 0644 };
static struct tables tables;

static void begin(const char *root)
{
	tables = (struct tables){};
	assert_int_equal(tables_init(&tables, root, &folder), 0);
}

static struct node *look_up(struct node *parent, const char *name,
			    const struct wire_attributes *attributes)
{
	return node_link(&tables, parent, name, attributes, 1);
}

static bool keeps_node(struct wire_attributes before, struct wire_attributes after)
{
	bool kept;

	begin("");
	kept = look_up(tables.root, "name", &before) == look_up(tables.root, "name", &after);
	tables_destroy(&tables);
	return kept;
}

#define changed(original, change)                         \
	({                                                \
		struct wire_attributes copy = (original); \
		copy.change;                              \
		copy;                                     \
	})

TEST(a_changed_file_gets_a_new_node)
{
	assert_true(keeps_node(file, file));
	assert_true(keeps_node(file, changed(file, accessed.seconds++)));
	assert_false(keeps_node(file, changed(file, size++)));
	assert_false(keeps_node(file, changed(file, modified.nanoseconds++)));
	assert_true(keeps_node(file, changed(file, changed.nanoseconds++)));
	assert_false(keeps_node(file, changed(file, permissions++)));
	assert_false(keeps_node(file, changed(file, identity.bytes[15]++)));
	assert_false(keeps_node(file, changed(file, mode = S_IFLNK)));
}

TEST(directories_and_drives_keep_theirs_when_their_times_change)
{
	struct wire_attributes drive = changed(file, flags = WIRE_DRIVE);

	assert_true(keeps_node(folder, changed(folder, modified.seconds++)));
	assert_true(keeps_node(folder, changed(folder, permissions++)));
	assert_false(keeps_node(folder, changed(folder, identity.bytes[0]++)));
	assert_true(keeps_node(drive, changed(drive, modified.seconds++)));
	assert_false(keeps_node(drive, changed(drive, size++)));
}

static void assert_path(const struct node *node, const char *name, const char *expected)
{
	size_t length = node_path(&tables, node, name, NULL);
	char *path = malloc(length + 1);

	assert_int_equal(node_path(&tables, node, name, path), strlen(expected));
	assert_string_equal(path, expected);
	free(path);
}

TEST(paths_start_at_what_was_mounted)
{
	begin("");
	assert_path(tables.root, NULL, "");
	assert_path(tables.root, "a", "a");
	assert_path(look_up(look_up(tables.root, "a", &folder), "bc", &folder), "d", "a/bc/d");
	tables_destroy(&tables);

	begin("tree/part");
	assert_path(tables.root, NULL, "tree/part");
	assert_path(look_up(tables.root, "a", &file), NULL, "tree/part/a");
	tables_destroy(&tables);
}

PROPERTY(a_node_lives_exactly_as_long_as_a_lookup_or_a_child, 200)
{
	struct {
		struct node *node;
		char path[256];
	} held[64] = {};

	begin("root");
	for (int step = 0; step < 1000; step++) {
		size_t index = chance_between(0, ARRAY_SIZE(held) - 1),
		       parent = chance_scale(ARRAY_SIZE(held) - 1);
		struct wire_attributes version =
			changed(folder, identity.bytes[0] = chance_one_in(8));
		char name[] = { (char)chance_between('a', 'c'), '\0' }, path[256];

		if (held[index].node) {
			assert_path(held[index].node, NULL, held[index].path);
			node_release(&tables, held[index].node, 1);
			held[index].node = NULL;
		} else if (snprintf(path, sizeof(path), "%s/%s",
				    held[parent].node ? held[parent].path : "root",
				    name) < (int)sizeof(path)) {
			held[index].node =
				look_up(held[parent].node ?: tables.root, name, &version);
			memcpy(held[index].path, path, sizeof(path));
			assert_true(node_has_version(held[index].node, &version));
		}
	}
	for (size_t i = 0; i < ARRAY_SIZE(held); i++) {
		if (held[i].node)
			node_release(&tables, held[i].node, 1);
	}
	assert_int_equal(tables.nodes.count, 1);
	for (size_t i = 0; i < tables.bucket_count; i++)
		assert_int_equal(tables.buckets[i], 0);
	tables_destroy(&tables);
}

static bool was_opened_by_two(const struct handle *handle, void *context)
{
	return handle->opened_by == 2;
}

TEST(adopted_tables_have_just_what_the_kernel_holds)
{
	struct node *parent, *opened, *unanswered, *held;
	struct tables next = {};
	uint64_t handle, gone;

	begin("");
	parent = look_up(tables.root, "parent", &folder);
	opened = look_up(parent, "opened", &file);
	unanswered = look_up(parent, "unanswered", &file);
	held = look_up(parent, "held by a call", &file);
	handle = handle_create(&tables, opened, 1, NEVER)->record.number;
	gone = handle_create(&tables, unanswered, 2, NEVER)->record.number;
	node_hold(&tables, held);
	node_forget(&tables, held, 1);
	node_forget(&tables, unanswered, 1);
	node_forget(&tables, opened, 1);
	node_forget(&tables, parent, 1);
	assert_non_null(table_add(&tables.nodes, sizeof(struct node))); /* half made */

	assert_int_equal(
		tables_adopt(&next,
			     &(struct table_files){ dup(tables.nodes.fd), dup(tables.handles.fd) },
			     "", was_opened_by_two, NULL),
		0);
	assert_int_equal(next.nodes.count, 3);
	assert_null(table_find(&next.handles, gone));
	lock_take(&next.lock);
	assert_int_equal(node_number(node_named(&next, next.root, "parent")), node_number(parent));
	lock_drop(&next.lock);
	handle_destroy(&next, table_find(&next.handles, handle));
	assert_int_equal(next.nodes.count, 1);
	assert_int_not_equal(handle_create(&next, next.root, 3, NEVER)->record.number, handle);
	tables_destroy(&next);
	tables_destroy(&tables);
}
