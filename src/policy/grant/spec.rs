//! One grant of any kind, checked.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::git::{DEFAULT_REMOTE, GitGrant};
use super::host::HostRule;
use super::mcp::McpGrant;
use super::packages::PackagesGrant;
use super::pattern::NamePattern;
use super::port::PortGrant;
use super::pull_request::PullRequestGrant;
use super::table::{GrantTable, Kind};
use super::terms::Terms;
use super::tunnel::TunnelGrant;
use crate::base::{ErrorKind, Result, Size, Span};

/// The id of the grant that leads to the model.
pub const MODEL_GRANT: &str = "model";

/// One piece of authority.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "GrantTable", into = "GrantTable")]
pub struct GrantSpec {
    pub(crate) id: String,
    pub(crate) kind: GrantKind,
    pub(crate) expires: Option<Span>,
    pub(crate) uses: Option<u64>,
    pub(crate) max_bytes: Option<Size>,
}

impl GrantSpec {
    pub(crate) fn new(id: impl Into<String>, kind: GrantKind) -> Self {
        let uses = kind.terms().default_uses();
        Self { id: id.into(), kind, expires: None, uses, max_bytes: None }
    }

    /// The tunnel grant that `--allow HOST[:PORT]` stands for. Its id is the rule itself.
    pub fn allow_host(rule: &str) -> Result<Self> {
        let rule: HostRule = rule.parse().map_err(|cause| {
            ErrorKind::InvalidInput
                .error(format!("cannot allow `{rule}`"))
                .because(cause)
                .remedy("write HOST or HOST:PORT, such as docs.example.com or '*.example.com:443'")
        })?;
        let id = rule.to_string();
        Ok(Self::new(id, GrantKind::Tunnel(TunnelGrant { hosts: vec![rule], private: false })))
    }

    /// The grant that `--port` stands for.
    pub fn port(terms: PortGrant) -> Self {
        Self::new(format!("port-{}", terms.listen), GrantKind::Port(terms))
    }

    /// The grant that `--git-push` stands for.
    pub fn git_push(branches: Vec<NamePattern>) -> Self {
        Self::new("git", GrantKind::Git(GitGrant::new(DEFAULT_REMOTE, branches)))
    }

    /// The grant that `--git-pr` stands for.
    pub fn git_pr(branches: Vec<NamePattern>) -> Self {
        let terms =
            PullRequestGrant { remote: DEFAULT_REMOTE.into(), branches, base: None, tool: None };
        Self::new("pr", GrantKind::PullRequest(terms))
    }

    /// The grant that `--packages` stands for.
    pub fn packages(terms: PackagesGrant) -> Self {
        Self::new("packages", GrantKind::Packages(terms))
    }

    /// The grant that `--mcp` stands for.
    pub fn mcp(terms: McpGrant) -> Self {
        Self::new(format!("mcp-{}", terms.server), GrantKind::Mcp(terms))
    }

    /// The same `http` or `packages` grant with `private = true`, if it lacks that.
    pub(crate) fn with_private_reach(&self) -> Option<Self> {
        let mut spec = self.clone();
        let private = match &mut spec.kind {
            GrantKind::Http(terms) => &mut terms.private,
            GrantKind::Packages(terms) => &mut terms.private,
            _ => return None,
        };
        (!std::mem::replace(private, true)).then_some(spec)
    }

    /// Whether it has limited uses or bytes, which a fork must not double.
    pub fn is_limited(&self) -> bool {
        self.uses.is_some() || self.max_bytes.is_some()
    }

    /// The name by which the grant is revoked and its receipts are filed.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Checks a grant that was built in code. One that was parsed has been checked.
    pub(crate) fn validate(&self) -> Result<()> {
        self.check().map_err(|cause| {
            ErrorKind::InvalidInput.error(format!("grant `{}` is invalid", self.id)).because(cause)
        })
    }

    /// Checks each grant, and that no two claim one id, port or variable.
    pub(crate) fn validate_all(grants: &[Self]) -> Result<()> {
        for (index, grant) in grants.iter().enumerate() {
            grant.validate()?;
            if let Some(shared) = grants[..index].iter().find_map(|other| grant.clash(other)) {
                return Err(ErrorKind::InvalidInput
                    .error(format!("two grants have {shared}"))
                    .remedy("give each grant its own"));
            }
        }
        Ok(())
    }

    /// Names an id, a port or a variable that both this grant and `other` claim.
    pub(crate) fn clash(&self, other: &Self) -> Option<String> {
        match self.id == other.id {
            true => Some(format!("the id `{}`", self.id)),
            false => self
                .kind
                .terms()
                .claim()
                .filter(|claim| other.kind.terms().claim().as_ref() == Some(claim)),
        }
    }

    fn check(&self) -> Result<(), String> {
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-:*[]+".contains(&byte);
        let id = &self.id;
        if !(1..=280).contains(&id.len()) || id.starts_with('-') || !id.bytes().all(plain) {
            return Err("an id is letters, digits and `._-`, and does not start with `-`".into());
        }
        self.kind.terms().check()
    }
}

macro_rules! define_kinds {
    ($($name:ident($terms:ident) in $module:ident,)*) => {
        #[derive(Debug, Clone, PartialEq)]
        pub enum GrantKind { $($name(super::$module::$terms),)* }

        impl GrantKind {
            pub fn name(&self) -> &'static str {
                match self { $(Self::$name(_) => stringify!($module),)* }
            }

            pub fn terms(&self) -> &dyn Terms {
                match self { $(Self::$name(terms) => terms,)* }
            }

            fn take(table: &mut GrantTable) -> Result<Self, String> {
                match table.kind { $(Kind::$name => Terms::take(table).map(Self::$name),)* }
            }

            fn tag(&self) -> Kind {
                match self { $(Self::$name(_) => Kind::$name,)* }
            }
        }
    };
}
super::table::with_grant_kinds!(define_kinds);

impl TryFrom<GrantTable> for GrantSpec {
    type Error = String;

    fn try_from(mut table: GrantTable) -> Result<Self, String> {
        let (expires, uses, max_bytes) =
            (table.expires.take(), table.uses.take(), table.max_bytes.take());
        let spec = GrantKind::take(&mut table).and_then(|kind| {
            if let Some(key) = table.leftover() {
                return Err(format!("`{key}` is not a key of {} grants", kind.name()));
            }
            let uses = uses.or(kind.terms().default_uses());
            let spec = Self { id: table.id.clone(), kind, expires, uses, max_bytes };
            spec.check().map(|()| spec)
        });
        spec.map_err(|cause| format!("grant `{}`: {cause}", table.id))
    }
}

impl From<GrantSpec> for GrantTable {
    fn from(GrantSpec { id, kind, expires, uses, max_bytes }: GrantSpec) -> Self {
        let mut table = Self { expires, uses, max_bytes, ..Self::bare(id, kind.tag()) };
        kind.terms().put(&mut table);
        table
    }
}
