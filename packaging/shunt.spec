# packaging/make-rpm defines tree, shunt_version and parser.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none

Name: shunt
Version: %{shunt_version}
Release: 1%{?dist}
Summary: Run unmodified TCP programs over RDMA or shared memory
License: MIT
# The library loads these on need, where rpm would not see them.
Requires: %{parser}()(64bit)
Recommends: librdmacm libibverbs

%description
Shunt is a preloaded library that moves the busy TCP connections of a program
onto RDMA, between hosts, or onto shared memory, on one host. The kernel's
socket stays, and a connection goes back to it when it has to.

The shunt command runs programs with the library, shows what carries each
connection, checks the configuration and examines the host.

%install
cp -a %{tree}/. %{buildroot}

%files
/usr/bin/shunt
/usr/lib64/libshunt.so
%doc /usr/share/man/man?/*
%doc /usr/share/doc/shunt
