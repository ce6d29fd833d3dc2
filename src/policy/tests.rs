use std::path::{Path, PathBuf};

use super::document::{decode, settings};
use super::*;
use crate::base::Context;
use crate::host::route::SymlinkRoute;

const TUNNEL: &str = "[[grant]]\nid = 'docs'\nkind = 'tunnel'\nhosts = ";

fn policy(text: &str) -> Policy {
    Policy::from_toml(text).unwrap()
}

#[test]
fn every_fault_names_its_line() {
    for (text, line, cause) in [
        ("\n[limits]\nmemroy = '1g'", 3, "unknown field `memroy`"),
        ("\r\n\r\nengine = 'docker'\r\n", 3, "unknown variant `docker`"),
        ("[limits]\nmemory = 512", 2, "below 4 MiB"),
        ("[limits]\n\ntimeout = '0s'", 3, "timeout limit is 0"),
        ("[limits]\ncpus = nan", 2, "out of range"),
        ("[filesystem]\nhide = [\n'a',\n'[b',\n]", 4, "not a glob"),
        ("[filesystem]\nhide = ['../x']", 2, "cannot match"),
        ("[filesystem]\nread = ['a']\nwrite = ['a']", 3, "both to read and to write"),
        ("[env]\npass = ['AWS_*']", 2, "not the name of a variable"),
        ("[env.set]\nA = 'a'\nB = \"\\u0000\"", 3, "NUL"),
        ("image = '--privileged'", 1, "names no image"),
        ("future = 1\nversion = 2", 2, "only version 1"),
        ("publish = [1,\n", 1, "]"),
        (&format!("{TUNNEL}['a.test']\n{TUNNEL}['b.test']"), 5, "the id `docs`"),
        (&format!("{TUNNEL}['a.test']\nuse = 1"), 5, "unknown field `use`"),
        ("\nenv = [['TOKEN'], {}]", 2, "expected a table"),
        ("\nrelay = ['ca.pem', 'http://proxy.test']", 2, "expected a table"),
        ("\nlimits = []", 2, "expected a table"),
        ("grant = [\n['docs', 'tunnel']]", 2, "expected a table"),
        (&format!("{TUNNEL}[]\ncredential = ['a', 'b']"), 5, "expected a table"),
        ("[grant]\nid = 'a'", 1, "double the brackets: [[grant]]"),
        ("[filesystem]\nread = '/opt'", 2, "write a list"),
        ("[limits]\npids = '512'", 2, "without quotes"),
        ("agent = \u{201c}claude\u{201d}", 1, "curly quotes"),
        ("agent\u{a0}= 'claude'", 1, "U+00A0"),
        ("without = ['network']", 1, "unknown field `without`"),
    ] {
        let error = Policy::from_toml(text).unwrap_err().to_string();
        assert!(error.contains(&format!("line {line}:")) && error.contains(cause), "{error}");
    }
}

#[test]
fn deep_nesting_is_an_error_and_not_a_crash() {
    assert!(Policy::from_toml(&format!("publish = {}", "[".repeat(200_000))).is_err());
    assert!(Policy::from_toml(&format!("{}a = 1", "a.".repeat(100_000))).is_err());
}

#[test]
fn marks_and_utf16_decode_to_the_same_text() {
    let text = "agent = 'é'\r\n";
    let units = || "\u{feff}".encode_utf16().chain(text.encode_utf16());
    for bytes in [
        format!("\u{feff}{text}").into_bytes(),
        units().flat_map(u16::to_le_bytes).collect(),
        units().flat_map(u16::to_be_bytes).collect(),
    ] {
        assert_eq!(decode(&bytes).unwrap(), text);
    }
    let error = decode(b"\n# caf\xe9").unwrap_err().explain("it").to_string();
    assert!(error.contains("line 2") && error.contains("UTF-8"), "{error}");
    let unmarked: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let refusal = decode(&unmarked).unwrap_err().explain("it").to_string();
    assert!(refusal.contains("save the file as UTF-8"), "{refusal}");
}

