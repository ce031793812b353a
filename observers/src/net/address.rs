//! Which URLs a source may have, and which addresses they may lead to.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};

use spool::source::{Cause, Endpoint, Trouble};
use ureq::http::Uri;

const URL_BYTES: usize = 2048;

/// IANA's special-purpose ranges that are not globally reachable, and multicast.
const SPECIAL_V4: &[([u8; 4], u32)] = &[
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 0, 2, 0], 24),
    ([192, 88, 99, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([198, 51, 100, 0], 24),
    ([203, 0, 113, 0], 24),
    ([224, 0, 0, 0], 3),
];
const GLOBAL_V6: (Ipv6Addr, u32) = (Ipv6Addr::new(0x2000, 0, 0, 0, 0, 0, 0, 0), 3);
/// Within those: Teredo and its kin, documentation, and 6to4, which can wrap any IPv4 address.
const SPECIAL_V6: &[(Ipv6Addr, u32)] = &[
    (Ipv6Addr::new(0x2001, 0, 0, 0, 0, 0, 0, 0), 23),
    (Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 0), 32),
    (Ipv6Addr::new(0x2002, 0, 0, 0, 0, 0, 0, 0), 16),
    (Ipv6Addr::new(0x3fff, 0, 0, 0, 0, 0, 0, 0), 20),
];
/// On a network with only IPv6, this is how a name server gives an IPv4 address.
const NAT64: (Ipv6Addr, u32) = (Ipv6Addr::new(0x64, 0xff9b, 0, 0, 0, 0, 0, 0), 96);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    Loopback,
    /// All of a name's addresses are loopback, or all are public.
    LoopbackOrPublic,
    /// For GitHub Enterprise over TLS, which is usually on a private network.
    Anywhere,
}

/// The reasons repeat nothing of the URL, which may hold a password.
pub fn endpoint(url: &str) -> Result<Endpoint, &'static str> {
    endpoint_of(url, ["http", "https"], "it does not begin with http:// or https://")
}

pub fn websocket_endpoint(url: &str) -> Result<Endpoint, &'static str> {
    endpoint_of(url, ["ws", "wss"], "it does not begin with ws:// or wss://")
}

fn endpoint_of(
    url: &str,
    [plain, secure]: [&str; 2],
    no_scheme: &'static str,
) -> Result<Endpoint, &'static str> {
    let url = url.trim();
    if url.len() > URL_BYTES {
        return Err("it has more than 2048 bytes");
    } else if !url.contains("://") {
        return Err(no_scheme);
    } else if url.contains(['?', '#']) {
        return Err("it has a query or a fragment, where secrets tend to hide");
    }
    let uri = url.parse::<Uri>().ok().filter(|_| url.is_ascii());
    let uri = uri.ok_or("it is not a URL; write blanks and letters beyond ASCII as %XX")?;
    let usual_port = match uri.scheme_str() {
        Some(it) if it == plain => 80,
        Some(it) if it == secure => 443,
        _ => return Err(no_scheme),
    };
    let authority = uri.authority().filter(|it| !it.host().is_empty()).ok_or("it has no host")?;
    if authority.as_str().contains('@') {
        return Err("it has a user or a password; give a token by the name of its variable");
    }
    let port = match authority.as_str().strip_prefix(authority.host()) {
        Some("") => usual_port,
        _ => authority.port_u16().filter(|it| *it != 0).ok_or("its port is not from 1 to 65535")?,
    };
    Ok(Endpoint { url: url.to_owned(), port })
}

pub fn is_plain(endpoint: &Endpoint) -> bool {
    endpoint.url.parse::<Uri>().is_ok_and(|it| !matches!(it.scheme_str(), Some("https" | "wss")))
}

/// Without the brackets of an IPv6 address.
pub fn host(endpoint: &Endpoint) -> String {
    let uri = endpoint.url.parse::<Uri>().unwrap_or_default();
    uri.host().unwrap_or_default().trim_matches(['[', ']']).to_lowercase()
}

pub fn look_up(host: &str) -> io::Result<Vec<IpAddr>> {
    Ok((host, 0).to_socket_addrs()?.map(|it| it.ip()).collect())
}

/// The addresses to connect to. Nothing resolves the name again, so it cannot be rebound.
pub fn pin(
    endpoint: &Endpoint,
    reach: Reach,
    resolve: impl FnOnce(&str) -> io::Result<Vec<IpAddr>>,
) -> Result<Vec<SocketAddr>, Trouble> {
    let host = host(endpoint);
    let found = host.parse().map_or_else(|_| resolve(&host), |literal| Ok(vec![literal]));
    let unresolved = |why: &dyn std::fmt::Display| {
        Trouble::new(Cause::SourceUnavailable, format_args!("{host} does not resolve: {why}"))
    };
    let mut found =
        Vec::from_iter(found.map_err(|why| unresolved(&why))?.iter().map(IpAddr::to_canonical));
    // Confined, libc cannot tell which family has a route. A host may lack IPv6 altogether.
    found.sort_by_key(IpAddr::is_ipv6);
    let refusal = match reach {
        _ if found.is_empty() => return Err(unresolved(&"it has no address")),
        _ if found.iter().all(IpAddr::is_loopback) => None,
        Reach::Anywhere => None,
        Reach::LoopbackOrPublic if found.iter().all(is_public) => None,
        Reach::Loopback if found.iter().all(is_public) => Some(
            "is not loopback; a public address needs --allow-non-loopback, and with a token https",
        ),
        _ => Some(
            "has a private or special address, or mixes loopback with others, which is never read",
        ),
    };
    match refusal {
        Some(why) => Err(Trouble::new(Cause::AddressRefused, format_args!("{host} {why}"))),
        None => Ok(found.into_iter().map(|it| SocketAddr::new(it, endpoint.port)).collect()),
    }
}

