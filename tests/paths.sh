# shellcheck shell=bash disable=SC2034
# Where the checkout, the build and the downloads are. Source it.

ROOT=$(cd "${BASH_SOURCE[0]%/*}/.." && pwd -P)
BUILD=$(realpath -m "${BUILD:-$ROOT/build}")
TEST_CACHE=$(realpath -m "${TEST_CACHE:-$ROOT/build/cache}")
UNPACKED=$TEST_CACHE/unpacked
LIBSHUNT=$BUILD/libshunt.so
export BUILD TEST_CACHE

if [[ :$PATH: != *":$UNPACKED/usr/bin:"* ]]; then
    export PATH=$UNPACKED/usr/bin:$UNPACKED/usr/sbin:$PATH:/usr/sbin:/sbin
    LD_LIBRARY_PATH=$UNPACKED/usr/lib/$HOSTTYPE-linux-gnu${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    export LD_LIBRARY_PATH
fi
