//! Keeps requests away from the addresses at which a cloud hands a machine its own credentials.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Url};

#[derive(Debug)]
pub struct Forbidden(IpAddr);

impl std::fmt::Display for Forbidden {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} is a link-local or cloud metadata address", self.0)
    }
}

impl std::error::Error for Forbidden {}

fn check(address: IpAddr) -> Result<(), Forbidden> {
    let is_forbidden = match address.to_canonical() {
        // Alibaba's and Azure's own are not link-local, nor are Amazon's and Google's for IPv6.
        IpAddr::V4(v4) => {
            v4.is_link_local() || [Ipv4Addr::new(100, 100, 100, 200), Ipv4Addr::new(168, 63, 129, 16)].contains(&v4)
        }
        IpAddr::V6(v6) => {
            v6.is_unicast_link_local() || matches!(v6.segments(), [0xfd00, 0xec2, ..] | [0xfd20, 0xce, 0, 0, ..])
        }
    };
    if is_forbidden { Err(Forbidden(address)) } else { Ok(()) }
}

/// A host that is written as an address never reaches the resolver.
pub fn check_literal(url: &Url) -> Result<(), Forbidden> {
    match url.host() {
        Some(Host::Ipv4(address)) => check(address.into()),
        Some(Host::Ipv6(address)) => check(address.into()),
        _ => Ok(()),
    }
}

pub struct Resolver;

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let found: Vec<SocketAddr> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            found.iter().try_for_each(|address| check(address.ip()))?;
            Ok(Box::new(found.into_iter()) as Addrs)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_metadata_address_is_forbidden_however_it_is_written() {
        let is_allowed = |host: &str| check_literal(&format!("http://{host}/").parse().unwrap()).is_ok();
        for host in ["169.254.169.254", "2852039166", "0xa9.0xfe.1.1", "[::ffff:169.254.169.254]", "[fd00:ec2::254]"] {
            assert!(!is_allowed(host), "{host}");
        }
        for host in ["127.0.0.1", "10.1.2.3", "[::1]", "[fd12::1]", "a.test"] {
            assert!(is_allowed(host), "{host}");
        }
    }
}
