//! The methods for ports, grants, receipts and approvals.

use schemars::JsonSchema;
use serde::Deserialize;

use super::call::{Call, Target};
use super::message::Empty;
use crate::base::{Budget, ErrorKind, Result, Size, Span};
use crate::policy::grant::{Ecosystem, PackagesGrant};
use crate::policy::{GrantSpec, Publish};
use crate::record::evidence::Published;
use crate::record::{GrantStatus, Question, Receipt};
use crate::relay::control::{ApprovalScope, GrantLimits, RelayReply, RelayRequest};
use crate::service::grants;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PublishPorts {
    sandbox: String,
    ports: Vec<Publish>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Give {
    sandbox: String,
    /// As the `[[grant]]` tables of a policy file. Their secrets come from the server's variables.
    #[serde(default)]
    grants: Vec<GrantSpec>,
    /// Hosts, as `--allow` takes them.
    #[serde(default)]
    allow: Vec<String>,
    /// Registries, as `--packages` takes them.
    packages: Option<Vec<Ecosystem>>,
    /// This and the next two replace the limits of each grant.
    expires: Option<Span>,
    uses: Option<u64>,
    max_bytes: Option<Size>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Renew {
    sandbox: String,
    grant: String,
    expires: Option<Span>,
    uses: Option<u64>,
    max_bytes: Option<Size>,
    budget: Option<Budget>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Revoke {
    sandbox: String,
    grant: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Approve {
    sandbox: String,
    question: String,
    /// Allows any number of operations until the attempt ends. The default is one.
    #[serde(default)]
    always: bool,
    /// Allows any number for this long.
    expires: Option<Span>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Deny {
    sandbox: String,
    question: String,
    /// Refuses the same host unasked from now on.
    #[serde(default)]
    always: bool,
}

/// The grants that `--allow` and `--packages` stand for.
pub fn shorthand_grants(
    allow: &[String],
    packages: Option<Vec<Ecosystem>>,
) -> Result<Vec<GrantSpec>> {
    let packages = packages.map(|ecosystems| PackagesGrant { ecosystems, ..Default::default() });
    let hosts = allow.iter().map(|host| GrantSpec::allow_host(host));
    hosts.chain(packages.map(GrantSpec::packages).map(Ok)).collect()
}

pub async fn publish(call: Call, params: PublishPorts) -> Result<Vec<Published>> {
    call.find(&params.sandbox)?.publish(params.ports).await
}

pub async fn grant(call: Call, params: Give) -> Result<Vec<GrantStatus>> {
    let Give { sandbox, grants, allow, packages, expires, uses, max_bytes } = params;
    // An id that the client chose must stay as it is.
    let (rename, limits) =
        (grants.is_empty(), GrantLimits { expires, uses, max_bytes, budget: None });
    let all = grants.into_iter().chain(shorthand_grants(&allow, packages)?);
    let all: Vec<_> = all.map(|grant| limits.apply(grant)).collect();
    if all.is_empty() {
        let error = ErrorKind::InvalidInput.error("there is nothing to grant");
        return Err(error.remedy("give `grants`, `allow` or `packages`"));
    }
    GrantSpec::validate_all(&all)?;
    call.blocking(&sandbox, move |it| grants::grant(it, all, rename, it.store().context())).await
}

pub async fn renew(call: Call, params: Renew) -> Result<Vec<GrantStatus>> {
    let Renew { sandbox, grant: id, expires, uses, max_bytes, budget } = params;
    let limits = GrantLimits { expires, uses, max_bytes, budget };
    relay(&call, &sandbox, RelayRequest::Renew { id, limits }).await?.into_grants()
}

pub async fn revoke(call: Call, Revoke { sandbox, grant }: Revoke) -> Result<Vec<GrantStatus>> {
    relay(&call, &sandbox, RelayRequest::Revoke { id: Some(grant) }).await?.into_grants()
}

pub async fn revoke_all(call: Call, Target { sandbox }: Target) -> Result<Vec<GrantStatus>> {
    relay(&call, &sandbox, RelayRequest::Revoke { id: None }).await?.into_grants()
}

pub async fn grants(call: Call, Target { sandbox }: Target) -> Result<Vec<GrantStatus>> {
    Ok(call.blocking(&sandbox, grants::list).await?.0)
}

pub async fn receipts(call: Call, Target { sandbox }: Target) -> Result<Vec<Receipt>> {
    Ok(call.blocking(&sandbox, grants::receipts).await?.receipts)
}

pub async fn questions(call: Call, Target { sandbox }: Target) -> Result<Vec<Question>> {
    relay(&call, &sandbox, RelayRequest::Pending).await?.into_questions()
}

pub async fn approve(call: Call, params: Approve) -> Result<Vec<GrantStatus>> {
    let Approve { sandbox, question, always, expires } = params;
    let unlimited = if always { ApprovalScope::Attempt } else { ApprovalScope::Once };
    let scope = expires.map_or(unlimited, ApprovalScope::For);
    relay(&call, &sandbox, RelayRequest::Approve { question, scope }).await?.into_grants()
}

pub async fn deny(call: Call, Deny { sandbox, question, always }: Deny) -> Result<Empty> {
    relay(&call, &sandbox, RelayRequest::Deny { question, always }).await.map(|_| Empty {})
}

async fn relay(call: &Call, sandbox: &str, request: RelayRequest) -> Result<RelayReply> {
    call.find(sandbox)?.ask_relay(request).await
}
