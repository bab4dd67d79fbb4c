# shellcheck shell=bash disable=SC2034
# What make-deb and make-rpm share. Both take TREE VERSION FOLDER.

umask 022
tree=$1 version=$2 folder=$3
binaries=("$tree/usr/bin/shunt" "$tree"/usr/lib*/libshunt.so)
read -ra compiler <<<"${CC:-cc}"
processor=$("${compiler[@]}" -dumpmachine)
processor=${processor%%-*}

# newest PREFIX: the highest version that follows PREFIX in the binaries. The library loads libconfig
# on need, where a packager's own tools would not see it.
newest() {
    grep -ahoE "$1[0-9][0-9.]*" "${binaries[@]}" | cut -c "$((${#1} + 1))-" | sort -V | tail -n 1
}

shrink_tree() {
    "$("${compiler[@]}" -print-prog-name=strip)" --strip-unneeded "${binaries[@]}"
    gzip -9n "$tree"/usr/share/man/man?/*
    chmod -R go-w,a+rX "$tree"
}
