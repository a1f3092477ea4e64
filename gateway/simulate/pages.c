#include "gateway/simulate/pages.h"

#include <fnmatch.h>
#include <strings.h>

#include "core/mem.h"
#include "core/text.h"
#include "decode/http_status.h"

#define TEXT "text/plain"
#define HTML "text/html"
#define BINARY "application/octet-stream"
#define BYTES(literal) literal, sizeof(literal) - 1
/* Long enough to pass for a file, and for the report to list it as a download. */
#define STUB_SIZE 512
#define OWN_ADDRESS "203.0.113.7"
#define APPLE_PAGE "<HTML><HEAD><TITLE>Success</TITLE></HEAD><BODY>Success</BODY></HTML>"

static const struct check {
	const char *host; /* these two are patterns */
	const char *path;
	const char *body; /* NULL for 204 */
} checks[] = {
	{ "*", "/generate_204" },
	{ "*", "/gen_204" },
	{ "connectivity-check.ubuntu.com", "*" },
	{ "*.msftconnecttest.com", "/connecttest.txt", "Microsoft Connect Test" },
	{ "*.msftncsi.com", "/ncsi.txt", "Microsoft NCSI" },
	{ "captive.apple.com", "*", APPLE_PAGE "\n" },
	{ "www.apple.com", "/library/test/success.html", APPLE_PAGE },
	{ "detectportal.firefox.com", "/success.txt", "success\n" },
	{ "detectportal.firefox.com", "/canonical.html",
	  "<meta http-equiv=\"refresh\" "
	  "content=\"0;url=https://support.mozilla.org/kb/captive-portal\"/>" },
	{ "nmcheck.gnome.org", "*", "NetworkManager is online\n" },
	{ "network-test.debian.org", "/nm", "NetworkManager is online\n" },
	{ "ping.archlinux.org", "*", "NetworkManager is online\n" },
	{ "fedoraproject.org", "/static/hotspot.txt", "OK" },
	/* Where programs ask for their own public address. */
	{ "api.ipify.org", "/", OWN_ADDRESS },
	{ "ifconfig.me", "*", OWN_ADDRESS },
	{ "ipinfo.io", "/ip", OWN_ADDRESS },
	{ "*icanhazip.com", "/", OWN_ADDRESS "\n" },
	{ "checkip.amazonaws.com", "/", OWN_ADDRESS "\n" },
};

/* The programs have the first bytes of their kind and no code, so nothing can run them. */
static const char windows_stub[STUB_SIZE] = { 'M', 'Z', [0x3c] = 0x40, [0x40] = 'P', 'E' };
static const char linux_stub[STUB_SIZE] = "\177ELF\2\1\1";
static const char opaque_stub[STUB_SIZE] = "\1\2\3\4";

static const struct kind {
	const char *extensions; /* each with a dot before and a blank after it */
	const char *type;
	const char *body;
	size_t len;
} kinds[] = {
	{ ".html .htm .php .asp .aspx .jsp .hta ", HTML,
	  BYTES("<!DOCTYPE "
		"html>\n<html><head><title>Welcome</title></head><body></body></html>\n") },
	{ ".txt .log .cfg .conf .ini .csv ", TEXT, BYTES("OK\n") },
	{ ".json ", "application/json", BYTES("{}\n") },
	{ ".xml ", "application/xml", BYTES("<?xml version=\"1.0\"?>\n<response/>\n") },
	{ ".js .mjs ", "text/javascript", BYTES("/* empty */\n") },
	{ ".css ", "text/css", BYTES("/* empty */\n") },
	{ ".sh .bash ", "text/x-sh", BYTES("#!/bin/sh\nexit 0\n") },
	{ ".py ", TEXT, BYTES("#!/usr/bin/env python3\n") },
	{ ".pl ", TEXT, BYTES("#!/usr/bin/env perl\n") },
	{ ".ps1 ", TEXT, BYTES("# empty\r\n") },
	{ ".bat .cmd .vbs ", TEXT, BYTES("rem empty\r\n") },
	{ ".exe .dll .scr .sys ", BINARY, windows_stub, STUB_SIZE },
	{ ".elf .so .ko ", BINARY, linux_stub, STUB_SIZE },
	{ ".bin .dat .msi ", BINARY, opaque_stub, STUB_SIZE },
	{ ".zip .jar .apk ", "application/zip",
	  BYTES("PK\5\6\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0") },
	{ ".gz .tgz ", "application/gzip", BYTES("\37\213\10\0\0\0\0\0\0\3\3\0\0\0\0\0\0\0\0\0") },
	{ ".gif ", "image/gif",
	  BYTES("GIF89a\1\0\1\0\200\0\0\0\0\0\377\377\377,\0\0\0\0\1\0\1\0\0\2\2D\1\0;") },
	{ ".png .ico ", "image/png",
	  BYTES("\211PNG\15\12\32\12\0\0\0\15IHDR\0\0\0\1\0\0\0\1\10\0\0\0\0\72\176\233U\0\0\0\12"
		"IDATx\234c\370\17\0\1\1\1\0\261\70\366\24\0\0\0\0IEND\256B\140\202") },
	{ ".jpg .jpeg ", "image/jpeg",
	  BYTES("\377\330\377\340\0\20JFIF\0\1\1\0\0\1\0\1\0\0\377\331") },
	{ ".svg ", "image/svg+xml", BYTES("<svg xmlns=\"http://www.w3.org/2000/svg\"/>\n") },
	{ ".pdf ", "application/pdf", BYTES("%PDF-1.4\n%%EOF\n") },
};

/* NULL for one that is not known. */
static const struct kind *kind_of(const char *path)
{
	const char *dot = strrchr(path, '.');
	scoped_free char *extension = text_format("%s ", dot ? dot : "?");

	for (size_t i = 0; i < ARRAY_LEN(kinds); i++) {
		if (strcasestr(kinds[i].extensions, extension))
			return &kinds[i];
	}
	return NULL;
}

static const struct check *check_for(const char *host, const char *path)
{
	for (size_t i = 0; i < ARRAY_LEN(checks); i++) {
		if (fnmatch(checks[i].host, host, 0) == 0 && fnmatch(checks[i].path, path, 0) == 0)
			return &checks[i];
	}
	return NULL;
}

static struct page page_of_check(const struct check *check)
{
	const char *body = check->body ? check->body : "";

	return (struct page){ check->body ? HTTP_STATUS_OK : HTTP_STATUS_NO_CONTENT,
			      *body == '<' ? HTML : TEXT, cursor_of(body, strlen(body)),
			      "X-NetworkManager-Status: online\r\n", "a connectivity check" };
}

struct page page_for(const struct site_files *files, const char *host, const char *target)
{
	scoped_free char *path = text_format("%.*s", (int)strcspn(target, "?"), target);
	const char *name = NULL;
	const struct cursor *file = site_files_find(files, host, path, &name);
	const struct check *check = check_for(host, path);
	const struct kind *kind = kind_of(file ? name : path);

	if (file)
		return (struct page){ HTTP_STATUS_OK, kind ? kind->type : BINARY,
				      *file,          "",
				      "files",        name };
	if (check)
		return page_of_check(check);
	kind = kind ? kind : kinds;
	return (struct page){ HTTP_STATUS_OK, kind->type, cursor_of(kind->body, kind->len), "",
			      "a body by extension" };
}
