//! One endpoint's requests: no proxy, no redirects, a pinned address, and caps on time and bytes.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ipc::source::Secret;
use spool::source::{Cause, Endpoint, Trouble};
use ureq::config::Config;
use ureq::http::{HeaderMap, HeaderValue, StatusCode, Uri, header, request};
use ureq::tls::{Certificate, PemItem, RootCerts, TlsConfig, parse_pem};
use ureq::unversioned::resolver::{ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{DefaultConnector, NextTimeout};
use ureq::{Agent, Error};

use super::address::{self, Reach};

/// Where distributions keep all trusted certificates in one file, a company's own included.
pub const CA_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
const BUFFER_BYTES: usize = 64 << 10;

pub struct Client {
    agent: Agent,
    timeout: Duration,
    most_bytes: u64,
}

pub struct Reply {
    pub status: StatusCode,
    headers: HeaderMap,
    pub body: Vec<u8>,
}

#[derive(Debug)]
struct Pinned(Endpoint, Reach);

impl Resolver for Pinned {
    /// Whatever the request's URL, the connection goes to the endpoint.
    fn resolve(&self, _: &Uri, _: &Config, _: NextTimeout) -> Result<ResolvedSocketAddrs, Error> {
        let mut pinned = self.empty();
        for address in
            address::pin(&self.0, self.1, address::look_up).map_err(|it| Error::Other(it.into()))?
        {
            // It holds 16.
            let _ = pinned.try_push(address);
        }
        Ok(pinned)
    }
}

pub fn trusted_certificates() -> Vec<Certificate<'static>> {
    let bundle = CA_BUNDLES.iter().find_map(|it| std::fs::read(it).ok()).unwrap_or_default();
    let certificate = |item| match item {
        Ok(PemItem::Certificate(it)) => Some(it),
        _ => None,
    };
    parse_pem(&bundle).filter_map(certificate).collect()
}

pub fn why_untrusted(error: &rustls::Error) -> String {
    format!(
        "TLS failed: {error}; a company's CA belongs in the system's store, as by `update-ca-certificates`"
    )
}

impl Client {
    pub fn new(endpoint: &Endpoint, reach: Reach, timeout: Duration, most_bytes: u64) -> Self {
        let roots = if address::is_plain(endpoint) { Vec::new() } else { trusted_certificates() };
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::Specific(roots.into()))
            .unversioned_rustls_crypto_provider(Arc::new(
                rustls::crypto::aws_lc_rs::default_provider(),
            ));
        let config = Config::builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_global(Some(timeout))
            .input_buffer_size(BUFFER_BYTES)
            .output_buffer_size(BUFFER_BYTES)
            .user_agent(concat!("codex-wake/", env!("CARGO_PKG_VERSION")))
            .tls_config(tls.build());
        let agent = Agent::with_parts(
            config.build(),
            DefaultConnector::default(),
            Pinned(endpoint.clone(), reach),
        );
        Self { agent, timeout, most_bytes }
    }

    pub fn send(
        &self,
        mut request: request::Builder,
        token: Option<&Secret>,
        body: Option<String>,
    ) -> Result<Reply, Trouble> {
        if let Some(token) = token {
            let mut value =
                HeaderValue::try_from(format!("Bearer {}", token.reveal())).map_err(|_| {
                    Trouble::new(Cause::AuthUnavailable, "its token does not fit in a header")
                })?;
            value.set_sensitive(true);
            request = request.header(header::AUTHORIZATION, value);
        }
        let exchange = || {
            let (head, mut body) = match body {
                Some(body) => self.agent.run(request.body(body)?),
                None => self.agent.run(request.body(())?),
            }?
            .into_parts();
            let body = body.with_config().limit(self.most_bytes).read_to_vec()?;
            Ok(Reply { status: head.status, headers: head.headers, body })
        };
        exchange().map_err(|error| self.explain(error))
    }

    fn explain(&self, error: Error) -> Trouble {
        let unavailable = |why: &dyn std::fmt::Display| Trouble::new(Cause::SourceUnavailable, why);
        let untrusted = |error: &rustls::Error| unavailable(&why_untrusted(error));
        match error {
            Error::Other(other) => other.downcast().map_or_else(|it| unavailable(&it), |it| *it),
            Error::Timeout(_) => unavailable(&format_args!(
                "it gave no whole answer within {} s",
                self.timeout.as_secs()
            )),
            Error::BodyExceedsLimit(_) => Trouble::new(
                Cause::ResponseInvalid,
                format_args!("its answer has more than {} bytes", self.most_bytes),
            ),
            Error::Protocol(_) | Error::LargeResponseHeader(..) => Trouble::new(
                Cause::ResponseInvalid,
                "its answer is not HTTP, or has too long a head",
            ),
            Error::Rustls(error) => untrusted(&error),
            Error::Io(error) => match error.get_ref().and_then(|it| it.downcast_ref()) {
                Some(error) => untrusted(error),
                None => unavailable(&format_args!("it cannot be reached: {}", error.kind())),
            },
            other => unavailable(&other),
        }
    }
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        Some(self.headers.get(name)?.to_str().ok()?.trim())
    }

    pub fn etag(&self) -> Option<String> {
        self.header("etag").filter(|it| it.len() <= 1024).map(str::to_owned)
    }

    fn date(&self, name: &str) -> Option<SystemTime> {
        httpdate::parse_http_date(self.header(name)?).ok()
    }

    /// The server's clock, which may not be ours.
    pub fn sent_at(&self) -> SystemTime {
        self.date("date").unwrap_or_else(SystemTime::now)
    }

    pub fn retry_after(&self) -> Option<Duration> {
        let seconds = self.header("retry-after")?.parse().ok().map(Duration::from_secs);
        seconds.or_else(|| self.date("retry-after")?.duration_since(self.sent_at()).ok())
    }

    /// For a status that the caller has no use for.
    pub fn trouble(&self, wait: Option<Duration>) -> Trouble {
        let (cause, meaning) = match self.status.as_u16() {
            429 => (Cause::RateLimited, ": too many requests"),
            403 if wait.is_some() => (Cause::RateLimited, ": too many requests"),
            401 | 403 => (Cause::AuthUnavailable, ": it wants a token, or another"),
            300..=399 => (Cause::ResponseInvalid, ", a redirect, which is not followed"),
            ..=299 => (Cause::ResponseInvalid, ", where 200 is needed"),
            _ => (Cause::SourceUnavailable, ""),
        };
        let message = format_args!("it answers with status {}{meaning}", self.status.as_u16());
        Trouble::new(cause, message).retrying_after(wait)
    }
}
