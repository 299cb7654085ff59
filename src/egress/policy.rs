//! Which hosts a run may reach. Nothing here does I/O.

use super::address::is_special;
use ipnet::IpNet;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize, Serializer};
use std::{fmt, net::IpAddr, str::FromStr, time::Duration};
use url::Host;

const USUAL_PORTS: [u16; 2] = [80, 443];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Policy {
    pub allow: Vec<Rule>,
    /// Special ranges that may be reached all the same.
    pub ranges: Vec<IpNet>,
    /// What one run has denied itself.
    pub denied_ranges: Vec<IpNet>,
    pub upstream: Option<Upstream>,
    pub idle_limit: Duration,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Upstream {
    /// `host:port`.
    pub address: String,
    /// The value of `Proxy-Authorization`.
    #[serde(serialize_with = "expose_to_the_proxy")]
    pub authorization: Option<SecretString>,
}

fn expose_to_the_proxy<S: Serializer>(secret: &Option<SecretString>, serializer: S) -> Result<S::Ok, S::Error> {
    secret.as_ref().map(ExposeSecret::expose_secret).serialize(serializer)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Decision {
    pub host: String,
    pub port: u16,
    pub allowed: bool,
    pub reason: String,
    /// There is none for a tunnel.
    pub request: Option<LoggedRequest>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LoggedRequest {
    pub method: String,
    /// It has no query.
    pub path: String,
    pub status: Option<u16>,
    /// The names of the secrets that were put into it, with commas between them.
    pub secret: Option<String>,
}

/// `host`, `*.host`, or either with `:port`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Rule {
    host: Host,
    /// Whether it means the names below `host`, and not `host` itself.
    below: bool,
    port: Option<u16>,
}

/// One spelling for each host: lower case, punycode, no final dot, and numbers read as addresses.
pub fn parse_host(text: &str) -> Option<Host> {
    let is_label = |label: &str| {
        !label.is_empty()
            && label
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    match Host::parse(text.strip_suffix('.').unwrap_or(text)).ok()? {
        Host::Domain(name) if name.len() > 253 || !name.split('.').all(is_label) => None,
        host => Some(host),
    }
}

pub fn parse_range(text: &str) -> Result<IpNet, String> {
    let text = text.trim();
    let range = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    range.map_err(|_| format!("{text:.100?} is not a range such as 10.1.0.0/16"))
}

impl Policy {
    pub fn denies_address(&self, address: IpAddr) -> bool {
        self.denied_ranges
            .iter()
            .any(|range| range.contains(&address.to_canonical()))
    }

    pub fn allows(&self, host: &Host, port: u16) -> bool {
        self.allow.iter().any(|rule| rule.allows(host, port))
    }

    /// Whether all that `asked` allows is allowed here.
    pub fn covers(&self, asked: &Rule) -> bool {
        let has_port = |port| {
            self.allow
                .iter()
                .any(|rule| rule.ports().contains(port) && rule.covers_host(asked))
        };
        asked.ports().iter().all(has_port)
    }

    pub fn allows_address(&self, address: IpAddr) -> bool {
        let address = address.to_canonical();
        !is_special(address) || self.ranges.iter().any(|range| range.contains(&address))
    }
}

impl Rule {
    pub fn allows(&self, host: &Host, port: u16) -> bool {
        let asked = Self {
            host: host.clone(),
            below: false,
            port: Some(port),
        };
        self.ports().contains(&port) && self.covers_host(&asked)
    }

    /// The same hosts as a secret names them, for which no port means 443 alone.
    pub fn for_tls(self) -> Result<Self, String> {
        if self.port == Some(80) {
            return Err("a secret never goes over plain HTTP, so the port can't be 80".into());
        }
        Ok(Self {
            port: self.port.or(Some(443)),
            ..self
        })
    }

    fn ports(&self) -> &[u16] {
        self.port.as_ref().map_or(&USUAL_PORTS, std::slice::from_ref)
    }

    fn covers_host(&self, other: &Self) -> bool {
        match (&self.host, &other.host) {
            (ours, theirs) if ours == theirs => self.below == other.below,
            (Host::Domain(ours), Host::Domain(theirs)) => {
                self.below && theirs.strip_suffix(ours).is_some_and(|rest| rest.ends_with('.'))
            }
            _ => false,
        }
    }
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = |text: &str| {
            let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
                Some((host, port)) => (host, Some(port.parse().ok().filter(|port| *port != 0)?)),
                None => (text, None),
            };
            let below = host.starts_with("*.");
            let host = parse_host(host.strip_prefix("*.").unwrap_or(host))?;
            (!below || matches!(host, Host::Domain(_))).then_some(Self { host, below, port })
        };
        // A URL may hold a password.
        let shown = text.rsplit('@').next().unwrap_or_default();
        parse(text.trim())
            .ok_or_else(|| format!("\"{shown:.100}\" is not host, *.host or host:port, with no scheme or path"))
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}", if self.below { "*." } else { "" }, self.host)?;
        self.port.map_or(Ok(()), |port| write!(formatter, ":{port}"))
    }
}

