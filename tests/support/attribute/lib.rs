//! The `#[test]` of the black-box tests. A test binary gets it, in place of the standard one, with
//! `#[macro_use] extern crate test_attribute;`.
//!
//! It is a macro because the standard harness can report a test as ignored only at compile time.

use proc_macro::{Delimiter, Group, TokenStream, TokenTree};

/// Marks a test, which first calls `support::begin_test`.
///
/// When it is built inside immure, which denies namespaces and the network, the test is ignored.
/// `#[test(anywhere)]` marks one that needs neither, and so runs there too.
#[proc_macro_attribute]
pub fn test(option: TokenStream, function: TokenStream) -> TokenStream {
    let is_ignored = match option.to_string().as_str() {
        "" => std::env::var_os("IMMURE_ATTEMPT").is_some(),
        "anywhere" => false,
        other => panic!("expected `anywhere` or nothing, found `{other}`"),
    };
    let mut signature: Vec<TokenTree> = function.into_iter().collect();
    let Some(TokenTree::Group(body)) = signature.pop() else { panic!("expected a function") };
    let mut words = signature.iter().map(ToString::to_string);
    let name = words.find(|word| word == "fn").and(words.next()).expect("a function has a name");

    // `option_env!` makes cargo rebuild the test when that variable changes.
    let mut statements = parse(&format!(
        r#"const _: Option<&str> = option_env!("IMMURE_ATTEMPT");
           let _watchdog = crate::support::begin_test(concat!(module_path!(), "::{name}"));"#
    ));
    statements.extend(body.stream());
    let mut new_body = Group::new(Delimiter::Brace, statements);
    new_body.set_span(body.span());

    let mut test = parse("#[::core::prelude::v1::test]");
    test.extend(is_ignored.then(|| parse(r#"#[ignore = "cannot run inside immure"]"#)));
    test.extend(signature.into_iter().chain([new_body.into()]));
    test
}

fn parse(code: &str) -> TokenStream {
    code.parse().expect("the code is well formed")
}
