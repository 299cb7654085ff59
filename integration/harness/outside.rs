//! Servers that stand in for the outside, on addresses of the engines' own network namespace.

use super::{Home, SMALL_IMAGE, Server, engine, free_port, output_of};
use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    path::PathBuf,
    process::{Command, Stdio},
    sync::{Arc, Mutex},
    thread,
};

pub const OUTSIDE: &str = "198.18.0.1";

/// Names for the outside, and the range that makes all of them but `unlisted.test` reachable.
pub const NAMES: [(&str, &str); 2] = [
    (
        "SANDBOX_EGRESS_HOSTS",
        "a.test=198.18.0.1,b.test=198.18.0.1,x.c.test=198.18.0.1,unlisted.test=198.18.1.1",
    ),
    ("SANDBOX_EGRESS_ALLOW_CIDRS", "198.18.0.0/24"),
];

/// Answers `GET /bytes/N` with so many, CONNECT with a greeting, and all else with the request's head.
pub struct Web {
    pub port: u16,
    pub heads: Arc<Mutex<Vec<String>>>,
}

impl Web {
    pub fn start() -> Self {
        Self::on(0)
    }

    pub fn on(port: u16) -> Self {
        let (listener, heads) = (
            TcpListener::bind(("0.0.0.0", port)).unwrap(),
            Arc::<Mutex<Vec<String>>>::default(),
        );
        let web = Self {
            port: listener.local_addr().unwrap().port(),
            heads: heads.clone(),
        };
        thread::spawn(move || {
            for stream in listener.incoming().take(2000).flatten() {
                let heads = heads.clone();
                thread::spawn(move || answer(stream, &heads));
            }
        });
        web
    }
}

fn answer(mut stream: TcpStream, heads: &Mutex<Vec<String>>) -> io::Result<()> {
    let lines = BufReader::new(&stream)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty());
    let head = lines.collect::<Vec<_>>().join("\n").to_lowercase();
    heads.lock().unwrap().push(head.clone());
    if head.starts_with("connect ") {
        return stream.write_all(b"HTTP/1.1 200 OK\r\n\r\nthrough the upstream");
    }
    let count = head
        .strip_prefix("get /bytes/")
        .map(|rest| rest.split(' ').next().unwrap().parse::<u64>().unwrap());
    write!(
        stream,
        "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
        count.unwrap_or(head.len() as u64)
    )?;
    match count {
        Some(count) => io::copy(
            &mut BufReader::with_capacity(1 << 20, io::repeat(0).take(count)),
            &mut stream,
        )
        .map(drop),
        None => stream.write_all(head.as_bytes()),
    }
}

/// A self-signed certificate and its key, for these alternative names.
pub fn certificate(home: &Home, names: &str) -> [PathBuf; 2] {
    let files = ["cert.pem", "key.pem"].map(|name| home.path.join(name));
    let make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -addext basicConstraints=CA:FALSE -nodes -subj /CN=test -out cert.pem -keyout key.pem";
    output_of(
        Command::new("openssl")
            .args(make.split(' '))
            .args(["-addext", &format!("subjectAltName={names}")])
            .current_dir(&home.path),
    );
    files
}

/// See `tls_server.py`.
pub struct TlsServer {
    pub port: u16,
    pub certificate: PathBuf,
    _server: Server,
    home: Arc<Home>,
}

impl TlsServer {
    pub fn start(names: &str) -> Self {
        let home = Home::new();
        let port = free_port();
        let [certificate, _] = certificate(&home, names);
        let mut command = Command::new("python3");
        command
            .args(["-c", include_str!("tls_server.py"), &port.to_string()])
            .current_dir(&home.path)
            .stderr(Stdio::null());
        Self {
            port,
            certificate,
            _server: Server::start(&mut command, port),
            home,
        }
    }

    /// The method, the URL and the key of each request since the last call.
    pub fn take_requests(&self) -> Vec<String> {
        let file = self.home.path.join("requests");
        let notes = std::fs::read_to_string(&file).unwrap_or_default();
        std::fs::write(file, "").unwrap();
        notes.lines().map(str::to_owned).collect()
    }
}

/// See `registry.js`.
pub fn npm_registry() -> (Server, u16) {
    let port = free_port();
    let run = [
        "run",
        "--rm",
        "--network",
        "host",
        "--workdir",
        "/tmp",
        "--entrypoint",
        "node",
        SMALL_IMAGE,
        "-e",
    ];
    (
        Server::start(
            engine::command(&run).args([include_str!("registry.js"), &port.to_string()]),
            port,
        ),
        port,
    )
}

/// Serves the bare repositories in `home/git` to the login `user:sesame`.
pub struct GitServer {
    pub folder: PathBuf,
    pub url: String,
    _server: Server,
}

impl GitServer {
    pub fn start(home: &Home) -> Self {
        Self::start_at(home, &format!("http://{OUTSIDE}"), &[])
    }

    /// The home must have a [`certificate`] for that name.
    pub fn start_with_tls(home: &Home, name: &str) -> Self {
        Self::start_at(home, &format!("https://{name}"), &["../cert.pem", "../key.pem"])
    }

    fn start_at(home: &Home, origin: &str, tls_files: &[&str]) -> Self {
        let (port, folder) = (free_port(), home.path.join("git"));
        std::fs::create_dir(&folder).unwrap();
        let mut command = Command::new("python3");
        command
            .args(["-c", include_str!("git_server.py"), &port.to_string()])
            .args(tls_files)
            .current_dir(&folder)
            .stderr(Stdio::null());
        Self {
            _server: Server::start(&mut command, port),
            url: format!("{origin}:{port}"),
            folder,
        }
    }

    /// Runs a script among the repositories.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let identity = [
            "GIT_AUTHOR_NAME",
            "GIT_AUTHOR_EMAIL",
            "GIT_COMMITTER_NAME",
            "GIT_COMMITTER_EMAIL",
        ];
        output_of(
            Command::new("sh")
                .args(["-ec", script])
                .envs(identity.map(|name| (name, "test")))
                .current_dir(&self.folder),
        )
    }
}
