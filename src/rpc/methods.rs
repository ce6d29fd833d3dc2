//! The table of methods, from which both the server and the schema are made.

use std::pin::Pin;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Serialize;
use serde::de::{DeserializeOwned, Error as _};
use serde_json::{Map, json};

use super::call::Call;
use super::limits::{LIMITS, VERSION};
use super::message::{Failure, Note};
use super::{authority, create, files, gc, logs, processes, review, sandboxes, session};
use crate::base::{Result, ResultExt};

/// A request under way, which gives its result as JSON.
pub type Work = Pin<Box<dyn Future<Output = Result<String>>>>;
type Start = dyn Fn(Call, &str) -> serde_json::Result<Work>;

/// What `cancel` does to a request.
#[derive(Clone, Copy, PartialEq)]
pub enum OnCancel {
    /// Its work is dropped, which ends what it started.
    Abandon,
    /// It watches for that itself, and takes back what it has done.
    Undo,
    /// Nothing: it has an effect that must be whole, and reported.
    Finish,
    /// Nothing: it never waits, and is served even when the server is full.
    Immediate,
}

pub struct Method {
    pub name: &'static str,
    pub on_cancel: OnCancel,
    /// Parses the parameters.
    pub start: Box<Start>,
    description: &'static str,
    params: fn(&mut SchemaGenerator) -> Schema,
    result: fn(&mut SchemaGenerator) -> Schema,
}

#[rustfmt::skip]
pub fn all() -> Vec<Method> {
    use OnCancel::{Abandon, Finish, Immediate, Undo};
    vec![
        method("hello", Finish, session::hello, "Checks the version, and states the limits."),
        method("cancel", Immediate, session::cancel, "Cancels a request, which still gets a reply."),
        method("release", Immediate, session::release, "Closes a handle, and kills its command."),

        method("create", Undo, create::create, "Starts a sandbox: a new one, a fork or a resumed one."),
        method("open", Abandon, sandboxes::open, "Describes an attempt, whoever started it."),
        method("list", Finish, sandboxes::list, "Describes attempts, oldest first."),
        method("evidence", Finish, sandboxes::evidence, "Gives an attempt's record as it is now."),
        method("logs", Finish, logs::logs, "Gives the end of what the worker has printed."),
        method("events", Abandon, sandboxes::events, "Gives the events of a sandbox of this server."),
        method("wait", Abandon, sandboxes::wait, "Waits until an attempt is settled."),
        method("stop", Abandon, sandboxes::stop, "Ends and settles an attempt, and keeps its files."),
        method("close", Finish, sandboxes::close, "Stops an attempt, and removes what is not to be kept."),
        method("remove", Finish, sandboxes::remove, "Removes an attempt, as `immure rm` does."),
        method("gc", Finish, gc::gc, "Removes old attempts and images, as `immure gc` does."),

        method("exec", Abandon, processes::exec, "Runs a command, and collects its output."),
        method("process.start", Abandon, processes::start, "Starts a command whose streams stay open."),
        method("process.attach", Abandon, processes::attach, "Follows the worker as a process."),
        method("process.read", Abandon, processes::read, "Waits for more output, or the outcome."),
        method("process.write", Abandon, processes::write, "Writes input, and waits until it is taken."),
        method("process.signal", Abandon, processes::signal, "Sends a signal. SIGKILL ends the whole tree."),
        method("process.resize", Abandon, processes::resize, "Resizes the terminal."),

        method("file.read", Abandon, files::read, "Gives the first part of a file."),
        method("file.read_more", Abandon, files::read_more, "Gives the next part."),
        method("file.write", Abandon, files::write, "Writes a file or its first part, and makes its parents."),
        method("file.write_more", Abandon, files::write_more, "Writes the next part."),
        method("file.stat", Abandon, files::stat, "Describes a file."),
        method("file.list", Abandon, files::list, "Describes a directory's entries."),
        method("file.mkdir", Abandon, files::mkdir, "Makes a directory and its parents."),
        method("file.remove", Abandon, files::remove, "Removes a file or a directory."),
        method("file.rename", Abandon, files::rename, "Renames a file or a directory."),
        method("copy_in", Finish, files::copy_in, "Copies a file or a directory of the host in."),
        method("copy_out", Finish, files::copy_out, "Copies a file or a directory out to the host."),

        method("publish", Finish, authority::publish, "Shows ports on the host's loopback."),
        method("grant", Finish, authority::grant, "Gives more authority."),
        method("renew", Finish, authority::renew, "Gives a revoked, expired or used-up grant again."),
        method("revoke", Finish, authority::revoke, "Withdraws a grant, and cuts its operations."),
        method("revoke_all", Finish, authority::revoke_all, "Withdraws every grant."),
        method("grants", Finish, authority::grants, "Lists the grants, dead ones included."),
        method("receipts", Finish, authority::receipts, "Lists the relay's operations, from its checked log."),
        method("questions", Abandon, authority::questions, "Lists the requests that wait for an answer."),
        method("approve", Finish, authority::approve, "Answers a question with a grant."),
        method("deny", Finish, authority::deny, "Answers a question with a refusal."),

        method("checkpoint", Finish, review::checkpoint, "Takes a checkpoint."),
        method("checkpoints", Finish, review::checkpoints, "Lists the checkpoints, oldest first."),
        method("diff", Finish, review::diff, "Lists what the worker has changed."),
        method("apply", Finish, review::apply, "Takes the changes into the checkout."),
        method("undo", Finish, review::undo, "Takes back the latest apply."),
        method("branch", Finish, review::branch, "Brings the worker's commits to a new branch."),
        method("fetch", Finish, review::fetch, "Fetches the worker's branches and tags."),
    ]
}

