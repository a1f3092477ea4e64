# Installing and packaging.

.PHONY: install

install: all
	install -D -m 755 $(BUILD)/tapwitness $(DESTDIR)$(PREFIX)/sbin/tapwitness
