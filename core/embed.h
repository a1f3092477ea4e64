/* A file of the source tree as a string. The Makefile must name it as the object's prerequisite. */
#pragma once

#define EMBED(name, path)                                                                          \
	__asm__(".pushsection .rodata\n.balign 8\n" #name ": .incbin \"" path "\"\n" #name         \
		"_end: .byte 0\n.popsection");                                                     \
	extern const char(name##_end)[] __attribute__((visibility("hidden")));                     \
	extern const char(name)[] __attribute__((visibility("hidden")))

/* For a file that is not text. */
#define EMBED_SIZE(name) ((size_t)((uintptr_t)name##_end - (uintptr_t)(name)))
