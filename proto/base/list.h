/* Intrusive circular lists. A node that is on no list points to itself. */
#pragma once

#include "proto/base/macros.h"

struct list {
	struct list *next, *previous;
};

static inline void list_init(struct list *list)
{
	list->next = list->previous = list;
}

static inline bool list_empty(const struct list *head)
{
	return head->next == head;
}

static inline bool list_linked(const struct list *node)
{
	return node->next != node;
}

static inline void list_prepend(struct list *head, struct list *node)
{
	node->next = head->next;
	node->previous = head;
	head->next->previous = node;
	head->next = node;
}

static inline void list_append(struct list *head, struct list *node)
{
	list_prepend(head->previous, node);
}

static inline void list_remove(struct list *node)
{
	/* NOLINTNEXTLINE(*NullDereference): the analyzer loses track of who is on a list */
	node->previous->next = node->next;
	node->next->previous = node->previous;
	list_init(node);
}

static inline void list_move_last(struct list *head, struct list *node)
{
	list_remove(node);
	list_append(head, node);
}

/* Moves all of @from to the end of @head. */
static inline void list_splice(struct list *head, struct list *from)
{
	if (list_empty(from))
		return;
	from->next->previous = head->previous;
	from->previous->next = head;
	head->previous->next = from->next;
	head->previous = from->previous;
	list_init(from);
}

/* The object that holds @node at @offset, or NULL at the end of the list. */
static inline void *list_object(const struct list *head, struct list *node, size_t offset)
{
	return node == head ? NULL : (char *)node - offset;
}

static inline void *list_pop_object(struct list *head, size_t offset)
{
	struct list *node = head->next;

	if (node == head)
		return NULL;
	head->next = node->next;
	node->next->previous = head;
	list_init(node);
	return (char *)node - offset;
}

#define list_first(head, type, member) \
	((type *)list_object(head, (head)->next, offsetof(type, member)))
#define list_last(head, type, member) \
	((type *)list_object(head, (head)->previous, offsetof(type, member)))
#define list_pop(head, type, member) ((type *)list_pop_object(head, offsetof(type, member)))
#define list_after(head, item, member) \
	((typeof(item))list_object(head, (item)->member.next, offsetof(typeof(*(item)), member)))

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are declared here */
#define list_for_each(item, head, type, member)                 \
	for (type *item = list_first(head, type, member); item; \
	     item = list_after(head, item, member))

/* The body may remove @item, and no other. */
#define list_for_each_safe(item, head, type, member)                    \
	for (type *item = list_first(head, type, member), *item##_next; \
	     item && (item##_next = list_after(head, item, member), true); item = item##_next)
/* NOLINTEND(bugprone-macro-parentheses) */
