/* Defines a function that others call in the place of @name, if the link has --wrap=name. */
#pragma once

#define REPLACE(type, name, ...)                                    \
	type replaced_##name(__VA_ARGS__) __asm__("__wrap_" #name); \
	type replaced_##name(__VA_ARGS__)

/* Declares original_NAME(), which is the one that was replaced. */
#define ORIGINAL(name) extern typeof(name) original_##name __asm__("__real_" #name)
