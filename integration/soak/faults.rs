//! The faults that the soak causes, and the answers that the docs promise for each.

use crate::harness::*;
use std::{sync::Mutex, time::Instant};

#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    /// The container of this name is killed.
    Container(String),
    Engine,
    Daemon,
    /// A sandbox or another program takes the disk below its floor.
    Disk,
    Nats,
}

impl Fault {
    /// How long its effects may outlast it.
    fn aftermath(&self, answer: &Answer) -> Duration {
        let is_save_pending = matches!(answer, Answer::Reply { body, .. } if body.contains("SAVE_PENDING"));
        Duration::from_secs(match self {
            // An ending that failed is tried again within 30 s, and in the meantime its key is pending.
            _ if is_save_pending => 35,
            Self::Engine | Self::Daemon => 35,
            // A call that lost a message is given up after 15 s of silence.
            Self::Nats => 20,
            Self::Container(_) | Self::Disk => 1,
        })
    }

    /// `container` is that of the request's sandbox, which a create does not know yet.
    fn explains(&self, answer: &Answer, method: &str, path: &str, container: Option<&str>) -> bool {
        let Answer::Reply { status, body } = answer else {
            return matches!(self, Self::Daemon | Self::Nats);
        };
        let code = serde_json::from_str::<Value>(body).unwrap_or_default()["code"]
            .as_str()
            .map(str::to_owned);
        let outcome = (*status, code.as_deref().unwrap_or_default());
        let lost_its_container = match container {
            Some(_) => matches!(outcome, (409 | 500, "INTERRUPTED") | (500, "SANDBOX_NOT_RUNNING")),
            None => *status == 500 || outcome == (409, "INTERRUPTED"),
        };
        match self {
            // Such a container copies a run's changes for its save.
            Self::Container(killed) if killed.starts_with("rf-job-") => {
                outcome == (409, "SAVE_PENDING") || lost_its_container && container.is_none()
            }
            Self::Container(killed) => lost_its_container && container.is_none_or(|own| own == killed),
            Self::Engine => {
                lost_its_container || matches!(outcome, (503, "ENGINE_UNAVAILABLE") | (409, "SAVE_PENDING"))
            }
            Self::Daemon => outcome == (409, "SAVE_PENDING"),
            Self::Disk => {
                let is_write_or_create = method == "PUT" || path.is_empty();
                matches!(outcome, (503, "DISK_FULL") | (409, "SAVE_PENDING"))
                    || outcome == (507, "DISK_LIMIT") && is_write_or_create
            }
            Self::Nats => matches!(outcome, (503, "FLEET_UNAVAILABLE") | (409, "SAVE_PENDING")),
        }
    }
}

#[derive(Debug)]
pub enum Answer {
    Reply {
        status: u16,
        body: String,
    },
    /// The connection was refused, or broke.
    Broken,
}

struct Episode {
    fault: Fault,
    ended: Option<Instant>,
}

/// The faults so far.
#[derive(Default)]
pub struct History(Mutex<Vec<Episode>>);

impl History {
    pub fn during(&self, fault: Fault, cause: impl FnOnce()) {
        self.0.lock().unwrap().push(Episode { fault, ended: None });
        cause();
        self.0.lock().unwrap().last_mut().unwrap().ended = Some(Instant::now());
    }

    /// Whether a fault that was under way since `sent` may give this answer.
    pub fn explains(&self, answer: &Answer, sent: Instant, method: &str, path: &str, container: Option<&str>) -> bool {
        let is_recent = |episode: &&Episode| {
            episode
                .ended
                .is_none_or(|ended| ended + episode.fault.aftermath(answer) > sent)
        };
        self.0
            .lock()
            .unwrap()
            .iter()
            .filter(is_recent)
            .any(|episode| episode.fault.explains(answer, method, path, container))
    }

    pub fn summary(&self) -> String {
        let episodes = self.0.lock().unwrap();
        let count = |name: &str| {
            episodes
                .iter()
                .filter(|episode| format!("{:?}", episode.fault).starts_with(name))
                .count()
        };
        ["Container", "Engine", "Daemon", "Disk", "Nats"]
            .map(|name| format!("{name} {}", count(name)))
            .join(", ")
    }
}

#[test]
fn an_answer_is_excused_only_by_a_fault_that_gives_it() {
    let history = History::default();
    let reply = |status, code: &str| Answer::Reply {
        status,
        body: json!({"code": code}).to_string(),
    };
    let excused =
        |answer: Answer, container| history.explains(&answer, Instant::now(), "POST", "/exec", Some(container));
    assert!(!excused(reply(500, "INTERRUPTED"), "a"));
    history.during(Fault::Container("a".into()), || {
        assert!(excused(reply(500, "INTERRUPTED"), "a") && !excused(reply(500, "INTERRUPTED"), "b"));
        assert!(
            !excused(reply(500, "DISK_LIMIT"), "a") && !excused(reply(400, ""), "a") && !excused(Answer::Broken, "a")
        );
    });
}
