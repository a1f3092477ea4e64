#include "core/mem.h"

#include <unistd.h>

#include "core/log.h"

void *mem_must(void *p)
{
	if (!p) {
		log_line("out of memory");
		_exit(STATUS_FAILURE);
	}
	return p;
}

void *mem_zeroed(size_t count, size_t size)
{
	return mem_must(calloc(count ? count : 1, size));
}

void *mem_resize(void *p, size_t count, size_t size)
{
	return mem_must(reallocarray(p, count ? count : 1, size));
}

void *mem_grow(void *array, size_t count, size_t size)
{
	const int full = (count & (count - 1)) == 0;

	return full ? mem_resize(array, count ? count * 2 : 1, size) : array;
}
