/* The host's links, by netlink: events as they happen, and queries. */
#pragma once

#include "core/config/spec.h"
#include "core/err.h"

struct link {
	int index; /* 0 for no link */
	char name[INTERFACE_NAME_SIZE];
	char kind[16]; /* "tun", "veth", "bridge"; "" for hardware */
	char alias[256];
	bool up; /* IFF_UP. A tap's operstate says nothing. */
	bool carrier;
	bool ethernet;
	bool moved; /* it was removed only from this network namespace */
	int master; /* its bridge's index, or 0 */
	uint32_t mtu;
	uint64_t received;
	uint64_t sent;
};

/* A removed link comes with its final counters. */
typedef void link_handler(void *context, const struct link *link, bool removed);

struct links {
	struct nl_sock *events;
	struct nl_sock *queries;
	link_handler *handler;
	void *context;
};

/* With no handler there are no events. */
must_check int links_open(struct links *links, link_handler *handler, void *context, struct err *e);
void links_close(struct links *links);
int links_fd(const struct links *links);

/* Passes the waiting events to the handler. Returns false if the kernel dropped some. */
must_check bool links_read(struct links *links);

/* By index, or by name if index is 0. Returns 1, 0 if there is no such link, or -1. */
must_check int links_query(const struct links *links, int index, const char *name,
			   struct link *link, struct err *e);

/* Passes every link to the handler. */
must_check int links_list(const struct links *links, link_handler *handler, void *context,
			  struct err *e);

/* Sets a link up or down, and unless alias is NULL, its alias. */
must_check int links_change(const struct links *links, const struct link *link, bool up,
			    const char *alias, struct err *e);

/* Sets a link up as a port of the bridge, with the bridge's MTU and no address. */
must_check int links_join(const struct links *links, const struct link *link,
			  const struct link *bridge, struct err *e);

/* It is no error if there is no such link. */
must_check int links_delete(const struct links *links, const char *name, struct err *e);

/* A bridge, which carries more than one guest. */
bool link_is_shared(const struct link *link);

/* The link's checksum and segmentation offloads, for the manifest. NULL if it cannot say. */
json_t *links_offloads(const struct links *links, const char *name);
