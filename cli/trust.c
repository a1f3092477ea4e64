#include "cli/trust.h"

#include "core/text.h"

int cli_load_keyring(const struct call *call, const char *bundle, struct keyring *ring,
		     struct err *e)
{
	for (size_t i = 0; i < call->flag_count; i++) {
		if (text_equal(call->flags[i].name, "key") &&
		    keyring_add(ring, call->flags[i].value, e) < 0) {
			e->status = STATUS_USAGE;
			return -1;
		}
	}
	if (!ring->paths.count &&
	    keyring_add_usual(ring, &call->spool, call->config.trusted_keys, e) < 0) {
		e->status = STATUS_LATER;
		return err_wrap(e, "give the sealing host's key with --key, or in trusted_keys");
	}
	for (size_t i = 0; bundle && i < ring->paths.count; i++) {
		if (io_lies_inside(ring->paths.items[i], bundle))
			return err_usage(e, "a key inside the bundle proves nothing; get host.pub "
					    "from the host that sealed it");
	}
	return 0;
}
