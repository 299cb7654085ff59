//! The pages that list runs, hosts and saved work.

use super::{
    format,
    page::{Page, Visit, render},
};
use crate::{
    api::{HostInfo, RunPage, StoredWorkspace},
    client::RunQuery,
    error::{Error, ErrorKind},
    history::RunOutcome,
};
use askama::Template;
use strum::VariantArray;

const MAX_SHOWN_SAVES: usize = 500;
const PERIODS: [(&str, &str); 4] = [
    ("", "Any time"),
    ("1h", "Last hour"),
    ("1d", "Last day"),
    ("7d", "Last week"),
];

#[derive(Template)]
#[template(path = "runs.html")]
struct RunsPage<'a> {
    visit: &'a Visit,
    page: RunPage,
    /// A mistake in a filter is shown beside the filters, where it can be mended.
    mistake: Option<Error>,
    /// The query that gives this list again, without its page.
    filters: String,
}

#[derive(Template)]
#[template(path = "hosts.html")]
struct HostsPage {
    hosts: Vec<HostInfo>,
}

#[derive(Template)]
#[template(path = "saved.html")]
struct SavedPage<'a> {
    search: &'a str,
    saves: &'a [StoredWorkspace],
    left_out: usize,
}

pub async fn runs(visit: Visit) -> Page {
    let labels = visit
        .get("label")
        .split(',')
        .map(str::trim)
        .filter(|label| !label.is_empty());
    let query = RunQuery {
        labels: labels.map(Into::into).collect(),
        workspace_key: visit.get("key").trim().into(),
        outcome: visit.get("outcome").into(),
        since: visit.get("since").into(),
        before: visit.get("before").into(),
        limit: None,
    };
    let (page, mistake) = match visit.client.runs(&query).await {
        Err(error) if error.kind() == ErrorKind::Invalid => (RunPage::default(), Some(error)),
        page => (page?, None),
    };
    let pairs = ["label", "key", "outcome", "since"].map(|name| (name, visit.get(name)));
    let given = pairs.into_iter().filter(|(_, value)| !value.is_empty());
    Ok(render(&RunsPage {
        filters: form_urlencoded::Serializer::new(String::new())
            .extend_pairs(given)
            .finish(),
        visit: &visit,
        page,
        mistake,
    }))
}

pub async fn hosts(visit: Visit) -> Page {
    Ok(render(&HostsPage {
        hosts: visit.client.hosts().await?,
    }))
}

pub async fn saved_work(visit: Visit) -> Page {
    let search = visit.get("key").trim();
    let mut saves = visit.client.workspaces().await?;
    saves.retain(|save| save.key.contains(search));
    saves.sort_by(|a, b| (a.saved_at.is_some(), &b.saved_at).cmp(&(b.saved_at.is_some(), &a.saved_at)));
    let (shown, left_out) = saves.split_at(saves.len().min(MAX_SHOWN_SAVES));
    Ok(render(&SavedPage {
        search,
        saves: shown,
        left_out: left_out.len(),
    }))
}

pub async fn not_found() -> Page {
    Err(ErrorKind::NotFound.error("the console has no such page").into())
}
