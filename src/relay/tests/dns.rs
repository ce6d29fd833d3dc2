//! What the resolver makes of queries that no C library sends.

use std::io::Read;

use hickory_proto::op::{Message, Query, ResponseCode};
use hickory_proto::rr::{Name, RecordType};

use super::rig::{DNS, Rig, tunnel};

fn ask(rig: &Rig, labels: &[&[u8]], kind: RecordType) -> (ResponseCode, usize) {
    let mut query = Message::query();
    query.add_query(Query::query(Name::from_labels(labels.iter().copied()).unwrap(), kind));
    let (bytes, mut client) = (query.to_vec().unwrap(), rig.connect(DNS));
    client.send([&(bytes.len() as u16).to_be_bytes(), &bytes[..]].concat());
    let mut length = [0; 2];
    client.0.read_exact(&mut length).unwrap();
    let mut reply = vec![0; u16::from_be_bytes(length).into()];
    client.0.read_exact(&mut reply).unwrap();
    let reply = Message::from_vec(&reply).unwrap();
    assert_eq!(reply.metadata.id, query.metadata.id);
    (reply.metadata.response_code, reply.answers.len())
}

#[test]
fn only_the_address_of_a_granted_name_exists_and_a_refusal_has_one_receipt() {
    let rig = Rig::new(&tunnel("docs", "docs.test", ""));
    for kind in [RecordType::AAAA, RecordType::TXT, RecordType::ANY] {
        assert_eq!(ask(&rig, &[b"docs", b"test"], kind), (ResponseCode::NoError, 0));
        assert_eq!(ask(&rig, &[b"other", b"test"], kind), (ResponseCode::NXDomain, 0));
    }
    for labels in [&[&b"docs.test"[..]][..], &[b"\x1b[2J", b"test"], &[], &[b"other", b"test"]] {
        assert_eq!(ask(&rig, labels, RecordType::A), (ResponseCode::NXDomain, 0));
    }
    assert_eq!(rig.receipts(1)[0].flag.as_deref(), Some("--allow other.test"));
}

#[test]
fn a_name_that_cannot_be_listened_for_fails_and_garbage_gets_no_answer() {
    let rig = Rig::new(&tunnel("docs", "docs.test", ""));
    assert_eq!(ask(&rig, &[b"docs", b"test"], RecordType::A), (ResponseCode::ServFail, 0));
    assert!(rig.receipts(1)[0].detail.as_ref().unwrap().contains("cannot listen"));
    let mut client = rig.connect(DNS);
    client.send(b"\0\x03bad");
    assert!(client.is_reset());
}
