//! The listener for E2B's SDKs, and those SDKs as `scripts/clients.sh` has installed them.

use super::{Api, Daemon, Reply, TOKEN, clients};
use std::process::Command;

pub const E2B: [(&str, &str); 2] = [
    ("SANDBOX_E2B_PORT", "0"),
    ("SANDBOX_E2B_TEMPLATES", "base=sandbox-executor-small:local"),
];
pub const E2B_IMAGE: &str = "sandbox-executor-e2b:local";
pub const RELEASES: [&str; 2] = ["oldest", "newest"];

impl Daemon {
    pub fn e2b_address(&self) -> String {
        let log = self.fleet.as_ref().map_or_else(|| self.log(), |fleet| fleet.0.log());
        let (_, rest) = log.split_once("serving E2B's API address=").unwrap();
        rest.lines().next().unwrap().into()
    }

    #[track_caller]
    pub fn e2b(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Reply {
        let listener = Api::new(&self.e2b_address()).with_token(None);
        Reply::from(listener.open(method, path, headers, body))
    }

    /// Gives Python or Node that release of the SDK, aimed at this daemon.
    pub fn with_e2b(&self, mut program: Command, release: &str) -> Command {
        let packages = clients::folder().join("e2b");
        let url = format!("http://{}", self.e2b_address());
        program
            .current_dir(&packages)
            .env("PYTHONPATH", packages.join(release))
            .envs([
                ("E2B_API_URL", &*url),
                ("E2B_SANDBOX_URL", &url),
                ("E2B_API_KEY", TOKEN),
            ])
            .env("E2B_VALIDATE_API_KEY", "false");
        program
    }
}
