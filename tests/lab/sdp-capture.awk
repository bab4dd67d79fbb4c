# Checks tshark's view of one connection that `source` made to `sink`, and made large writes on.
# Columns: sender, opcode, packet number, SDP's MID, MSeq and MSeqAck, and a Read's length.

function fault(message) {
    print message
    failed = 1
}

function expect(sender, mid, name) {
    if (!count[sender, mid])
        fault(sender " sent no " name)
}

function from_hex(text,    i, number) {
    for (i = 3; i <= length(text); i++)
        number = number * 16 + index("123456789abcdef", substr(text, i, 1))
    return number + 0
}

BEGIN {
    READ_REQUEST = 12
    PROBE_SIZE = 8
}

($1 != source && $1 != sink) || retransmitted[$1, $3]++ { next }

$2 == READ_REQUEST {
    if ($1 == sink && count[source, "0xfe"] && $NF > PROBE_SIZE)
        reads++
    next
}

{
    $5 = from_hex($5)
    $6 = from_hex($6)
    peer = $1 == source ? sink : source
    wanted = messages[$1]++
    if ($5 != wanted)
        fault($1 ": MSeq is " $5 ", not " wanted)
    if ($6 > latest[peer] + 0 || $6 < acknowledged[$1] + 0)
        fault($1 ": MSeqAck is " $6 " after " acknowledged[$1] ", with the peer at " latest[peer])
    # Hello or HelloAck comes first, and never again. 0x40 to 0x46 are Shunt's own.
    if ($4 !~ (wanted ? "^0x(0[2-68-9a-c]|4[0-6]|f[d-f])$" : "^0x0[01]$"))
        fault($1 ": unexpected MID " $4)
    latest[$1] = $5
    acknowledged[$1] = $6
    count[$1, $4]++
}

END {
    expect(sink, "0x00", "Hello")
    expect(source, "0x01", "HelloAck")
    expect(sink, "0x42", "Join")
    expect(source, "0x43", "JoinAck")
    expect(source, "0xff", "Data")
    expect(sink, "0xff", "Data")
    expect(source, "0xfe", "SrcAvail")
    expect(sink, "0x06", "RdmaRdCompl")
    expect(source, "0x02", "DisConn")
    expect(sink, "0x02", "DisConn")
    if (!reads)
        fault(sink " made no RDMA Read after a SrcAvail")
    print "note: " messages[source] + messages[sink] " messages in sequence, and " reads + 0 " Reads"
    exit failed
}
