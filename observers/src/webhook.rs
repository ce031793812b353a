//! Listens for GitHub's deliveries. One is only a hint to read the API now: this process has no
//! token, and nothing that it hears can fire a wake.

pub mod gate;

use std::cell::RefCell;
use std::convert::Infallible;
use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Body, Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use ipc::source::{SourceReport, SourceTask};
use ipc::{BrokerLink, FromWorker, Ticket, ToWorker};
use spool::Time;
use spool::source::{Cause, Definition, Listener, Trouble};
use tokio::io::Interest;
use tokio::net::{TcpListener, UnixStream};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{sleep, timeout};

use self::gate::{Delivery, Gate, Verdict};

type Fatal = Box<dyn Error + Send + Sync>;
type Link = BrokerLink<SourceTask, SourceReport>;

/// For a request's head.
const BUFFER_BYTES: usize = 32 << 10;

pub struct Port {
    runtime: Runtime,
    socket: TcpListener,
    broker: Link,
    /// The same link, only for tokio to wait on.
    messages: UnixStream,
}

struct Receiver {
    broker: Rc<Link>,
    ticket: Ticket,
    listener: Listener,
    gate: RefCell<Gate>,
}

impl Port {
    /// It must run before confinement.
    pub fn bind(address: SocketAddr, link: OwnedFd) -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let socket = std::net::TcpListener::bind(address)?;
        socket.set_nonblocking(true)?;
        let messages = std::os::unix::net::UnixStream::from(link.try_clone()?);
        messages.set_nonblocking(true)?;
        let within = runtime.enter();
        let (socket, messages) = (TcpListener::from_std(socket)?, UnixStream::from_std(messages)?);
        drop(within);
        Ok(Self { runtime, socket, broker: link.into(), messages })
    }

    /// Runs until the broker ends.
    pub fn serve(self) -> Result<(), Fatal> {
        LocalSet::new()
            .block_on(&self.runtime, obey(self.broker.into(), self.messages, self.socket))
    }
}

async fn obey(broker: Rc<Link>, messages: UnixStream, socket: TcpListener) -> Result<(), Fatal> {
    let (mut socket, mut opened) = (Some(socket), None);
    let report = |ticket, report| broker.send(&FromWorker::Report(ticket, report));
    loop {
        let next = || {
            broker.try_receive().map_err(io::Error::other)?.ok_or(io::ErrorKind::WouldBlock.into())
        };
        match messages.async_io(Interest::READABLE, next).await? {
            ToWorker::Ping => broker.send(&FromWorker::Pong)?,
            ToWorker::Start(ticket, SourceTask::Open { definition, .. }) => {
                let Definition::GithubWebhook(listener) = *definition else {
                    return Err("its source is of another kind".into());
                };
                opened = Some((ticket, listener));
                report(ticket, SourceReport::NeedsSecrets)?;
            }
            ToWorker::Start(_, SourceTask::Unlock(secrets)) => {
                let ((ticket, listener), socket) =
                    opened.take().zip(socket.take()).ok_or("it was given secrets unasked")?;
                let gate = secrets.and_then(|it| Gate::new(it, listener.previous_until));
                let trouble =
                    gate.as_ref().err().map(|why| Trouble::new(Cause::AuthUnavailable, why));
                report(ticket, SourceReport::Health(trouble))?;
                let receiver =
                    Receiver { broker: broker.clone(), ticket, listener, gate: gate?.into() };
                spawn_local(accept(socket, receiver.into()));
            }
            _ => return Err("it was given a task of another kind".into()),
        }
    }
}

async fn accept(socket: TcpListener, receiver: Rc<Receiver>) {
    let places = Arc::new(Semaphore::new(receiver.listener.max_connections.into()));
    let patience = Duration::from_secs(receiver.listener.request_timeout_seconds.into());
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((stream, _)) = socket.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let receiver = receiver.clone();
        spawn_local(async move {
            let mut server = http1::Builder::new();
            server
                .keep_alive(false)
                .half_close(true)
                .header_read_timeout(None)
                .max_buf_size(BUFFER_BYTES);
            let respond = service_fn(|request| receiver.respond(request));
            // A failed connection concerns only its client.
            let _ = timeout(patience, server.serve_connection(TokioIo::new(stream), respond)).await;
            drop(place);
        });
    }
}

impl Receiver {
    async fn respond(
        &self,
        request: Request<Incoming>,
    ) -> Result<Response<Full<Bytes>>, Infallible> {
        let mut verdict = self.judge(request).await;
        let hint = FromWorker::Report(self.ticket, SourceReport::Delivery);
        if verdict == Verdict::Accepted && !self.broker.try_send(&hint).unwrap_or(false) {
            verdict = Verdict::Busy;
        }
        let (status, word) = verdict.answer();
        let mut response = Response::new(format!("{word}\n").into());
        *response.status_mut() = status;
        Ok(response)
    }

    async fn judge(&self, request: Request<Incoming>) -> Verdict {
        let (head, body) = request.into_parts();
        let most_bytes = self.listener.max_body_bytes;
        if head.uri.path() != Listener::PATH {
            return Verdict::NotFound;
        } else if head.method != Method::POST {
            return Verdict::WrongMethod;
        } else if body.size_hint().lower() > most_bytes.into() {
            return Verdict::TooLarge;
        }
        let body = match Limited::new(body, most_bytes as usize).collect().await {
            Ok(body) => body.to_bytes(),
            Err(error) if error.is::<http_body_util::LengthLimitError>() => {
                return Verdict::TooLarge;
            }
            Err(_) => return Verdict::Malformed,
        };
        let header =
            |name| head.headers.get(name).and_then(|it| it.to_str().ok()).unwrap_or_default();
        let delivery = Delivery {
            signature: header("x-hub-signature-256"),
            event: header("x-github-event"),
            id: header("x-github-delivery"),
            body: &body,
        };
        self.gate.borrow_mut().judge(&delivery, Time::now())
    }
}
