/* Which hosts are connected with which key, idle ones too. Any thread may call. */
#pragma once

#include "server/export/catalog.h"

struct figures;

/* Counts a connection that has been admitted. False if memory is out. */
bool key_users_add(const struct key *key, const char *host);
void key_users_remove(const struct key *key, const char *host);

/* A row for each key file of @catalog. The connection of the one who asks is left out. */
void key_users_report(struct figures *figures, const struct catalog *catalog,
		      const struct key *asker_key, const char *asker_host);
