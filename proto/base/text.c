/* Lets printable UTF-8 through, whatever the locale, and escapes all else. */
#include "proto/base/text.h"

#include <stdio.h>
#include <string.h>

/* Besides C0 and C1: line separators, and the marks that turn the direction of writing. */
static bool is_control(uint32_t point)
{
	return point < ' ' || (point >= 0x7f && point < 0xa0) || point == 0x200e ||
	       point == 0x200f || (point >= 0x2028 && point <= 0x202e) ||
	       (point >= 0x2066 && point <= 0x2069);
}

/* Of the character at @bytes, or 0 if that is malformed or a control. */
static size_t printable_length(const uint8_t *bytes)
{
	static const uint32_t least[] = { 0, 0, 0x80, 0x800, 0x10000 };
	size_t ones = __builtin_clz(~((uint32_t)bytes[0] << 24)), length = ones ?: 1;
	uint32_t point = bytes[0] & 0xff >> ones;

	if (ones == 1 || ones > 4)
		return 0;
	for (size_t i = 1; i < length; i++) {
		if ((bytes[i] & 0xc0) != 0x80)
			return 0;
		point = point << 6 | (bytes[i] & 0x3f);
	}
	if (point < least[length] || point > 0x10ffff || (point >= 0xd800 && point < 0xe000))
		return 0;
	return is_control(point) ? 0 : length;
}

void text_escape(char *result, size_t size, const char *text, bool escaped)
{
	const char *end = result + size - 1;

	while (*text) {
		size_t length =
			*text == '\\' && !escaped ? 0 : printable_length((const uint8_t *)text);

		if (result + (length ?: ESCAPED_SIZE(1)) > end)
			break;
		if (length)
			result = mempcpy(result, text, length);
		else
			result += sprintf(result, "\\x%02x", (uint8_t)*text);
		text += length ?: 1;
	}
	*result = '\0';
}