fn method<P, R, F>(
    name: &'static str,
    on_cancel: OnCancel,
    run: fn(Call, P) -> F,
    description: &'static str,
) -> Method
where
    P: DeserializeOwned + JsonSchema + 'static,
    R: Serialize + JsonSchema,
    F: Future<Output = Result<R>> + 'static,
{
    let start = move |call, params: &str| -> serde_json::Result<Work> {
        if !params.starts_with('{') {
            return Err(serde_json::Error::custom("they are not an object"));
        }
        let work = run(call, serde_json::from_str(params)?);
        Ok(Box::pin(async { serde_json::to_string(&work.await?).context("cannot encode a reply") }))
    };
    let (params, result) =
        (SchemaGenerator::subschema_for::<P>, SchemaGenerator::subschema_for::<R>);
    Method { name, on_cancel, start: Box::new(start), description, params, result }
}

/// Describes the parameters and the result of each method, the notifications and the errors.
pub fn schema() -> Schema {
    let under = |path: &'static str| {
        SchemaSettings::draft2020_12().with(|settings| settings.definitions_path = path.into())
    };
    let mut read = under("/$defs/read/$defs").into_generator();
    let mut written = under("/$defs/written/$defs").for_serialize().into_generator();
    let describe = |method: Method| {
        let described = json!({
            "description": method.description,
            "cancellable": matches!(method.on_cancel, OnCancel::Abandon | OnCancel::Undo),
            "params": (method.params)(&mut read),
            "result": (method.result)(&mut written),
        });
        (method.name.to_owned(), described)
    };
    let methods: Map<_, _> = all().into_iter().map(describe).collect();
    let (note, error) = (written.subschema_for::<Note>(), written.subschema_for::<Failure>());
    json_schema!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "immure rpc",
        "version": VERSION,
        "limits": LIMITS,
        "methods": methods,
        "notifications": { "note": { "params": note } },
        "error": error,
        "$defs": {
            "read": { "$defs": read.take_definitions(true) },
            "written": { "$defs": written.take_definitions(true) },
        },
    })
}
