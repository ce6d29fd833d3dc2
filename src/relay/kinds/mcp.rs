//! `mcp` grants: one of the user's MCP servers, on a port inside as Streamable HTTP.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use hyper::header::HeaderName;
use hyper::{Method, StatusCode};

use crate::base::{ErrorKind, Result, dirs, lock};
use crate::policy::grant::{GrantKind, McpGrant, Terms};
use crate::policy::preset::{EnabledTools, McpServer, find_mcp_server};
use crate::record::{GrantState, OperationOutcome};
use crate::relay::access::AccessRequest;
use crate::relay::active::{ActiveGrant, Resources};
use crate::relay::authority::RuleMatch;
use crate::relay::config::{Config, Variables};
use crate::relay::exec::Program;
use crate::relay::http::exchange::{Exchange, bare, ok, worker_left};
use crate::relay::http::{self, headers};
use crate::relay::listeners::PortKey;
use crate::relay::mcp::message::{Message, Need};
use crate::relay::mcp::remote::HttpServer;
use crate::relay::mcp::stdio::Session;
use crate::relay::mcp::view::{MAX_MESSAGE, View, event};
use crate::relay::net::pump::Direction;
use crate::relay::operation::Operation;
use crate::relay::protocol::{Handler, Protocol};
use crate::relay::receipts::Ending;
use crate::relay::secret::InjectedCredential;
use crate::relay::shared::Relay;

const SESSION: &str = "mcp-session-id";
/// Each session of a stdio server is a process on the host.
const MAX_SESSIONS: usize = 8;

struct McpResources {
    server: Server,
    tools: EnabledTools,
}

enum Server {
    Stdio { program: Program, args: Vec<String> },
    Http(Box<HttpServer>),
}

impl Resources for McpResources {
    fn close(&self) {
        if let Server::Http(server) = &self.server {
            server.pool.close();
        }
    }
}

#[async_trait]
impl Protocol for McpGrant {
    async fn prepare(&self, config: &Config, variables: &Variables) -> Result<Box<dyn Resources>> {
        let (found, tools) = match (&self.argv, &self.url) {
            (Some(argv), _) => {
                let env = self
                    .env
                    .iter()
                    .map(|name| Ok((name.clone(), variables.require(name, &config.context)?)));
                (
                    McpServer::Stdio {
                        argv: argv.clone(),
                        env: env.collect::<Result<_>>()?,
                        cwd: None,
                    },
                    EnabledTools::default(),
                )
            }
            (_, Some(url)) => (
                McpServer::Http { url: url.to_string(), headers: BTreeMap::new() },
                EnabledTools::default(),
            ),
            _ => find_mcp_server(
                &self.server,
                config.agent.as_deref(),
                &config.checkout,
                &config.context,
            )?,
        };
        let server = match found {
            McpServer::Stdio { argv, env, cwd } => Server::Stdio {
                program: Program::for_server(config, &argv, env, cwd)?,
                args: argv[1..].into(),
            },
            McpServer::Http { url, headers } => {
                let mut server = HttpServer::new(&url, headers).map_err(|why| {
                    ErrorKind::InvalidInput
                        .error(format!("cannot use the MCP server `{}`", self.server))
                        .because(why)
                })?;
                if let Some(source) = &self.credential {
                    server.credential =
                        Some(InjectedCredential::load(config, source, variables).await?);
                }
                Server::Http(server.into())
            }
        };
        Ok(Box::new(McpResources { server, tools }))
    }

    /// All grants for one server share its port and its sessions.
    fn listener(&self, _: &str) -> Option<(PortKey, Handler)> {
        let port = Arc::new(Port { server: self.server.clone(), sessions: Mutex::default() });
        Some((
            PortKey::Assigned(format!("mcp/{}", self.server).into()),
            http::handler(move |exchange| port.clone().handle(exchange)),
        ))
    }

    fn usage(&self, _: &str, port: u16) -> String {
        format!("it speaks Streamable HTTP at http://127.0.0.1:{port}")
    }
}

struct Port {
    server: String,
    /// By id. The revisions that have no sessions share the one whose id is empty.
    sessions: Mutex<HashMap<String, Arc<Session>>>,
}

struct McpRequest<'a> {
    server: &'a str,
    /// The message, or else what is done without one, in words.
    message: Result<Result<Message, String>, &'static str>,
}

