/* Arithmetic on counts and sizes, which must not wrap below zero. */
#pragma once

#include <stdint.h>

static inline uint64_t amount_min(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

/* a - b, or 0 if b is more. */
static inline uint64_t amount_minus(uint64_t a, uint64_t b)
{
	return a > b ? a - b : 0;
}
