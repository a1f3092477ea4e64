/* The parts of a frame that rules can read: where the kernel finds each, and how nft spells it. */
#pragma once

#include <stdint.h>

enum field {
	FIELD_NONE,
	META_IIF,
	META_OIF,
	META_IIFNAME,
	META_OIFNAME,
	META_ETHERTYPE,
	META_FAMILY,
	META_PROTOCOL,
	META_SOCKET_USER,
	META_PRIORITY,
	META_MARK,
	ETHER_TARGET,
	ETHER_SOURCE,
	ETHER_SOURCE_RAW,
	ETHER_TYPE,
	ARP_FORMAT,
	ARP_LENGTHS,
	ARP_OPERATION,
	ARP_SENDER_MAC,
	ARP_SENDER,
	ARP_TARGET,
	ARP_TARGET_RAW,
	ARP_SENDER_RAW,
	ARP_EXCESS,
	IP4_HEAD,
	IP4_LENGTH,
	IP4_ID,
	IP4_FRAGMENT,
	IP4_SOURCE,
	IP4_TARGET,
	IP4_SOURCE_RAW,
	IP4_TARGET_RAW,
	IP4_QUOTED_TARGET,
	IP6_LENGTH,
	IP6_NEXT,
	IP6_HOPS,
	IP6_SOURCE,
	IP6_TARGET,
	IP6_SOURCE_RAW,
	IP6_TARGET_RAW,
	IP6_QUOTED_TARGET,
	IP6_FRAGMENT_NEXT,
	IP6_FRAGMENT,
	IP6_ID,
	ND_TARGET,
	SOURCE_PORT,
	TARGET_PORT,
	TCP_FLAGS,
	ICMP_TYPE,
	DHCP_OPERATION,
	DHCP_GIVEN_ADDRESS,
	DHCP_CLIENT,
	DHCP_COOKIE,
	DHCP_FIRST_OPTION,
	FIELDS,
};

enum field_base {
	BASE_META,
	BASE_LINK,
	BASE_NETWORK,
	BASE_TRANSPORT,
};

enum field_format {
	FORMAT_NUMBER,
	FORMAT_HEX,
	FORMAT_INDEX, /* these three are numbers in the host's byte order */
	FORMAT_USER,
	FORMAT_PRIORITY,
	FORMAT_MAC,
	FORMAT_IP,
	FORMAT_NAME,
};

struct field_info {
	/*
	 * NULL for a field that nft can only spell by its offset. nft will not look such a field up
	 * in a set of named ones, so some addresses come in both spellings.
	 */
	const char *text;
	enum field_base base;
	uint16_t offset; /* in bytes; for BASE_META, the key */
	uint8_t len;
	enum field_format format;
	uint16_t ethertype; /* that the field presumes, or 0 */
};

extern const struct field_info fields[FIELDS];

/* The same bytes, spelled by their offset. A field with no such spelling stays as it is. */
enum field field_raw(enum field field);

/* nft's type for a field in a set's key. The kernel keeps the number for nft's listings. */
struct field_type {
	const char *name;
	uint32_t number;
};

struct field_type field_type(enum field field);