#[test]
fn a_value_cannot_forge_a_line_of_the_listing() {
    let text = "# harmless\n[env.set]\nA = \"x\\nengine = 1\\u001b[2J\\u202e\"";
    assert_eq!(settings(text), [r#"env.set.A = "x\nengine = 1\u001b[2J\u{202e}""#]);
}

#[test]
fn a_preset_takes_no_array_for_a_table_either() {
    for text in ["\nmodel = [['http://a.test']]", "[[model]]\nkeys = [['KEY']]"] {
        let fault = super::document::parse(text, preset::Preset::check).unwrap_err();
        let error = fault.explain("it").to_string();
        assert!(error.contains("line 2:") && error.contains("expected a table"), "{error}");
    }
}

#[test]
fn the_listing_leaves_out_no_value_of_any_shape() {
    let text = "a = [['x'], { y = 1 }, [{ z = [] }]]\nb = { c = {} }\nd = 18446744073709551615\n\
                e = [0x10, inf, true, 2001-02-03]";
    let expected = [
        r#"a[1] = ["x"]"#,
        "a[2].y = 1",
        "a[3][1].z = []",
        "b.c = {}",
        "d = 18446744073709551615",
        "e = [0x10,inf,true,2001-02-03]",
    ];
    assert_eq!(settings(text), expected);
}

#[test]
fn an_upper_layer_decides_what_it_names_and_keeps_the_rest() {
    let mut merged = policy(
        "engine = 'podman'\nlimits = { pids = 9, memory = '1g' }\n\
         filesystem = { write = ['/a', '/b'], hide = ['x'] }\nenv = { pass = ['A'], set.B = '1' }",
    );
    merged.overlay(policy(
        "limits.pids = 7\nfilesystem = { read = ['/a'], hide = ['y'] }\n\
         env = { pass = ['B'], set.A = '2' }",
    ));
    let expected = policy(
        "engine = 'podman'\nlimits = { pids = 7, memory = '1g' }\n\
         filesystem = { read = ['/a'], write = ['/b'], hide = ['x', 'y'] }\n\
         env = { pass = ['B'], set.A = '2' }",
    );
    assert_eq!(merged, expected);
}

#[test]
fn a_grant_that_is_named_again_is_replaced_whole() {
    let mut merged = policy(&format!("{TUNNEL}['a.test']\nprivate = true"));
    let upper = policy(&format!("{TUNNEL}['b.test']"));
    merged.overlay(upper.clone());
    assert_eq!(merged, upper);
}

#[test]
fn paths_start_at_the_base_or_the_home() {
    let mut anchored = policy("image = 'i.tar'\nfilesystem.read = ['./a/', '~/b', '/c', '../d']");
    let context = Context::of_process();
    anchored.anchor(Path::new("/base"), &context).unwrap();
    let home = context.home().unwrap().join("b");
    let expected: [PathBuf; 4] = ["/base/a".into(), home, "/c".into(), "/base/../d".into()];
    assert_eq!(anchored.filesystem.read, expected);
    assert_eq!(anchored.image.as_deref(), Some("/base/i.tar"));
    assert!(absolute(Path::new("~other/x"), Path::new("/"), &context).is_err());
}

#[test]
fn a_route_is_inside_if_it_ends_in_the_checkout_or_takes_a_link_there() {
    let top = tempfile::tempdir().unwrap();
    let at = |name: &str| top.path().join(name);
    std::fs::create_dir(at("checkout")).unwrap();
    for file in ["checkout/in", "out", "checkout-sibling"] {
        std::fs::write(at(file), "").unwrap();
    }
    for (link, target) in [
        ("checkout/to-out", "../out"),
        ("checkout/up", ".."),
        ("to-in", "checkout/in"),
        ("through", "checkout/to-out"),
        ("alias", "checkout"),
        ("to-out", "out"),
        ("loop", "loop"),
    ] {
        std::os::unix::fs::symlink(target, at(link)).unwrap();
    }
    let inside =
        |name: &str| SymlinkRoute::follow(&at(name), &at("alias")).map(|route| route.inside);
    for name in
        ["checkout/in", "checkout/to-out", "checkout/up/out", "to-in", "through", "alias/in"]
    {
        assert!(inside(name).unwrap(), "{name}");
    }
    for name in ["out", "to-out", "checkout/../out", "checkout-sibling"] {
        assert!(!inside(name).unwrap(), "{name}");
    }
    assert!(inside("loop").is_err());
}
