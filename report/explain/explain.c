#include "report/explain/explain.h"

#include "report/tables/add.h"

void explain_all(struct tables *tables, const struct policy *policy, const json_t *manifest)
{
	explain_self_check(tables);
	explain_search_domains(tables, policy);
	explain_gateway(tables);
	explain_link(tables, policy, manifest);
	explain_resolver(tables, policy, manifest);
	explain_nothing_served(tables, manifest);
	explain_time_servers(tables, manifest);
	explain_quic_fallback(tables);
	tables_add_up(tables);
}
