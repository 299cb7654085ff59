//! NATS, gateways, and hosts in network namespaces that accept no connection.

use super::{Daemon, Home, Server, engine, eventually, free_port, new_id, output_of, outside};
use std::{
    fs,
    process::{Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering},
    },
};

/// With the permissions that the docs give, and TLS if asked for.
pub struct Nats {
    pub home: Arc<Home>,
    pub port: u16,
    pub server: Option<Server>,
    ca: String,
}

impl Nats {
    pub fn start(tls: bool) -> Self {
        let (home, mut configuration, mut ca) =
            (Home::new(), include_str!("../../deploy/nats.conf").to_owned(), String::new());
        if tls {
            let [cert, key] = outside::certificate(&home, &format!("IP:{}", outside::OUTSIDE));
            configuration += &format!("tls {{cert_file: {cert:?}, key_file: {key:?}}}\n");
            ca = cert.display().to_string();
        }
        fs::write(home.path.join("nats.conf"), configuration).unwrap();
        let mut nats = Self { home, port: free_port(), server: None, ca };
        nats.up();
        nats
    }

    pub fn up(&mut self) {
        let mut command = Command::new("/usr/sbin/nats-server");
        command.args(["--config", "nats.conf", "--store_dir", "data", "--port", &self.port.to_string()]);
        command.envs([("NATS_GATEWAY_PASSWORD", "gatewaysesame"), ("NATS_HOST_PASSWORD", "hostsesame")]);
        self.server =
            Some(Server::start(command.current_dir(&self.home.path).stderr(Stdio::null()), self.port).killed_on_drop());
    }

    fn command(&self, home: &Home, role: &str, login: &str, settings: &[(&str, &str)]) -> Command {
        let url = format!("nats://{login}@{}:{}", outside::OUTSIDE, self.port);
        let mut command =
            home.command(&[&[("SANDBOX_NATS_URL", &*url), ("SANDBOX_NATS_CA_FILE", &self.ca)], settings].concat());
        command.arg(role);
        command
    }

    pub fn gateway(&self, settings: &[(&str, &str)]) -> Daemon {
        let mut command = self.command(&self.home, "gateway", "gateway:gatewaysesame", settings);
        self.home.launch(command.env("DOCKER_HOST", "unix:///nowhere"), "listening").unwrap()
    }

    pub fn host_command(&self, home: &Home, settings: &[(&str, &str)]) -> Command {
        let mut command =
            self.command(home, "host", "default:hostsesame", &[&[("SANDBOX_DRAIN_TIMEOUT", "1ms")], settings].concat());
        command.env_remove("SANDBOX_API_TOKEN");
        command
    }

    /// A host of that engine on that machine. Its own API answers nowhere.
    pub fn host(&self, machine: &Machine, home: &Arc<Home>, engine: &str, settings: &[(&str, &str)]) -> Daemon {
        let (inner, mut command) = (self.host_command(home, settings), Command::new("/usr/bin/nsenter"));
        command.env_clear().envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.arg(format!("--net=/run/netns/{}", machine.name)).arg(inner.get_program()).arg("host");
        home.launch(command.env("DOCKER_HOST", engine::socket_of(engine)), "taking runs").unwrap()
    }
}

/// A network namespace that can dial out to the engines' own, and nothing more.
pub struct Machine {
    name: String,
}

impl Machine {
    pub fn new() -> Self {
        static COUNT: AtomicU8 = AtomicU8::new(0);
        let network =
            format!("198.19.{}", (std::process::id() % 16 * 16) as u8 + COUNT.fetch_add(1, Ordering::Relaxed) % 16);
        let machine = Self { name: format!("host-{:.8}", new_id()) };
        let name = &machine.name;
        machine.sh(&format!(
            r#"ip netns add {name}; ip link add {name} type veth peer eth0 netns {name}
            ip address add {network}.1/24 dev {name}; ip link set {name} up
            nsenter --net=/run/netns/{name} sh -ec 'ip address add {network}.2/24 dev eth0; ip link set eth0 up
                ip route add 198.18.0.0/16 via {network}.1; iptables -A INPUT -p tcp --syn -j DROP'"#
        ));
        machine
    }

    pub fn set_connected(&self, connected: bool) {
        self.sh(&format!("ip link set {} {}", self.name, if connected { "up" } else { "down" }));
    }

    pub fn listening_sockets(&self) -> String {
        self.sh(&format!("nsenter --net=/run/netns/{} ss -Hltun", self.name))
    }

    fn sh(&self, script: &str) -> String {
        output_of(Command::new("sh").args(["-ec", script]).env("PATH", "/usr/sbin:/usr/bin"))
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.sh(&format!("ip link delete {0}; ip netns delete {0}", self.name));
    }
}

/// What `TEST_THROUGH_GATEWAY` turns each test's daemon into: a host, whose API is a gateway's.
pub fn host_behind_a_gateway(home: &Arc<Home>, settings: &[(&str, &str)]) -> Result<Daemon, String> {
    let nats = Nats::start(false);
    let gateway = nats.gateway(&[&[("SANDBOX_CLAIM_TIMEOUT", "20s")], settings].concat());
    let mut host = home.launch(&mut nats.host_command(home, settings), "taking runs")?;
    eventually("the host", || gateway.send("GET", "/ready", ()).status == 200);
    host.api = gateway.api.clone();
    host.fleet = Some(Box::new((gateway, nats)));
    Ok(host)
}