impl TryFrom<String> for Rule {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Rule> for String {
    fn from(rule: Rule) -> Self {
        rule.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn policy(rules: &[&str]) -> Policy {
        Policy {
            allow: rules.iter().map(|rule| rule.parse().unwrap()).collect(),
            ..Policy::default()
        }
    }

    fn allows(policy: &Policy, host: &str, port: u16) -> bool {
        parse_host(host).is_some_and(|host| policy.allows(&host, port))
    }

    #[test]
    fn a_rule_allows_its_host_and_ports_alone() {
        let policy = policy(&[" A.test. ", "*.b.test", "c.test:8080", "bücher.test", "[::1]:81"]);
        for (host, port) in [
            ("a.TEST", 80),
            ("a.test.", 443),
            ("x.y.b.test", 443),
            ("c.test", 8080),
            ("xn--bcher-kva.test", 80),
            ("[0::1]", 81),
        ] {
            assert!(allows(&policy, host, port), "{host}:{port}");
        }
        for (host, port) in [
            ("a.test", 22),
            ("x.a.test", 80),
            ("b.test", 80),
            ("xb.test", 80),
            (".b.test", 80),
            ("c.test", 80),
            ("a.test.x", 80),
        ] {
            assert!(!allows(&policy, host, port), "{host}:{port}");
        }
        for text in [
            "",
            "*",
            "*.",
            "a.*.test",
            "https://a.test",
            "a.test/x",
            "a.test:0",
            "a.test:99999",
            "*.1.2.3.4",
            "a b",
            "::1",
        ] {
            assert!(text.parse::<Rule>().is_err(), "{text}");
        }
    }

    #[test]
    fn no_spelling_of_a_special_address_passes_unless_its_range_is_listed() {
        let passes = |policy: &Policy, text| match parse_host(text).unwrap() {
            Host::Ipv4(address) => policy.allows_address(address.into()),
            Host::Ipv6(address) => policy.allows_address(address.into()),
            Host::Domain(name) => panic!("{name} was taken for a name"),
        };
        let listed = Policy {
            ranges: vec!["10.1.0.0/16".parse().unwrap()],
            ..Policy::default()
        };
        let special = "127.0.0.1 127.1 2130706433 0x7f.0.0.1 0177.0.0.1 0 10.2.0.1 172.31.0.1 192.168.1.1 100.64.0.1 \
            169.254.169.254 168.63.129.16 192.0.0.170 198.19.0.1 224.0.0.1 255.255.255.255 [::] [::1] [::127.0.0.1] \
            [::ffff:127.0.0.1] [::ffff:a9fe:a9fe] [::ffff:0:7f00:1] [64:ff9b::7f00:1] [64:ff9b:1::1] [2002:7f00:1::] \
            [2001::1] [2001:db8::1] [fd00:ec2::254] [fe80::1] [fec0::1] [ff02::1] [100::1]";
        for text in special.split(' ') {
            assert!(!passes(&listed, text), "{text}");
        }
        for text in ["10.1.2.3", "[::ffff:10.1.2.3]"] {
            assert!(passes(&listed, text) && !passes(&Policy::default(), text), "{text}");
        }
        for text in [
            "11.0.0.1",
            "172.32.0.1",
            "[::ffff:11.0.0.1]",
            "[64:ff9b::b00:1]",
            "[2a00::1]",
        ] {
            assert!(passes(&Policy::default(), text), "{text}");
        }
    }

    #[test]
    fn a_covered_rule_allows_nothing_that_the_policy_does_not() {
        let mut random = fastrand::Rng::with_seed(8);
        let mut covered = 0;
        let hosts = ["t", "a.t", "b.t", "ab.t", "a.a.t", "b.a.t"];
        let mut rule = || {
            format!(
                "{}{}{}",
                ["", "*."][random.usize(..2)],
                hosts[random.usize(..6)],
                ["", ":80", ":443", ":22"][random.usize(..4)]
            )
        };
        for _ in 0..2000 {
            let wide = policy(&[&rule(), &rule(), &rule()]);
            let narrow = policy(&[&rule()]);
            assert_eq!(narrow.allow[0].to_string().parse(), Ok(narrow.allow[0].clone()));
            let places = hosts.iter().flat_map(|host| [host.to_string(), format!("new.{host}")]);
            let mut places = places.flat_map(|host| [80, 443, 22].map(|port| (host.clone(), port)));
            let is_within = places.all(|(host, port)| !allows(&narrow, &host, port) || allows(&wide, &host, port));
            assert_eq!(wide.covers(&narrow.allow[0]), is_within, "{wide:?} {narrow:?}");
            covered += usize::from(is_within);
        }
        assert!(covered > 100);
    }
}
