#include "firewall/kernel/enforcer.h"

#include <errno.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>

#include "core/priority_mutex.h"
#include "core/text.h"
#include "firewall/compile/compile_host.h"
#include "firewall/kernel/encode.h"
#include "firewall/kernel/install.h"
#include "firewall/kernel/snapshot.h"

#define GENERATIONS 100

int enforcer_open(struct enforcer *enforcer, struct err *e)
{
	*enforcer = (struct enforcer){
		.nft = nft_open(e), .reader = -1, .owned = true, .guest.hooks_by_name = true
	};
	counters_init(&enforcer->counters);
	if (enforcer->nft < 0 || (enforcer->reader = nft_open(e)) < 0)
		return -1;
	pthread_mutex_t *lock = mem_zeroed(1, sizeof(pthread_mutex_t));

	if (priority_mutex_init(lock, e) < 0) {
		free(lock);
		io_close(&enforcer->reader);
		return -1;
	}
	enforcer->commit_lock = lock;
	return 0;
}

void enforcer_close(struct enforcer *enforcer)
{
	io_close(&enforcer->nft);
	if (enforcer->commit_lock) {
		io_close(&enforcer->reader);
		pthread_mutex_destroy(enforcer->commit_lock);
		free(enforcer->commit_lock);
		enforcer->commit_lock = NULL;
	}
	counters_free(&enforcer->counters);
	names_free(&enforcer->fixed_sets);
	for (enum table_family family = 0; family < FAMILIES; family++) {
		names_free(&enforcer->host_sets[family]);
		names_free(&enforcer->former_host_sets[family]);
	}
	json_decref(enforcer->snapshot);
}

int enforcer_commit(const struct enforcer *enforcer, struct batch *batch, struct err *e)
{
	const int cause = pthread_mutex_lock(enforcer->commit_lock);

	if (cause)
		return err_set(e, cause, "cannot take a turn at changing the rules");
	const int result = batch_commit(batch, enforcer->nft, e);

	pthread_mutex_unlock(enforcer->commit_lock);
	return result;
}

/* With whole, the ruleset has replaced all the rules, and not only the chains of lookups. */
static void note_sets(struct enforcer *enforcer, const struct ruleset *ruleset, bool whole)
{
	scoped_names struct names before = enforcer->fixed_sets;

	enforcer->fixed_sets = (struct names){ 0 };
	for (size_t i = 0; i < before.count && !whole; i++) {
		if (!classify_is_host_set(before.items[i]))
			names_add(&enforcer->fixed_sets, before.items[i]);
	}
	for (enum table_family family = 0; family < FAMILIES; family++) {
		names_free(&enforcer->former_host_sets[family]);
		if (whole)
			names_free(&enforcer->host_sets[family]);
		enforcer->former_host_sets[family] = enforcer->host_sets[family];
		enforcer->host_sets[family] = (struct names){ 0 };
	}
	for (const struct table *t = ruleset->tables; t < ruleset->tables + ruleset->count; t++) {
		for (size_t i = 0; i < t->set_count; i++) {
			const char *name = t->sets[i]->name.text;
			const bool of_host = classify_is_host_set(name);

			if (of_host)
				names_add(&enforcer->host_sets[t->family], name);
			if (of_host || (whole && t->sets[i]->kind < SET_TRACKED))
				names_add(&enforcer->fixed_sets, name);
		}
	}
}

static int apply(struct enforcer *enforcer, const struct policy *policy, bool fresh, struct err *e)
{
	scoped_ruleset struct ruleset ruleset = { 0 };
	scoped_batch struct batch batch = { 0 };
	/* Owner alone would fail open: the table would go with a supervisor that is killed. */
	const uint32_t flags = enforcer->owned ? TABLE_OWNED_AND_PERSISTENT : 0;

	/* Nobody else can have removed one from a table that we own. */
	json_t *counters = enforcer->owned ? enforcer->counters.entries : NULL;
	struct guest next = enforcer->guest;

	next.generation = fresh ? 0 : next.generation % GENERATIONS + 1;
	if (compile_guest(&ruleset, policy, &next, e) < 0)
		return -1;
	ruleset.tables[FAMILY_NETDEV].quota_used = enforcer->counters.quota_used;
	if ((fresh ? install_plan_fresh(&batch, enforcer->reader, &ruleset, flags, e)
		   : install_plan_swap(&batch, enforcer->reader, &ruleset, &enforcer->fixed_sets,
				       counters, e)) < 0)
		return -1;
	if (!enforcer->installed && enforcer->guest.hooks_by_name)
		install_plan_probe(&batch, &ruleset);
	if (enforcer_commit(enforcer, &batch, e) < 0)
		return -1;
	enforcer->installed = true;
	enforcer->guest.generation = next.generation;
	enforcer->sets_on_record = false;
	note_sets(enforcer, &ruleset, true);
	counters_adopt(&enforcer->counters, &ruleset.tables[FAMILY_NETDEV], fresh);
	return 0;
}

