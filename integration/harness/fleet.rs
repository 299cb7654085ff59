//! NATS, gateways, and hosts in network namespaces that accept no connection.

use super::{Daemon, Duration, Home, Server, engine, eventually, free_port, json, new_id, output_of, outside};
use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpStream,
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
        let (home, mut configuration, mut ca) = (
            Home::new(),
            include_str!("../../deploy/nats.conf").to_owned(),
            String::new(),
        );
        if tls {
            let [cert, key] = outside::certificate(&home, &format!("IP:{}", outside::OUTSIDE));
            configuration += &format!("tls {{cert_file: {cert:?}, key_file: {key:?}}}\n");
            ca = cert.display().to_string();
        }
        fs::write(home.path.join("nats.conf"), configuration).unwrap();
        let mut nats = Self {
            home,
            port: free_port(),
            server: None,
            ca,
        };
        nats.up();
        nats
    }

    pub fn up(&mut self) {
        self.server = Some(serve(&self.home, nats_server(), "data", self.port));
    }

    /// Three servers, which are all reached through the first one's address.
    pub fn cluster() -> (Self, Vec<Server>) {
        let home = Home::new();
        fs::write(home.path.join("nats.conf"), include_str!("../../deploy/nats.conf")).unwrap();
        let ports = [(); 3].map(|()| free_port());
        let routes = [(); 3].map(|()| format!("nats://127.0.0.1:{}", free_port()));
        let start = |index: usize| {
            let mut command = nats_server();
            command.args([
                "--name",
                &index.to_string(),
                "--cluster_name",
                "test",
                "--cluster",
                &routes[index],
            ]);
            command.args([
                "--routes",
                &routes.join(","),
                "--client_advertise",
                &format!("{}:{}", outside::OUTSIDE, ports[index]),
            ]);
            serve(&home, command, &format!("data-{index}"), ports[index])
        };
        let servers = (0..3).map(start).collect();
        (
            Self {
                home,
                port: ports[0],
                server: None,
                ca: String::new(),
            },
            servers,
        )
    }

    /// Logs in, sends these lines of NATS's protocol and a ping, and gives what comes until `end` has.
    pub fn converse(port: u16, login: [&str; 2], lines: &str, end: &str) -> String {
        let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(3))).unwrap();
        let connect = json!({"user": login[0], "pass": login[1], "verbose": false});
        write!(stream, "CONNECT {connect}\r\n{lines}PING\r\n").unwrap();
        let mut said = String::new();
        let mut reader = BufReader::new(stream);
        while !said.contains(end) && reader.read_line(&mut said).is_ok_and(|count| count > 0) {}
        said
    }

    /// The index of the server that leads the claims' stream.
    pub fn leader(&self) -> Option<usize> {
        let ask = "SUB answer 1\r\nPUB $JS.API.STREAM.INFO.KV_sandbox-claims answer 0\r\n\r\n";
        let said = Self::converse(self.port, ["gateway", "gatewaysesame"], ask, "stream_info_response");
        said.split_once(r#""leader":""#)?.1[..1].parse().ok()
    }

    pub fn try_gateway(&self, settings: &[(&str, &str)]) -> Result<Daemon, String> {
        let mut command = self.command(&self.home, "gateway", "gateway:gatewaysesame", settings);
        self.home
            .launch(command.env("DOCKER_HOST", "unix:///nowhere"), "listening")
    }

    fn command(&self, home: &Home, role: &str, login: &str, settings: &[(&str, &str)]) -> Command {
        let url = format!("nats://{login}@{}:{}", outside::OUTSIDE, self.port);
        let mut command = home.command(
            &[
                &[("SANDBOX_NATS_URL", &*url), ("SANDBOX_NATS_CA_FILE", &self.ca)],
                settings,
            ]
            .concat(),
        );
        command.arg(role);
        command
    }

    pub fn gateway(&self, settings: &[(&str, &str)]) -> Daemon {
        self.try_gateway(settings).unwrap()
    }

    pub fn host_command(&self, home: &Home, settings: &[(&str, &str)]) -> Command {
        let mut command = self.command(
            home,
            "host",
            "default:hostsesame",
            &[&[("SANDBOX_DRAIN_TIMEOUT", "1ms")], settings].concat(),
        );
        command.env_remove("SANDBOX_API_TOKEN");
        command
    }

    /// A host of that engine on that machine. Its own API answers nowhere.
    pub fn host(&self, machine: &Machine, home: &Arc<Home>, engine: &str, settings: &[(&str, &str)]) -> Daemon {
        let (inner, mut command) = (self.host_command(home, settings), Command::new("/usr/bin/nsenter"));
        command
            .env_clear()
            .envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command
            .arg(format!("--net=/run/netns/{}", machine.name))
            .arg(inner.get_program())
            .arg("host");
        home.launch(command.env("DOCKER_HOST", engine::socket_of(engine)), "taking runs")
            .unwrap()
    }
}

/// Debian's, unless `TEST_NATS_SERVER` names another release's program.
fn nats_server() -> Command {
    Command::new(std::env::var_os("TEST_NATS_SERVER").unwrap_or("/usr/sbin/nats-server".into()))
}

fn serve(home: &Home, mut command: Command, data: &str, port: u16) -> Server {
    command.args([
        "--config",
        "nats.conf",
        "--store_dir",
        data,
        "--port",
        &port.to_string(),
    ]);
    command.envs([
        ("NATS_GATEWAY_PASSWORD", "gatewaysesame"),
        ("NATS_HOST_PASSWORD", "hostsesame"),
    ]);
    Server::start(command.current_dir(&home.path).stderr(Stdio::null()), port).killed_on_drop()
}

/// A network namespace that can dial out to the engines' own, and nothing more.
pub struct Machine {
    name: String,
}

impl Machine {
    pub fn new() -> Self {
        static COUNT: AtomicU8 = AtomicU8::new(0);
        let network = format!(
            "198.19.{}",
            (std::process::id() % 16 * 16) as u8 + COUNT.fetch_add(1, Ordering::Relaxed) % 16
        );
        let machine = Self {
            name: format!("host-{:.8}", new_id()),
        };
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
        self.sh(&format!(
            "ip link set {} {}",
            self.name,
            if connected { "up" } else { "down" }
        ));
    }

    pub fn listening_sockets(&self) -> String {
        self.sh(&format!("nsenter --net=/run/netns/{} ss -Hltun", self.name))
    }

    fn sh(&self, script: &str) -> String {
        output_of(
            Command::new("sh")
                .args(["-ec", script])
                .env("PATH", "/usr/sbin:/usr/bin"),
        )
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