impl Port {
    async fn handle(self: Arc<Self>, mut exchange: Exchange) {
        let message = match exchange.head.method {
            Method::GET if !exchange.is_websocket() => Err("listen"),
            Method::DELETE => Err("end a session"),
            _ => Ok(read(&mut exchange).await),
        };
        let request = McpRequest { server: &self.server, message };
        let Some(operation) = exchange.admit(&request).await else { return };
        let (message, view) = (request.message(), self.view(&exchange.relay, &operation));
        let work = async {
            match operation.active.resources() {
                Some(McpResources { server: Server::Http(server), .. }) => {
                    server.forward(&mut exchange, &operation, message, view).await
                }
                _ => self.to_stdio(&mut exchange, &operation, message, view).await,
            }
        };
        let mut ending = operation.run(work).await;
        // A stream of notifications has no other end than the client's hanging up.
        if request.message.is_err() && ending == worker_left() {
            ending = Ending::ACKNOWLEDGED;
        }
        exchange.finish(&request, operation, ending).await;
    }

    fn view(&self, relay: &Relay, operation: &Operation) -> View {
        let state = relay.state();
        let grants = state
            .active
            .iter()
            .zip(&state.ledger.grants)
            .filter(|(_, grant)| grant.state(relay.now()) == GrantState::Active);
        let terms = grants
            .map(|(active, _)| active)
            .chain([&operation.active])
            .filter_map(|active| terms_for(&self.server, active));
        let enabled = operation.active.resources().map(|own: &McpResources| own.tools.clone());
        View { grants: terms.cloned().collect(), enabled: enabled.unwrap_or_default() }
    }

    /// At the limit, ends the session that has been idle longest. Few clients end their own.
    fn make_room(&self) -> Result<(), Ending> {
        let sessions = lock(&self.sessions);
        let open = sessions.values().filter(|session| !session.closed.is_cancelled());
        if open.clone().count() >= MAX_SESSIONS {
            let idle = open
                .filter_map(|session| Some((session.idleness()?, session)))
                .min_by_key(|(idleness, _)| *idleness);
            idle.ok_or_else(|| {
                Ending::failed(format!("the server has {MAX_SESSIONS} sessions, and all are busy"))
            })?
            .1
            .close();
        }
        Ok(())
    }

    /// Starts a server's process. It is an operation of its own, so it ends with its grant.
    fn start(self: &Arc<Self>, relay: &Relay, id: String) -> Result<Arc<Session>, Ending> {
        self.make_room()?;
        let operation =
            relay.admit(&McpRequest { server: &self.server, message: Err("run the server") })?;
        let Some(McpResources { server: Server::Stdio { program, args }, .. }) =
            operation.active.resources()
        else {
            return Err(Ending::failed("the server is no program"));
        };
        let (program, args, (session, lines)) =
            (program.clone(), args.clone(), Session::new(program));
        let (port, session) = (self.clone(), Arc::new(session));
        lock(&self.sessions).insert(id, session.clone());
        let running = session.clone();
        relay.spawn(async move {
            let ending = operation.run(running.run(&operation, &program, &args, lines)).await;
            running.close();
            lock(&port.sessions).retain(|_, session| !session.closed.is_cancelled());
            operation.finish(ending);
        });
        Ok(session)
    }

    async fn to_stdio(
        self: &Arc<Self>,
        exchange: &mut Exchange,
        operation: &Operation,
        message: Option<&Message>,
        view: View,
    ) -> Result<(), Ending> {
        let mut id = exchange.header(SESSION).to_owned();
        let known =
            lock(&self.sessions).get(&id).filter(|session| !session.closed.is_cancelled()).cloned();
        let session = match (message, known) {
            (Some(message), _) if message.method == "initialize" => {
                id = dirs::random_hex(16);
                self.start(&exchange.relay, id.clone())?
            }
            (None, _) if id.is_empty() => {
                return exchange.respond(operation, bare(StatusCode::METHOD_NOT_ALLOWED)).await;
            }
            (_, Some(session)) => session,
            _ if id.is_empty() => self.start(&exchange.relay, id.clone())?,
            _ => return exchange.respond(operation, bare(StatusCode::NOT_FOUND)).await,
        };
        if exchange.head.method == Method::DELETE {
            session.close();
            return exchange.respond(operation, bare(StatusCode::OK)).await;
        }
        let awaits_answer = message.is_none_or(|message| message.id.is_some());
        let answers = awaits_answer.then(|| session.listen(message)).transpose()?;
        if let Some(Message { line, .. }) = message.filter(|message| !message.line.is_empty()) {
            let turn = session.reserve().await?;
            operation.meter.spend(Direction::FromWorker, line.len())?;
            operation.begin();
            turn.send(line.clone());
        }
        let Some(mut answers) = answers else {
            return exchange.respond(operation, bare(StatusCode::ACCEPTED)).await;
        };
        let (link, redactor, mut head) = (
            exchange.link.clone(),
            operation.counted(session.redactor.clone()),
            ok("text/event-stream", ()),
        );
        head.headers_mut().extend(
            id.parse()
                .ok()
                .filter(|_| !id.is_empty())
                .map(|id| (HeaderName::from_static(SESSION), id)),
        );
        let is_half_closed = link.is_half_closed();
        let stream = async {
            // The head waits for the first answer, so that a server which cannot start gives an error.
            let mut next = if message.is_some() {
                Some(answers.recv().await.ok_or_else(|| session.failure())?)
            } else {
                None
            };
            let feed = exchange.begin_reply(head, None)?;
            while let Some(line) = match next.take() {
                None => answers.recv().await,
                first => first,
            } {
                let shown = event(
                    &view
                        .message(&line)
                        .map_err(|why| Ending::new(OperationOutcome::Unknown, why))?,
                );
                operation.meter.spend(Direction::ToWorker, shown.len())?;
                if !feed.send(redactor.redact(&shown).unwrap_or(shown).into()).await {
                    return Err(worker_left());
                }
            }
            match message.is_some() && session.closed.is_cancelled() {
                true => Err(session.failure()),
                false => feed.finish(None).await.then_some(()).ok_or_else(worker_left),
            }
        };
        tokio::select! {
            biased;
            streamed = stream => streamed,
            () = link.until_closed() => Err(worker_left()),
            () = link.until_silent(), if !is_half_closed && message.is_none() => Err(worker_left()),
        }
    }
}

