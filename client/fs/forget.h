/*
 * Makes the kernel forget names that nobody uses. Its own memory for them is charged to those who
 * looked them up, so it feels no pressure when ours runs short.
 */
#pragma once

#include "client/fs/state.h"

/*
 * Asks for this @part of the nodes, going on from @hand, which starts as 0. FORGETs follow later.
 * If it is @urgent, all may go. This blocks, so only a thread that owes no reply may call.
 */
void forget_names(struct fs *fs, uint64_t *hand, double part, bool urgent);
