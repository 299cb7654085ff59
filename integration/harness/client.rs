use super::{Duration, TOKEN, Value, json, new_id};
use base64::{Engine, prelude::BASE64_STANDARD};
use std::{io::Write, net::TcpStream};
use ureq::{
    Agent, AsSendBody, Body,
    http::{HeaderMap, Request, Response},
};

#[derive(Clone)]
pub struct Api {
    pub address: String,
    pub token: Option<String>,
    agent: Agent,
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub bytes: Vec<u8>,
}

impl Reply {
    pub fn from(response: Response<Body>) -> Self {
        let (head, body) = response.into_parts();
        Self {
            status: head.status.as_u16(),
            headers: head.headers,
            bytes: body.into_with_config().read_to_vec().unwrap(),
        }
    }

    /// The body, which must be JSON and come with this status.
    #[track_caller]
    pub fn json(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{:.3000}", String::from_utf8_lossy(&self.bytes));
        assert_eq!(self.header("content-type"), "application/json");
        serde_json::from_slice(&self.bytes).unwrap()
    }

    #[track_caller]
    pub fn error(&self, status: u16) -> String {
        self.json(status)["error"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn output(&self, status: u16) -> String {
        self.json(status)["output"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .unwrap_or_else(|| panic!("no {name} header"))
            .to_str()
            .unwrap()
    }
}

impl Api {
    pub fn new(address: &str) -> Self {
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .timeout_global(Some(Duration::from_secs(600)));
        Self {
            address: address.into(),
            token: Some(TOKEN.into()),
            agent: config.build().into(),
        }
    }

    pub fn with_token(&self, token: Option<&str>) -> Self {
        Self {
            token: token.map(str::to_owned),
            ..self.clone()
        }
    }

    /// A response whose body is still to be read.
    #[track_caller]
    pub fn open(&self, method: &str, path: &str, headers: &[(&str, &str)], body: impl AsSendBody) -> Response<Body> {
        let mut request = Request::builder()
            .method(method)
            .uri(format!("http://{}{path}", self.address));
        if let Some(token) = &self.token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let request = headers
            .iter()
            .fold(request, |request, (name, value)| request.header(*name, *value));
        self.agent.run(request.body(body).unwrap()).unwrap()
    }

    #[track_caller]
    pub fn send(&self, method: &str, path: &str, body: impl AsSendBody) -> Reply {
        Reply::from(self.open(method, path, &[], body))
    }

    /// A connection on which the head of a request has been sent.
    pub fn begin(&self, method: &str, path: &str, headers: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        let token = self.token.as_deref().unwrap_or_default();
        let head = format!("{method} {path} HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer {token}\r\n{headers}\r\n");
        stream.write_all(head.as_bytes()).unwrap();
        stream
    }

    #[track_caller]
    pub fn try_create(&self, id: &str, mut fields: Value) -> Reply {
        fields["workflowExecutionId"] = id.into();
        self.send("POST", "/api/v1/sandboxes", fields.to_string())
    }

    #[track_caller]
    pub fn create_with(&self, fields: Value) -> Sandbox {
        let execution_id = new_id();
        Sandbox {
            info: self.try_create(&execution_id, fields).json(201),
            api: self.clone(),
            execution_id,
        }
    }

    #[track_caller]
    pub fn create(&self) -> Sandbox {
        self.create_with(json!({}))
    }

    /// A handle for that id, whether or not it has a sandbox.
    pub fn sandbox(&self, id: &str) -> Sandbox {
        Sandbox {
            api: self.clone(),
            execution_id: id.into(),
            info: Value::Null,
        }
    }

    pub fn sandboxes(&self) -> Vec<Sandbox> {
        let listed: Vec<Value> = serde_json::from_value(self.send("GET", "/api/v1/sandboxes", ()).json(200)).unwrap();
        let handle = |info: Value| Sandbox {
            api: self.clone(),
            execution_id: info["workflowExecutionId"].as_str().unwrap().into(),
            info,
        };
        listed.into_iter().map(handle).collect()
    }

    /// It never panics, and gives up on a server that is broken or wants another token.
    pub(super) fn try_to_end_all(&self) -> Option<()> {
        let send = |method: &str, path: &str| {
            let request = Request::builder()
                .method(method)
                .uri(format!("http://{}/api/v1/sandboxes{path}", self.address));
            let request = request
                .header("authorization", format!("Bearer {TOKEN}"))
                .body(())
                .ok()?;
            let request = self
                .agent
                .configure_request(request)
                .timeout_global(Some(Duration::from_secs(10)))
                .build();
            self.agent.run(request).ok()?.into_body().read_to_vec().ok()
        };
        let listed: Vec<Value> = serde_json::from_slice(&send("GET", "")?).ok()?;
        for sandbox in listed {
            send("DELETE", &format!("/{}", sandbox["workflowExecutionId"].as_str()?))?;
        }
        Some(())
    }

    pub fn end_all(&self) {
        self.sandboxes().iter().for_each(Sandbox::complete);
    }
}

#[derive(Clone)]
pub struct Sandbox {
    pub api: Api,
    pub execution_id: String,
    /// What create answered.
    pub info: Value,
}

impl Sandbox {
    pub fn field(&self, name: &str) -> &str {
        self.info[name].as_str().unwrap()
    }

    pub fn url(&self, rest: &str) -> String {
        format!("/api/v1/sandboxes/{}{rest}", self.execution_id)
    }

    #[track_caller]
    pub fn send(&self, method: &str, rest: &str, body: impl AsSendBody) -> Reply {
        self.api.send(method, &self.url(rest), body)
    }

    #[track_caller]
    pub fn get(&self, rest: &str) -> Reply {
        self.send("GET", rest, ())
    }

    #[track_caller]
    pub fn post(&self, rest: &str, body: Value) -> Reply {
        self.send("POST", rest, body.to_string())
    }

    #[track_caller]
    pub fn exec(&self, argv: &[&str]) -> Reply {
        self.post("/exec", json!({"command": argv[0], "args": argv[1..]}))
    }

    #[track_caller]
    pub fn try_sh(&self, script: &str, timeout_seconds: i64) -> Reply {
        self.post(
            "/exec",
            json!({"command": "sh", "args": ["-c", script], "timeoutSeconds": timeout_seconds}),
        )
    }

    /// The trimmed output of a script that must succeed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.exec(&["sh", "-ec", script]).output(200).trim().to_owned()
    }

    #[track_caller]
    pub fn file(&self, method: &str, route: &str, path: &str, body: impl AsSendBody) -> Reply {
        let path: String = form_urlencoded::byte_serialize(path.as_bytes()).collect();
        self.send(method, &format!("{route}?path={path}"), body)
    }

    #[track_caller]
    pub fn try_write(&self, path: &str, content: impl AsRef<[u8]>) -> Reply {
        self.file(
            "PUT",
            "/files/content",
            path,
            format!(r#"{{"contentBase64":"{}"}}"#, BASE64_STANDARD.encode(content)),
        )
    }

    #[track_caller]
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        assert_eq!(self.try_write(path, content).json(200), json!({"ok": true}));
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> Vec<u8> {
        BASE64_STANDARD
            .decode(
                self.file("GET", "/files/content", path, ()).json(200)["contentBase64"]
                    .as_str()
                    .unwrap(),
            )
            .unwrap()
    }

    #[track_caller]
    pub fn text(&self, path: &str) -> String {
        String::from_utf8(self.read(path)).unwrap().trim().to_owned()
    }

    pub fn has(&self, path: &str) -> bool {
        self.file("GET", "/files/raw", path, ()).status == 200
    }

    #[track_caller]
    pub fn names(&self, path: &str) -> Vec<String> {
        let listing = self.file("GET", "/files", path, ()).json(200);
        listing
            .as_array()
            .unwrap()
            .iter()
            .map(|entry| entry["name"].as_str().unwrap().to_owned())
            .collect()
    }

    #[track_caller]
    pub fn remove(&self, path: &str) {
        assert_eq!(self.file("DELETE", "/files", path, ()).json(200), json!({"ok": true}));
    }

    #[track_caller]
    pub fn complete(&self) {
        assert_eq!(self.send("POST", "/complete", "").json(200), json!({"ok": true}));
    }
}
