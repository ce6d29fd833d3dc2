//! `--ask`.

use std::time::Duration;

use super::rig::{PROXY, Rig, assert_refused, tunnel};
use super::server::{Server, eventually};
use crate::record::{Answer, Question, RelayEvent};
use crate::relay::access::AccessRequest;
use crate::relay::ask::ASK_WAIT;
use crate::relay::control::{ApprovalScope, RelayRequest};
use crate::relay::kinds::tunnel::TunnelRequest;

fn asking(policy: &str, wait: Duration) -> Rig {
    Rig::with(policy, |config| config.ask = Some(wait)).unwrap()
}

fn question(rig: &Rig, waiting: usize) -> Question {
    let found = || rig.relay.pending().into_iter().find(|question| question.waiting == waiting);
    eventually(&format!("{waiting} wait on a question"), || found().is_some());
    found().unwrap()
}

fn answers(rig: &Rig) -> Vec<Answer> {
    let answer = |event: &RelayEvent| match event {
        RelayEvent::Answered { answer, .. } => Some(*answer),
        _ => None,
    };
    rig.events.lock().unwrap().iter().filter_map(answer).collect()
}

#[test]
fn an_approval_for_once_lets_one_through_and_the_other_asks_again() {
    let server = Server::web();
    let rig = asking("", ASK_WAIT);
    let get = format!("GET http://{}/", server.address);
    let mut clients = [rig.begin(PROXY, &get), rig.begin(PROXY, &get)];
    let first = question(&rig, 2);
    assert_eq!((server.accepted(), rig.log().len()), (0, 0));

    rig.control(RelayRequest::Approve { question: first.id.clone(), scope: ApprovalScope::Once })
        .unwrap();
    let second = question(&rig, 1);
    assert!(
        rig.control(RelayRequest::Approve { question: first.id, scope: ApprovalScope::Attempt })
            .is_err()
    );
    rig.control(RelayRequest::Deny { question: second.id, always: false }).unwrap();
    let mut statuses = clients.each_mut().map(|client| client.reply().second_word().to_owned());
    statuses.sort();
    assert_eq!((statuses, server.requests().len()), (["200".into(), "403".into()], 1));
    assert_eq!(answers(&rig), [Answer::Approved, Answer::Denied]);
    assert_eq!(rig.receipts(2)[0].grant, Some(server.address.to_string()));
}

#[test]
fn an_approval_covers_its_own_port_and_is_revoked_like_any_grant() {
    let (server, neighbour) = (Server::echo(), Server::echo());
    let rig = asking("", ASK_WAIT);
    let mut client = rig.begin(PROXY, &format!("CONNECT {}", server.address));
    rig.control(RelayRequest::Approve {
        question: question(&rig, 1).id,
        scope: ApprovalScope::Attempt,
    })
    .unwrap();
    assert_eq!(client.reply().second_word(), "200");
    rig.tunnel(server.address).echoes("unasked");

    let mut other = rig.begin(PROXY, &format!("CONNECT {}", neighbour.address));
    rig.control(RelayRequest::Deny { question: question(&rig, 1).id, always: true }).unwrap();
    assert_eq!(other.reply().second_word(), "403");
    assert_eq!(rig.ask(PROXY, &format!("CONNECT {}", neighbour.address)).second_word(), "403");

    rig.revoke(&server.address.to_string());
    assert!(client.is_reset());
    assert_refused(&rig.ask(PROXY, &format!("CONNECT {}", server.address)), "grant_revoked");
    assert_eq!((answers(&rig).len(), neighbour.accepted()), (2, 0), "neither was asked again");
}

#[test]
fn no_answer_is_a_refusal() {
    let rig = asking("", Duration::from_millis(100));
    assert_refused(&rig.ask(PROXY, "CONNECT docs.test:443"), "unknown_grant");
    eventually("the event is out", || answers(&rig) == [Answer::Unanswered]);
    assert!(rig.relay.pending().is_empty());
}

#[test]
fn a_request_that_gave_up_is_not_sent_when_its_host_is_granted_later() {
    let server = Server::web();
    let rig = asking("", ASK_WAIT);
    let client = rig.begin(PROXY, &format!("POST http://{}/pay", server.address));
    question(&rig, 1);
    drop(client);
    question(&rig, 0);
    rig.grant(&tunnel("docs", server.address, "")).unwrap();
    assert_eq!(answers(&rig), [Answer::Approved]);
    assert_eq!(rig.ask(PROXY, &format!("GET http://{}/", server.address)).text(), "hello");
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn a_worker_raises_sixteen_questions_at_most() {
    let rig = asking("", ASK_WAIT);
    let _waiting: Vec<_> =
        (0..16).map(|n| rig.begin(PROXY, &format!("CONNECT h{n}.test:443"))).collect();
    eventually("all are asked", || rig.relay.pending().len() == 16);
    assert_refused(&rig.ask(PROXY, "CONNECT more.test:443"), "unknown_grant");
    rig.shutdown();
    assert_eq!(answers(&rig), [Answer::Unanswered; 16]);
}

#[test]
fn a_metadata_address_is_never_proposed_to_the_user() {
    let flag = |to: &str| TunnelRequest { to: &to.parse().unwrap(), method: "", path: "" }.flag();
    assert_eq!(flag("169.254.169.254:80"), None);
    assert_eq!(flag("10.0.0.1:80").unwrap(), "--allow 10.0.0.1");
}
