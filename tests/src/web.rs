//! An HTTP or HTTPS server on the lab's loopback, which answers, or fails to, as a test tells it.

use std::collections::HashMap;
use std::fs;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, sleep};
use std::time::{Duration, SystemTime};

use nix::mount::{MsFlags, mount};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::Value;

use crate::{Lab, wait_until};

#[derive(Clone, Debug)]
pub struct WebRequest {
    pub at: SystemTime,
    pub method: String,
    pub target: String,
    /// By their names in lower case.
    pub headers: HashMap<String, String>,
    pub body: Vec<u8>,
}

#[derive(Clone, Debug)]
pub enum Answer {
    Whole {
        status: u16,
        headers: Vec<(String, String)>,
        body: String,
    },
    /// It says nothing, and keeps the connection.
    Stall,
    /// A body that never ends, a piece of this many bytes at each of these intervals.
    Endless(usize, Duration),
    /// These bytes, and then it hangs up.
    Raw(&'static str),
    /// That answer, once the flag is set.
    Held(Arc<AtomicBool>, Box<Answer>),
}

impl Answer {
    pub fn status(status: u16) -> Self {
        Self::Whole { status, headers: Vec::new(), body: String::new() }
    }

    pub fn text(status: u16, media_type: &str, body: &str) -> Self {
        Self::Whole {
            status,
            headers: vec![("content-type".into(), media_type.into())],
            body: body.into(),
        }
    }

    pub fn json(status: u16, body: &Value) -> Self {
        Self::text(status, "application/json; charset=utf-8", &body.to_string())
    }

    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        if let Self::Whole { headers, .. } = &mut self {
            headers.push((name.into(), value.to_string()));
        }
        self
    }
}

impl WebRequest {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }
}

type Handler = Box<dyn FnMut(&WebRequest) -> Answer + Send>;

struct Shared {
    handler: Handler,
    requests: Vec<WebRequest>,
}

pub struct Web {
    pub port: u16,
    shared: Arc<Mutex<Shared>>,
}

impl Web {
    pub fn start(answer: Answer) -> Self {
        Self::start_with(None, answer)
    }

    pub fn start_with(tls: Option<Arc<ServerConfig>>, answer: Answer) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a port");
        let shared = Arc::new(Mutex::new(Shared {
            handler: Box::new(move |_| answer.clone()),
            requests: Vec::new(),
        }));
        let web = Self {
            port: listener.local_addr().expect("its address").port(),
            shared: shared.clone(),
        };
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (shared, tls) = (shared.clone(), tls.clone());
                stream.set_nodelay(true).expect("a TCP socket");
                thread::spawn(move || {
                    match tls.map(|it| ServerConnection::new(it).expect("a session")) {
                        Some(session) => serve(StreamOwned::new(session, stream), &shared),
                        None => serve(stream, &shared),
                    }
                });
            }
        });
        web
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    pub fn answer(&self, answer: Answer) {
        self.handle(move |_| answer.clone());
    }

    pub fn handle(&self, handler: impl FnMut(&WebRequest) -> Answer + Send + 'static) {
        self.shared.lock().expect("a sound handler").handler = Box::new(handler);
    }

    pub fn requests(&self) -> Vec<WebRequest> {
        self.shared.lock().expect("a sound handler").requests.clone()
    }

    /// Waits for `count` more requests, and returns them. All but the last have been acted on.
    #[track_caller]
    pub fn next_requests(&self, count: usize) -> Vec<WebRequest> {
        let before = self.requests().len();
        wait_until("more requests", || self.requests().len() >= before + count);
        self.requests()[before..before + count].to_vec()
    }
}

fn serve(mut stream: impl Read + Write, shared: &Mutex<Shared>) -> io::Result<()> {
    loop {
        let request = read_request(&mut stream)?;
        let mut answer = {
            let mut shared = shared.lock().expect("a sound handler");
            shared.requests.push(request.clone());
            (shared.handler)(&request)
        };
        if let Answer::Held(is_released, inner) = answer {
            while !is_released.load(Ordering::SeqCst) {
                sleep(Duration::from_millis(10));
            }
            answer = *inner;
        }
        match answer {
            Answer::Whole { status, headers, body } => {
                let headers = String::from_iter(
                    headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")),
                );
                let text = format!(
                    "HTTP/1.1 {status} X\r\n{headers}content-length: {}\r\n\r\n{body}",
                    body.len()
                );
                stream.write_all(text.as_bytes())?;
                stream.flush()?;
            }
            Answer::Stall | Answer::Held(..) => return stream.read(&mut [0]).map(drop),
            Answer::Endless(bytes, interval) => {
                stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n\r\n")?;
                loop {
                    stream.write_all(&vec![b' '; bytes])?;
                    sleep(interval);
                }
            }
            Answer::Raw(text) => return stream.write_all(text.as_bytes()),
        }
    }
}

