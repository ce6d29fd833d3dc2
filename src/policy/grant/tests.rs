//! Examples and properties of the rules.

use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::host::HostRule;
use super::route::Route;
use super::*;
use crate::base::Result;
use crate::policy::model::Policy;

fn grant(keys: &str) -> Result<GrantSpec> {
    Ok(Policy::from_toml(&format!("[[grant]]\nid = 'g'\n{keys}"))?.grant.remove(0))
}

fn covers(rule: &str, target: &str) -> bool {
    target.parse().is_ok_and(|to| rule.parse::<HostRule>().unwrap().covers(&to))
}

#[test]
fn every_kind_reads_back_what_it_writes() {
    for keys in [
        "kind = 'http'\nurl = 'https://a.test/v1'\nurl_env = 'U'\nallow = ['POST /m']\nstrip = ['x']\n\
         credential = { env = 'K', header = 'k', prefix = 'Bearer ' }\nexpires = '2h'",
        "kind = 'tunnel'\nhosts = ['*.a.test:*', '[::1]:80']\nprivate = true\nmax_bytes = '1k'",
        "kind = 'port'\nlisten = 5432\nto = 'localhost:5432'",
        "kind = 'exec'\nargv = ['a', '{b}']\nparams = { b = '.*' }\nenv = ['E']\ntimeout = 5\nuses = 1",
    ] {
        let spec = grant(keys).unwrap();
        let json = serde_json::to_string(&spec).unwrap();
        assert_eq!(serde_json::from_str::<GrantSpec>(&json).unwrap(), spec);
    }
}

#[test]
fn a_faulty_grant_is_refused_with_its_fault() {
    let http = "kind = 'http'\nurl = 'http://a.test'\nallow = []\n";
    for (keys, fault) in [
        ("kind = 'tunnel'\nhost = []".into(), "unknown field `host`"),
        ("kind = 'tunnel'\nhosts = []\nlisten = 1".into(), "`listen` is not a key of tunnel"),
        ("kind = 'tunnel'\nhosts = ['https://a.test']".into(), "no scheme"),
        ("kind = 'http'\nurl = 'https://me:pw@a.test'".into(), "no password"),
        ("kind = 'http'\nurl = 'https://a.test'".into(), "`allow` is missing"),
        (format!("{http}credential = {{ header = 'k' }}"), "exactly one"),
        (format!("{http}credential = {{ env = 'K', header = 'Host' }}"), "itself"),
        ("kind = 'port'\nlisten = 61080\nto = 'a.test:1'".into(), "which the relay uses"),
        (
            "kind = 'exec'\nargv = ['{p}', '{p}']\nparams = { p = 'a' }".into(),
            "cannot be a parameter",
        ),
        (
            "kind = 'exec'\nargv = ['a', '{q}']\nparams = { p = 'a' }".into(),
            "no argument holds {p}",
        ),
        ("kind = 'exec'\nargv = ['a', '{p}']\nparams = { p = 'a)|(.*' }".into(), "is invalid"),
    ] {
        let error = grant(&keys).unwrap_err().to_string();
        assert!(error.contains(fault), "{keys}: {error}");
    }
}

#[test]
fn a_host_rule_covers_what_it_names_and_no_lookalike() {
    for target in ["a.test:443", "A.TEST.:80"] {
        assert!(covers("a.test", target), "{target}");
    }
    for target in [
        "a.test:22",
        "xa.test:80",
        "x.a.test:80",
        "a.test.x:80",
        "a.test..:80",
        "a.test\0:80",
        "а.test:80",
        "a.test:+80",
    ] {
        assert!(!covers("a.test", target), "{target}");
    }
    assert!(covers("*.a.test:8", "x.y.a.test:8") && covers("*:*", "[::1]:9"));
    assert!(!covers("*.a.test", "a.test:80") && !covers("*.a.test", "xa.test:80"));
    for numeric in ["2130706433", "0x7f000001", "127.1", "0177.0.0.1", "1.2.3.0x", "[fe80::1%1]"] {
        assert!(numeric.parse::<Host>().is_err(), "{numeric}");
    }
}

#[test]
fn trace_is_never_implied() {
    let (route, path): (Route, _) = ("* /**".parse().unwrap(), RequestPath::parse("/").unwrap());
    assert!(route.matches("PATCH", &path) && !route.matches("TRACE", &path));
}

