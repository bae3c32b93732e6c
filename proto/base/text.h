/* Names of any bytes, made fit for JSON, for labels and for terminals. */
#pragma once

#include "proto/base/macros.h"

#define ESCAPED_SIZE(size) (4UL * (size))

/*
 * Copies as much of @text as fits in @size, with \xNN for each byte that is no UTF-8 or belongs to
 * a control character. A backslash gets the same, unless the text claims to be @escaped already.
 */
void text_escape(char *result, size_t size, const char *text, bool escaped);
