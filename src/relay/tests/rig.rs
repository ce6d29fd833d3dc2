//! A relay on a thread of its own, with its doors on ephemeral ports of this host.

use std::collections::BTreeMap;
use std::io::{BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use super::server::{Message, PATIENCE as TIMEOUT, Server, eventually};
use crate::base::ErrorKind;
use crate::base::{Context, Result};
use crate::policy::Policy;
use crate::record::{OperationOutcome, Receipt, RelayEvent, Summary};
use crate::relay::config::Config;
use crate::relay::control::{RelayReply, RelayRequest};
use crate::relay::listeners::Listener;
use crate::relay::shared::Relay;
use crate::relay::{Bind, Bridged, WorkerNetwork};

pub const DNS: u16 = 53;
pub const PROXY: u16 = 61080;
pub const CALL: u16 = 61081;
/// The door of the first `http` grant.
pub const MODEL: u16 = 61082;

pub struct Rig {
    pub relay: Relay,
    pub dir: tempfile::TempDir,
    pub events: Arc<Mutex<Vec<RelayEvent>>>,
    ports: Arc<Mutex<BTreeMap<u16, u16>>>,
    runtime: tokio::runtime::Handle,
    _running: tokio::sync::oneshot::Sender<()>,
}

/// Stands in for the worker's loopback, and records which port each wanted one became.
struct Ephemeral(Arc<Mutex<BTreeMap<u16, u16>>>);

#[async_trait::async_trait]
impl WorkerNetwork for Ephemeral {
    async fn listen(&self, bind: Bind) -> Result<(u16, Listener)> {
        let wanted = match bind {
            Bind::Port(port) => port,
            Bind::Resolver => DNS,
            _ => return Err(ErrorKind::Unsupported.error("only ports")),
        };
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        self.0.lock().unwrap().insert(wanted, port);
        Ok((port, Listener::Tcp(listener)))
    }

    async fn dial(&self, _: std::net::SocketAddrV4) -> std::io::Result<Box<dyn Bridged>> {
        Err(std::io::ErrorKind::ConnectionRefused.into())
    }
}

/// An `http` grant named `model` that allows everything at `server`.
pub fn model(server: &Server, more: &str) -> String {
    let url = format!("http://{}", server.address);
    format!("[[grant]]\nid = 'model'\nkind = 'http'\nurl = '{url}'\nallow = ['* /**']\n{more}\n")
}

pub fn tunnel(id: &str, rule: impl std::fmt::Display, more: &str) -> String {
    format!("[[grant]]\nid = '{id}'\nkind = 'tunnel'\nhosts = ['{rule}']\n{more}\n")
}

/// A `port` grant named `db` on port 5432.
pub fn port(server: &Server, more: &str) -> String {
    let to = server.address;
    format!("[[grant]]\nid = 'db'\nkind = 'port'\nlisten = 5432\nto = '{to}'\n{more}\n")
}

impl Rig {
    /// In `policy`, DIR is a scratch directory in which the file `key` holds a secret.
    pub fn new(policy: &str) -> Self {
        Self::with(policy, |_| ()).unwrap()
    }

    pub fn with(policy: &str, adjust: impl FnOnce(&mut Config)) -> Result<Self> {
        // In memory, since a sync that waits for a busy disk can outlast a short grant.
        let dir = tempfile::tempdir_in("/dev/shm").unwrap();
        std::fs::write(dir.path().join("key"), "sk-first-secret\n").unwrap();
        let policy = Policy::from_toml(&policy.replace("DIR", dir.path().to_str().unwrap()))?;
        let events = Arc::new(Mutex::new(Vec::new()));
        let sink = events.clone();
        let mut config = Config {
            context: Context::with_home(dir.path()),
            dir: dir.path().join("relay"),
            attempt: "w".into(),
            checkout: dir.path().join("checkout"),
            forbidden: Vec::new(),
            init: dir.path().join("no-init"),
            grants: policy.grant,
            settings: policy.relay,
            certifier: None,
            agent: None,
            repository: None,
            ask: None,
            side_traffic: Vec::new(),
            inherit: Vec::new(),
            has_own_budget: false,
            shared_budget: None,
            on_event: Box::new(move |event| sink.lock().unwrap().push(event)),
            on_command: Box::new(|_| Ok(())),
        };
        adjust(&mut config);

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let relay = runtime.block_on(Relay::open(config))?;
        let ports = Arc::new(Mutex::new(BTreeMap::new()));
        runtime.block_on(relay.serve(Arc::new(Ephemeral(ports.clone()))))?;
        let (handle, (_running, stopped)) =
            (runtime.handle().clone(), tokio::sync::oneshot::channel());
        std::thread::spawn(move || runtime.block_on(stopped));
        Ok(Self { relay, dir, events, ports, runtime: handle, _running })
    }

    pub fn run<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> T {
        let (sender, result) = std::sync::mpsc::channel();
        self.runtime.spawn(async move { drop(sender.send(task.await)) });
        result.recv_timeout(TIMEOUT).expect("the relay answers")
    }

    pub fn control(&self, request: RelayRequest) -> Result<RelayReply> {
        let relay = self.relay.clone();
        self.run(async move { relay.handle(request).await })
    }

    pub fn grant(&self, policy: &str) -> Result<RelayReply> {
        let grants = Policy::from_toml(policy)?.grant;
        self.control(RelayRequest::Grant { grants, variables: Default::default(), rename: false })
    }

    pub fn revoke(&self, id: &str) {
        self.control(RelayRequest::Revoke { id: Some(id.into()) }).unwrap();
    }

    pub fn shutdown(&self) -> Summary {
        let relay = self.relay.clone();
        self.run(async move { relay.shutdown().await })
    }

    pub fn connect(&self, port_key: u16) -> Client {
        self.connect_unless_reset(port_key).unwrap()
    }

    /// The relay can reset a connection before `connect` has returned.
    pub fn connect_unless_reset(&self, port_key: u16) -> Option<Client> {
        let port = self.ports.lock().unwrap()[&port_key];
        let stream = match TcpStream::connect(("127.0.0.1", port)) {
            Err(error) if error.kind() == std::io::ErrorKind::ConnectionReset => return None,
            connected => connected.unwrap(),
        };
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        Some(Client(BufReader::new(stream)))
    }

    /// Sends a request with no body, such as `GET /x`, and leaves the reply unread.
    pub fn begin(&self, port_key: u16, request: &str) -> Client {
        let mut client = self.connect(port_key);
        client.send(format!("{request} HTTP/1.1\r\nHost: inside\r\n\r\n"));
        client
    }

    pub fn ask(&self, port_key: u16, request: &str) -> Message {
        self.begin(port_key, request).reply()
    }

    /// Sends a `POST` with further `headers`, each ending in CRLF, and leaves the reply unread.
    pub fn post(&self, path: &str, headers: &str, body: impl AsRef<[u8]>) -> Client {
        let (mut client, body) = (self.connect(MODEL), body.as_ref());
        client.send(
            [
                format!(
                    "POST {path} HTTP/1.1\r\nHost: inside\r\n{headers}Content-Length: {}\r\n\r\n",
                    body.len()
                )
                .as_bytes(),
                body,
            ]
            .concat(),
        );
        client
    }

    pub fn tunnel(&self, to: impl std::fmt::Display) -> Client {
        let mut client = self.begin(PROXY, &format!("CONNECT {to}"));
        let reply = client.reply();
        assert_eq!(reply.second_word(), "200", "{}", reply.text());
        client
    }

    /// The log as it stands.
    pub fn log(&self) -> Vec<Receipt> {
        crate::relay::read(&self.relay.config.dir).unwrap().receipts
    }

    /// The receipts, once there are `count` and all have ended.
    pub fn receipts(&self, count: usize) -> Vec<Receipt> {
        eventually(&format!("{count} receipts have ended"), || {
            self.log().iter().filter(|receipt| receipt.outcome.is_some()).count() >= count
        });
        let receipts = self.log();
        assert_eq!(receipts.len(), count, "{receipts:#?}");
        receipts
    }

    pub fn outcomes(&self, count: usize) -> Vec<OperationOutcome> {
        self.receipts(count).iter().filter_map(|receipt| receipt.outcome).collect()
    }
}

pub struct Client(pub BufReader<TcpStream>);

impl Client {
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
    }

    pub fn reply(&mut self) -> Message {
        Message::read(&mut self.0).unwrap()
    }

    #[track_caller]
    pub fn expect(&mut self, text: &str) {
        let mut got = vec![0; text.len()];
        self.0.read_exact(&mut got).unwrap();
        assert_eq!(String::from_utf8_lossy(&got), text);
    }

    #[track_caller]
    pub fn echoes(&mut self, text: &str) {
        self.send(text);
        self.expect(text);
    }

    /// Reads to the end, and says whether that was a reset.
    pub fn is_reset(&mut self) -> bool {
        let ended = std::io::copy(&mut self.0, &mut std::io::sink());
        ended.is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionReset)
    }
}

#[track_caller]
pub fn assert_refused(reply: &Message, code: &str) {
    assert_eq!(reply.second_word(), "403", "{reply:?}");
    assert_eq!(reply.header("immure-refusal").as_deref(), Some(code), "{}", reply.text());
    let body: serde_json::Value = serde_json::from_slice(&reply.body).unwrap();
    assert!(body["error"]["message"].as_str().unwrap().starts_with(code), "{body}");
}
