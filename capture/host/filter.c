#include "capture/host/filter.h"

#include <pcap/pcap.h>

#include "core/mem.h"
#include "core/text.h"

/*
 * The kernel takes a frame's VLAN tag out before a filter runs, and libpcap allows for that, or
 * for a frame's direction, only on a live handle. Loopback serves as one; nothing is read from it.
 */
static pcap_t *open_compiler(const char *expression, int snaplen, struct err *e)
{
	char reason[PCAP_ERRBUF_SIZE] = "";

	if (!strstr(expression, "vlan") && !strstr(expression, "bound"))
		return mem_must(pcap_open_dead(DLT_EN10MB, snaplen));
	pcap_t *pcap = pcap_open_live("lo", snaplen, 0, 0, reason);

	if (!pcap)
		err_usage(e, "a filter on VLAN or direction needs the loopback link to be up: %s",
			  reason);
	return pcap;
}

static int compile(struct filter *filter, const char *expression, uint32_t snaplen, struct err *e)
{
	pcap_t *pcap = open_compiler(expression, (int)snaplen, e);
	struct bpf_program program;

	if (!pcap)
		return -1;
	if (pcap_compile(pcap, &program, expression, 1, PCAP_NETMASK_UNKNOWN) != 0) {
		err_usage(e, "filter '%.200s': %s; see pcap-filter(7)", expression,
			  pcap_geterr(pcap));
		pcap_close(pcap);
		return -1;
	}
	/* struct bpf_insn and the kernel's struct sock_filter are the same eight bytes. */
	filter_free(filter);
	filter->code = mem_zeroed(program.bf_len, sizeof(*program.bf_insns));
	filter->len = (unsigned short)program.bf_len;
	memcpy(filter->code, program.bf_insns, program.bf_len * sizeof(*program.bf_insns));
	pcap_freecode(&program);
	pcap_close(pcap);
	return 0;
}

int filter_compile(struct filter *filter, const char *expression, const struct mac *mac,
		   uint32_t snaplen, struct err *e)
{
	/* Alone first, so that stray brackets cannot cancel the MAC's part. */
	if (compile(filter, expression ? expression : "", snaplen, e) < 0)
		return -1;
	if (!mac)
		return 0;
	scoped_free char *both = text_format("ether host %s and (%s)", mac_format(mac, ':').text,
					     expression ? expression : "len >= 0");

	return compile(filter, both, snaplen, e);
}

void filter_free(struct filter *filter)
{
	free(filter->code);
	*filter = (struct filter){ 0 };
}