fn read_request(stream: &mut impl Read) -> io::Result<WebRequest> {
    let mut bytes = Vec::new();
    loop {
        let mut chunk = [0; 4096];
        match stream.read(&mut chunk)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            length => bytes.extend(&chunk[..length]),
        }
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut parsed = httparse::Request::new(&mut headers);
        let httparse::Status::Complete(head) = parsed.parse(&bytes).map_err(io::Error::other)?
        else {
            continue;
        };
        let pair = |it: &httparse::Header| {
            (it.name.to_lowercase(), String::from_utf8_lossy(it.value).into_owned())
        };
        let headers: HashMap<_, _> = parsed.headers.iter().map(pair).collect();
        if bytes.len()
            >= head + headers.get("content-length").map_or(0, |it| it.parse().expect("a length"))
        {
            let (method, target) =
                (parsed.method.expect("a method").into(), parsed.path.expect("a path").into());
            return Ok(WebRequest {
                at: SystemTime::now(),
                method,
                target,
                headers,
                body: bytes[head..].to_vec(),
            });
        }
    }
}

/// Sends these bytes to a port of the lab, and returns all that comes back.
pub fn exchange(port: u16, request: &[u8]) -> String {
    let (mut stream, mut answer) =
        (TcpStream::connect(("127.0.0.1", port)).expect("a listener"), Vec::new());
    // A server may answer and hang up before it has read it all.
    let _ = stream.write_all(request);
    let _ = stream.read_to_end(&mut answer);
    String::from_utf8_lossy(&answer).into_owned()
}

impl Lab {
    /// Puts a file or folder of the lab in the place of one of the machine's, for this lab only.
    pub fn cover(&self, path: &str, with: &str) {
        mount(Some(&self.path(with)), path, None::<&str>, MsFlags::MS_BIND, None::<&str>)
            .expect("a bind mount");
    }

    /// For a server called `host`, from a CA whose certificate is then the lab's `ca.pem`.
    pub fn certify(&self, host: &str) -> Arc<ServerConfig> {
        let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
        self.sh(&format!(
            "cd $LAB; [ -e ca.pem ] || openssl req -x509 {key} -subj /CN=Company -keyout ca.key -out ca.pem
            openssl req -x509 {key} -subj /CN={host} -CA ca.pem -CAkey ca.key -keyout key.pem -out host.pem \
                -addext subjectAltName=DNS:{host} -addext basicConstraints=CA:FALSE"
        ));
        let chain =
            vec![CertificateDer::from_pem_file(self.path("host.pem")).expect("a certificate")];
        let key = PrivateKeyDer::from_pem_file(self.path("key.pem")).expect("a key");
        let versions = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions();
        versions
            .expect("TLS versions")
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .expect("a pair")
            .into()
    }

    /// As `update-ca-certificates` would.
    pub fn trust_own_ca(&self) {
        self.sh("mkdir $LAB/certs; cat /etc/ssl/certs/ca-certificates.crt $LAB/ca.pem > $LAB/certs/ca-certificates.crt");
        self.cover("/etc/ssl/certs", "certs");
    }

    /// Has a name server of the lab's say that every name is 127.0.0.1.
    pub fn resolve_all_to_loopback(&self) {
        let socket = UdpSocket::bind("127.0.0.53:53").expect("the name server's port");
        fs::write(self.path("resolv.conf"), "nameserver 127.0.0.53\n").expect("a file");
        self.cover("/etc/resolv.conf", "resolv.conf");
        thread::spawn(move || -> io::Result<()> {
            loop {
                let mut query = [0; 512];
                let (length, client) = socket.recv_from(&mut query)?;
                let mut answer = query[..length].to_vec();
                answer[2..4].copy_from_slice(&[0x81, 0x80]);
                if answer.ends_with(&[0, 1, 0, 1]) {
                    answer[7] = 1;
                    answer.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4, 127, 0, 0, 1]);
                }
                socket.send_to(&answer, client)?;
            }
        });
    }
}
