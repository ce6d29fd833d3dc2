//! A client of the protocol, which checks every reply against the committed schema.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::support::{Ran, World};

pub type Reply = Result<Value, Value>;

pub struct Client<'a> {
    pub world: &'a World,
    pub server: RefCell<Child>,
    pub input: RefCell<Option<ChildStdin>>,
    output: RefCell<BufReader<ChildStdout>>,
    count: Cell<u64>,
    /// The replies that came before they were asked for.
    early: RefCell<HashMap<u64, Value>>,
    pub notes: RefCell<Vec<Value>>,
}

pub struct Sandbox<'a> {
    pub client: &'a Client<'a>,
    pub id: String,
}

/// A request that awaits its reply.
pub struct Sent {
    pub id: u64,
    method: String,
    params: Value,
}

impl<'a> Client<'a> {
    pub fn new(world: &'a World) -> Self {
        Self::start(world, world.immure(["rpc"]))
    }

    pub fn start(world: &'a World, mut server: Command) -> Self {
        let mut server = server.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self {
            world,
            input: server.stdin.take().into(),
            output: BufReader::new(server.stdout.take().unwrap()).into(),
            server: server.into(),
            count: Cell::new(0),
            early: RefCell::default(),
            notes: RefCell::default(),
        }
    }

    pub fn pid(&self) -> u32 {
        self.server.borrow().id()
    }

    pub fn write(&self, line: &[u8]) {
        self.input.borrow_mut().as_mut().unwrap().write_all(&[line, b"\n"].concat()).unwrap();
    }

    /// The next line that is not a note.
    pub fn read(&self) -> Value {
        loop {
            let mut line = String::new();
            self.output.borrow_mut().read_line(&mut line).unwrap();
            let message: Value = serde_json::from_str(&line).expect("the server answers");
            if message["method"] != "note" {
                return message;
            }
            check("notifications/note/params", &message["params"]);
            self.notes.borrow_mut().push(message["params"].clone());
        }
    }

    pub fn send(&self, method: &str, params: Value) -> Sent {
        let id = self.count.replace(self.count.get() + 1);
        let request = json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params });
        self.write(request.to_string().as_bytes());
        Sent { id, method: method.into(), params }
    }

    /// The result, or the error's `data`.
    pub fn reply(&self, Sent { id, method, params }: Sent) -> Reply {
        while !self.has_answered(id) {
            let message = self.read();
            self.early.borrow_mut().insert(message["id"].as_u64().unwrap(), message);
        }
        let mut message = self.early.borrow_mut().remove(&id).unwrap();
        if let Some(error) = message.get_mut("error") {
            check("error", error);
            return Err(error["data"].take());
        }
        check(&format!("methods/{method}/params"), &params);
        check(&format!("methods/{method}/result"), &message["result"]);
        Ok(message["result"].take())
    }

    /// Whether the reply was among the lines that have been read.
    pub fn has_answered(&self, id: u64) -> bool {
        self.early.borrow().contains_key(&id)
    }

    pub fn call(&self, method: &str, params: Value) -> Reply {
        self.reply(self.send(method, params))
    }

    #[track_caller]
    pub fn ok(&self, method: &str, params: Value) -> Value {
        self.call(method, params).unwrap()
    }

    #[track_caller]
    pub fn create(&self, mut params: Value) -> Sandbox<'_> {
        if self.world.engine == "landlock" {
            params["without"] = json!(["process", "network"]);
        }
        Sandbox { client: self, id: self.ok("create", params)["id"].as_str().unwrap().into() }
    }

    /// Ends the input, and waits for the server.
    pub fn leave(&self) -> Option<i32> {
        self.input.take();
        self.server.borrow_mut().wait().unwrap().code()
    }
}

impl Drop for Client<'_> {
    fn drop(&mut self) {
        self.leave();
    }
}

impl Sandbox<'_> {
    pub fn engine(&self) -> &str {
        &self.client.world.engine
    }

    pub fn send(&self, method: &str, mut params: Value) -> Sent {
        params["sandbox"] = json!(self.id);
        self.client.send(method, params)
    }

    pub fn call(&self, method: &str, params: Value) -> Reply {
        self.client.reply(self.send(method, params))
    }

    #[track_caller]
    pub fn ok(&self, method: &str, params: Value) -> Value {
        self.call(method, params).unwrap()
    }

    #[track_caller]
    pub fn get(&self, method: &str) -> Value {
        self.ok(method, json!({}))
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> Ran {
        let ran = self.ok("exec", shell(script));
        let status = ran["outcome"]["status"].as_i64().unwrap() as i32;
        Ran { status, stdout: text(&ran["stdout"]), stderr: text(&ran["stderr"]) }
    }

    /// Gives the parameters that name the process.
    #[track_caller]
    pub fn start(&self, params: Value) -> Value {
        self.ok("process.start", params)
    }
}

pub fn shell(script: &str) -> Value {
    json!({ "command": ["sh", "-c", script] })
}

/// The keys of both.
pub fn with(base: &Value, more: Value) -> Value {
    let keys = |value: &Value| value.as_object().unwrap().clone();
    Value::Object(keys(base).into_iter().chain(keys(&more)).collect())
}

pub fn encode(bytes: impl AsRef<[u8]>) -> String {
    STANDARD.encode(bytes)
}

pub fn bytes(encoded: &Value) -> Vec<u8> {
    STANDARD.decode(encoded.as_str().unwrap()).unwrap()
}

pub fn text(encoded: &Value) -> String {
    String::from_utf8_lossy(&bytes(encoded)).into()
}

/// One field of each object.
pub fn each(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|one| one[field].clone()).collect()
}

fn check(pointer: &str, document: &Value) {
    struct Compiled(boon::Schemas, HashMap<String, boon::SchemaIndex>);
    static COMPILED: LazyLock<Compiled> = LazyLock::new(|| {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/schemas/rpc.json");
        let whole: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        let methods = whole["methods"].as_object().unwrap().keys();
        let pointers = methods
            .flat_map(|name| ["params", "result"].map(|part| format!("methods/{name}/{part}")))
            .chain(["error".into(), "notifications/note/params".into()]);
        let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
        let mut compile = |pointer: String| {
            let index = compiler.compile(&format!("{path}#/{pointer}"), &mut schemas).unwrap();
            (pointer, index)
        };
        let indexes = pointers.map(&mut compile).collect();
        Compiled(schemas, indexes)
    });
    let Compiled(schemas, indexes) = &*COMPILED;
    if let Err(error) = schemas.validate(document, indexes[pointer]) {
        panic!("{pointer}: {error:#}\n{document}");
    }
}
