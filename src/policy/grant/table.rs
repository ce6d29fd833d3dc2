//! A grant as it is written. The table is flat, because a tagged enum would lose the line of an
//! unknown key.

use std::collections::BTreeMap;

use hyper::header::{HeaderName, HeaderValue};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Credential, Endpoint, ExecGrant, GrantKind, GrantSpec, HostRule, HttpGrant, PortGrant, Route,
    TunnelGrant, Url,
};
use crate::units::{Size, Span};

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Http,
    Tunnel,
    Port,
    Exec,
}

macro_rules! grant_table {
    ($($(#[$doc:meta])* $key:ident: $type:ty,)*) => {
        /// One piece of authority.
        #[derive(Serialize, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct GrantTable {
            id: String,
            kind: Kind,
            $($(#[$doc])* #[serde(skip_serializing_if = "Option::is_none")] $key: Option<$type>,)*
        }

        impl GrantTable {
            fn bare(id: String, kind: Kind) -> Self {
                Self { id, kind, $($key: None,)* }
            }

            fn leftover(&self) -> Option<&'static str> {
                [$((stringify!($key), self.$key.is_some()),)*]
                    .into_iter()
                    .find_map(|(key, present)| present.then_some(key))
            }
        }
    };
}

grant_table! {
    /// How long the grant lasts, from when it is given.
    expires: Span,
    /// How many operations it allows.
    uses: u64,
    /// How many bytes all its operations may move, both ways together.
    max_bytes: Size,
    /// http: the upstream's origin, with an optional base path.
    url: Url,
    /// http: the worker's variable that gets the loopback base URL.
    url_env: String,
    /// http: the requests that pass.
    allow: Vec<Route>,
    /// http: a secret that the host adds to each request.
    credential: Credential,
    /// http: headers of the worker to drop.
    strip: Vec<String>,
    /// tunnel: the hosts that may be reached.
    hosts: Vec<HostRule>,
    /// http and tunnel: whether names may resolve to private and loopback addresses.
    private: bool,
    /// port: the loopback port inside.
    listen: u16,
    /// port: the service that it leads to.
    to: Endpoint,
    /// exec: the command, with `{name}` where a parameter goes.
    argv: Vec<String>,
    /// exec: for each parameter, the regular expression that its whole value must match.
    params: BTreeMap<String, String>,
    /// exec: the host's variables that the command gets.
    env: Vec<String>,
    /// exec: how long the command may run. Default: one minute.
    timeout: Span,
}

impl TryFrom<GrantTable> for GrantSpec {
    type Error = String;

    fn try_from(mut table: GrantTable) -> Result<Self, String> {
        let spec = take_spec(&mut table).and_then(|spec| match table.leftover() {
            Some(key) => Err(format!("`{key}` is not a key of {} grants", spec.kind.name())),
            None => check(&spec).map(|()| spec),
        });
        spec.map_err(|cause| format!("grant `{}`: {cause}", table.id))
    }
}

fn take_spec(table: &mut GrantTable) -> Result<GrantSpec, String> {
    let kind = match table.kind {
        Kind::Http => GrantKind::Http(HttpGrant {
            url: table.url.take().ok_or("`url` is missing")?,
            url_env: table.url_env.take(),
            allow: table.allow.take().ok_or("`allow` is missing; [\"* /**\"] allows all")?,
            credential: table.credential.take(),
            strip: table.strip.take().unwrap_or_default(),
            private: table.private.take().unwrap_or_default(),
        }),
        Kind::Tunnel => GrantKind::Tunnel(TunnelGrant {
            hosts: table.hosts.take().ok_or("`hosts` is missing")?,
            private: table.private.take().unwrap_or_default(),
        }),
        Kind::Port => GrantKind::Port(PortGrant {
            listen: table.listen.take().ok_or("`listen` is missing")?,
            to: table.to.take().ok_or("`to` is missing")?,
        }),
        Kind::Exec => GrantKind::Exec(ExecGrant {
            argv: table.argv.take().ok_or("`argv` is missing")?,
            params: table.params.take().unwrap_or_default(),
            env: table.env.take().unwrap_or_default(),
            timeout: table.timeout.take(),
        }),
    };
    Ok(GrantSpec {
        id: table.id.clone(),
        kind,
        expires: table.expires.take(),
        uses: table.uses.take(),
        max_bytes: table.max_bytes.take(),
    })
}

impl From<GrantSpec> for GrantTable {
    fn from(GrantSpec { id, kind, expires, uses, max_bytes }: GrantSpec) -> Self {
        let common = |kind| Self { expires, uses, max_bytes, ..Self::bare(id, kind) };
        match kind {
            GrantKind::Http(http) => Self {
                url: Some(http.url),
                url_env: http.url_env,
                allow: Some(http.allow),
                credential: http.credential,
                strip: Some(http.strip).filter(|names| !names.is_empty()),
                private: http.private.then_some(true),
                ..common(Kind::Http)
            },
            GrantKind::Tunnel(tunnel) => Self {
                hosts: Some(tunnel.hosts),
                private: tunnel.private.then_some(true),
                ..common(Kind::Tunnel)
            },
            GrantKind::Port(port) => {
                Self { listen: Some(port.listen), to: Some(port.to), ..common(Kind::Port) }
            }
            GrantKind::Exec(exec) => Self {
                argv: Some(exec.argv),
                params: Some(exec.params),
                env: Some(exec.env),
                timeout: exec.timeout,
                ..common(Kind::Exec)
            },
        }
    }
}

pub fn check(spec: &GrantSpec) -> Result<(), String> {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-:*[]+".contains(&byte);
    let id = &spec.id;
    if !(1..=280).contains(&id.len()) || id.starts_with('-') || !id.bytes().all(plain) {
        return Err("an id is letters, digits and `._-`, and does not start with `-`".into());
    }
    match &spec.kind {
        GrantKind::Http(http) => {
            http.url_env.iter().try_for_each(|name| check_variable(name))?;
            http.strip.iter().try_for_each(|name| check_header(name))?;
            http.credential.iter().try_for_each(check_credential)
        }
        GrantKind::Tunnel(_) => Ok(()),
        GrantKind::Port(PortGrant { listen: 0 | 61080..=61336, .. }) => {
            Err("`listen` cannot be 0, nor 61080 to 61336, which the relay uses".into())
        }
        GrantKind::Port(_) => Ok(()),
        GrantKind::Exec(exec) => {
            exec.env.iter().try_for_each(|name| check_variable(name))?;
            exec.check()
        }
    }
}

fn check_credential(credential: &Credential) -> Result<(), String> {
    check_header(&credential.header)?;
    HeaderValue::from_str(&credential.prefix).map_err(|_| "`prefix` cannot stand in a header")?;
    match (&credential.env, &credential.file, &credential.command) {
        (Some(name), None, None) => check_variable(name),
        (None, Some(path), None) if path.is_absolute() || path.starts_with("~") => Ok(()),
        (None, Some(_), None) => Err("a credential's `file` starts with `/` or `~/`".into()),
        (None, None, Some(argv)) if !argv.is_empty() => Ok(()),
        _ => Err("a credential has exactly one of `env`, `file` and `command`".into()),
    }
}

fn check_header(name: &str) -> Result<(), String> {
    let header = HeaderName::try_from(name).map_err(|_| format!("`{name}` is no header name"))?;
    match header.as_str() {
        "host" | "connection" | "content-length" | "transfer-encoding" | "upgrade" => {
            Err(format!("the relay writes the header `{name}` itself"))
        }
        _ => Ok(()),
    }
}

fn check_variable(name: &str) -> Result<(), String> {
    // The name is not quoted: the usual mistake is to write the secret itself here.
    is_identifier(name)
        .then_some(())
        .ok_or_else(|| "the name of a variable is letters, digits and `_`".into())
}

pub fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
