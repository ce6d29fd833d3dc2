//! Compiles `seccomp/deny.toml` into BPF programs, and into a table for `src/seccomp`.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::fs::{self, File};
use std::path::Path;

use libseccomp::{
    ScmpAction, ScmpArch, ScmpArgCompare, ScmpCompareOp, ScmpFilterContext, ScmpSyscall,
};
use serde::Deserialize;

const SOURCE: &str = "seccomp/deny.toml";
const VARIANTS: [&str; 9] = [
    "standard",
    "no_setuid",
    "landlock",
    "standard_debug",
    "no_setuid_debug",
    "landlock_debug",
    "nesting",
    "builder",
    "pretend",
];
/// Rust's name, libseccomp's token, and the kernel's `AUDIT_ARCH` value.
const ARCHITECTURES: [(&str, ScmpArch, u32); 2] =
    [("x86_64", ScmpArch::X8664, 0xC000_003E), ("aarch64", ScmpArch::Aarch64, 0xC000_00B7)];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct List {
    last_reviewed: u32,
    numbers: BTreeMap<String, u32>,
    rule: Vec<Rule>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    id: String,
    reason: String,
    calls: Vec<String>,
    #[serde(default)]
    when: Vec<Condition>,
    errno: Errno,
    variants: Option<Vec<String>>,
    #[serde(default)]
    lifted_by_debug: bool,
    #[serde(default)]
    lifted_by_nesting: bool,
}

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields)]
enum Condition {
    OneOf { arg: u32, one_of: Vec<u64>, mask: Option<u32> },
    NoneOf { arg: u32, none_of: Vec<u64> },
    AnyBit { arg: u32, any_bit: Vec<u64> },
}

/// Both architectures use these values.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Errno {
    /// The call does nothing, and reports that it worked.
    Success = 0,
    Eperm = 1,
    Enosys = 38,
    Eprotonosupport = 93,
    Eopnotsupp = 95,
    Eafnosupport = 97,
}

/// Its `Debug` form is the source text of the type of the same name in `src/seccomp`.
#[derive(Clone, Copy, Debug)]
enum Test {
    Masked { arg: u32, mask: u64, value: u64 },
    Above { arg: u32, value: u64 },
}

pub fn compile(out: &Path) {
    println!("cargo::rerun-if-changed=build");
    println!("cargo::rerun-if-changed={SOURCE}");
    let text = fs::read_to_string(SOURCE).expect("the deny-list is part of the package");
    let list: List = toml::from_str(&text).unwrap_or_else(|error| panic!("{SOURCE}: {error}"));

    for (name, arch, audit) in ARCHITECTURES {
        for variant in VARIANTS {
            let path = out.join(format!("{variant}.{name}.bpf"));
            let rules: Vec<&Rule> = list.rule.iter().filter(|rule| rule.is_in(variant)).collect();
            export_named(&list, &rules, arch, &path);
            let named = fs::read(&path).expect("libseccomp wrote it");
            fs::write(&path, [prologue(&list, &rules, audit), named].concat()).expect("OUT_DIR");
        }
    }

    let target = std::env::var("CARGO_CFG_TARGET_ARCH").expect("cargo sets it");
    let Some((_, arch, _)) = ARCHITECTURES.into_iter().find(|(name, ..)| *name == target) else {
        panic!("the deny-list is reviewed for x86_64 and aarch64 only, not for {target}");
    };
    println!("cargo::rustc-env=IMMURE_SECCOMP_ARCH={target}");
    fs::write(out.join("seccomp_rules.rs"), table(&list, arch)).expect("OUT_DIR is writable");
}

impl Rule {
    fn is_in(&self, variant: &str) -> bool {
        let is_named = self.variants.iter().flatten().any(|name| name == variant);
        match (variant, variant.strip_suffix("_debug")) {
            (_, Some(base)) => !self.lifted_by_debug && self.is_in(base),
            ("nesting", _) => !self.lifted_by_nesting && self.is_in("standard_debug"),
            ("builder", _) => is_named || self.is_in("nesting"),
            ("pretend", _) => is_named,
            _ => is_named || self.variants.is_none(),
        }
    }

    /// The rule applies when all the tests of any one case hold, which is the only form that
    /// libseccomp and OCI can state.
    fn cases(&self) -> Vec<Vec<Test>> {
        self.when.iter().fold(vec![vec![]], |cases, condition| {
            let tests = condition.alternatives();
            let extend = |case: &Vec<Test>| -> Vec<Vec<Test>> {
                tests.iter().map(|test| [&case[..], &[*test]].concat()).collect()
            };
            cases.iter().flat_map(extend).collect()
        })
    }
}

