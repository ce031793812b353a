//! Lists and changes a repository's webhooks, for a person's command.

use ipc::hooks::{Hook, HookChange};
use ipc::source::{Answer, Secret};
use serde::Deserialize;
use serde_json::{Value, json};
use spool::source::Trouble;
use ureq::http::{Method, StatusCode};

use super::api::{self, Api};

const EVENT: &str = "workflow_run";
/// GitHub allows 20 hooks for one event.
const MOST_HOOKS: usize = 100;

#[derive(Deserialize)]
struct Listed {
    id: u64,
    active: bool,
    events: Vec<String>,
    config: Config,
    last_response: Option<LastResponse>,
}

#[derive(Deserialize)]
struct Config {
    url: Option<String>,
    content_type: Option<String>,
    /// A string or a number.
    insecure_ssl: Option<Value>,
    /// Only its presence shows.
    secret: Option<String>,
}

#[derive(Deserialize)]
struct LastResponse {
    code: Option<u16>,
}

impl Listed {
    fn compared_with(self, url: &str) -> Hook {
        let Config { url: its_url, content_type, insecure_ssl, secret } = self.config;
        let verifies = insecure_ssl.is_none_or(|it| it == "0" || it == 0);
        Hook {
            id: self.id,
            has_our_url: its_url.as_deref() == Some(url),
            is_active: self.active,
            is_set_up: self.events == [EVENT]
                && content_type.as_deref() == Some("json")
                && verifies
                && secret.is_some(),
            last_status: self.last_response.and_then(|it| it.code),
        }
    }
}

pub fn list(
    api: &mut Api,
    token: Option<&Secret>,
    url: &str,
    id: Option<u64>,
) -> Result<Vec<Hook>, Trouble> {
    let pages = api.pages::<Vec<Listed>>(token, api.url("/hooks?per_page=100"))?;
    let hooks = pages.into_iter().flatten().map(|it| it.compared_with(url));
    Ok(hooks.filter(|it| it.has_our_url || Some(it.id) == id).take(MOST_HOOKS).collect())
}

/// One request, never repeated. An error leaves it unknown whether GitHub has acted.
pub fn change(
    api: &mut Api,
    token: Option<&Secret>,
    change: HookChange,
) -> Result<Answer, Trouble> {
    let (method, id, url, body) = match change {
        HookChange::Set { id, url, secret, is_active } => {
            let config = json!({"url": url, "content_type": "json", "insecure_ssl": "0", "secret": secret.reveal()});
            let body = json!({"active": is_active, "events": [EVENT], "config": config});
            (id.map_or(Method::POST, |_| Method::PATCH), id, url, Some(body.to_string()))
        }
        HookChange::Delete { id } => (Method::DELETE, Some(id), String::new(), None),
    };
    let path = id.map_or("/hooks".to_owned(), |id| format!("/hooks/{id}"));
    let reply = api.send(method, &api.url(&path), token, None, body)?;
    match reply.status {
        StatusCode::NO_CONTENT => Ok(Answer::Changed(None)),
        status if status.is_success() => {
            Ok(Answer::Changed(Some(api::parse::<Listed>(&reply)?.compared_with(&url))))
        }
        status if status.is_server_error() => Err(api.trouble(&reply)),
        _ => Ok(Answer::Refused(api.trouble(&reply))),
    }
}
