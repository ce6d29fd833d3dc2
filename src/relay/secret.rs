//! Credentials. They live in this process's memory and nowhere else; no type here is `Debug`.

use std::io::Read;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hyper::HeaderMap;
use hyper::header::{HeaderName, HeaderValue};
use jiff::Timestamp;

use super::config::{Config, Variables, writable_by_worker};
use super::exec::{Program, keeper};
use super::login::Login;
use super::receipts::Ending;
use super::redact::is_secret_name;
use crate::base::{Error, ErrorKind, Result, ResultExt, lock};
use crate::policy::grant::Credential;
use crate::policy::grant::{HostHeader, check_header};
use crate::record::Refusal;

const MAX_LENGTH: usize = 16 << 10;
const MAX_LOGIN: usize = 1 << 20;
const RELOAD_GAP: Duration = Duration::from_secs(10);

/// The header that the relay adds to a grant's requests.
pub struct InjectedCredential {
    pub header: HeaderName,
    source: Credential,
    current: Mutex<Secret>,
    /// When the upstream last rejected the secret and it was read again.
    reloaded: Mutex<Option<Instant>>,
}

#[derive(Clone)]
pub struct Secret {
    pub value: HeaderValue,
    /// The value without its prefix.
    pub bare: Arc<[u8]>,
    /// Further headers that go with a login.
    pub headers: HeaderMap,
    expires: Option<Timestamp>,
}

impl Secret {
    fn has_expired(&self) -> bool {
        self.expires.is_some_and(|end| end <= Timestamp::now())
    }
}

impl InjectedCredential {
    pub async fn load(config: &Config, source: &Credential, variables: &Variables) -> Result<Self> {
        let secret = fetch(config, source, variables).await?;
        if let Some(login) = source.json.as_ref().filter(|_| secret.has_expired()) {
            return Err(ErrorKind::WrongState
                .error(format!("the login in {} has expired", source.source()))
                .remedy(&login.renew));
        }
        Ok(Self {
            header: HeaderName::try_from(&source.header).context("the header has no valid name")?,
            source: source.clone(),
            current: Mutex::new(secret),
            reloaded: Mutex::new(None),
        })
    }

    /// The secret as it was last read.
    pub fn latest(&self) -> Secret {
        lock(&self.current).clone()
    }

    /// The secret for a request. A login is read anew, since its own program renews it at any time. The
    /// relay never does: a renewal can sign that program out.
    pub async fn current(&self, config: &Config) -> Result<Secret, Ending> {
        let Some(login) = &self.source.json else { return Ok(self.latest()) };
        if let Ok(secret) = fetch(config, &self.source, &Variables::default()).await {
            *lock(&self.current) = secret;
        }
        let expired = || {
            Ending::refused(
                Refusal::GrantExpired,
                &format!("the login has expired; {}", login.renew),
                None,
            )
        };
        Some(self.latest()).filter(|secret| !secret.has_expired()).ok_or_else(expired)
    }

    /// Reads a file or runs a command again after a 401, so that a token which has been renewed on
    /// the host serves the worker's next try. A failure leaves the old secret in place.
    pub async fn reload(&self, config: &Config) {
        {
            let mut reloaded = lock(&self.reloaded);
            if self.source.env.is_some() || reloaded.is_some_and(|at| at.elapsed() < RELOAD_GAP) {
                return;
            }
            *reloaded = Some(Instant::now());
        }
        if let Ok(secret) = fetch(config, &self.source, &Variables::default()).await {
            *lock(&self.current) = secret;
        }
    }
}

