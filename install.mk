# Installing and packaging.

UNITDIR ?= $(PREFIX)/lib/systemd/system

VERSION = $(shell sed -n 's/^.define TAPWITNESS_VERSION "\(.*\)"$$/\1/p' core/version.h)
SYSTEMD_UNITS := $(wildcard units/*.service units/*.timer units/*.path)
PACKAGE_SOURCES := Makefile install.mk README.md $(FOLDERS) cli debian docs man units
PACKAGE_TREE := $(BUILD)/package/tapwitness
RPM_TREE = $(abspath $(BUILD))/rpm
TARGET = $(DESTDIR)$(PREFIX)

# $(call place,MODE,FILES,FOLDER[,NAME]). The sources name paths under /usr, which move to PREFIX.
place = $(Q)set -e; umask 022; mkdir -p '$(3)'; for file in $(2); do \
	to='$(3)'/$(or $(4),$$(basename $$file)); $(RM) "$$to"; \
	sed -E 's,/usr/(s?bin|share)/tapwitness,$(PREFIX)/\1/tapwitness,g' $$file >"$$to"; \
	chmod $(1) "$$to"; done

.PHONY: install deb rpm

# The program reads /etc/tapwitness whatever PREFIX is. The packages own that folder; this writes
# nothing outside PREFIX and UNITDIR.
install: all
	$(call say,INSTALL,$(TARGET))
	$(Q)install -D -m 755 $(BUILD)/tapwitness '$(TARGET)/sbin/tapwitness'
	$(Q)install -D -m 755 $(BUILD)/tapwitness-selfcheck '$(TARGET)/bin/tapwitness-selfcheck'
	$(call place,755,units/tapwitness-wrap units/tapwitness-image,$(TARGET)/sbin)
	$(call place,644,man/*.1,$(TARGET)/share/man/man1)
	$(call place,644,man/*.5,$(TARGET)/share/man/man5)
	$(call place,644,man/*.8,$(TARGET)/share/man/man8)
	$(call place,644,units/completion.bash,$(TARGET)/share/bash-completion/completions,tapwitness)
	$(call place,644,$(SYSTEMD_UNITS),$(DESTDIR)$(UNITDIR))
	$(call place,644,units/sysusers.conf,$(TARGET)/lib/sysusers.d,tapwitness.conf)
	$(call place,644,units/tmpfiles.conf,$(TARGET)/lib/tmpfiles.d,tapwitness.conf)
	$(call place,755,units/hooks/*,$(TARGET)/share/tapwitness/hooks)
	$(call place,644,units/tapwitness.conf units/policies/*,$(TARGET)/share/tapwitness/examples)
	$(call place,755,units/guest/tapwitness-guest-job,$(TARGET)/share/tapwitness/guest)
	$(call place,644,units/guest/*.service,$(TARGET)/share/tapwitness/guest)
	$(call place,644,units/expected/*.list,$(TARGET)/share/tapwitness/expected)

# dpkg-buildpackage writes next to the tree that it builds, so it gets a copy under $(BUILD).
deb:
	@scripts/install-deps build package
	@test "$$(dpkg-parsechangelog -S Version)" = '$(VERSION)' || \
		{ echo 'debian/changelog needs an entry for $(VERSION).' >&2; exit 1; }
	$(Q)$(RM) -r $(BUILD)/package $(BUILD)/tapwitness_*.deb
	$(Q)mkdir -p $(PACKAGE_TREE) && cp -R $(PACKAGE_SOURCES) $(PACKAGE_TREE)
	$(Q)cd $(PACKAGE_TREE) && env -u MAKEFLAGS -u MAKELEVEL -u BUILD -u DESTDIR \
		dpkg-buildpackage --build=binary --no-sign --ignore-builtin-builddeps --jobs=$(JOBS)
	$(Q)mv $(BUILD)/package/tapwitness_*.deb $(BUILD)/
	@echo 'The package is' $(BUILD)/tapwitness_*.deb

# Debian's rpmbuild knows of no installed package, so there it cannot check what the build needs.
rpm:
	@scripts/install-deps build rpm
	@grep -qx 'Version: *$(VERSION)' rpm/tapwitness.spec || \
		{ echo 'rpm/tapwitness.spec needs Version: $(VERSION).' >&2; exit 1; }
	$(Q)$(RM) -r $(RPM_TREE) $(BUILD)/tapwitness-*.rpm
	$(Q)mkdir -p $(RPM_TREE)/SOURCES
	$(Q)tar -czf $(RPM_TREE)/SOURCES/tapwitness-$(VERSION).tar.gz --owner=0 --group=0 \
		--transform 's,^,tapwitness-$(VERSION)/,S' LICENSE $(filter-out debian,$(PACKAGE_SOURCES))
	$(Q)env -u MAKEFLAGS -u MAKELEVEL -u BUILD -u DESTDIR rpmbuild -ba --define '_topdir $(RPM_TREE)' \
		$(if $(wildcard /etc/debian_version),--nodeps) $(RPMBUILD_FLAGS) rpm/tapwitness.spec
	$(Q)mv $(RPM_TREE)/RPMS/*/*.rpm $(RPM_TREE)/SRPMS/*.rpm $(BUILD)/
	@echo 'The packages are' $(BUILD)/tapwitness-*.rpm
