#include "gateway/tls/host_root.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/crypto.h>
#include <openssl/x509.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "core/mem.h"
#include "core/text.h"
#include "gateway/tls/certificate.h"

/* The first has both halves, so that no kill can leave a key without its certificate. */
#define PRIVATE_NAME "ca.key"
#define PUBLIC_NAME "ca.crt"
#define PEM_MAX 65536

static void erase(char **secret)
{
	if (*secret)
		OPENSSL_cleanse(*secret, strlen(*secret));
	free(*secret);
}
#define scoped_secret __attribute__((cleanup(erase)))

static bool exists(int dir, const char *name)
{
	return faccessat(dir, name, F_OK, 0) == 0 || errno != ENOENT;
}

static int generate(int dir, const char *folder, struct err *e)
{
	scoped_credential struct credential root = { .key = certificate_new_key() };
	struct utsname host;

	/* A new root would be one that no guest trusts. */
	if (exists(dir, PUBLIC_NAME))
		return err_set(e, 0,
			       "%s has " PUBLIC_NAME " but no " PRIVATE_NAME
			       "; restore it, or remove " PUBLIC_NAME
			       " and give the guests a new root",
			       folder);
	if (uname(&host) < 0)
		return err_set(e, errno, "cannot read this host's name");
	scoped_free char *name = text_escape(host.nodename);

	root.certificate = certificate_for_root(root.key, name);
	if (!root.certificate)
		return err_set(e, 0, "OpenSSL cannot make a root certificate");
	scoped_secret char *pem = credential_write(&root, true);

	if (io_replace(dir, PRIVATE_NAME, pem, 0600, true) < 0)
		return err_set(e, errno, "cannot write %s/" PRIVATE_NAME, folder);
	return 0;
}

static int publish(int dir, const char *folder, const struct credential *root, struct err *e)
{
	scoped_free char *pem = credential_write(root, false);
	scoped_free char *published = io_slurp_at(dir, PUBLIC_NAME, PEM_MAX, NULL);

	if (published && text_equal(pem, published))
		return 0;
	if (io_replace(dir, PUBLIC_NAME, pem, 0644, true) < 0)
		return err_set(e, errno, "cannot write %s/" PUBLIC_NAME, folder);
	return 0;
}

static int load(const struct spool *spool, struct credential *root, struct err *e)
{
	scoped_free char *folder = text_format("%s/keys", spool->path);
	scoped_fd int dir = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (dir < 0)
		return err_set(e, errno, "cannot open %s", folder);
	/* Two first uses must agree on one root. */
	const bool fresh = !exists(dir, PRIVATE_NAME) || !exists(dir, PUBLIC_NAME);
	scoped_fd int lock = fresh ? spool_lock(spool, e) : -1;

	if ((fresh && lock < 0) || (!exists(dir, PRIVATE_NAME) && generate(dir, folder, e) < 0))
		return -1;
	scoped_secret char *pem = io_slurp_at(dir, PRIVATE_NAME, PEM_MAX, NULL);

	if (!pem)
		return err_set(e, errno, "cannot read %s/" PRIVATE_NAME, folder);
	if (!credential_read(root, pem))
		return err_set(e, 0,
			       "%s/" PRIVATE_NAME " is not a certificate and its key in PEM form",
			       folder);
	if (X509_cmp_current_time(X509_get0_notAfter(root->certificate)) <= 0)
		return err_set(e, 0,
			       "the root in %s has expired; check this host's clock, or "
			       "remove " PRIVATE_NAME " and " PUBLIC_NAME
			       " and give the guests a new root",
			       folder);
	return publish(dir, folder, root, e);
}

char *host_root_certificate(const struct spool *spool, struct err *e)
{
	scoped_free char *path = text_format("%s/keys/" PUBLIC_NAME, spool->path);
	char *published = geteuid() == 0 ? NULL : io_slurp_at(AT_FDCWD, path, PEM_MAX, NULL);
	scoped_credential struct credential root = { 0 };

	if (published)
		return published;
	if (spool_prepare(spool, e) < 0 || load(spool, &root, e) < 0)
		return NULL;
	return credential_write(&root, false);
}

/* A constraint covers a name and all below it, whichever of the two the entry means. */
static bool list_names(const struct gateway_settings *settings, struct names *names)
{
	const struct map *entries = &settings->inspected.entries;

	if (settings->inspects_all || entries->count > CONSTRAINED_NAMES_MAX)
		return false;
	map_each(entries, const void, entry) {
		const char *name = map_key(entries, entry);

		name += strspn(name, "*.");
		if (!names_has(names, name))
			names_add(names, name);
	}
	return true;
}

char *host_root_issue(const struct spool *spool, const char *guest,
		      const struct gateway_settings *settings, struct err *e)
{
	scoped_credential struct credential root = { 0 };
	scoped_credential struct credential run = { .key = certificate_new_key() };
	scoped_names struct names names = { 0 };

	if (load(spool, &root, e) < 0)
		return NULL;
	run.certificate = certificate_for_run(&root, run.key, guest,
					      list_names(settings, &names) ? &names : NULL);
	if (run.certificate)
		return credential_write(&run, true);
	err_set(e, 0, "OpenSSL cannot sign the run's certificate");
	return NULL;
}
