//! GitHub's REST conventions: its headers, redirects, links and rate limits.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use ipc::source::Secret;
use serde::de::DeserializeOwned;
use spool::Time;
use spool::source::{Cause, Endpoint, GithubSource, Trouble};
use ureq::http::{Method, Request, StatusCode, header};

use crate::net::address::{self, Reach};
use crate::net::{Client, Reply};

const TIMEOUT: Duration = Duration::from_secs(20);
/// A page of 100 runs has about 1.5 MB.
const MOST_BYTES: u64 = 16 << 20;
/// GitHub gives no more than 1,000 results for one search.
const MOST_PAGES: usize = 10;
const MOST_REDIRECTS: usize = 3;
/// The least that GitHub asks for after a secondary limit that names no time. It doubles.
const SECONDARY_WAIT: Duration = Duration::from_secs(60);
/// Beyond a burst, a source spends a fifth of a token's 5,000 requests an hour, whoever arms it.
const PER_REQUEST: Duration = Duration::from_millis(3600);
const BURST: u32 = 200;
/// Its `Date` has whole seconds, and takes time to arrive.
const SKEW_TOLERANCE_MS: u64 = 2000;

pub struct Api {
    client: Client,
    /// With a last slash. The token goes to nothing outside it.
    base: String,
    repository: String,
    /// How far GitHub's clock is ahead of ours.
    pub skew_ms: i64,
    pub poll_interval: Duration,
    secondary_limits: u32,
    /// The last request that the primary limit allows has been made.
    exhausted: Option<Trouble>,
    /// When the requests that cost quota will have been paid for.
    paid_at: Instant,
}

pub fn reach(api: &Endpoint) -> Reach {
    if address::is_plain(api) { Reach::Loopback } else { Reach::Anywhere }
}

pub fn parse<T: DeserializeOwned>(reply: &Reply) -> Result<T, Trouble> {
    serde_json::from_slice(&reply.body).map_err(|_| {
        Trouble::new(Cause::ResponseInvalid, "its answer is not what GitHub's API gives")
    })
}

