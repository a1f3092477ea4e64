/* The numbers of the pcapng format that the recorder writes and the report reads. */
#pragma once

enum pcapng_block {
	BLOCK_INTERFACE = 1,
	BLOCK_STATISTICS = 5,
	BLOCK_PACKET = 6,
	BLOCK_SECRETS = 10,
	BLOCK_SECTION = 0x0a0d0d0a,
};

/* The type and the length, and the length again at the end. */
#define BLOCK_MIN 12U

#define BYTE_ORDER_MAGIC 0x1a2b3c4dU

/* A packet's option that gives its direction, and that option's values. */
#define EPB_FLAGS 2
#define FLAG_INBOUND 1U
#define FLAG_OUTBOUND 2U
