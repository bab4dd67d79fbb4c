# Reads SHUNT_REPORT lines for tests/helpers.sh: prints one sum if `paths` is set, else rows.

function value(text, key) {
    if (!match(text, "\"" key "\": *(\"[^\"]*\"|[{][^}]*|[a-z0-9]+)")) {
        print FILENAME ":" FNR ": no \"" key "\" in: " $0 >"/dev/stderr"
        exit broken = 1
    }
    text = substr(text, RSTART + length(key) + 3, RLENGTH - length(key) - 3)
    sub(/^ *"?/, "", text)
    sub(/"$/, "", text)
    return text
}

BEGIN {
    split("sent received", directions)
    split("tcp shm bcopy zcopy", names)
}

{
    row = value($0, "carrier") " " value($0, "reason")
    total = 0
    for (d = 1; d <= 2; d++) {
        for (p = 1; p <= 4; p++) {
            bytes = value(value($0, directions[d]), names[p])
            row = row " " bytes
            total += bytes
            if (index(paths, names[p]) && (direction == "" || direction == directions[d]))
                sum += bytes
        }
    }
    rows[NR] = row " " value($0, "pid") " " value($0, "local") " " value($0, "peer")
    if (NR == 1 || total > most) {
        most = total
        busiest = NR
    }
}

END {
    if (broken)
        exit 1
    if (paths != "") {
        printf "%.0f\n", sum
        exit
    }
    if (NR)
        print rows[busiest]
    for (i = 1; i <= NR; i++)
        if (i != busiest)
            print rows[i]
}