impl Condition {
    fn alternatives(&self) -> Vec<Test> {
        let equal = |arg, mask: u32, value| Test::Masked { arg, mask: mask.into(), value };
        match *self {
            Self::OneOf { arg, ref one_of, mask } => {
                one_of.iter().map(|&value| equal(arg, mask.unwrap_or(u32::MAX), value)).collect()
            }
            Self::AnyBit { arg, ref any_bit } => {
                any_bit.iter().map(|&bit| Test::Masked { arg, mask: bit, value: bit }).collect()
            }
            Self::NoneOf { arg, ref none_of } => {
                let highest = *none_of.iter().max().expect("none_of needs a value");
                let gaps = (0..highest).filter(|value| !none_of.contains(value));
                let above = Test::Above { arg, value: highest };
                gaps.map(|value| equal(arg, u32::MAX, value)).chain([above]).collect()
            }
        }
    }
}

/// What libseccomp cannot express: foreign ABIs, the upper bound, and calls known only by number.
fn prologue(list: &List, rules: &[&Rule], audit_arch: u32) -> Vec<u8> {
    const LOAD: u16 = 0x20;
    const IF_EQUAL: u16 = 0x15;
    const IF_ABOVE: u16 = 0x25;
    let deny = |errno: Errno| (0x06, 0, 0, 0x0005_0000 | errno as u32);

    let mut code: Vec<(u16, u8, u8, u32)> = vec![
        (LOAD, 0, 0, 4),
        (IF_EQUAL, 1, 0, audit_arch),
        deny(Errno::Enosys),
        (LOAD, 0, 0, 0),
        // x32 calls share the architecture value, but set bit 30 of the number.
        (IF_ABOVE, 0, 1, list.last_reviewed),
        deny(Errno::Enosys),
    ];
    for rule in rules {
        for number in rule.calls.iter().filter_map(|call| list.numbers.get(call)) {
            assert!(rule.when.is_empty(), "{}: a numbered call takes no condition", rule.id);
            code.extend([(IF_EQUAL, 0, 1, *number), deny(rule.errno)]);
        }
    }
    let encode = |(op, yes, no, k): (u16, u8, u8, u32)| {
        [&op.to_le_bytes()[..], &[yes, no], &k.to_le_bytes()].concat()
    };
    code.into_iter().flat_map(encode).collect()
}

fn export_named(list: &List, rules: &[&Rule], arch: ScmpArch, path: &Path) {
    let mut filter = ScmpFilterContext::new(ScmpAction::Allow).expect("libseccomp starts");
    if arch != ScmpArch::native() {
        filter.add_arch(arch).expect("libseccomp knows the architecture");
        filter.remove_arch(ScmpArch::Native).expect("the native architecture was there");
    }
    for rule in rules {
        for name in rule.calls.iter().filter(|call| !list.numbers.contains_key(*call)) {
            let call = ScmpSyscall::from_name(name).unwrap_or_else(|_| {
                panic!("libseccomp cannot name {name}: add it to [numbers] in {SOURCE}")
            });
            for case in rule.cases() {
                let tests: Vec<ScmpArgCompare> = case.into_iter().map(comparison).collect();
                (filter.add_rule_conditional(ScmpAction::Errno(rule.errno as i32), call, &tests))
                    .unwrap_or_else(|error| panic!("{}: {name}: {error}", rule.id));
            }
        }
    }
    filter.export_bpf(File::create(path).expect("OUT_DIR is writable")).expect("a valid filter");
}

fn comparison(test: Test) -> ScmpArgCompare {
    match test {
        Test::Masked { arg, mask, value } => {
            ScmpArgCompare::new(arg, ScmpCompareOp::MaskedEqual(mask), value)
        }
        Test::Above { arg, value } => ScmpArgCompare::new(arg, ScmpCompareOp::Greater, value),
    }
}

fn table(list: &List, arch: ScmpArch) -> String {
    let mut text = format!("pub const LAST_REVIEWED: u32 = {};\n", list.last_reviewed);
    text.push_str("static RULES: &[Rule] = &[\n");
    for rule in &list.rule {
        let Rule { id, reason, .. } = rule;
        for name in rule.variants.iter().flatten() {
            assert!(VARIANTS.contains(&name.as_str()), "{id}: unknown variant {name}");
        }
        let call = |name: &String| {
            let named = || {
                let call = ScmpSyscall::from_name_by_arch(name, arch).expect("compiled above");
                // libseccomp gives a negative number to a call that the architecture lacks.
                u32::try_from(call.as_raw_syscall()).ok()
            };
            let number = list.numbers.get(name).copied().or_else(named)?;
            Some(format!("Call {{ name: {name:?}, number: {number} }},"))
        };
        let calls: String = rule.calls.iter().filter_map(call).collect();
        let cases: String = rule.cases().iter().map(|case| format!("&{case:?},")).collect();
        let (errno, variants) = (rule.errno as i32, VARIANTS.map(|variant| rule.is_in(variant)));
        let _ = writeln!(
            text,
            "Rule {{ id: {id:?}, reason: {reason:?}, errno: {errno}, calls: &[{calls}], \
             cases: &[{cases}], variants: {variants:?} }},"
        );
    }
    text + "];\n"
}
