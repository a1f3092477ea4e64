#include <stdio.h>

#include "cli/cli.h"
#include "core/mem.h"
#include "gateway/tls/host_root.h"

static int print_root(struct call *call, struct err *e)
{
	scoped_free char *pem = host_root_certificate(&call->spool, e);

	if (!pem)
		return -1;
	printf("%s", pem);
	return STATUS_OK;
}

const struct verb verb_ca = {
	.name = "ca",
	.summary = "Print the root that an inspected guest must trust",
	.details = "Prints the certificate in PEM, and makes it on first use, which takes root. "
		   "Its key stays in the state folder. Put the certificate into guests' images and "
		   "nowhere else.",
	.operand_count = { 0, 0 },
	.lenient = true,
	.run = print_root,
};
