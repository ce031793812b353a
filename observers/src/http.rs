//! Polls a job's status, which is a JSON object at a fixed URL.

pub mod document;

use std::time::Duration;

use ipc::source::{Answer, Question, Secret, Sought, Watch};
use spool::source::{Cause, Definition, Evidence, HttpSource, JobEnd, Trouble};
use ureq::http::{Request, StatusCode, header};

use crate::Reports;
use crate::net::address::{self, Reach};
use crate::net::{Client, Remote, Watches};

pub struct Job {
    source: HttpSource,
    client: Client,
}

/// A token crosses no network in the clear.
pub fn reach(source: &HttpSource) -> Reach {
    let would_leak = source.credential_ref.is_some() && address::is_plain(&source.endpoint);
    if source.allow_non_loopback && !would_leak { Reach::LoopbackOrPublic } else { Reach::Loopback }
}

impl Job {
    /// `etag` is that of an answer in which the job had not ended.
    fn look(
        &self,
        token: Option<&Secret>,
        etag: &mut Option<String>,
    ) -> Result<Option<JobEnd>, Trouble> {
        let mut request =
            Request::get(&self.source.endpoint.url).header(header::ACCEPT, "application/json");
        if let Some(etag) = etag {
            request = request.header(header::IF_NONE_MATCH, &*etag);
        }
        let reply = self.client.send(request, token, None)?;
        match reply.status {
            StatusCode::NOT_MODIFIED if etag.is_some() => return Ok(None),
            StatusCode::OK => {}
            _ => return Err(reply.trouble(reply.retry_after())),
        }
        let media_type = reply.header("content-type").and_then(|it| it.split(';').next());
        let media_type = media_type.unwrap_or_default().trim().to_lowercase();
        let end = match media_type == "application/json" || media_type.ends_with("+json") {
            true => document::job_end(&self.source, &reply.body),
            false => Err("its answer's Content-Type is not application/json".to_owned()),
        };
        *etag = reply.etag().filter(|_| end == Ok(None));
        end.map_err(|why| Trouble::new(Cause::ResponseInvalid, why))
    }
}

impl Remote for Job {
    type Query = ();
    type Memory = Option<String>;

    fn open(definition: Definition) -> Option<Self> {
        let Definition::HttpJson(source) = definition else { return None };
        let timeout = Duration::from_secs(source.request_timeout_seconds.into());
        let client = Client::new(
            &source.endpoint,
            reach(&source),
            timeout,
            source.max_response_bytes.into(),
        );
        Some(Self { source, client })
    }

    fn needs_token(&self) -> bool {
        self.source.credential_ref.is_some()
    }

    fn query(watch: &Watch) -> Option<()> {
        (watch.sought == Sought::Job).then_some(())
    }

    fn read(
        &mut self,
        token: Option<&Secret>,
        (): &(),
        etag: &mut Option<String>,
        watches: &Watches,
    ) -> Result<Reports<Evidence>, Trouble> {
        let Some(end) = self.look(token, etag)? else { return Ok(Vec::new()) };
        Ok(watches.keys().map(|ticket| (*ticket, Evidence::Job(end.clone()))).collect())
    }

    fn answer(&mut self, token: Option<&Secret>, _: Question) -> Result<Answer, Trouble> {
        self.look(token, &mut None).map(Answer::Job)
    }
}
