//! Which addresses a grant reaches. Pure: the resolver's answers come in as data.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::base::Result;
use crate::policy::grant::{Host, Network};

/// Classes of addresses, from the public ones to all. A grant has one, and an address needs one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Public,
    /// Also private ranges and this host itself.
    Private,
    /// Also link-local, metadata, multicast and reserved addresses.
    Any,
}

impl Reach {
    /// The reach of a rule. An address that the user spelled out is allowed whatever it is. A name
    /// never is.
    pub fn of(host: &Host, spelled_out: bool, private: bool) -> Self {
        match host {
            Host::Address(_) if spelled_out => Self::Any,
            _ if private || (spelled_out && is_localhost(host)) => Self::Private,
            _ => Self::Public,
        }
    }

    pub fn needed_for(address: IpAddr) -> Self {
        match address.to_canonical() {
            IpAddr::V4(address) => Self::needed_for_v4(address),
            IpAddr::V6(address) => Self::needed_for_v6(address),
        }
    }

    fn needed_for_v4(address: Ipv4Addr) -> Self {
        match address.octets() {
            // Metadata services that lie outside the link-local range.
            [100, 100, 100, 200] | [168, 63, 129, 16] | [192, 0, 0, _] => Self::Any,
            [0 | 224.., ..] | [169, 254, ..] => Self::Any,
            [10 | 127, ..] | [172, 16..=31, ..] | [192, 168, ..] => Self::Private,
            [100, 64..=127, ..] | [198, 18..=19, ..] => Self::Private,
            [192, 0, 2, _] | [198, 51, 100, _] | [203, 0, 113, _] => Self::Private,
            _ => Self::Public,
        }
    }

    fn needed_for_v6(address: Ipv6Addr) -> Self {
        let inner =
            |high: u16, low: u16| Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low));
        match address.segments() {
            [0, 0, 0, 0, 0, 0, 0, 1] => Self::Private,
            // NAT64 and 6to4 lead to the IPv4 address that they carry.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                Self::needed_for_v4(inner(high, low))
            }
            // Teredo, and the metadata services of two clouds.
            [0x2001, 0, ..] | [0xfd00, 0xec2, ..] | [0xfd20, 0xce, ..] => Self::Any,
            [0xfc00..=0xfdff, ..] | [0x2001, 0xdb8, ..] => Self::Private,
            [0x2000..=0x3fff, ..] => Self::Public,
            _ => Self::Any,
        }
    }

    /// Picks the addresses that may be dialled, or else gives the nearest and the reach that it
    /// needs.
    pub fn select(
        self,
        found: &[IpAddr],
        networks: &[Network],
        is_own: impl Fn(IpAddr) -> bool,
    ) -> Result<Vec<IpAddr>, Option<(Self, IpAddr)>> {
        let needed = |address: IpAddr| match Self::needed_for(address) {
            Self::Public if self == Self::Public && is_own(address) => Self::Private,
            Self::Private if networks.iter().any(|network| network.0.contains(&address)) => {
                Self::Public
            }
            needed => needed,
        };
        let ranked =
            found.iter().map(IpAddr::to_canonical).map(|address| (needed(address), address));
        let (allowed, barred): (Vec<_>, Vec<_>) = ranked.partition(|(needed, _)| *needed <= self);
        if allowed.is_empty() {
            return Err(barred.into_iter().min());
        }
        Ok(allowed.into_iter().map(|(_, address)| address).collect())
    }
}

pub fn is_localhost(host: &Host) -> bool {
    matches!(host, Host::Name(name) if name == "localhost" || name.ends_with(".localhost"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolver(answers: &str) -> Vec<IpAddr> {
        answers.split_whitespace().map(|address| address.parse().unwrap()).collect()
    }

    #[test]
    fn every_spelling_of_an_inner_address_needs_more_than_a_public_name_has() {
        let classes = [
            (Reach::Public, "93.184.216.34 172.32.0.1 100.128.0.1 2606:4700::1 64:ff9b::808:808"),
            (
                Reach::Private,
                "127.0.0.1 127.9.9.9 10.1.2.3 172.16.0.1 172.31.255.255 192.168.1.1 100.64.0.1 ::1 \
                 fd12::1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:7f00:1::",
            ),
            (
                Reach::Any,
                "169.254.169.254 ::ffff:169.254.169.254 64:ff9b::a9fe:a9fe 0.0.0.0 0.1.2.3 :: \
                 ::127.0.0.1 224.0.0.1 255.255.255.255 fe80::1 ff02::1 fd00:ec2::254 \
                 100.100.100.200 168.63.129.16 2001::1",
            ),
        ];
        for (needed, addresses) in classes {
            for address in resolver(addresses) {
                for reach in [Reach::Public, Reach::Private, Reach::Any] {
                    let allowed = reach.select(&[address], &[], |_| false).is_ok();
                    assert_eq!(allowed, reach >= needed, "{address} with {reach:?}");
                }
            }
        }
    }

    #[test]
    fn of_a_mixed_answer_only_the_public_addresses_are_dialled() {
        let found = resolver("10.0.0.1 93.184.216.34 169.254.169.254");
        assert_eq!(Reach::Public.select(&found, &[], |_| false), Ok(resolver("93.184.216.34")));
        assert_eq!(Reach::Any.select(&[], &[], |_| false), Err(None));
    }

    #[test]
    fn the_hosts_own_public_address_counts_as_private() {
        let found = resolver("93.184.216.34");
        let refused = Err(Some((Reach::Private, found[0])));
        assert_eq!(Reach::Public.select(&found, &[], |_| true), refused);
        assert_eq!(Reach::Private.select(&found, &[], |_| true), Ok(found));
    }

    #[test]
    fn a_company_network_opens_its_own_range_and_never_metadata() {
        let networks = ["10.0.0.0/8".parse().unwrap(), "169.254.0.0/16".parse().unwrap()];
        let found = resolver("10.2.3.4 192.168.0.1 169.254.169.254");
        assert_eq!(Reach::Public.select(&found, &networks, |_| false), Ok(resolver("10.2.3.4")));
    }

    #[test]
    fn a_wildcard_does_not_vouch_for_an_address_or_for_localhost() {
        for (host, spelled_out) in [("10.0.0.1", Reach::Any), ("localhost", Reach::Private)] {
            let host = host.parse().unwrap();
            assert_eq!(Reach::of(&host, false, false), Reach::Public);
            assert_eq!(Reach::of(&host, true, false), spelled_out);
        }
    }
}
