use super::{Sandbox, Value, json};
use base64::{Engine, prelude::BASE64_STANDARD};
use std::io::{BufRead, BufReader, Lines};
use ureq::{Body, BodyReader, http::Response};

#[derive(Debug)]
pub struct Event {
    pub id: Option<u64>,
    /// `comment` for one.
    pub name: String,
    pub data: Value,
}

impl Event {
    /// The output in it, in either encoding.
    pub fn bytes(&self) -> Vec<u8> {
        let base64 = self.data["base64"]
            .as_str()
            .map(|text| BASE64_STANDARD.decode(text).unwrap());
        base64.unwrap_or_else(|| self.data["text"].as_str().unwrap_or_default().into())
    }
}

pub fn output_in(events: &[Event], name: &str) -> Vec<u8> {
    events
        .iter()
        .filter(|event| event.name == name)
        .flat_map(Event::bytes)
        .collect()
}

/// Server-sent events as they come. Dropping it hangs up.
pub struct Events(Lines<BufReader<BodyReader<'static>>>);

impl Events {
    #[track_caller]
    fn from(response: Response<Body>) -> Self {
        assert_eq!(response.status(), 200, "{:?}", response.into_body().read_to_string());
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Self(BufReader::new(response.into_body().into_reader()).lines())
    }
}

impl Iterator for Events {
    type Item = Event;

    fn next(&mut self) -> Option<Event> {
        let mut event = Event {
            id: None,
            name: "comment".into(),
            data: Value::Null,
        };
        loop {
            match self.0.next()?.unwrap().split_once(": ") {
                Some(("id", id)) => event.id = Some(id.parse().unwrap()),
                Some(("event", name)) => event.name = name.into(),
                Some(("data", data)) => event.data = serde_json::from_str(data).unwrap(),
                Some((field, _)) => assert_eq!(field, ""),
                None => return Some(event),
            }
        }
    }
}

pub fn script(text: &str) -> Value {
    json!({"command": "sh", "args": ["-c", text]})
}

/// `base` with more fields.
pub fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

impl Sandbox {
    #[track_caller]
    pub fn stream(&self, request: Value) -> Events {
        Events::from(self.api.open(
            "POST",
            &self.url("/exec"),
            &[("accept", "text/event-stream")],
            request.to_string(),
        ))
    }

    /// The command's id.
    #[track_caller]
    pub fn detach(&self, request: Value) -> String {
        self.post("/execs", request).json(202)["id"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    #[track_caller]
    pub fn follow(&self, id: &str, after: Option<u64>) -> Events {
        let after = after.map(|number| number.to_string());
        let headers: Vec<_> = after.iter().map(|number| ("last-event-id", number.as_str())).collect();
        Events::from(
            self.api
                .open("GET", &self.url(&format!("/execs/{id}/events")), &headers, ()),
        )
    }

    /// The state of a command, once it has exited.
    #[track_caller]
    pub fn result(&self, id: &str) -> Value {
        super::wait_for("the command to exit", || {
            Some(self.get(&format!("/execs/{id}")).json(200)).filter(|state| state["state"] == "exited")
        })
    }
}
