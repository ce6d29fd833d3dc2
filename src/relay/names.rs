//! The loopback addresses that stand for granted host names inside.

use std::net::Ipv4Addr;

use crate::policy::grant::Host;

/// The network that they are taken from. No common software uses this part of loopback.
pub const FIRST: Ipv4Addr = Ipv4Addr::new(127, 213, 0, 0);
pub const PREFIX: u8 = 16;
pub const MAX_NAMES: usize = 4096;

/// A name keeps its address for the whole attempt, since clients cache addresses.
#[derive(Default)]
pub struct Names {
    hosts: Vec<Host>,
    /// Whether one listener takes every port of the network. Unknown until the first name resolves.
    pub is_diverted: Option<bool>,
}

impl Names {
    /// The address of `host`. `None` if it has none yet, and none is left.
    pub fn allot(&mut self, host: &Host) -> Option<Ipv4Addr> {
        let index = self.hosts.iter().position(|known| known == host).or_else(|| {
            (self.hosts.len() < MAX_NAMES).then(|| {
                self.hosts.push(host.clone());
                self.hosts.len() - 1
            })
        })?;
        Some(Ipv4Addr::from_bits(FIRST.to_bits() + 1 + index as u32))
    }

    pub fn host_at(&self, address: Ipv4Addr) -> Option<&Host> {
        self.hosts.get(address.to_bits().checked_sub(FIRST.to_bits() + 1)? as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_name_keeps_an_address_of_its_own_up_to_the_limit() {
        let (mut names, host) = (Names::default(), |n: usize| Host::Name(format!("h{n}")));
        let addresses: Vec<_> = (0..MAX_NAMES).map(|n| names.allot(&host(n)).unwrap()).collect();
        assert_eq!(names.allot(&host(MAX_NAMES)), None);
        assert_eq!(names.allot(&host(7)), Some(addresses[7]));
        assert!(addresses.iter().enumerate().all(|(n, at)| names.host_at(*at) == Some(&host(n))));
        assert_eq!([FIRST, Ipv4Addr::LOCALHOST].map(|other| names.host_at(other)), [None, None]);
    }
}
