//! Encodes the netlink messages that set up a sandbox's loopback.

use std::net::IpAddr;
use std::net::{Ipv4Addr, SocketAddrV4};

use crate::init::wire::Step;

const LOOPBACK_INDEX: u32 = 1;
const NAME: &[u8] = b"immure\0";
const CREATE: i32 = libc::NLM_F_REQUEST | libc::NLM_F_ACK | libc::NLM_F_CREATE;

/// Gives loopback another address. A host without IPv6 refuses one of those, which is no error.
pub fn add_address(address: IpAddr) -> Step {
    let (family, octets) = match address {
        IpAddr::V4(address) => (libc::AF_INET, address.octets().to_vec()),
        IpAddr::V6(address) => (libc::AF_INET6, address.octets().to_vec()),
    };
    let body = [
        &[family as u8, octets.len() as u8 * 8, 0, libc::RT_SCOPE_HOST][..],
        &LOOPBACK_INDEX.to_ne_bytes(),
        &attribute(libc::IFA_LOCAL, &octets),
    ];
    let messages = message(libc::RTM_NEWADDR, CREATE, &body.concat());
    Step::Netlink {
        protocol: libc::NETLINK_ROUTE,
        messages,
        acknowledged: address.is_ipv4().into(),
    }
}

/// Makes the addresses of a network local, so that packets for them stay on loopback.
pub fn add_local_route(first: Ipv4Addr, prefix: u8) -> Step {
    let body = [
        &[libc::AF_INET as u8, prefix, 0, 0][..],
        &[libc::RT_TABLE_LOCAL, libc::RTPROT_STATIC, libc::RT_SCOPE_HOST, libc::RTN_LOCAL],
        &[0; 4],
        &attribute(libc::RTA_DST, &first.octets()),
        &attribute(libc::RTA_OIF, &LOOPBACK_INDEX.to_ne_bytes()),
        &attribute(libc::RTA_PREFSRC, &Ipv4Addr::LOCALHOST.octets()),
    ];
    let messages = message(libc::RTM_NEWROUTE, CREATE | libc::NLM_F_REPLACE, &body.concat());
    Step::Netlink { protocol: libc::NETLINK_ROUTE, messages, acknowledged: 1 }
}

/// Hands `listener` the connections to every port of its network, whose `prefix` is whole bytes.
///
/// In nft's words: `ip daddr NETWORK tproxy to LISTENER`, in a filter chain at prerouting. No packet
/// is rewritten, so no connection is tracked. The numbers are those of `linux/netfilter/nf_tables.h`.
pub fn divert(listener: SocketAddrV4, prefix: u8) -> Step {
    let number = |kind: u16, value: u32| attribute(kind, &value.to_be_bytes());
    let data = |kind: u16, value: &[u8]| nested(kind, &[attribute(1, value)]);
    let expression =
        |name: &[u8], fields: &[Vec<u8>]| nested(1, &[attribute(1, name), nested(2, fields)]);
    let address = listener.ip().octets();
    let network = &address[..usize::from(prefix / 8)];
    let (address_register, port_register) = (1, 2);
    let (network_header, destination_offset, equal) = (1, 16, 0);
    let rule = [
        expression(
            b"payload\0",
            &[
                number(1, address_register),
                number(2, network_header),
                number(3, destination_offset),
                number(4, network.len() as u32),
            ],
        ),
        expression(b"cmp\0", &[number(1, address_register), number(2, equal), data(3, network)]),
        expression(b"immediate\0", &[number(1, address_register), data(2, &address)]),
        expression(
            b"immediate\0",
            &[number(1, port_register), data(2, &listener.port().to_be_bytes())],
        ),
        expression(
            b"tproxy\0",
            &[
                number(1, libc::NFPROTO_IPV4 as u32),
                number(2, address_register),
                number(3, port_register),
            ],
        ),
    ];
    let table = attribute(1, NAME);
    let hook = nested(4, &[number(1, libc::NF_INET_PRE_ROUTING as u32), number(2, 0)]);
    let create = |what: i32, fields: &[Vec<u8>]| {
        let body = [&[libc::NFPROTO_IPV4 as u8, 0, 0, 0][..], &fields.concat()].concat();
        message((libc::NFNL_SUBSYS_NFTABLES << 8 | what) as u16, CREATE, &body)
    };
    let batch = |edge: i32| {
        message(edge as u16, libc::NLM_F_REQUEST, &[0, 0, 0, libc::NFNL_SUBSYS_NFTABLES as u8])
    };
    let messages = [
        batch(libc::NFNL_MSG_BATCH_BEGIN),
        create(libc::NFT_MSG_NEWTABLE, std::slice::from_ref(&table)),
        create(
            libc::NFT_MSG_NEWCHAIN,
            &[table.clone(), attribute(3, NAME), hook, attribute(7, b"filter\0")],
        ),
        create(libc::NFT_MSG_NEWRULE, &[table, attribute(2, NAME), nested(4, &rule)]),
        batch(libc::NFNL_MSG_BATCH_END),
    ];
    Step::Netlink {
        protocol: libc::NETLINK_NETFILTER,
        messages: messages.concat(),
        acknowledged: 3,
    }
}

fn message(kind: u16, flags: i32, body: &[u8]) -> Vec<u8> {
    let length = (size_of::<libc::nlmsghdr>() + body.len()) as u32;
    let sequence_and_sender = [0; 8];
    [
        &length.to_ne_bytes()[..],
        &kind.to_ne_bytes(),
        &(flags as u16).to_ne_bytes(),
        &sequence_and_sender,
        body,
    ]
    .concat()
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let length = (size_of::<libc::nlattr>() + value.len()) as u16;
    let mut bytes = [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn nested(kind: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    attribute(kind | libc::NLA_F_NESTED as u16, &attributes.concat())
}
