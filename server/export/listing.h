/*
 * Directory listings, with attributes, in as few replies as the client's buffer allows.
 *
 * A listing that needs more replies keeps its directory open behind a cursor, which is good for one
 * request. A client that has lost it goes on from a place (order.h). Any thread may call; these
 * block.
 */
#pragma once

#include "server/export/query.h"

void listings_init(unsigned cursor_limit);
void listings_expire(uint64_t before);

int listing_start(struct query *query, int path_fd, const struct description *directory);
int listing_continue(struct query *query);
int listing_of_exports(struct query *query);
