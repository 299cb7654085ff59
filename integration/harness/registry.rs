use super::{Sandbox, eventually};
use std::{
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    thread::scope,
};

/// Runs `check` while an npm registry answers on the sandbox's loopback, and `.npmrc` points at it.
pub fn while_serving(sandbox: &Sandbox, check: impl FnOnce()) {
    scope(|scope| {
        scope.spawn(|| sandbox.exec(&["node", "-e", include_str!("registry.js")]).output(200));
        eventually("the registry", || sandbox.has(".npmrc"));
        let checked = catch_unwind(AssertUnwindSafe(check));
        sandbox.write("stop", "");
        checked.unwrap_or_else(|panic| resume_unwind(panic));
    });
}
