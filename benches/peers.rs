//! Other servers to compare with, each on loopback and ended when dropped.

use crate::harness::*;
use std::{
    fs,
    process::{Command, Stdio},
};

pub struct Nginx {
    pub api: Api,
    _server: Server,
}

impl Nginx {
    pub fn start(home: &Home, folder: &str) -> Self {
        let port = free_port();
        let scratch = home.path.display();
        let configuration = format!(
            "daemon off; user root; worker_processes auto; pid {scratch}/nginx.pid; error_log stderr; events {{}}
             http {{ access_log off; sendfile on; tcp_nopush on; keepalive_requests 1000000;
                     client_body_temp_path {scratch}/nginx; client_max_body_size 0;
                     server {{ listen 127.0.0.1:{port} reuseport; root {folder};
                               autoindex on; autoindex_format json; dav_methods PUT; }} }}"
        );
        let file = home.path.join("nginx.conf");
        fs::write(&file, configuration).unwrap();
        Self {
            _server: Server::start(Command::new("nginx").arg("-c").arg(file), port),
            api: Api::new(&format!("127.0.0.1:{port}")),
        }
    }
}

/// SWE-ReX's server, run straight on the host, which spares it a container's port forwarding.
pub struct SweRex {
    api: Api,
    _server: Server,
}

impl SweRex {
    pub fn start() -> Option<Self> {
        let program = Some(engine::state().join("swe-rex/bin/swerex-remote")).filter(|program| program.exists())?;
        let port = free_port();
        let mut command = Command::new(program);
        command.args([
            "--host",
            "127.0.0.1",
            "--port",
            &port.to_string(),
            "--auth-token",
            TOKEN,
        ]);
        let server = Server::start(command.stdout(Stdio::null()).stderr(Stdio::null()), port);
        Some(Self {
            api: Api::new(&format!("127.0.0.1:{port}")),
            _server: server,
        })
    }

    pub fn exec_true(&self) {
        let headers = [("x-api-key", TOKEN), ("content-type", "application/json")];
        assert_eq!(
            Reply::from(self.api.open("POST", "/execute", &headers, r#"{"command":["true"]}"#)).json(200)["exit_code"],
            0
        );
    }
}
