//! A narrowed list allows nothing that the operator's does not, and no spelling hides a private address.
#![no_main]

use sandbox_executor_fuzz::policy::{Policy, Rule, parse_host};
use std::net::IpAddr;
use url::Host;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut words = text.split(',');
    let host = words.next().and_then(parse_host);
    let rules = words.filter_map(|word| word.parse().ok());
    let mut wide = Policy {
        allow: rules.collect(),
        ..Policy::default()
    };
    let Some((host, asked)) = host.zip(wide.allow.pop()) else {
        return;
    };
    assert_eq!(asked.to_string().parse::<Rule>().as_ref(), Ok(&asked));
    let narrow = Policy {
        allow: vec![asked.clone()],
        ..Policy::default()
    };
    for port in [22, 80, 443] {
        assert!(!wide.covers(&asked) || !narrow.allows(&host, port) || wide.allows(&host, port));
    }
    let address = match host {
        Host::Ipv4(address) => IpAddr::from(address),
        Host::Ipv6(address) => address.to_canonical(),
        Host::Domain(name) => return assert!(name.parse::<IpAddr>().is_err()),
    };
    let is_private = match address {
        IpAddr::V4(address) => address.is_private() || address.is_link_local(),
        IpAddr::V6(address) => address.is_unique_local() || address.is_unicast_link_local(),
    };
    assert!(!(is_private || address.is_loopback() || address.is_unspecified()) || !wide.allows_address(address));
});
