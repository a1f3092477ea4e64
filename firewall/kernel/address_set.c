#include "firewall/kernel/address_set.h"

#include <errno.h>
#include <libmnl/libmnl.h>
#include <linux/netfilter/nf_tables.h>
#include <string.h>

#include "core/clock.h"
#include "firewall/kernel/encode.h"

#define TIMEOUT_MS (LEARNING_SECONDS * 1000)

static struct place place_of(const struct enforcer *enforcer, const struct symbol *set)
{
	return (struct place){ FAMILY_NETDEV, enforcer->guest.table.text, set->text };
}

static struct element element_of(const void *key, size_t size)
{
	struct element element = { 0 };

	memcpy(element.key, key, size);
	return element;
}

/* A dump that is interrupted may repeat an element. */
static void add_once(struct address_set *set, const struct address_set_entry *entry)
{
	for (size_t i = 0; i < set->count; i++) {
		if (ip_equal(&set->entries[i].address, &entry->address))
			return;
	}
	if (set->count < ARRAY_LEN(set->entries))
		set->entries[set->count++] = *entry;
}

static void on_elements(const struct nlmsghdr *message, void *set)
{
	const struct nlattr *list = nft_attribute(message, NFTA_SET_ELEM_LIST_ELEMENTS);

	for (const struct nlattr *at = NULL; (at = netlink_next(list, at));) {
		const struct nlattr *key =
			netlink_nested(netlink_nested(at, NFTA_SET_ELEM_KEY), NFTA_DATA_VALUE);
		const uint64_t left = netlink_number(netlink_nested(at, NFTA_SET_ELEM_EXPIRATION));
		struct address_set_entry entry = { .address.family = IP_V4 };

		if (!key || mnl_attr_get_payload_len(key) != ip_size(IP_V4))
			continue;
		memcpy(entry.address.bytes, mnl_attr_get_payload(key), ip_size(IP_V4));
		if (left < TIMEOUT_MS)
			entry.age = (int64_t)(TIMEOUT_MS - left) * MILLISECOND;
		add_once(set, &entry);
	}
}

static int oldest_first(const void *left, const void *right)
{
	const struct address_set_entry *a = left;
	const struct address_set_entry *b = right;

	return COMPARE(b->age, a->age);
}

int address_set_read(const struct enforcer *enforcer, size_t nic, struct address_set *set,
		     struct err *e)
{
	const struct symbol name = learning_addresses_name(nic);
	const struct place place = place_of(enforcer, &name);

	set->count = 0;
	if (nft_dump(enforcer->reader, NFT_MSG_GETSETELEM, &place, on_elements, set) < 0)
		return err_set(e, errno, "cannot read the address that DHCP gave the guest");
	SORT(set->entries, set->count, oldest_first);
	return 0;
}

static void plan_adding(struct batch *batch, const struct enforcer *enforcer, struct symbol set,
			const void *key, size_t size)
{
	const struct place place = place_of(enforcer, &set);
	const struct element element = element_of(key, size);

	encode_elements(batch, NFT_MSG_NEWSETELEM, &place, &element, 1, size, TIMEOUT_MS);
}

int address_set_add(const struct enforcer *enforcer, size_t nic, const struct ip *address,
		    struct err *e)
{
	const struct mac *mac = &enforcer->guest.nics[nic].spec.mac;
	scoped_batch struct batch batch = { 0 };

	plan_adding(&batch, enforcer, learning_addresses_name(nic), address->bytes, ip_size(IP_V4));
	plan_adding(&batch, enforcer, learning_done_name(nic), mac->bytes, sizeof(mac->bytes));
	if (enforcer_commit(enforcer, &batch, e) < 0)
		return err_wrap(e, "cannot give the guest its address %s", ip_format(address).text);
	return 0;
}

int address_set_remove(const struct enforcer *enforcer, size_t nic,
		       const struct address_set *unwanted, struct err *e)
{
	const struct symbol name = learning_addresses_name(nic);
	const struct place place = place_of(enforcer, &name);
	struct element elements[LEARNING_ADDRESSES_MAX];
	scoped_batch struct batch batch = { 0 };

	for (size_t i = 0; i < unwanted->count; i++)
		elements[i] = element_of(unwanted->entries[i].address.bytes, ip_size(IP_V4));
	encode_elements(&batch, NFT_MSG_DELSETELEM, &place, elements, unwanted->count,
			ip_size(IP_V4), 0);
	if (enforcer_commit(enforcer, &batch, e) < 0)
		return err_wrap(e, "cannot withdraw the guest's former address");
	return 0;
}