/// The URL that a `Link` header calls the next page.
pub fn next_link(header: &str) -> Option<&str> {
    let mut links = header.split('<').skip(1).filter_map(|it| it.split_once('>'));
    links.find(|(_, parameters)| parameters.contains(r#"rel="next""#)).map(|it| it.0)
}

impl Api {
    pub fn new(source: &GithubSource) -> Self {
        Self {
            client: Client::new(&source.api, reach(&source.api), TIMEOUT, MOST_BYTES),
            base: format!("{}/", source.api.url.trim_end_matches('/')),
            repository: source.repository.clone(),
            skew_ms: 0,
            poll_interval: Duration::ZERO,
            secondary_limits: 0,
            exhausted: None,
            paid_at: Instant::now(),
        }
    }

    /// For the start of a reading, so that one of many pages is never cut short.
    pub fn check_share(&self) -> Result<(), Trouble> {
        let debt = self.paid_at.saturating_duration_since(Instant::now());
        let Some(wait) = debt.checked_sub(PER_REQUEST * BURST) else { return Ok(()) };
        let why = "it has used its share of the token's hourly requests";
        Err(Trouble::new(Cause::RateLimited, why).retrying_after(Some(wait + PER_REQUEST * 10)))
    }

    pub fn url(&self, below_repository: &str) -> String {
        format!("{}repos/{}{below_repository}", self.base, self.repository)
    }

    /// Returns a 200, or a 304 if there is an `etag`. A renamed repository's `url` is corrected.
    pub fn get(
        &mut self,
        token: Option<&Secret>,
        url: &mut String,
        etag: Option<&str>,
    ) -> Result<Reply, Trouble> {
        let (mut at, mut redirects) = (url.clone(), 0);
        loop {
            let reply = self.send(Method::GET, &at, token, etag, None)?;
            match (reply.status, reply.header("location")) {
                (StatusCode::OK, _) => return Ok(reply),
                (StatusCode::NOT_MODIFIED, _) if etag.is_some() => return Ok(reply),
                (status, Some(location))
                    if status.is_redirection() && redirects < MOST_REDIRECTS =>
                {
                    (at, redirects) = (self.own(location)?, redirects + 1);
                    if status == StatusCode::MOVED_PERMANENTLY {
                        url.clone_from(&at);
                    }
                }
                _ => return Err(self.trouble(&reply)),
            }
        }
    }

    /// Every page, for a list that is read once.
    pub fn pages<Page: DeserializeOwned>(
        &mut self,
        token: Option<&Secret>,
        url: String,
    ) -> Result<Vec<Page>, Trouble> {
        let (mut pages, mut next) = (Vec::new(), Some(url));
        while let Some(mut url) = next {
            let reply = self.get(token, &mut url, None)?;
            pages.push(parse(&reply)?);
            next = self.next_page(&reply, pages.len())?;
        }
        Ok(pages)
    }

    pub fn next_page(&self, reply: &Reply, pages_read: usize) -> Result<Option<String>, Trouble> {
        let link = reply.header("link").and_then(next_link).filter(|_| pages_read < MOST_PAGES);
        link.map(|it| self.own(it)).transpose()
    }

    fn own(&self, url: &str) -> Result<String, Trouble> {
        let is_own =
            url.get(..self.base.len()).is_some_and(|it| it.eq_ignore_ascii_case(&self.base));
        let foreign = || {
            Trouble::new(
                Cause::ResponseInvalid,
                "its answer leads outside its API, which is not followed",
            )
        };
        is_own.then(|| url.to_owned()).ok_or_else(foreign)
    }

    pub fn send(
        &mut self,
        method: Method,
        url: &str,
        token: Option<&Secret>,
        etag: Option<&str>,
        body: Option<String>,
    ) -> Result<Reply, Trouble> {
        if let Some(trouble) =
            self.exhausted.as_ref().filter(|it| it.retry_at() > Some(Time::now()))
        {
            return Err(trouble.clone());
        }
        let fixed =
            [("accept", "application/vnd.github+json"), ("x-github-api-version", "2022-11-28")];
        let optional = [
            (header::IF_NONE_MATCH, etag),
            (header::CONTENT_TYPE, body.as_ref().and(Some("application/json"))),
        ];
        let request = fixed
            .into_iter()
            .fold(Request::builder().method(method).uri(url), |it, (name, value)| {
                it.header(name, value)
            });
        let request = optional
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)))
            .fold(request, |it, (name, value)| it.header(name, value));
        let reply = self.client.send(request, token, body)?;
        if reply.status != StatusCode::NOT_MODIFIED {
            self.paid_at = self.paid_at.max(Instant::now()) + PER_REQUEST;
        }

        let skew = millis(reply.sent_at()).saturating_sub(millis(SystemTime::now()));
        self.skew_ms = if skew.unsigned_abs() > SKEW_TOLERANCE_MS { skew } else { 0 };
        let asked = reply.header("x-poll-interval").and_then(|it| it.parse::<u16>().ok());
        self.poll_interval = Duration::from_secs(asked.unwrap_or(0).into());
        self.exhausted = until_reset(&reply).map(|wait| {
            Trouble::new(Cause::RateLimited, "its token's hourly requests are used up")
                .retrying_after(Some(wait))
        });
        if reply.status.as_u16() < 400 {
            self.secondary_limits = 0;
        }
        Ok(reply)
    }

    pub fn trouble(&mut self, reply: &Reply) -> Trouble {
        let says_limit = memchr::memmem::find(&reply.body, b"rate limit").is_some();
        match (reply.status.as_u16(), reply.retry_after(), &self.exhausted) {
            (403 | 429, None, Some(exhausted)) => exhausted.clone(),
            (status @ (403 | 429), None, _) if status == 429 || says_limit => {
                self.secondary_limits = (self.secondary_limits + 1).min(7);
                reply.trouble(Some(SECONDARY_WAIT * 2u32.pow(self.secondary_limits - 1)))
            }
            // GitHub does not admit that a private repository exists.
            (404, ..) => Trouble::new(Cause::AuthUnavailable, NOT_FOUND),
            (_, wait, _) => reply.trouble(wait),
        }
    }
}

pub const NOT_FOUND: &str = "it answers with status 404: there is no such repository or workflow, or its token may not see it";

fn millis(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis().try_into().unwrap_or(i64::MAX)
}

fn until_reset(reply: &Reply) -> Option<Duration> {
    let reset = reply
        .header("x-ratelimit-reset")
        .filter(|_| reply.header("x-ratelimit-remaining") == Some("0"))?;
    let reset = UNIX_EPOCH.checked_add(Duration::from_secs(reset.parse().ok()?))?;
    Some(
        reset
            .duration_since(reply.sent_at())
            .unwrap_or_default()
            .saturating_add(Duration::from_secs(1)),
    )
}