/// Reads the further headers of a grant from the host's variables. One that is unset adds none.
pub fn host_headers(
    config: &Config,
    sources: &[HostHeader],
    variables: &Variables,
) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for HostHeader { env, header } in sources {
        let text = variables.require(env, &config.context).unwrap_or_default();
        for line in text.lines().filter(|line| !line.trim().is_empty()) {
            let parts = header.as_deref().map(|name| (name, line)).or(line.split_once(':'));
            let parsed = parts.and_then(|(name, value)| {
                check_header(name.trim()).ok()?;
                Some((
                    HeaderName::try_from(name.trim()).ok()?,
                    HeaderValue::from_str(value.trim()).ok()?,
                ))
            });
            // The line is not quoted, since it may hold a secret.
            let (name, mut value) = parsed.ok_or_else(|| {
                ErrorKind::InvalidInput
                    .error(format!("{env} holds a line that cannot be sent as a header"))
                    .remedy("write each as `Name: value`, and leave Host and the like to the relay")
            })?;
            value.set_sensitive(is_secret_name(name.as_str()));
            headers.append(name, value);
        }
    }
    Ok(headers)
}

async fn fetch(config: &Config, source: &Credential, variables: &Variables) -> Result<Secret> {
    let (mut headers, mut expires) = (HeaderMap::new(), None);
    let raw = match (&source.env, &source.file, &source.command) {
        (_, Some(path), _) if let Some(keys) = &source.json => {
            let login = read_file(config, path, MAX_LOGIN).and_then(|bytes| {
                Login::parse(&bytes, keys).map_err(|why| ErrorKind::NotFound.error(why))
            });
            let login = login.map_err(|error| {
                error.within(format!("there is no login in {}", path.display())).remedy(&keys.renew)
            })?;
            (headers, expires) = (login.headers, login.expires);
            login.token.into_bytes()
        }
        (Some(name), ..) => variables.require(name, &config.context)?.into_bytes(),
        (_, Some(path), _) => read_file(config, path, MAX_LENGTH)?,
        (.., argv) => run_command(config, argv.as_deref().unwrap_or_default()).await?,
    };
    let bare = raw.trim_ascii();
    let unfit = |why: &str| {
        // A command's arguments are left out: one of them may be the secret.
        let from = if source.command.is_some() { "its command".into() } else { source.source() };
        ErrorKind::InvalidInput
            .error(format!("the credential from {from} {why}"))
            .remedy("give the secret alone, on one line")
    };
    if bare.is_empty() {
        return Err(unfit("is empty"));
    }
    if raw.len() > MAX_LENGTH {
        return Err(unfit("is longer than 16 KiB"));
    }
    let mut value = HeaderValue::from_bytes(&[source.prefix.as_bytes(), bare].concat())
        .map_err(|_| unfit("has a line break or a control character"))?;
    value.set_sensitive(true);
    Ok(Secret { value, bare: bare.into(), headers, expires })
}

fn read_file(config: &Config, path: &Path, limit: usize) -> Result<Vec<u8>> {
    let path = config.context.expand_home(path)?;
    let unreadable = || format!("cannot read the credential in {}", path.display());
    let real = path.canonicalize().with_context(unreadable)?;
    if writable_by_worker(config, &path) || writable_by_worker(config, &real) {
        return Err(ErrorKind::Denied
            .error(format!("the worker can change {}", path.display()))
            .remedy("keep the credential outside every --write path"));
    }
    if !real.is_file() {
        return Err(ErrorKind::InvalidInput
            .error(unreadable())
            .because("it is not a regular file"));
    }
    let mut secret = Vec::new();
    (std::fs::File::open(&real)
        .and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut secret)))
    .with_context(unreadable)?;
    Ok(secret)
}

async fn run_command(config: &Config, argv: &[String]) -> Result<Vec<u8>> {
    let ran = keeper::ask(config, &Program::as_user(config, argv)?, &argv[1..]).await;
    // Its error output is not quoted, since that is recorded and may hold the secret.
    let failure = match ran {
        Ok(output) if output.status == 0 => return Ok(output.stdout),
        Ok(output) => Error::new(format!(
            "the credential command `{}` exited with status {}",
            argv[0], output.status
        )),
        Err(error) => error.within("the credential command gave no secret"),
    };
    Err(failure.remedy("run it yourself to see what it says; it gets no terminal and no input"))
}
