//! The release binary over HTTP, against baselines taken in the same run. `make bench` runs it on
//! each engine; `docs/performance.md` gives the method. Arguments choose groups by name.
#![allow(clippy::unwrap_used, clippy::disallowed_types, clippy::disallowed_methods)]

mod cli_design;
mod clients;
mod commands;
mod e2b;
mod egress;
mod files;
mod fleet;
#[path = "../integration/harness/mod.rs"]
#[allow(dead_code, unused_imports)]
mod harness;
mod history;
mod interactive;
mod lifecycle;
mod peers;
mod preview;
mod report;
mod scale;
mod secrets;
mod work;
mod writable;

const GROUPS: &[(&str, fn())] = &[
    ("create", lifecycle::create),
    ("burst", lifecycle::burst),
    ("render", lifecycle::render),
    ("loop", preview::edit_loop),
    ("first-use", preview::first_use),
    ("exec", commands::run),
    ("history", history::run),
    ("clients", clients::run),
    ("e2b", e2b::run),
    ("keystroke", interactive::keystroke),
    ("port", interactive::port),
    ("fork", interactive::fork),
    ("files", files::run),
    ("archives", files::archives),
    ("egress", egress::run),
    ("secrets", secrets::run),
    ("checkout", work::checkout),
    ("restore", work::restore),
    ("writable", writable::run),
    ("scale", scale::run),
    ("fleet", fleet::run),
    ("crowd", lifecycle::crowd),
];

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    report::heading();
    for (name, group) in GROUPS.iter().copied() {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            group();
        }
    }
}
