/* What crosses the link, all of it big-endian. docs/sdp.md has the rules. */
#pragma once

#include <endian.h>
#include <linux/types.h>
#include <stdint.h>

#define WIRE __attribute__((packed, may_alias))

enum mid {
    MID_HELLO = 0x00,
    MID_HELLO_ACK = 0x01,
    MID_DISCONN = 0x02,
    MID_SEND_SM = 0x04,
    MID_RDMA_RD_COMPL = 0x06,
    MID_SRC_AVAIL_CANCEL = 0x08,
    MID_NOTES = 0x40, /* Shunt's own */
    MID_SRC_AVAIL = 0xfe,
    MID_DATA = 0xff,
};

/* The Base Sockets Direct Header, which starts every message. */
struct WIRE bsdh {
    uint8_t mid;
    uint8_t flags;
    __be16 bufs;
    __be32 length;
    __be32 mseq;
    __be32 mseq_ack;
};

struct WIRE data_header {
    struct bsdh bsdh;
    __be32 consumed; /* Shunt's own: the low half of the sender's count for the other direction */
};

struct WIRE src_avail_header {
    struct bsdh bsdh;
    __be32 length; /* this and `address` include the payload that follows */
    __be32 key;
    __be64 address;
};

struct WIRE rd_compl_header {
    struct bsdh bsdh;
    __be32 length;
};

union header {
    struct bsdh bsdh;
    struct data_header data;
    struct src_avail_header src_avail;
    struct rd_compl_header rd_compl;
};

#define SDP_VERSION 0x22

/* What follows the BSDH of a Hello. A HelloAck ends after `wanted_size`, which is its own size. On
 * RoCE, zeros fill either up to a whole packet. */
struct WIRE hello {
    uint8_t version;
    uint8_t ip_version; /* in the high half */
    uint8_t reserved;
    uint8_t max_adverts;
    __be32 wanted_size;
    __be32 own_size;
    __be16 port;
    __be16 reserved_port;
    uint8_t source[16];
    uint8_t destination[16];
    __be32 reserved_end;
};

#define HELLO_ACK_SIZE 8

/* A message of notes, and a DisConn, is a BSDH and one or more of these. */
struct WIRE wire_note {
    __be32 type;
    __be32 reserved;
    __be64 value[3];
};

#define GREETING_MAGIC UINT32_C(0x53686e74) /* "Shnt" */
#define GREETING_VERSION 2

/* rdma_cm's private data, in a request, a reply and a refusal. Every version starts as this does.
 */
struct WIRE greeting {
    __be32 magic;
    uint8_t version;
    uint8_t refusal;    /* enum reason; REASON_NO_PEER asks the caller to try again */
    __be16 packet_size; /* the largest that this end can take on RoCE; else 0 */
    __be16 own_port;    /* of the TCP connection */
    __be16 peer_port;
    __be32 queue_pair;
    __be32 window;
    __be32 buffer_size;
    __be64 probe_address;
    __be32 probe_key;
};

#define WINDOW_MIN 4096
#define WINDOW_MAX (UINT32_C(1) << 30)
#define BUFFER_SIZE_MIN 1024
#define BUFFER_SIZE_MAX 65536

/*
 * The credits that must be left after each kind of message, beyond those that held bytes need.
 * The last four are for STOP, SHUTDOWN, CLOSE and an update for a peer that is itself nearly out.
 */
enum {
    KEEP_AFTER_CONTROL = 4,
    KEEP_AFTER_PAYLOAD = 6,
    KEEP_AFTER_PARTIAL = 11, /* so that small messages do not make the link unwritable */
    CREDITS_LOW = 14,        /* a peer with no more than this is granted more */
    CREDITS_FIRST_MIN = 24,
};
