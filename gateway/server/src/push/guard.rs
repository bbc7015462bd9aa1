//! Keeps pushes away from link-local addresses. A name is judged by the very addresses that are then
//! connected to, so it cannot resolve to something else in between.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    task::{Context, Poll},
};

use futures_util::future::BoxFuture;
use hyper_util::client::legacy::connect::dns::Name;
use tower::Service;
use url::{Host, Url};

/// Metadata services outside the link-local ranges: Alibaba Cloud's, and the IPv6 ones of AWS and Google Cloud.
const METADATA: [IpAddr; 3] = [
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
];

/// A resolver that refuses some addresses.
#[derive(Clone)]
pub struct Guard<R> {
    pub resolver: R,
    pub refuses: fn(IpAddr) -> bool,
}

impl<R> Guard<R> {
    pub fn new(resolver: R, allow_link_local: bool) -> Self {
        Self { resolver, refuses: if allow_link_local { |_| false } else { is_link_local } }
    }

    /// An address in the URL itself never reaches the resolver.
    pub fn check_literal(&self, url: &Url) -> io::Result<()> {
        match url.host() {
            Some(Host::Ipv4(address)) => check(self.refuses, address.into()),
            Some(Host::Ipv6(address)) => check(self.refuses, address.into()),
            Some(Host::Domain(_)) | None => Ok(()),
        }
    }
}

impl<R> Service<Name> for Guard<R>
where
    R: Service<Name, Response: Iterator<Item = SocketAddr>, Error = io::Error, Future: Send + 'static>,
{
    type Response = std::vec::IntoIter<SocketAddr>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Self::Response>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.resolver.poll_ready(context)
    }

    fn call(&mut self, name: Name) -> Self::Future {
        let (resolving, refuses) = (self.resolver.call(name), self.refuses);
        Box::pin(async move {
            // A machine's own name often has a link-local address beside its usual one.
            let (refused, usable): (Vec<_>, Vec<_>) = resolving.await?.partition(|address| refuses(address.ip()));
            if let (Some(address), []) = (refused.first(), &usable[..]) {
                check(refuses, address.ip())?;
            }
            Ok(usable.into_iter())
        })
    }
}

fn check(refuses: fn(IpAddr) -> bool, address: IpAddr) -> io::Result<()> {
    if !refuses(address) {
        return Ok(());
    }
    let why = format!("{address} is a link-local or metadata address; `push.allow_link_local` allows those");
    Err(io::Error::new(io::ErrorKind::PermissionDenied, why))
}

fn is_link_local(address: IpAddr) -> bool {
    METADATA.contains(&address)
        || match address {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => {
                address.is_unicast_link_local() || embedded(address).is_some_and(|inner| is_link_local(inner.into()))
            }
        }
}

/// The IPv4 address within one that is mapped, compatible, translated (SIIT, NAT64) or 6to4.
fn embedded(address: Ipv6Addr) -> Option<Ipv4Addr> {
    let (high, low) = match address.segments() {
        [0, 0, 0, 0, 0, 0 | 0xffff, high, low] | [0, 0, 0, 0, 0xffff, 0, high, low] => (high, low),
        [0x64, 0xff9b, .., high, low] | [0x2002, high, low, ..] => (high, low),
        _ => return None,
    };
    Some(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)))
}

/// No client is built here, so nothing is connected to.
#[cfg(test)]
mod tests {
    use super::*;

    const REFUSED: [&str; 10] = [
        "169.254.0.1",
        "169.254.255.255",
        "fe80::1",
        "febf::1",
        "::ffff:169.254.0.1",
        "::169.254.0.1",
        "64:ff9b::169.254.0.1",
        "2002:a9fe:1::",
        "fd00:ec2::254",
        "::ffff:100.100.100.200",
    ];
    const ALLOWED: [&str; 6] = ["127.0.0.1", "10.0.0.1", "169.253.255.255", "169.255.0.0", "::1", "::ffff:10.0.0.1"];

    async fn resolve(answers: &[&str], allow: bool) -> io::Result<Vec<String>> {
        let answers: Vec<_> = answers.iter().map(|text| SocketAddr::new(text.parse().unwrap(), 0)).collect();
        let resolver = tower::service_fn(move |_| std::future::ready(Ok(answers.clone().into_iter())));
        let addresses = Guard::new(resolver, allow).call("endpoint.test".parse().unwrap()).await?;
        Ok(addresses.map(|address| address.ip().to_string()).collect())
    }

    #[tokio::test]
    async fn names_are_judged_by_their_addresses() {
        for address in REFUSED {
            let error = resolve(&[address], false).await.unwrap_err();
            assert!(error.to_string().contains("allow_link_local"), "{address}: {error}");
            assert_eq!(resolve(&[address, "10.0.0.1"], false).await.unwrap(), ["10.0.0.1"]);
            assert_eq!(resolve(&[address], true).await.unwrap().len(), 1);
        }
        assert_eq!(resolve(&ALLOWED, false).await.unwrap().len(), ALLOWED.len());
    }

    #[test]
    fn literals_are_judged_in_every_spelling() {
        let passes =
            |host: &str| Guard::new((), false).check_literal(&format!("http://{host}/").parse().unwrap()).is_ok();
        let host = |address: &str| if address.contains(':') { format!("[{address}]") } else { address.into() };
        let spellings = ["2851995649", "0xa9fe0001", "0251.0376.0.1", "169.254.1", "169.254.0.1."].map(String::from);
        for host in REFUSED.map(host).into_iter().chain(spellings) {
            assert!(!passes(&host), "{host}");
        }
        assert!(ALLOWED.map(host).iter().all(|host| passes(host)));
    }
}
