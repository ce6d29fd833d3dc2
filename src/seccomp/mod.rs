//! The deny-list of `seccomp/deny.toml`, compiled when immure is built.
//!
//! Every engine loads the same bytes, so no rule depends on which calls the libseccomp of a host
//! or of a runtime happens to know.

#[cfg(test)]
mod tests;

use Test::{Above, Masked};
use oci_spec::runtime::{
    Arch, LinuxSeccomp, LinuxSeccompAction, LinuxSeccompArg, LinuxSeccompArgBuilder,
    LinuxSeccompOperator, LinuxSyscall,
};
use serde::{Deserialize, Serialize};

/// Which of the filters an attempt gets.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Variant {
    /// For an attempt with its own namespaces.
    Standard,
    /// Also refuses setuid and setgid bits, for when the worker's files belong to root.
    NoSetuid,
    /// Also refuses what reaches the host through shared namespaces.
    Landlock,
    StandardDebug,
    NoSetuidDebug,
    LandlockDebug,
    /// For an init that gives its children user namespaces. They stack one of the above on it.
    Nesting,
    /// For the podman that builds an image. It stacks the deny-list on each step.
    Builder,
    /// Denies nothing. It answers the calls that change owners and ids with success.
    Pretend,
}

impl Variant {
    /// With `debug`, the twin of this filter that lets the worker's processes trace each other.
    pub fn debugging(self, debug: bool) -> Self {
        match (self, debug) {
            (Self::Standard, true) => Self::StandardDebug,
            (Self::NoSetuid, true) => Self::NoSetuidDebug,
            (Self::Landlock, true) => Self::LandlockDebug,
            _ => self,
        }
    }

    pub fn allows_tracing(self) -> bool {
        matches!(self, Self::StandardDebug | Self::NoSetuidDebug | Self::LandlockDebug)
    }
}

/// Calls that are denied for one reason.
#[derive(Debug)]
pub struct Rule {
    pub id: &'static str,
    pub reason: &'static str,
    pub errno: i32,
    /// Those of the rule's calls that this architecture has.
    pub calls: &'static [Call],
    /// A call is denied when all the tests of any one case hold.
    pub cases: &'static [&'static [Test]],
    variants: [bool; 9],
}

#[derive(Debug)]
pub struct Call {
    pub name: &'static str,
    pub number: u32,
}

/// A comparison of one argument.
#[derive(Debug, Clone, Copy)]
pub enum Test {
    Masked { arg: usize, mask: u64, value: u64 },
    Above { arg: usize, value: u64 },
}

include!(concat!(env!("OUT_DIR"), "/seccomp_rules.rs"));

/// The filter as the kernel takes it: an array of `sock_filter`.
pub fn program(variant: Variant) -> &'static [u8] {
    macro_rules! compiled {
        ($name:literal) => {
            include_bytes!(concat!(env!("OUT_DIR"), $name, env!("IMMURE_SECCOMP_ARCH"), ".bpf"))
        };
    }
    match variant {
        Variant::Standard => compiled!("/standard."),
        Variant::NoSetuid => compiled!("/no_setuid."),
        Variant::Landlock => compiled!("/landlock."),
        Variant::StandardDebug => compiled!("/standard_debug."),
        Variant::NoSetuidDebug => compiled!("/no_setuid_debug."),
        Variant::LandlockDebug => compiled!("/landlock_debug."),
        Variant::Nesting => compiled!("/nesting."),
        Variant::Builder => compiled!("/builder."),
        Variant::Pretend => compiled!("/pretend."),
    }
}

pub fn rules(variant: Variant) -> impl Iterator<Item = &'static Rule> {
    RULES.iter().filter(move |rule| rule.variants[variant as usize] && !rule.calls.is_empty())
}

/// The same rules for a reader of the spec. OCI cannot state the bound on call numbers, and a
/// runtime skips names that it does not know, so what is loaded is always [`program`].
pub fn oci(variant: Variant) -> LinuxSeccomp {
    let native =
        if cfg!(target_arch = "x86_64") { Arch::ScmpArchX86_64 } else { Arch::ScmpArchAarch64 };
    let entries = rules(variant).flat_map(|rule| rule.cases.iter().map(|case| rule.oci(case)));
    let mut seccomp = LinuxSeccomp::default();
    seccomp.set_default_action(LinuxSeccompAction::ScmpActAllow);
    seccomp.set_architectures(Some(vec![native]));
    seccomp.set_syscalls(Some(entries.collect()));
    seccomp
}

impl Rule {
    /// For each case, arguments that the rule denies.
    pub fn examples(&self) -> impl Iterator<Item = [u64; 6]> {
        self.cases.iter().map(|case| {
            let mut args = [0; 6];
            for test in *case {
                match *test {
                    Masked { arg, value, .. } => args[arg] = value,
                    Above { arg, value } => args[arg] = value + 1,
                }
            }
            args
        })
    }

    fn oci(&self, case: &[Test]) -> LinuxSyscall {
        let mut entry = LinuxSyscall::default();
        entry.set_names(self.calls.iter().map(|call| call.name.to_owned()).collect());
        entry.set_action(LinuxSeccompAction::ScmpActErrno);
        entry.set_errno_ret(Some(self.errno.unsigned_abs()));
        entry.set_args((!case.is_empty()).then(|| case.iter().map(|test| test.oci()).collect()));
        entry
    }
}

impl Test {
    fn oci(self) -> LinuxSeccompArg {
        let blank = LinuxSeccompArgBuilder::default();
        let comparison = match self {
            Masked { arg, mask, value } => (blank.index(arg).value(mask).value_two(value))
                .op(LinuxSeccompOperator::ScmpCmpMaskedEq),
            Above { arg, value } => {
                blank.index(arg).value(value).op(LinuxSeccompOperator::ScmpCmpGt)
            }
        };
        comparison.build().expect("every field has a default")
    }
}