/* Asking costs nothing on a kernel that can, since the question is the installation itself. */
int enforcer_install(struct enforcer *enforcer, const struct policy *policy, enforcer_check *check,
		     void *context, struct err *e)
{
	while (apply(enforcer, policy, true, e) < 0) {
		if (!enforcer->installed && enforcer->owned && e->code == EOPNOTSUPP) {
			enforcer->owned = false;
		} else if (!enforcer->installed && enforcer->guest.hooks_by_name &&
			   e->code == ENOENT) {
			enforcer->guest.hooks_by_name = false;
			if (check && check(&enforcer->guest, context, e) < 0)
				return -1;
		} else {
			return -1;
		}
	}
	return 0;
}

int enforcer_swap(struct enforcer *enforcer, const struct policy *policy, struct err *e)
{
	/* The quota is made anew, and starts from what has been used. */
	if (counters_read(&enforcer->counters, enforcer->reader, enforcer->guest.table.text, e) < 0)
		return -1;
	return apply(enforcer, policy, false, e);
}

int enforcer_follow_host(struct enforcer *enforcer, const struct policy *policy, struct err *e)
{
	scoped_ruleset struct ruleset ruleset = { 0 };
	scoped_batch struct batch batch = { 0 };

	compile_host(&ruleset, policy, &enforcer->guest);
	for (enum table_family family = 0; family < FAMILIES; family++) {
		const struct names *former = &enforcer->former_host_sets[family];

		for (size_t i = 0; i < former->count; i++)
			encode_delete(&batch, NFT_MSG_DELSET,
				      &(struct place){ family, enforcer->guest.table.text,
						       former->items[i] });
	}
	install_plan_host(&batch, &ruleset);
	if (enforcer_commit(enforcer, &batch, e) < 0)
		return -1;
	note_sets(enforcer, &ruleset, false);
	counters_adopt_builtin(&enforcer->counters, &ruleset.tables[FAMILY_NETDEV]);
	return 0;
}

int enforcer_take_snapshot(struct enforcer *enforcer, struct err *e)
{
	json_t *snapshot = snapshot_update(enforcer->reader, enforcer->guest.table.text,
					   enforcer->sets_on_record ? enforcer->snapshot : NULL, e);

	enforcer->sets_on_record = snapshot != NULL;
	if (!snapshot)
		return -1;
	json_decref(enforcer->snapshot);
	enforcer->snapshot = snapshot;
	return 0;
}

int enforcer_lease(const struct enforcer *enforcer, const int *links, size_t count,
		   uint64_t milliseconds, struct err *e)
{
	const struct place lease = { FAMILY_NETDEV, enforcer->guest.table.text, LEASE_SET };
	struct element elements[SPEC_NICS_MAX] = { 0 };
	scoped_batch struct batch batch = { 0 };

	for (size_t i = 0; i < count; i++)
		elements[i] = encode_index(links[i]);
	/* Older kernels do not prolong an element that is added again, and take 0 as for ever. */
	encode_delete(&batch, NFT_MSG_DELSETELEM, &lease);
	encode_elements(&batch, NFT_MSG_NEWSETELEM, &lease, elements, milliseconds ? count : 0,
			sizeof(*links), milliseconds);
	return enforcer_commit(enforcer, &batch, e);
}

int enforcer_watch(struct err *e)
{
	const int watch = netlink_open(NETLINK_NETFILTER, 1U << (NFNLGRP_NFTABLES - 1));

	return watch < 0 ? err_set(e, errno, "cannot watch nftables") : watch;
}

struct watching {
	struct kernel_name table;
	uint32_t own_port;
	bool changed;
};

static void on_change(const struct nlmsghdr *message, void *context)
{
	struct watching *w = context;

	/* Port 0 is the kernel, which drops a chain when its link goes. */
	w->changed |= message->nlmsg_pid != 0 && message->nlmsg_pid != w->own_port &&
		      NFNL_MSG_TYPE(message->nlmsg_type) != NFT_MSG_NEWGEN &&
		      text_equal(nft_table_of(message), w->table.text);
}

enum rule_change enforcer_read_watch(const struct enforcer *enforcer, int watch)
{
	struct watching w = { kernel_table_name(enforcer->guest.table.text),
			      netlink_port(enforcer->nft), false };
	const bool whole = netlink_drain(watch, on_change, &w);

	if (w.changed)
		return RULES_CHANGED;
	return whole ? RULES_UNTOUCHED : RULES_UNKNOWN;
}
