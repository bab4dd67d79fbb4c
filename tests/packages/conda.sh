# shellcheck shell=bash
# conda-forge's packages, for programs that Debian lacks or has only in old releases. Source it
# after tests/paths.sh, and hold the cache's lock.

# A line of specifications makes one environment, named after its first package. Packages built at
# different times often cannot share one.
environment_of() {
    echo "$UNPACKED/conda/${1%%[ <=>]*}"
}

# is_created LINE
is_created() {
    [[ $(cat "$(environment_of "$1")/.specifications" 2>/dev/null) == "$1" ]]
}

# create_environment LINE
create_environment() {
    local folder specifications
    folder=$(environment_of "$1")
    read -ra specifications <<<"$1"
    rm -rf "$folder"
    env -u LD_LIBRARY_PATH micromamba create --quiet --yes \
        --root-prefix "$TEST_CACHE/mamba" --prefix "$folder" \
        --override-channels --channel conda-forge "${specifications[@]}"
    echo "$1" >"$folder/.specifications"
}

# create_lacking LINE...
create_lacking() {
    local line lacking=()
    for line; do
        is_created "$line" || lacking+=("$line")
    done
    ((${#lacking[@]})) || return 0
    if ! hash micromamba 2>/dev/null; then
        echo "$0: install micromamba and put it on PATH." \
            "The tests need it to get these from conda-forge: ${lacking[*]}" >&2
        return 1
    fi
    echo "Unpacking from conda-forge under $UNPACKED/conda: ${lacking[*]}"
    for line in "${lacking[@]}"; do create_environment "$line"; done
    rm -rf "$TEST_CACHE/mamba"
}
