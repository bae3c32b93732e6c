# The server needs Linux 6.1. For older systems, such as Rocky 9: rpmbuild --without server
%bcond_without server

Name:           penstock
Version:        0.1.0
Release:        1%{?dist}
Summary:        Read-only storage over RDMA and TCP
License:        MIT
Source0:        penstock-%{version}.tar.gz

BuildRequires:  gcc meson scdoc systemd-rpm-macros uthash-devel
BuildRequires:  pkgconfig(fuse3) >= 3.10
BuildRequires:  pkgconfig(libcrypto) >= 3.0
BuildRequires:  pkgconfig(json-c) pkgconfig(libibverbs) pkgconfig(libisal)
BuildRequires:  pkgconfig(libmicrohttpd) pkgconfig(librdmacm) pkgconfig(numa)
%if %{with server}
BuildRequires:  pkgconfig(liburing) >= 2.3
BuildRequires:  pkgconfig(inih) pkgconfig(libsystemd)
%endif

%description
Penstock makes the NVMe drives and directory trees of a storage server appear
as read-only files on compute hosts.

%package client
Summary:        The penstock command and the helper for mount and fstab
Requires:       fuse3

%description client
Mounts and reads the exports of a Penstock server.

%package libs
Summary:        Library that reads from a Penstock server without a mount

%description libs
With libpenstock a program reads straight into its own memory.

%package devel
Summary:        Header and manual page of libpenstock
Requires:       penstock-libs%{?_isa} = %{version}-%{release}

%description devel
What it takes to build programs with libpenstock.

%if %{with server}
%package server
Summary:        The Penstock server and its systemd service
Requires:       penstock-client
%{?systemd_requires}

%description server
Serves drives, directory trees and streams, read-only, over RDMA and TCP.
%endif

%prep
%setup -q

%build
%meson -Dtests=disabled -Dmount_helper_dir=%{_sbindir} -Dserver=%{?with_server:true}%{!?with_server:false}
%meson_build

%install
%meson_install
mkdir -p %{buildroot}%{_sysconfdir}/penstock
%if %{with server}
mv %{buildroot}%{_datadir}/penstock/penstockd.conf %{buildroot}%{_sysconfdir}/penstock

%post server
systemd-sysusers penstock.conf
%systemd_post penstockd.service

%preun server
%systemd_preun penstockd.service

%postun server
%systemd_postun_with_restart penstockd.service

%files server
%config(noreplace) %{_sysconfdir}/penstock/penstockd.conf
%{_bindir}/penstockd
%{_prefix}/lib/systemd/system/penstockd.service
%{_prefix}/lib/sysusers.d/penstock.conf
%{_datadir}/bash-completion/completions/penstockd
%{_mandir}/man5/penstockd.conf.5*
%{_mandir}/man8/penstockd.8*
%endif

# Each mount goes over to the new program. One that cannot says why, and serves on.
%post client
if [ "$1" -gt 1 ]; then
	findmnt -rn -t fuse.penstock -o MAJ:MIN,TARGET | sort -u -k 1,1 | while read -r _ target; do
		penstock remount "$(env printf %%b "$target")" || :
	done
fi

%files client
%license LICENSE
%doc README.md docs/*.md
%dir %{_sysconfdir}/penstock
%{_bindir}/penstock
%{_sbindir}/mount.fuse.penstock
%{_sbindir}/mount.penstock
%{_prefix}/lib/systemd/system/penstock-mount@.service
%{_datadir}/bash-completion/completions/penstock
%{_mandir}/man1/penstock.1*
%{_mandir}/man8/mount.penstock.8*

%files libs
%license LICENSE
%{_libdir}/libpenstock.so.*

%files devel
%{_includedir}/penstock.h
%{_libdir}/libpenstock.so
%{_libdir}/pkgconfig/penstock.pc
%{_mandir}/man3/libpenstock.3*
