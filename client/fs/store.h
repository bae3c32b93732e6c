/* Stores fetched bytes into the page cache, where the plan wants them and that is sure to be right.
 */
#pragma once

#include "client/fs/state.h"

void stores_init(struct fs *fs);

/* What a read through the page cache passes to the cache. */
struct permit store_permit(const struct node *node);
/*
 * Needs the open lock. Before the pages are dropped: no more stores begin. False if some are still
 * under way; resize_await() waits for those.
 */
bool store_revoke(struct node *node);
/* Needs the open lock. What is fetched from now on may be stored. @number is a new one. */
void store_allow(struct node *node, uint64_t number);

/* Keeps what a plan has learnt of a @file that is closed, in case that it is opened again. */
void store_park(struct fs *fs, const struct node *node, struct cache_file *file);
/* The file that was parked for @node, or NULL. */
struct cache_file *store_unpark(struct fs *fs, const struct node *node);
void stores_destroy(struct fs *fs);