fn is_public(address: &IpAddr) -> bool {
    match address {
        IpAddr::V4(it) => !SPECIAL_V4.iter().any(|(range, bits)| {
            (it.to_bits() ^ u32::from_be_bytes(*range)).leading_zeros() >= *bits
        }),
        IpAddr::V6(it) => {
            let is_in = |(range, bits): &(Ipv6Addr, u32)| {
                (it.to_bits() ^ range.to_bits()).leading_zeros() >= *bits
            };
            if is_in(&NAT64) {
                return is_public(&Ipv4Addr::from_bits(it.to_bits() as u32).into());
            }
            is_in(&GLOBAL_V6) && !SPECIAL_V6.iter().any(is_in)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No socket is opened: the answers are made up, and only judged.
    fn judge(answers: &str, reach: Reach) -> Result<Vec<SocketAddr>, Cause> {
        let answers = answers.split_whitespace().map(|it| it.parse().unwrap()).collect();
        pin(&endpoint("https://jobs.example:8443/x").unwrap(), reach, |_| Ok(answers))
            .map_err(|it| it.cause)
    }

    #[test]
    fn loopback_is_always_allowed_and_public_only_when_asked_for() {
        for answers in ["127.0.0.1", "127.9.9.9 ::1", "::ffff:127.0.0.1"] {
            assert!(judge(answers, Reach::Loopback).is_ok(), "{answers}");
            assert!(judge(answers, Reach::LoopbackOrPublic).is_ok(), "{answers}");
        }
        for answers in [
            "93.184.216.34",
            "172.32.0.1 2606:2800::1",
            "::ffff:8.8.8.8",
            "64:ff9b::8.8.8.8",
            "100.128.0.1",
        ] {
            assert_eq!(judge(answers, Reach::Loopback), Err(Cause::AddressRefused), "{answers}");
            assert!(judge(answers, Reach::LoopbackOrPublic).is_ok(), "{answers}");
        }
    }

    #[test]
    fn special_addresses_are_refused_however_they_are_spelled_or_mixed() {
        let v4 = "0.0.0.0 10.1.2.3 100.64.0.1 169.254.0.9 172.31.255.255 192.168.0.1 192.0.2.1 198.19.0.1 224.0.0.1 255.255.255.255";
        let wrapped = v4
            .split(' ')
            .flat_map(|it| [format!("::ffff:{it}"), format!("64:ff9b::{it}"), format!("::{it}")]);
        let v6 = ":: fe80::1 fd00::1 fec0::1 ff02::1 2001:db8::1 2001::1 2002:a00:1:: 64:ff9b::127.0.0.1 64:ff9b:1::1";
        for address in v4.split(' ').chain(v6.split(' ')).map(String::from).chain(wrapped) {
            for answers in
                [address.clone(), format!("8.8.8.8 {address}"), format!("127.0.0.1 {address}")]
            {
                assert_eq!(
                    judge(&answers, Reach::LoopbackOrPublic),
                    Err(Cause::AddressRefused),
                    "{answers}"
                );
            }
        }
        assert_eq!(judge("8.8.8.8 127.0.0.1", Reach::LoopbackOrPublic), Err(Cause::AddressRefused));
        assert_eq!(judge("", Reach::Anywhere), Err(Cause::SourceUnavailable));
    }

    #[test]
    fn the_connection_goes_to_what_was_judged() {
        assert_eq!(
            judge("::ffff:127.0.0.1", Reach::Loopback).unwrap(),
            ["127.0.0.1:8443".parse().unwrap()]
        );
        let literal = pin(&endpoint("http://[::1]/").unwrap(), Reach::Loopback, |_| unreachable!());
        assert_eq!(literal.unwrap(), ["[::1]:80".parse().unwrap()]);
    }

    #[test]
    fn a_url_holds_nothing_but_a_host_and_a_path() {
        for url in [
            "ftp://a/",
            "a/b",
            "http://u:p@a/",
            "http://a/?x",
            "http://a/#x",
            "http://a:0/",
            "http://a:99999/",
            "http://a/ b",
            "http:///x",
        ] {
            assert!(endpoint(url).is_err(), "{url}");
        }
        assert_eq!(endpoint(" HTTPS://a/x\r\n").unwrap().port, 443);
    }
}
