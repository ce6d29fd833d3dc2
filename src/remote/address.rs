//! The text of `--remote`: a host, a namespace or a partition, and the settings after its `?`.

use std::path::PathBuf;
use std::time::Duration;

use crate::base::{Context, Error, ErrorKind, Result, Span, text};

const RECONNECT: Duration = Duration::from_mins(2);
const POD_WAIT: Duration = Duration::from_mins(15);
const POD_KEEP: Duration = Duration::from_hours(1);
/// Short, since the work stays on the node's disk when the job has ended.
const JOB_KEEP: Duration = Duration::from_mins(5);
/// The options of a job that immure sets itself, or that would make it more than one task.
const OWN_JOB_OPTIONS: &str = "array chdir clusters export export-file get-user-env job-name nodes \
                               ntasks partition requeue wrap";

#[derive(Debug, Clone, PartialEq)]
pub struct Address {
    /// Without the settings, for messages.
    pub name: String,
    /// With the settings, and with each path absolute, for the record.
    pub full: String,
    pub target: Target,
    /// How long a broken link is tried again, while the worker runs on.
    pub reconnect: Duration,
    /// How long a pod or a job may wait for its turn.
    pub wait: Option<Duration>,
    /// How long a pod or a job stays for `reconcile`, once its caller is lost.
    pub keep: Duration,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Target {
    Host(String),
    Namespace(Namespace),
    Partition(Partition),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Namespace {
    pub context: Option<String>,
    pub name: String,
    pub image: Option<String>,
    pub template: Option<PathBuf>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Partition {
    /// Absent for the cluster's default.
    pub name: Option<String>,
    /// The directory of each node under which immure keeps its state.
    pub state: Option<String>,
    pub options: Vec<String>,
}

impl Address {
    pub fn parse(given: &str, context: &Context) -> Result<Self> {
        let (name, settings) = given.split_once('?').unwrap_or((given, ""));
        let target = Target::parse(name)?;
        let (wait, keep) = match target {
            Target::Host(_) => (None, Duration::ZERO),
            Target::Namespace(_) => (Some(POD_WAIT), POD_KEEP),
            Target::Partition(_) => (None, JOB_KEEP),
        };
        let mut address =
            Self { name: name.into(), full: name.into(), target, reconnect: RECONNECT, wait, keep };
        for (at, setting) in settings.split('&').filter(|one| !one.is_empty()).enumerate() {
            let recorded = address.set(setting, context).map_err(|error| {
                error.within(format!("cannot use the setting {}", text::shell_word(setting)))
            })?;
            address.full.push(if at == 0 { '?' } else { '&' });
            address.full.push_str(&recorded);
        }
        Ok(address)
    }

    /// Takes one setting, and returns it as it is to be recorded.
    fn set(&mut self, setting: &str, context: &Context) -> Result<String> {
        let (key, value) = setting.split_once('=').unwrap_or((setting, ""));
        let value = percent_encoding::percent_decode_str(value).decode_utf8_lossy().into_owned();
        let span = || {
            let parsed = value.parse::<Span>().map(|span| span.0);
            parsed.map_err(|cause| invalid(cause, format!("write it as in {key}=5m")))
        };
        match (key, &mut self.target) {
            ("reconnect", _) => self.reconnect = span()?,
            (_, Target::Host(_)) => return Err(unknown("reconnect")),
            ("wait", _) => self.wait = Some(span()?),
            ("keep", _) => self.keep = span()?,
            ("image", Target::Namespace(namespace)) => namespace.image = Some(value),
            ("template", Target::Namespace(namespace)) => {
                let mut path = context.expand_home(value.as_ref())?;
                if path.is_relative() {
                    path = context.cwd()?.join(path);
                }
                let recorded = path.to_string_lossy().replace('%', "%25").replace('&', "%26");
                namespace.template = Some(path);
                return Ok(format!("template={recorded}"));
            }
            (_, Target::Namespace(_)) => {
                return Err(unknown("image, template, reconnect, wait or keep"));
            }
            ("state", Target::Partition(partition)) if value.starts_with('/') => {
                partition.state = Some(value)
            }
            ("state", _) => return Err(invalid("it is not absolute", "write state=/scratch")),
            (_, Target::Partition(partition)) => partition.options.push(job_option(key, &value)?),
        }
        Ok(setting.into())
    }
}

impl Target {
    fn parse(name: &str) -> Result<Self> {
        let refusal = |what: &str, remedy: &str| {
            invalid(format!("{} is not {what}", text::shell_word(name)), remedy)
        };
        let is_made_of = |word: &str, marks: &str| {
            !word.is_empty()
                && !word.starts_with('-')
                && word.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
        };
        if let Some(rest) = name.strip_prefix("k8s://") {
            // The name of a context may hold slashes itself.
            let (context, namespace) =
                rest.rsplit_once('/').map_or((None, rest), |(one, other)| (Some(one), other));
            if !is_namespace(namespace) || context == Some("") {
                return Err(refusal(
                    "a namespace",
                    "write k8s://NAMESPACE or k8s://CONTEXT/NAMESPACE",
                ));
            }
            let (context, name) = (context.map(Into::into), namespace.into());
            return Ok(Self::Namespace(Namespace { context, name, ..Namespace::default() }));
        }
        if let Some(rest) = name.strip_prefix("slurm://") {
            if !rest.is_empty() && !is_made_of(rest, "._-,") {
                return Err(refusal("a partition", "write slurm://PARTITION, or slurm:// alone"));
            }
            let name = Some(rest.to_owned()).filter(|rest| !rest.is_empty());
            return Ok(Self::Partition(Partition { name, ..Partition::default() }));
        }
        let is_ssh = name.split_once("://").is_none_or(|(scheme, _)| scheme == "ssh");
        match is_ssh && is_made_of(name, "._-@:/[]%+") {
            true => Ok(Self::Host(name.into())),
            false => Err(refusal(
                "a host",
                "give a name as `ssh` takes it, such as user@build, or k8s://NAMESPACE or slurm://",
            )),
        }
    }
}

/// Whether Kubernetes takes `name` for a namespace.
pub fn is_namespace(name: &str) -> bool {
    (1..64).contains(&name.len())
        && name.trim_matches('-') == name
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
}

fn job_option(key: &str, value: &str) -> Result<String> {
    let key = key.trim_start_matches('-');
    if key.len() < 2 || !key.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
        return Err(invalid(
            "it is no long option of Slurm's",
            "write it as in account=ml&time=60",
        ));
    }
    if OWN_JOB_OPTIONS.split_whitespace().any(|own| own == key) {
        return Err(invalid("immure sets that option of the job itself", "leave it out"));
    }
    Ok(if value.is_empty() { format!("--{key}") } else { format!("--{key}={value}") })
}

fn unknown(known: &str) -> Error {
    invalid("it is not known for this kind of remote", format!("use {known}"))
}

fn invalid(what: impl Into<String>, remedy: impl Into<String>) -> Error {
    ErrorKind::InvalidInput.error(what).remedy(remedy)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Address> {
        Address::parse(text, &Context::with_home("/home/me".as_ref()))
    }

    #[test]
    fn each_kind_takes_its_settings_and_reads_back_what_it_records() {
        let pods =
            parse("k8s://arn:aws:eks:1:cluster/ml/evals?template=~/a%26b.yaml&keep=2h").unwrap();
        let Target::Namespace(namespace) = &pods.target else { panic!("{pods:?}") };
        assert_eq!(namespace.context.as_deref(), Some("arn:aws:eks:1:cluster/ml"));
        assert_eq!(namespace.template.as_deref(), Some("/home/me/a&b.yaml".as_ref()));
        assert_eq!((&*namespace.name, pods.keep.as_secs()), ("evals", 7200));

        let jobs = parse("slurm://?account=ml&exclusive&reconnect=5s").unwrap();
        let Target::Partition(partition) = &jobs.target else { panic!("{jobs:?}") };
        assert_eq!(partition.options, ["--account=ml", "--exclusive"]);
        assert_eq!((&partition.name, jobs.reconnect.as_secs()), (&None, 5));

        for address in [pods, jobs, parse("ssh://me@build:2222?reconnect=0s").unwrap()] {
            assert_eq!(parse(&address.full), Ok(address));
        }
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, says) in [
            ("k8s://", "not a namespace"),
            ("k8s://prod/Evals", "not a namespace"),
            ("k8s://evals?imag=x", "image, template"),
            ("kube://evals", "not a host"),
            ("slurm://-x", "not a partition"),
            ("slurm://?export=ALL", "sets that option"),
            ("slurm://?wait=soon", "wait=5m"),
            ("build?keep=1h", "use reconnect"),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.contains(says), "{text}: {error}");
        }
    }
}
