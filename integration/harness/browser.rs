//! A real browser. It shares the tests' network, as a user's shares their machine's.

use super::{Value, engine, json};
use base64::{Engine, prelude::BASE64_STANDARD};
use std::{
    io::{BufRead, BufReader, Lines, Write},
    process::{Child, ChildStdout, Stdio},
};

pub struct Browser {
    process: Child,
    replies: Lines<BufReader<ChildStdout>>,
}

impl Browser {
    pub fn start() -> Self {
        let mut command = engine::command(&["run", "--rm", "--interactive", "--network=host", "--shm-size=512m"]);
        command.args(["--workdir=/opt/remotion-template", "reelbolt-sandbox-runtime:local"]);
        command.args(["node", "-e", include_str!("browser.js")]);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self {
            replies: BufReader::new(process.stdout.take().unwrap()).lines(),
            process,
        }
    }

    #[track_caller]
    pub fn open(&mut self, url: &str) {
        self.step(json!({"open": url}));
    }

    /// Gives the first value of a JavaScript expression that counts as true.
    #[track_caller]
    pub fn until(&mut self, expression: &str) -> Value {
        self.step(json!({"until": expression}))
    }

    #[track_caller]
    pub fn until_shown(&mut self, text: &str) {
        self.until(&format!("document.body.innerText.includes({})", json!(text)));
    }

    /// Clicks the first link or button with this text, once there is one.
    #[track_caller]
    pub fn click(&mut self, text: &str) {
        self.until(&format!(
            "[...document.querySelectorAll('a, button')].find(found => found.innerText == {}).click() ?? true",
            json!(text)
        ));
    }

    /// A PNG of the whole page. The scheme is `light` or `dark`.
    pub fn screenshot(&mut self, width: u32, scheme: &str) -> Vec<u8> {
        let picture = self.step(json!({"screenshot": {"width": width, "scheme": scheme}}));
        BASE64_STANDARD.decode(picture.as_str().unwrap()).unwrap()
    }

    #[track_caller]
    fn step(&mut self, step: Value) -> Value {
        writeln!(self.process.stdin.as_ref().unwrap(), "{step}").unwrap();
        let result = self
            .replies
            .find_map(|line| line.unwrap().strip_prefix("result: ").map(str::to_owned));
        serde_json::from_str(&result.unwrap_or_else(|| panic!("the browser failed at {step}"))).unwrap()
    }
}

impl Drop for Browser {
    /// Waiting closes its input, which ends it.
    fn drop(&mut self) {
        let _ = self.process.wait();
    }
}
