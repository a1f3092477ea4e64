#include "firewall/compile/learning.h"

#include "core/bootp.h"
#include "firewall/compile/compiler.h"

struct symbol learning_addresses_name(size_t number)
{
	return symbol("nic%zu_learned4", number);
}

struct symbol learning_done_name(size_t number)
{
	return symbol("nic%zu_has_address", number);
}

const struct set *learning_addresses(struct table *table, size_t number)
{
	struct set *set = table_set(table, learning_addresses_name(number), SET_TRACKED,
				    key_of(IP4_SOURCE_RAW, FIELD_NONE, FIELD_NONE));

	set->size = LEARNING_ADDRESSES_MAX;
	return set;
}

static const struct set *done_set(struct table *table, size_t number)
{
	struct set *set = table_set(table, learning_done_name(number), SET_TRACKED,
				    key_of(ETHER_SOURCE_RAW, FIELD_NONE, FIELD_NONE));

	set->size = LEARNING_ADDRESSES_MAX;
	return set;
}

struct term learning_is_done(struct table *table, size_t number)
{
	return field_in(ETHER_SOURCE_RAW, done_set(table, number));
}

const struct chain *learning_chain(struct table *table, size_t number, const struct set *reserved)
{
	struct chain *answer = table_chain(table, symbol("nic%zu_dhcp_answer", number));
	struct chain *ack = table_chain(table, symbol("nic%zu_dhcp_ack", number));

	RULE(answer, bits(LEARNING_TYPE_MASK, is(DHCP_FIRST_OPTION, LEARNING_TYPE_OPTION)),
	     unless(is(DHCP_FIRST_OPTION, LEARNING_ACK_OPTION)), ACCEPT);
	/* A NAK gives no address, and nor does the ACK to a DHCPINFORM. */
	RULE(answer, bits(0x3fff, is(IP4_FRAGMENT, 0)), is(DHCP_OPERATION, BOOTP_REPLY),
	     is(DHCP_COOKIE, BOOTP_COOKIE), between(DHCP_FIRST_OPTION, 0, 0xffffff),
	     unless(is(DHCP_GIVEN_ADDRESS, 0)), go_to(ack));
	RULE(answer, ACCEPT);
	RULE(ack, field_in(DHCP_GIVEN_ADDRESS, reserved), REFUSE(IN_UNSOLICITED));
	RULE(ack,
	     remember(key_of(DHCP_GIVEN_ADDRESS, FIELD_NONE, FIELD_NONE),
		      learning_addresses(table, number), LEARNING_SECONDS),
	     remember(key_of(DHCP_CLIENT, FIELD_NONE, FIELD_NONE), done_set(table, number),
		      LEARNING_SECONDS),
	     ACCEPT);
	/* The guest must not be given an address that would then count as forged. */
	RULE(ack, REFUSE(IN_FLOW_TABLE_FULL));
	return answer;
}
