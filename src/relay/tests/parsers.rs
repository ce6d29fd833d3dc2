//! Seeded fuzzing of the call protocol, the mask and the text of receipts.

use std::sync::Arc;

use bytes::Bytes;
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;

use crate::base::text;
use crate::relay::exec::wire::{Call, CallReply, CallRequest, HEAD};
use crate::relay::receipts::entry::bounded;
use crate::relay::redact::Redactor;

fn call() -> impl Strategy<Value = CallRequest> {
    (".{0,6}", proptest::option::of(".{1,6}"), btree_map("[ab=]{0,2}", ".{0,6}", 0..4)).prop_map(
        |(grant, key, values)| {
            CallRequest::Call(Call { grant, key, values: Vec::from_iter(values) })
        },
    )
}

fn masked(secret: &str, chunks: &[String]) -> String {
    let mut redactor = Redactor::new([Arc::from(secret.as_bytes())]);
    let mut passed: Vec<Bytes> =
        chunks.iter().map(|chunk| redactor.pass(chunk.clone().into())).collect();
    passed.push(redactor.finish());
    String::from_utf8(passed.concat()).unwrap()
}

proptest! {
    #![proptest_config(super::seeded(2000))]

    #[test]
    fn a_call_survives_the_wire(request in call()) {
        prop_assert_eq!(CallRequest::decode(&request.encode()[HEAD..]), Some(request));
    }

    #[test]
    fn a_damaged_call_is_refused_or_means_exactly_its_bytes(
        request in call(), edits in vec((any::<usize>(), prop_oneof![0u8..9, any::<u8>()]), 1..4), cut in 0usize..6,
    ) {
        let mut body = request.encode().split_off(HEAD);
        for (at, byte) in edits {
            let at = at % body.len();
            body[at] = byte;
        }
        body.truncate(body.len() - cut);
        if let Some(decoded) = CallRequest::decode(&body) {
            prop_assert_eq!(&decoded.encode()[HEAD..], body);
        }
    }

    #[test]
    fn no_part_of_a_reply_passes_for_a_whole_one(
        status: u8, stdout in vec(any::<u8>(), 0..9), stderr in vec(any::<u8>(), 0..9), cut: usize,
    ) {
        let reply = CallReply { status, stdout, stderr };
        let bytes = reply.encode();
        prop_assert!(CallReply::read(&bytes[..cut % bytes.len()]).is_err());
        prop_assert_eq!(CallReply::read(&bytes[..]).unwrap(), reply);
    }

    #[test]
    fn however_a_stream_is_split_only_the_secret_is_blotted_and_all_but_its_start(
        secret in "[a1]{7,9}1", parts in vec(prop_oneof![Just(None), "[a1c]{0,9}".prop_map(Some)], 0..6),
        sizes in vec(1usize..12, 60),
    ) {
        let text: String = parts.iter().map(|part| part.as_deref().unwrap_or(&secret)).collect();
        let mut rest = text.as_str();
        let chunks: Vec<String> = (sizes.iter().map(|size| {
            let (chunk, after) = rest.split_at(rest.len().min(*size));
            rest = after;
            chunk.into()
        })).collect();
        let shown = masked(&secret, &chunks);
        prop_assert_eq!(shown.len(), text.len());
        let starts: Vec<_> = (0..text.len()).filter(|at| text[*at..].starts_with(&secret)).collect();
        for (at, (shown, sent)) in shown.bytes().zip(text.bytes()).enumerate() {
            let within = |skip| starts.iter().any(|start| (start + skip..start + secret.len()).contains(&at));
            prop_assert!(if shown == b'*' { within(0) } else { shown == sent && !within(3) }, "at {}", at);
        }
    }

    #[test]
    fn text_in_a_receipt_is_short_and_inert(text in "(\\PC|[\\x00-\\x1f\\u{202e}\\u{9b}]){0,700}") {
        let shown = bounded(&text);
        prop_assert!(shown.len() <= 515 && !shown.contains(text::misleads));
    }
}

#[test]
fn a_name_that_comes_twice_is_no_call() {
    let values = vec![("a".into(), "1".into()), ("a".into(), "2".into())];
    let bytes = CallRequest::Call(Call { values, ..Call::default() }).encode();
    assert_eq!(CallRequest::decode(&bytes[HEAD..]), None);
}
