#include "gateway/shared/given_addresses.h"

#include <string.h>

#include "core/amount.h"

/* Some programs take an address that ends in 0 or 255 for a broadcast. */
#define HOSTS_PER_BLOCK 254

bool given_are_made_up(const struct policy *policy)
{
	return policy->mode == MODE_SIMULATED ||
	       (policy_is_transparent(policy) && policy->gateway_settings.parent.port);
}

struct ip given_make_up(const struct known_name *name)
{
	struct ip ip = made_up_range.base;

	ip.bytes[2] = (uint8_t)(name->number / HOSTS_PER_BLOCK);
	ip.bytes[3] = (uint8_t)(name->number % HOSTS_PER_BLOCK + 1);
	return ip;
}

static const char *made_up_for(const struct gateway_usage *usage, const struct ip *ip)
{
	const unsigned int host = ip->bytes[3] - 1U;
	const uint64_t number = (uint64_t)ip->bytes[2] * HOSTS_PER_BLOCK + host;

	return host < HOSTS_PER_BLOCK && number < usage->names ? usage->admitted[number] : NULL;
}

static uint64_t kept(const struct gateway_usage *usage)
{
	return amount_min(usage->given_count, GIVEN_ADDRESSES_MAX);
}

/* Age 0 is the latest. */
static const struct given_address *at_age(const struct gateway_usage *usage, uint64_t age)
{
	return &usage->given[(usage->given_count - 1 - age) % GIVEN_ADDRESSES_MAX];
}

void given_add(struct gateway_state *state, const struct known_name *name, const struct ip *address)
{
	struct gateway_usage *usage = state->usage;
	struct given_address given = { .name = name->number };

	if (address->family != IP_V4)
		return;
	memcpy(given.address, address->bytes, sizeof(given.address));
	/* One that is about to be forgotten, or that another name has had since, is added again. */
	for (uint64_t age = 0; age < amount_min(kept(usage), GIVEN_ADDRESSES_MAX / 2); age++) {
		if (memcmp(at_age(usage, age)->address, given.address, sizeof(given.address)) != 0)
			continue;
		if (at_age(usage, age)->name == given.name)
			return;
		break;
	}
	usage->given[usage->given_count++ % GIVEN_ADDRESSES_MAX] = given;
}

const char *given_name_for(const struct gateway_state *state, const struct ip *address,
			   uint16_t port)
{
	const struct gateway_usage *usage = state->usage;
	const char *latest = NULL;

	if (given_are_made_up(&state->policy) && prefix_contains(&made_up_range, address))
		return made_up_for(usage, address);
	for (uint64_t age = 0; age < kept(usage); age++) {
		const struct given_address *given = at_age(usage, age);
		const char *name = usage->admitted[given->name];

		if (memcmp(given->address, address->bytes, sizeof(given->address)) != 0)
			continue;
		if (access_check_request(&state->policy, name, port, false).kind == ACCESS_ALLOWED)
			return name;
		latest = latest ? latest : name;
	}
	return latest;
}
