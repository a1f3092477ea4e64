/* The Internet checksum of RFC 1071. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Every part but the last must have an even length. */
static inline uint64_t checksum_add(uint64_t sum, const uint8_t *bytes, size_t len)
{
	for (size_t i = 0; i + 1 < len; i += 2)
		sum += (uint64_t)bytes[i] << 8 | bytes[i + 1];
	return len % 2 ? sum + ((uint64_t)bytes[len - 1] << 8) : sum;
}

static inline uint16_t checksum_finish(uint64_t sum)
{
	while (sum >> 16)
		sum = (sum & 0xffff) + (sum >> 16);
	return (uint16_t)~sum;
}
