# Checks tshark's view of one connection on which `source` made large writes to `sink`.
# Columns: sender, opcode, packet number, then SDP's MID, MSeq and MSeqAck.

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

BEGIN { READ_REQUEST = 12 }

($1 != source && $1 != sink) || retransmitted[$1, $3]++ { next }

$2 == READ_REQUEST {
    if ($1 == sink && count[source, "0xfe"])
        reads++
    next
}

{
    $5 = from_hex($5)
    $6 = from_hex($6)
    peer = $1 == source ? sink : source
    if ($5 != ++sequence[$1])
        fault($1 ": MSeq is " $5 ", not " sequence[$1])
    if ($6 > sequence[peer] + 0 || $6 < acknowledged[$1] + 0)
        fault($1 ": MSeqAck is " $6 " after " acknowledged[$1] ", with the peer at " sequence[peer])
    # Hello, HelloAck and AbortConn have no place here; 0x40 to 0x7f are Shunt's own.
    if ($4 !~ /^0x(02|04|06|08|fe|ff|[4-7].)$/)
        fault($1 ": unexpected MID " $4)
    sequence[$1] = $5
    acknowledged[$1] = $6
    count[$1, $4]++
}

END {
    expect(source, "0xff", "Data")
    expect(sink, "0xff", "Data")
    expect(source, "0xfe", "SrcAvail")
    expect(sink, "0x06", "RdmaRdCompl")
    expect(source, "0x02", "DisConn")
    expect(sink, "0x02", "DisConn")
    if (!reads)
        fault(sink " made no RDMA Read after a SrcAvail")
    print "note: " sequence[source] + sequence[sink] " messages in sequence, and " reads + 0 " Reads"
    exit failed
}
