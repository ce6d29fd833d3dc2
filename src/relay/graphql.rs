//! Finds the mutations in a GraphQL request, and refuses one that a server might read otherwise.

use std::collections::{BTreeSet, HashMap};

use graphql_parser::query::{Definition, OperationDefinition, Selection, parse_query};
use hyper::Method;

use super::http::exchange::Exchange;
use super::http::headers;
use crate::base::json;

const MAX_BODY: usize = 1 << 20;

/// Reads the request's body, and returns the names of its mutations.
pub async fn read(exchange: &mut Exchange) -> Result<Vec<String>, String> {
    let head = &exchange.head;
    if head.method != Method::POST
        || head.uri.query().is_some()
        || !headers::is_plain_json(&head.headers)
    {
        return Err(
            "GraphQL passes only as a POST of application/json, with no query in the URL".into()
        );
    }
    exchange.read_body(MAX_BODY).await?;
    mutations(&exchange.body)
}

/// The mutations of every operation in the document, whichever one the request picks.
pub fn mutations(body: &[u8]) -> Result<Vec<String>, String> {
    let request = json::unambiguous_object(body)?;
    // Other keys name a stored document, which the relay cannot see.
    let is_known = |key: &str| matches!(key, "query" | "variables" | "operationName");
    if let Some((key, _)) = request.iter().find(|(key, value)| !is_known(key) && !value.is_null()) {
        return Err(format!("a GraphQL request may not have `{key}`"));
    }
    let text = request.get("query").and_then(|query| query.as_str()).ok_or("`query` is missing")?;
    // Parsers disagree on which of these end a comment.
    if text.contains(|c: char| {
        (c.is_control() && !"\t\n\r".contains(c)) || "\u{2028}\u{2029}".contains(c)
    }) || text.replace("\r\n", "").contains('\r')
    {
        return Err("the GraphQL document has a control character".into());
    }
    let document = parse_query::<&str>(text)
        .map_err(|error| format!("the GraphQL document is malformed: {error}"))?;
    let (mut fragments, mut pending) = (HashMap::<_, Vec<_>>::new(), Vec::new());
    for definition in &document.definitions {
        match definition {
            Definition::Fragment(fragment) => {
                fragments.entry(fragment.name).or_default().push(&fragment.selection_set)
            }
            Definition::Operation(OperationDefinition::Mutation(mutation)) => {
                pending.push(&mutation.selection_set)
            }
            Definition::Operation(OperationDefinition::Subscription(_)) => {
                return Err("a GraphQL subscription does not pass".into());
            }
            Definition::Operation(_) => {}
        }
    }
    let mut names = BTreeSet::new();
    while let Some(set) = pending.pop() {
        for selection in &set.items {
            match selection {
                Selection::Field(field) => {
                    names.extend(Some(field.name).filter(|name| *name != "__typename"))
                }
                Selection::InlineFragment(fragment) => pending.push(&fragment.selection_set),
                Selection::FragmentSpread(spread) => {
                    pending.extend(fragments.remove(spread.fragment_name).into_iter().flatten())
                }
            }
        }
    }
    Ok(names.into_iter().map(Into::into).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(document: &str) -> Result<String, String> {
        mutations(serde_json::json!({ "query": document }).to_string().as_bytes())
            .map(|names| names.join(" "))
    }

    #[test]
    fn no_spelling_passes_a_mutation_off_as_a_query_or_as_another() {
        for (document, expected) in [
            ("{ mutation { a } }", ""),
            ("query Q { a(text: \"mutation { b }\") } # mutation { c }", ""),
            ("# query\nmutation { addComment: deleteRef { id } }", "deleteRef"),
            ("query A { a } mutation B { b }", "b"),
            (
                "\u{feff},mutation{__typename ...on Mutation{a} ...F} fragment F on Mutation{b ...F}",
                "a b",
            ),
            ("mutation { ...F } fragment F on M { a } fragment F on M { b }", "a b"),
        ] {
            assert_eq!(found(document).as_deref(), Ok(expected), "{document}");
        }
        for document in [
            "subscription { a }",
            "{ a } #\u{2028}mutation { b }",
            "{ a } #\rmutation { b }",
            "{ a",
            &"{a".repeat(9999),
        ] {
            assert!(found(document).is_err(), "{document}");
        }
        for body in [
            r#"[{"query":"{a}"}]"#,
            r#"{"query":"{a}","query":"mutation{b}"}"#,
            r#"{"query":"{a}","extensions":{"persistedQuery":1}}"#,
        ] {
            assert!(mutations(body.as_bytes()).is_err(), "{body}");
        }
    }
}
