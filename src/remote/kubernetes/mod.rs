//! Runs an attempt as a pod, through the user's own `kubectl`.
//!
//! The link is one `kubectl exec`. An attach would copy the stream into the pod's log.

pub mod diagnosis;
#[cfg(feature = "cli")]
pub mod manifest;
mod pod;
mod status;

use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Value, json};
use tokio::process::Command;

use super::address::Namespace;
use super::cluster::{Cluster, Needs, Phase, Status, name_of};
use super::tool::Tool;
use crate::base::{Context, Error, ErrorKind, Result, ResultExt};
use crate::record::limits::Enforcer;
use crate::record::remote::Allocation;

pub struct Kubernetes {
    kubectl: Tool,
    namespace: Namespace,
    id: String,
    keep: Duration,
}

impl Kubernetes {
    pub fn new(
        namespace: &Namespace,
        id: &str,
        keep: Duration,
        checkout: &Path,
        context: &Context,
    ) -> Result<Self> {
        let kubectl = Tool::find("kubectl", checkout, context)?;
        Ok(Self { kubectl, namespace: namespace.clone(), id: id.into(), keep })
    }

    /// `kubectl` in the pod's own context, which the user may have left since.
    fn command(&self, pod: Option<&Allocation>, words: &[&str]) -> Command {
        let context = pod.and_then(|pod| pod.context.as_ref()).or(self.namespace.context.as_ref());
        let mut command = self.kubectl.command();
        command.args(context.map(|context| format!("--context={context}")));
        command.arg(format!("--namespace={}", self.namespace.name)).args(words);
        command
    }

    /// Runs a command that prints JSON. It is null if nothing was printed.
    async fn json(&self, mut command: Command, input: &[u8]) -> Result<Value> {
        let printed = self.kubectl.output(command.arg("--output=json"), input).await?;
        match printed.trim() {
            "" => Ok(Value::Null),
            printed => serde_json::from_str(printed).context("cannot read what kubectl printed"),
        }
    }

    /// Reads the user's template. kubectl turns YAML into JSON, and asks no server for that.
    async fn template(&self) -> Result<Value> {
        let Some(path) = &self.namespace.template else { return Ok(json!({})) };
        let read = async {
            let bytes = std::fs::read(path).context("cannot read it")?;
            if let Ok(template) = serde_json::from_slice(&bytes) {
                return Ok(template);
            }
            let words = ["patch", "--local", "--filename=-", "--type=merge", "--patch={}"];
            self.json(self.command(None, &words), &bytes).await
        };
        read.await.map_err(|error: Error| {
            error
                .within(format!("cannot use the template {}", path.display()))
                .with_kind(ErrorKind::InvalidInput)
                .remedy("give one Pod in YAML or JSON, with `apiVersion: v1` and `kind: Pod`")
        })
    }

    /// The newest warning about a pod. Only there does the kubelet say why a mount or a sandbox fails.
    async fn last_warning(&self, pod: &Allocation) -> Option<String> {
        let about =
            format!("--field-selector=type=Warning,involvedObject.uid={}", pod.uid.as_ref()?);
        let events =
            self.json(self.command(Some(pod), &["get", "events", &about]), b"").await.ok()?;
        let is_news = |event: &&Value| event["reason"] != "FailedScheduling";
        Some(status::reason(events["items"].as_array()?.iter().rfind(is_news)?))
    }
}

#[async_trait]
impl Cluster for Kubernetes {
    fn kind(&self) -> Enforcer {
        Enforcer::Kubernetes
    }

    async fn submit(&self, needs: &Needs) -> Result<Result<Allocation, String>> {
        let image = self.namespace.image.as_deref();
        let manifest = pod::build(self.template().await?, &self.id, image, self.keep, needs)?;
        let mut context = self.namespace.context.clone();
        if context.is_none() {
            let mut current = self.command(None, &["config", "current-context"]);
            // Inside a cluster, kubectl works without one.
            context =
                self.kubectl.output(&mut current, b"").await.ok().map(|name| name.trim().into());
        }
        let mut pod = Allocation { name: name_of(&self.id), context, ..Allocation::default() };
        // kubectl's own validation would download the cluster's whole schema for each pod.
        let create = self.command(Some(&pod), &["create", "--validate=false", "--filename=-"]);
        match self.json(create, manifest.to_string().as_bytes()).await {
            Ok(made) => pod.uid = made["metadata"]["uid"].as_str().map(Into::into),
            Err(error) => return refusal(error, &self.namespace.name).map(Err),
        }
        Ok(Ok(pod))
    }

    async fn status(&self, pod: &Allocation) -> Result<Status> {
        let get = self.command(Some(pod), &["get", "pod", &pod.name, "--ignore-not-found"]);
        let found = self.json(get, b"").await?;
        let mut status = status::of(pod, &found);
        if let Phase::Waiting(reason) = &mut status.phase
            && status::is_slow_on_its_node(&found)
            && let Some(warning) = self.last_warning(pod).await
        {
            *reason = format!("{reason}: {warning}");
        }
        Ok(status)
    }

    fn enter(&self, pod: &Allocation) -> Command {
        let container = format!("--container={}", pod::CONTAINER);
        self.command(
            Some(pod),
            &["exec", "--stdin", &container, &pod.name, "--", "immure", "serve"],
        )
    }

    async fn release(&self, pod: Option<&Allocation>) -> Result<()> {
        let words = ["delete", "pod", &name_of(&self.id), "--ignore-not-found", "--wait=false"];
        self.kubectl.output(&mut self.command(pod, &words), b"").await.map(drop)
    }

    fn leaves_files_on_node(&self) -> bool {
        false
    }
}

/// Sorts the API server's refusal of a pod: a reason to wait, or an error with its remedy.
fn refusal(error: Error, namespace: &str) -> Result<String> {
    let said = error.one_line();
    let set_up =
        format!("immure cluster manifest --namespace {namespace} --user YOU | kubectl apply -f -");
    let (kind, remedy) = match () {
        () if said.contains("exceeded quota") => return Ok(said),
        () if said.contains("PodSecurity") => (
            ErrorKind::Denied,
            format!("the pod needs `procMount: Unmasked`, which this allows: {set_up}"),
        ),
        () if said.contains("cannot create resource") || said.contains("(NotFound)") => {
            (ErrorKind::Denied, format!("have an administrator run: {set_up}"))
        }
        () if said.contains("(Forbidden)")
            || said.contains("invalid")
            || said.contains("(BadRequest)") =>
        {
            (ErrorKind::InvalidInput, "change the pod's template or the limits".into())
        }
        () => (
            error.kind(),
            format!("check that `kubectl auth can-i -n {namespace} create pods` works"),
        ),
    };
    Err(error.with_kind(kind).remedy(remedy))
}
