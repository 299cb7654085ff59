//! Addresses that are not the public internet's, from IANA's special-purpose registries.

use ipnet::IpNet;
use std::{
    net::{IpAddr, Ipv4Addr},
    sync::LazyLock,
};

static SPECIAL: LazyLock<[IpNet; 22]> = LazyLock::new(|| {
    [
        "0.0.0.0/8",
        "10.0.0.0/8",
        "100.64.0.0/10",
        "127.0.0.0/8",
        // Not IANA's: Azure serves its host agent here.
        "168.63.129.16/32",
        "169.254.0.0/16",
        "172.16.0.0/12",
        "192.0.0.0/24",
        "192.0.2.0/24",
        "192.88.99.0/24",
        "192.168.0.0/16",
        "198.18.0.0/15",
        "198.51.100.0/24",
        "203.0.113.0/24",
        "224.0.0.0/3",
        // All of IPv6 but 2000::/3.
        "::/3",
        "4000::/2",
        "8000::/1",
        // Teredo is in the first, and 6to4 is the third.
        "2001::/23",
        "2001:db8::/32",
        "2002::/16",
        "3fff::/20",
    ]
    .map(|range| range.parse().expect("a valid range"))
});

pub fn is_special(address: IpAddr) -> bool {
    match address.to_canonical() {
        // NAT64, by which a network with only IPv6 reaches the rest.
        IpAddr::V6(address) if address.segments().starts_with(&[0x64, 0xff9b, 0, 0, 0, 0]) => {
            is_special(Ipv4Addr::from_bits(address.to_bits() as u32).into())
        }
        address => SPECIAL.iter().any(|range| range.contains(&address)),
    }
}
