/*
 * A client's key, which follows its file. The last key that the server accepted is kept beside the
 * file's, and the two take turns while they are refused, so that a key which comes too early or is
 * wrong stops nobody. Any thread may call, and only key_file_open() blocks.
 */
#pragma once

#include "proto/key.h"

struct key_file;

/*
 * @path is NULL for the default. A relative one keeps its meaning after a chdir(). With a key that
 * is @known to have been accepted, the file is not read yet.
 */
int key_file_open(struct key_file **file, const char *path, const struct key *known,
		  struct failure *failure);
/* Does not wait for a reading that is under way. */
void key_file_close(struct key_file *file);

/* Reads the file again, on a thread of its own, and logs the result. */
void key_file_reload(struct key_file *file);

/* From now on, each key that the server accepts is also written to @mirror. */
void key_file_mirror(struct key_file *file, struct key *mirror);

/* The key that connections should use now. */
void key_file_get(struct key_file *file, struct key *key);
bool key_file_has_replaced(struct key_file *file, const struct key *key);

/* The server's verdict. A refusal has the file read again, if any key has ever been accepted. */
void key_file_accepted(struct key_file *file, const struct key *key);
void key_file_refused(struct key_file *file, const struct key *key);