async fn read(exchange: &mut Exchange) -> Result<Message, String> {
    if exchange.head.method != Method::POST || !headers::is_plain_json(&exchange.head.headers) {
        return Err("a message is a POST of application/json, in UTF-8".into());
    }
    exchange.read_body(MAX_MESSAGE).await?;
    let message = Message::parse(&exchange.body)?;
    message.check_headers(&exchange.head.headers).map(|()| message)
}

fn terms_for<'a>(server: &str, grant: &'a ActiveGrant) -> Option<&'a McpGrant> {
    match &grant.spec.kind {
        GrantKind::Mcp(terms) if terms.server == server => Some(terms),
        _ => None,
    }
}

impl McpRequest<'_> {
    fn message(&self) -> Option<&Message> {
        self.message.as_ref().ok()?.as_ref().ok()
    }
}

impl AccessRequest for McpRequest<'_> {
    fn kind(&self) -> &'static str {
        "mcp"
    }

    fn describe(&self) -> String {
        let what = match &self.message {
            Ok(Ok(Message { method, subject: Some(subject), .. })) => format!("{method} {subject}"),
            Ok(Ok(Message { method, .. })) if !method.is_empty() => method.clone(),
            Ok(Ok(_)) => "answer the server".into(),
            Ok(Err(_)) => "a message".into(),
            Err(step) => (*step).into(),
        };
        format!("{}: {what}", self.server)
    }

    fn matches(&self, grant: &ActiveGrant) -> RuleMatch {
        let Some(terms) = terms_for(self.server, grant) else { return RuleMatch::Unrelated };
        let is_covered = match &self.message {
            Ok(Err(why)) => return RuleMatch::Mismatch(why.clone()),
            Ok(Ok(Message { need: Need::Tool(name), .. }))
                if grant.resources().is_some_and(|own: &McpResources| !own.tools.has(name)) =>
            {
                return RuleMatch::Mismatch("your user's settings turn that tool off".into());
            }
            Ok(Ok(Message { need: Need::Tool(name), .. })) => terms.covers_tool(name),
            Ok(Ok(Message { need: Need::Resources, .. })) => terms.resources,
            Ok(Ok(Message { need: Need::Prompts, .. })) => terms.prompts,
            _ => true,
        };
        is_covered.then_some(0).ok_or_else(|| format!("it allows {}", terms.scope())).into()
    }

    fn flag(&self) -> Option<String> {
        let Need::Tool(name) = &self.message()?.need else { return None };
        let flag = format!("{}:{name}", self.server);
        (!name.contains(',') && name.len() <= 128 && flag.parse::<McpGrant>().is_ok())
            .then(|| format!("--mcp {}", crate::base::text::shell_word(flag)))
    }

    /// Only a use is worth a question. Clients ask for lists unbidden.
    fn proposal(&self, grant: &ActiveGrant) -> Option<GrantKind> {
        let need = &self.message().filter(|_| !self.is_free())?.need;
        let tools = Some(if let Need::Tool(name) = need { vec![name.clone()] } else { Vec::new() });
        Some(GrantKind::Mcp(McpGrant {
            tools,
            resources: *need == Need::Resources,
            prompts: *need == Need::Prompts,
            ..terms_for(self.server, grant)?.clone()
        }))
    }

    /// A use is one call of a tool, or one prompt or resource that is read.
    fn is_free(&self) -> bool {
        self.message().is_none_or(|message| message.subject.is_none())
    }
}
