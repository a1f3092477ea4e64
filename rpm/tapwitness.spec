# The version is that of core/version.h. Only rpm's own macros are used, so that the scriptlets that
# the tests run on Debian are the ones that Rocky gets.

%global triggers tapwitness-cleanup.timer tapwitness-upload.timer tapwitness-upload.path tapwitness-notify.timer tapwitness-notify.path tapwitness-index.timer tapwitness-index.path
%global debug_package %{nil}
# The Makefile hardens the program itself, and links the self-check in a way of its own.
%undefine _auto_set_build_flags
# The hooks stay the same as the copies inside the program.
%undefine __brp_mangle_shebangs

Name:           tapwitness
Version:        0.1.0
Release:        1%{?dist}
Summary:        Record and contain untrusted virtual machines
License:        GPL-3.0-or-later
Source0:        tapwitness-%{version}.tar.gz

BuildRequires:  clang
BuildRequires:  gcc
BuildRequires:  glibc-static
BuildRequires:  make
BuildRequires:  pkgconfig(expat)
BuildRequires:  pkgconfig(jansson)
BuildRequires:  pkgconfig(libarchive)
BuildRequires:  pkgconfig(sqlite3)
BuildRequires:  pkgconfig(libbpf) >= 1.1
BuildRequires:  pkgconfig(libcap-ng)
BuildRequires:  pkgconfig(libcares)
BuildRequires:  pkgconfig(libcrypto)
BuildRequires:  pkgconfig(libssl)
BuildRequires:  pkgconfig(libcurl)
BuildRequires:  pkgconfig(libllhttp) >= 9
BuildRequires:  pkgconfig(libmnl)
BuildRequires:  pkgconfig(libnftnl)
BuildRequires:  pkgconfig(libnl-route-3.0)
BuildRequires:  pkgconfig(libpcap)
BuildRequires:  pkgconfig(libseccomp)
BuildRequires:  pkgconfig(libxxhash)
BuildRequires:  pkgconfig(libzstd)
BuildRequires:  pkgconfig(zlib)
BuildRequires:  uthash-devel

# They are loaded at run time, so rpm cannot find these by itself.
Requires:       libarchive.so.13()(64bit)
Requires:       libsqlite3.so.0()(64bit)
Requires:       libcurl.so.4()(64bit)
Requires(post): systemd
Requires(preun): systemd
Requires(postun): systemd
Recommends:     ca-certificates
Suggests:       bash-completion
Suggests:       nftables
Suggests:       wireshark-cli

%description
tapwitness stands outside an untrusted guest and keeps evidence of what it
does. It records every packet and the serial console on the host, contains the
guest with nftables pinholes that are open only while it is recorded, and seals
it all into a signed bundle that says how complete it is. Bundles can be kept
in S3-compatible storage, and expire by policy.

Hooks for Proxmox VE and libvirt are included, and are not turned on.

%prep
%setup -q

%build
%make_build all

%install
%make_install PREFIX=%{_prefix}
install -d -m 755 %{buildroot}/etc/tapwitness

# Only the triggers are started, restarted and stopped; runs have transient units. They are enabled
# outright, since under the usual presets nothing would ever be uploaded or expire.
%post
set -e
systemd-sysusers tapwitness.conf
systemd-tmpfiles --create tapwitness.conf
if [ "$1" = 1 ]; then
	systemctl --quiet --no-reload enable %{triggers}
fi
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload
	if [ "$1" = 1 ]; then
		systemctl start %{triggers}
	else
		systemctl try-restart %{triggers}
	fi
fi

# A failure here would make the package impossible to remove.
%preun
if [ "$1" = 0 ]; then
	systemctl --quiet --no-reload disable %{triggers} || :
	if [ -d /run/systemd/system ]; then
		systemctl stop %{triggers} || :
	fi
fi

%postun
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
	systemctl daemon-reload || :
fi

%files
%license LICENSE
%doc README.md docs
%dir /etc/tapwitness
%{_prefix}/sbin/tapwitness
%{_prefix}/sbin/tapwitness-image
%{_prefix}/sbin/tapwitness-wrap
%{_prefix}/bin/tapwitness-selfcheck
%{_prefix}/lib/systemd/system/tapwitness-*
%{_prefix}/lib/sysusers.d/tapwitness.conf
%{_prefix}/lib/tmpfiles.d/tapwitness.conf
%{_prefix}/share/bash-completion/completions/tapwitness
%{_prefix}/share/man/man*/tapwitness*
%{_prefix}/share/tapwitness/
