/* Prints the milliseconds that a fresh process takes for an armed line, as a supervisor writes it.
 */
#include <stdio.h>

#include "core/clock.h"
#include "core/log.h"
#include "evidence/ledger.h"

int main(int argc, char **argv)
{
	const struct spool spool = { argv[argc - 1], SPOOL_NO_GROUP };
	struct ledger_entry entry = { LEDGER_ARMED, clock_wall(), { AREA_EVIDENCE, "vm" } };
	struct err e;
	scoped_key EVP_PKEY *key = key_load_host(&spool, &e);

	if (!key || spool_new_id(&entry.run.run, &e) < 0)
		return (int)log_error(&e);
	const int64_t start = clock_steady();

	ledger_note(&spool, key, &entry);
	printf("%f\n", (double)(clock_steady() - start) / MILLISECOND);
	return 0;
}
