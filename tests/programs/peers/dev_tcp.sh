#!/bin/bash
# dev_tcp.sh ADDRESS PORT LINES: the shell and its children take turns on one echoed stream.
set -eu
exec 3<>"/dev/tcp/$1/$2"
for ((i = 0; i < $3; i++)); do
    if ((i % 50)); then echo "line $i" >&3; else /bin/echo "line $i" >&3; fi
    if ((i % 70)); then read -r -t 60 -u 3 line; else line=$(sed -u 1q <&3); fi
    echo "$line"
done
exec 3>&-
