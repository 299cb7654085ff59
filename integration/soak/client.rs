//! A client that takes runs through their lives, and accepts no answer that no fault explains.

use super::faults::{Answer, History};
use crate::harness::*;
use std::{
    io::{ErrorKind, Read, Write},
    net::TcpStream,
    thread::sleep,
    time::Instant,
};

pub struct Client<'a> {
    pub port: u16,
    pub history: &'a History,
    pub key: String,
    /// The port of a server on the egress list, if sandboxes have egress.
    pub outside_port: Option<u16>,
    /// The last write under its key that the daemon has acknowledged.
    pub saved: Option<String>,
    /// Whether it keeps its file in a writable folder of the image.
    pub uses_writable_folder: bool,
    /// The body of its current run's create.
    pub create: Value,
    /// That of its current run, once the create has answered.
    pub container: Option<String>,
}

impl Client<'_> {
    /// There is no answer if the client hangs up.
    fn send(&self, method: &str, path: &str, body: &str, hang_up: bool) -> Option<Answer> {
        let head = format!(
            "Host: test\r\nConnection: close\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {}",
            body.len()
        );
        let request = format!("{method} /api/v1/sandboxes{path} HTTP/1.1\r\n{head}\r\n\r\n{body}");
        let Ok(mut stream) = TcpStream::connect(("127.0.0.1", self.port)) else {
            return Some(Answer::Broken);
        };
        stream.set_read_timeout(Some(Duration::from_secs(300))).unwrap();
        let sent = stream.write_all(request.as_bytes());
        if hang_up {
            sleep(Duration::from_millis(fastrand::u64(..100)));
            return None;
        }
        let mut reply = String::new();
        let read = sent.and_then(|()| stream.read_to_string(&mut reply));
        assert!(
            !read.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock),
            "{method} {path} hangs"
        );
        Some(match read.ok().and(reply.split_once("\r\n\r\n")) {
            Some((head, body)) if is_complete(head, body) => Answer::Reply {
                status: head[9..12].parse().unwrap(),
                body: body.into(),
            },
            _ => Answer::Broken,
        })
    }

    /// The status and body, if the status is one of these. The client may hang up, or a fault may come between.
    fn attempt(&mut self, method: &str, path: &str, body: &str, statuses: &[u16]) -> Option<(u16, String)> {
        let sent = Instant::now();
        match self.send(method, path, body, fastrand::u8(..12) == 0)? {
            Answer::Reply { status: 404, body } if body.contains("a create with the same id goes on") => {
                self.start(&path[1..37]);
                None
            }
            Answer::Reply { status, body } if statuses.contains(&status) => Some((status, body)),
            answer => {
                let is_explained = self
                    .history
                    .explains(&answer, sent, method, path, self.container.as_deref());
                assert!(is_explained, "no fault explains {method} {path} {body}: {answer:?}");
                sleep(Duration::from_millis(500));
                None
            }
        }
    }

    fn insist(&mut self, method: &str, path: &str, body: &str, statuses: &[u16]) -> (u16, String) {
        let answer = (0..600).find_map(|_| self.attempt(method, path, body, statuses));
        answer.unwrap_or_else(|| panic!("{method} {path} keeps failing"))
    }

    /// Creates the run, or goes on from the work that a restart has left under its id or its fork's.
    fn start(&mut self, id: &str) {
        let is_fork = self.create["workflowExecutionId"] != id;
        let mut body = self.create.clone();
        if is_fork {
            body = with(body, json!({"workflowExecutionId": id, "workspaceKey": null}));
        }
        self.container = None;
        let (_, created) = self.insist("POST", "", &body.to_string(), &[200, 201]);
        let created: Value = serde_json::from_str(&created).unwrap();
        self.container = created["containerName"].as_str().filter(|_| !is_fork).map(Into::into);
    }

    fn file_of(&self, id: &str) -> String {
        let path = if self.uses_writable_folder {
            "/srv/file&scope=container"
        } else {
            "file"
        };
        format!("/{id}/files/raw?path={path}")
    }

    pub fn lifecycle(&mut self) {
        let id = new_id();
        let key = fastrand::bool().then(|| self.key.clone());
        let file = self.file_of(&id);
        let writable = self.uses_writable_folder.then_some(["/srv"]);
        self.create = json!({"workflowExecutionId": id, "workspaceKey": key, "writable": writable});
        self.start(&id);
        if let Some(saved) = key.as_ref().and(self.saved.clone()) {
            assert_eq!(self.insist("GET", &file, "", &[200]).1, saved, "a saved write was lost");
        }
        self.insist("PUT", &file, &id, &[200]);
        if fastrand::u8(..4) == 0 {
            self.run_detached(&id)
        } else {
            self.run_attached(&id)
        }
        if fastrand::u8(..4) == 0 {
            self.fork(&id);
        }
        if let Some(port) = self.outside_port {
            // The egress container may have been killed, and the request then fails inside the command.
            let fetch = format!(
                "exec 3<>/dev/tcp/127.0.0.1/3128; printf 'GET http://a.test:{port}/ HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3; true"
            );
            self.insist(
                "POST",
                &format!("/{id}/exec"),
                &json!({"command": "bash", "args": ["-c", fetch]}).to_string(),
                &[200],
            );
        }
        assert_eq!(
            self.insist("GET", &file, "", &[200]).1,
            id,
            "an acknowledged write was lost"
        );
        // It is gone already if an earlier attempt got through.
        self.insist("POST", &format!("/{id}/complete"), "", &[200, 404]);
        if key.is_some() {
            self.saved = Some(id);
        }
    }

    fn fork(&mut self, source: &str) {
        // With a service, the source has to be paused.
        let service = with(script("exec sleep 900"), json!({"service": true}));
        self.attempt("POST", &format!("/{source}/execs"), &service.to_string(), &[202]);
        let id = new_id();
        let create = json!({"workflowExecutionId": id, "from": source}).to_string();
        let is_created = (0..600).any(|_| {
            self.container = None;
            match self.attempt("POST", "", &create, &[200, 201, 404, 409]) {
                // A restart has ended the source.
                Some((404, _)) => {
                    self.start(source);
                    false
                }
                // A restart has ended the fork before its create was answered, and the next request resumes it.
                Some((409, body)) => body.contains("saved work") || body.contains("SAVE_PENDING"),
                answer => answer.is_some(),
            }
        });
        assert!(is_created, "a fork keeps failing");
        let (_, content) = self.insist("GET", &self.file_of(&id), "", &[200]);
        assert_eq!(content, source, "a fork lacks an acknowledged write");
        self.insist("POST", &format!("/{id}/complete"), "", &[200, 404]);
        self.start(source);
    }

    fn run_attached(&mut self, id: &str) {
        let ran = self
            .attempt("POST", &format!("/{id}/exec"), &counted_command(id).to_string(), &[200])
            .is_some();
        self.check_runs(id, ran);
    }

    fn run_detached(&mut self, id: &str) {
        let request = with(counted_command(id), json!({"id": "detached"}));
        self.attempt("POST", &format!("/{id}/execs"), &request.to_string(), &[202]);
        // The daemon has no record of it if it never started, or if the daemon has been replaced.
        let (_, events) = self.insist("GET", &format!("/{id}/execs/detached/events"), "", &[200, 404]);
        assert!(
            !events.contains("DISK_LIMIT"),
            "a run was stopped for another: {events}"
        );
        self.check_runs(id, events.contains(r#""exitCode":0"#));
    }

    /// The command must have run once if it succeeded, and never twice.
    fn check_runs(&mut self, id: &str, has_succeeded: bool) {
        self.insist("POST", &format!("/{id}/exec"), r#"{"command":"true"}"#, &[200]);
        let (status, lines) = self.insist(
            "GET",
            &format!("/{id}/files/raw?path=node_modules/runs"),
            "",
            &[200, 404],
        );
        // A key's earlier runs have their lines there too.
        let count = lines.matches(id).count();
        assert!(
            count == 1 || count == 0 && !has_succeeded,
            "{has_succeeded} {status} {lines:?}"
        );
    }
}

/// A daemon that is killed between a reply's head and its end closes the connection without an error.
fn is_complete(head: &str, body: &str) -> bool {
    match head.lines().find_map(|line| line.strip_prefix("content-length: ")) {
        Some(length) => length.parse() == Ok(body.len()),
        None => body.ends_with("0\r\n\r\n"),
    }
}

fn counted_command(id: &str) -> Value {
    script(&format!("echo {id} >> /workspace/node_modules/runs; sleep 0.1"))
}
