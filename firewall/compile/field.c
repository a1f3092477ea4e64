#include "firewall/compile/field.h"

#include <linux/if_ether.h>
#include <linux/netfilter/nf_tables.h>
#include <stddef.h>

const struct field_info fields[FIELDS] = {
	[META_IIF] = { "meta iif", BASE_META, NFT_META_IIF, 4, FORMAT_INDEX },
	[META_OIF] = { "meta oif", BASE_META, NFT_META_OIF, 4, FORMAT_INDEX },
	[META_IIFNAME] = { "meta iifname", BASE_META, NFT_META_IIFNAME, 16, FORMAT_NAME },
	[META_OIFNAME] = { "meta oifname", BASE_META, NFT_META_OIFNAME, 16, FORMAT_NAME },
	[META_ETHERTYPE] = { "meta protocol", BASE_META, NFT_META_PROTOCOL, 2, FORMAT_HEX },
	[META_FAMILY] = { "meta nfproto", BASE_META, NFT_META_NFPROTO, 1, FORMAT_NUMBER },
	[META_PROTOCOL] = { "meta l4proto", BASE_META, NFT_META_L4PROTO, 1, FORMAT_NUMBER },
	[META_SOCKET_USER] = { "meta skuid", BASE_META, NFT_META_SKUID, 4, FORMAT_USER },
	[META_PRIORITY] = { "meta priority", BASE_META, NFT_META_PRIORITY, 4, FORMAT_PRIORITY },
	[META_MARK] = { "meta mark", BASE_META, NFT_META_MARK, 4, FORMAT_USER },

	[ETHER_TARGET] = { "ether daddr", BASE_LINK, 0, 6, FORMAT_MAC },
	[ETHER_SOURCE] = { "ether saddr", BASE_LINK, 6, 6, FORMAT_MAC },
	[ETHER_SOURCE_RAW] = { NULL, BASE_LINK, 6, 6, FORMAT_MAC },
	/* The kernel puts a stripped VLAN tag back for this read. */
	[ETHER_TYPE] = { NULL, BASE_LINK, 12, 2, FORMAT_HEX },

	[ARP_FORMAT] = { NULL, BASE_NETWORK, 0, 4, FORMAT_HEX },
	[ARP_LENGTHS] = { NULL, BASE_NETWORK, 4, 2, FORMAT_HEX },
	[ARP_OPERATION] = { "arp operation", BASE_NETWORK, 6, 2, FORMAT_NUMBER, ETH_P_ARP },
	[ARP_SENDER_MAC] = { "arp saddr ether", BASE_NETWORK, 8, 6, FORMAT_MAC, ETH_P_ARP },
	[ARP_SENDER] = { "arp saddr ip", BASE_NETWORK, 14, 4, FORMAT_IP, ETH_P_ARP },
	[ARP_SENDER_RAW] = { NULL, BASE_NETWORK, 14, 4, FORMAT_IP },
	[ARP_TARGET] = { "arp daddr ip", BASE_NETWORK, 24, 4, FORMAT_IP, ETH_P_ARP },
	[ARP_TARGET_RAW] = { NULL, BASE_NETWORK, 24, 4, FORMAT_IP },

	/* A byte past the padding of the shortest Ethernet frame, even one with a tag. */
	[ARP_EXCESS] = { NULL, BASE_NETWORK, 50, 1, FORMAT_NUMBER },

	[IP4_HEAD] = { NULL, BASE_NETWORK, 0, 1, FORMAT_HEX },
	[IP4_LENGTH] = { "ip length", BASE_NETWORK, 2, 2, FORMAT_NUMBER, ETH_P_IP },
	[IP4_ID] = { NULL, BASE_NETWORK, 4, 2, FORMAT_NUMBER },
	[IP4_FRAGMENT] = { "ip frag-off", BASE_NETWORK, 6, 2, FORMAT_HEX, ETH_P_IP },
	[IP4_SOURCE] = { "ip saddr", BASE_NETWORK, 12, 4, FORMAT_IP, ETH_P_IP },
	[IP4_TARGET] = { "ip daddr", BASE_NETWORK, 16, 4, FORMAT_IP, ETH_P_IP },
	[IP4_SOURCE_RAW] = { NULL, BASE_NETWORK, 12, 4, FORMAT_IP },
	[IP4_TARGET_RAW] = { NULL, BASE_NETWORK, 16, 4, FORMAT_IP },
	/* In the header that an ICMP error quotes. */
	[IP4_QUOTED_TARGET] = { NULL, BASE_TRANSPORT, 8 + 16, 4, FORMAT_IP },

	[IP6_LENGTH] = { "ip6 length", BASE_NETWORK, 4, 2, FORMAT_NUMBER, ETH_P_IPV6 },
	[IP6_NEXT] = { NULL, BASE_NETWORK, 6, 1, FORMAT_NUMBER },
	[IP6_HOPS] = { "ip6 hoplimit", BASE_NETWORK, 7, 1, FORMAT_NUMBER, ETH_P_IPV6 },
	[IP6_SOURCE] = { "ip6 saddr", BASE_NETWORK, 8, 16, FORMAT_IP, ETH_P_IPV6 },
	[IP6_TARGET] = { "ip6 daddr", BASE_NETWORK, 24, 16, FORMAT_IP, ETH_P_IPV6 },
	[IP6_SOURCE_RAW] = { NULL, BASE_NETWORK, 8, 16, FORMAT_IP },
	[IP6_TARGET_RAW] = { NULL, BASE_NETWORK, 24, 16, FORMAT_IP },
	[IP6_QUOTED_TARGET] = { NULL, BASE_TRANSPORT, 8 + 24, 16, FORMAT_IP },
	/* An extension header right after the IPv6 header, the only place it is allowed. */
	[IP6_FRAGMENT_NEXT] = { NULL, BASE_NETWORK, 40, 1, FORMAT_NUMBER },
	[IP6_FRAGMENT] = { NULL, BASE_NETWORK, 42, 2, FORMAT_HEX },
	[IP6_ID] = { NULL, BASE_NETWORK, 44, 4, FORMAT_NUMBER },
	[ND_TARGET] = { NULL, BASE_TRANSPORT, 8, 16, FORMAT_IP },

	[SOURCE_PORT] = { "th sport", BASE_TRANSPORT, 0, 2, FORMAT_NUMBER },
	[TARGET_PORT] = { "th dport", BASE_TRANSPORT, 2, 2, FORMAT_NUMBER },
	[TCP_FLAGS] = { "tcp flags", BASE_TRANSPORT, 13, 1, FORMAT_HEX },
	[ICMP_TYPE] = { NULL, BASE_TRANSPORT, 0, 1, FORMAT_NUMBER },
	[DHCP_OPERATION] = { NULL, BASE_TRANSPORT, 8, 1, FORMAT_NUMBER },
	[DHCP_GIVEN_ADDRESS] = { NULL, BASE_TRANSPORT, 8 + 16, 4, FORMAT_IP },
	[DHCP_CLIENT] = { NULL, BASE_TRANSPORT, 8 + 28, 6, FORMAT_HEX },
	[DHCP_COOKIE] = { NULL, BASE_TRANSPORT, 8 + 236, 4, FORMAT_HEX },
	/* Its code, its length and one byte of its value. */
	[DHCP_FIRST_OPTION] = { NULL, BASE_TRANSPORT, 8 + 240, 3, FORMAT_HEX },
};

enum field field_raw(enum field field)
{
	const struct field_info *named = &fields[field];

	for (enum field raw = FIELD_NONE + 1; raw < FIELDS; raw++) {
		if (!fields[raw].text && fields[raw].base == named->base &&
		    fields[raw].offset == named->offset && fields[raw].len == named->len)
			return raw;
	}
	return field;
}

struct field_type field_type(enum field field)
{
	const struct field_info *info = &fields[field];

	if (info->format == FORMAT_IP)
		return info->len == 4 ? (struct field_type){ "ipv4_addr", 7 }
				      : (struct field_type){ "ipv6_addr", 8 };
	if (info->format == FORMAT_INDEX)
		return (struct field_type){ "iface_index", 20 };
	if (info->format == FORMAT_MAC)
		return (struct field_type){ "ether_addr", 9 };
	if (info->len == 1)
		return (struct field_type){ "inet_proto", 12 };
	return info->len == 2 ? (struct field_type){ "inet_service", 13 }
			      : (struct field_type){ "mark", 19 };
}