#[test]
fn a_value_is_one_argument_and_never_an_option_or_another_slot() {
    let fill = |argv: &str, a: &str| {
        let spec =
            grant(&format!("kind = 'exec'\nargv = {argv}\nparams = {{ a = '[^x]*', b = 'B' }}"));
        let GrantKind::Exec(exec) = spec.unwrap().kind else { unreachable!() };
        let values = BTreeMap::from([("a".into(), a.into()), ("b".into(), "B".into())]);
        exec.fill(&exec.patterns().unwrap(), &values)
    };
    assert_eq!(fill("['p', '{a}', '{{b}}{c}']", "{b} $(id)").unwrap(), ["{b} $(id)", "{B}{c}"]);
    assert_eq!(fill("['p', '--t={a}', '--', '{a}{b}']", "-r").unwrap(), ["--t=-r", "--", "-rB"]);
    for (argv, value) in [
        ("['p', '{a}', '{b}']", "-r"),
        ("['p', '{a}-{b}']", ""),
        ("['p', '{a}{b}']", "a\nx"),
        ("['p', '{a}{b}']", "\0"),
    ] {
        assert!(fill(argv, value).is_err(), "{argv} with {value:?}");
    }
}

/// The definition, with no thought for speed.
fn model_matches(rule: &[&str], path: &[&str]) -> bool {
    match (rule, path) {
        (["**", rest @ ..], _) => (0..=path.len()).any(|skip| model_matches(rest, &path[skip..])),
        ([first, rest @ ..], [segment, after @ ..]) => {
            let pattern = regex::Regex::new(&format!("^{}$", first.replace('*', ".*"))).unwrap();
            pattern.is_match(segment) && model_matches(rest, after)
        }
        _ => rule.is_empty() && path.is_empty(),
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: proptest::test_runner::RngSeed::Fixed(3),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn routes_match_as_the_model_does(
        rule in vec(select(&["a", "b", "*", "**", "a*", "*a*b"][..]), 1..4),
        path in vec(select(&["a", "b", "ab", "bab"][..]), 1..5),
    ) {
        let route: Route = format!("GET /{}", rule.join("/")).parse().unwrap();
        let parsed = RequestPath::parse(&format!("/{}", path.join("/"))).unwrap();
        prop_assert_eq!(route.matches("GET", &parsed), model_matches(&rule, &path));
        prop_assert!(!route.matches("PUT", &parsed));
    }

    #[test]
    fn no_server_can_read_an_allowed_path_as_leaving_its_directory(
        pieces in vec(select(&["/", ".", "..", "%2e", "%2F", "%25", "%5c", "\\", ";", "2e", "a", "%", "%20"][..]), 0..7),
    ) {
        let path = format!("/public/{}", pieces.concat());
        if RequestPath::parse(&path).is_ok() {
            let decode = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
            let laxest = decode(&decode(&decode(&path)));
            prop_assert!(laxest.split(['/', '\\', ';']).all(|part| part.trim() != ".."), "{}", path);
        }
    }

    #[test]
    fn a_host_has_one_spelling_and_a_name_is_never_a_number(text in "[aAx0-2f.:_*\\[\\]\\x00é-]{0,9}") {
        if let Ok(host) = text.parse::<Host>() {
            prop_assert_eq!(host.to_string().parse(), Ok(host.clone()));
            if let Host::Name(name) = host {
                prop_assert_eq!(&name, &text.trim_end_matches('.').to_lowercase());
                let is_number = |part: &str| u32::from_str_radix(part.trim_start_matches("0x"), if part.starts_with("0x") { 16 } else { 10 }).is_ok();
                prop_assert!(!name.split('.').all(is_number));
            }
        }
        if let Ok(rule) = text.parse::<HostRule>() {
            prop_assert_eq!(rule.to_string().parse(), Ok(rule));
        }
    }

    #[test]
    fn a_wildcard_covers_exactly_the_names_below_it(
        parent in vec("[ab]{1,2}", 1..3), name in vec("[ab]{1,2}", 1..4),
    ) {
        let below = name.len() > parent.len() && name.ends_with(&parent);
        let target = format!("{}:443", name.join(".").to_uppercase());
        prop_assert_eq!(covers(&format!("*.{}", parent.join(".")), &target), below);
        prop_assert_eq!(covers(&parent.join("."), &target), name == parent);
    }
}
