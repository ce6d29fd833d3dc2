//! Granting, revoking and approving from a harness.

use immure::{
    Answer, Approval, Attempt, Credential, Ending, Event, Grant, GrantState, Outcome, Policy,
    Refusal,
};

use crate::harness::{all_of, harness, server, sh};

async fn says(attempt: &Attempt, script: &str) -> String {
    let done = attempt.exec(["sh", "-c", script]).await.unwrap();
    String::from_utf8([done.stdout, done.stderr].concat()).unwrap()
}

#[test]
fn a_grant_works_from_when_it_is_given_until_it_is_revoked() {
    harness(async {
        let server = server().to_string();
        let mut run = sh("sleep 600");
        let mut events = run.events();
        let attempt = run.start().await.unwrap();
        let fetch = format!("curl -s http://{server}/");
        assert!(says(&attempt, &fetch).await.contains("unknown_grant"));
        let given = attempt.grant(Grant::tunnel("docs", [&server])).await.unwrap();
        assert_eq!((given.id(), given.state()), ("docs", GrantState::Active));
        assert_eq!(says(&attempt, &fetch).await, "plain");
        attempt.revoke("docs").await.unwrap();
        assert!(says(&attempt, &fetch).await.contains("grant_revoked"));
        assert!(
            attempt.revoke("other").await.unwrap_err().to_string().contains("no grant `other`")
        );
        let grants = attempt.grants().await.unwrap();
        assert_eq!((grants[0].state(), grants[0].used()), (GrantState::Revoked, 1));
        attempt.stop().await.unwrap();

        let receipts = attempt.receipts().await.unwrap();
        let refusals: Vec<_> = receipts.iter().map(|receipt| receipt.refusal()).collect();
        assert_eq!(refusals, [Some(Refusal::UnknownGrant), None, Some(Refusal::GrantRevoked)]);
        let mut story = Vec::new();
        while let Some(event) = events.next().await {
            story.push(match event {
                Event::Receipt(receipt) => receipt.outcome().unwrap().to_string(),
                Event::Granted(grant) | Event::Revoked(grant) => grant.state().to_string(),
                other => format!("{other:?}"),
            });
        }
        let expected =
            "Starting Running refused active acknowledged revoked refused Ended(Cancelled)";
        assert_eq!(story.join(" "), expected);
    });
}

#[test]
fn a_grant_that_is_used_up_can_be_renewed() {
    harness(async {
        let server = server().to_string();
        let policy = Policy::new().grant(Grant::tunnel("docs", [&server]).uses(1));
        let attempt = sh("sleep 600").policy(policy).start().await.unwrap();
        let fetch = format!("curl -s http://{server}/");
        for _ in 0..2 {
            assert_eq!(says(&attempt, &fetch).await, "plain");
            assert_ne!(says(&attempt, &fetch).await, "plain");
            assert_eq!(attempt.renew("docs").await.unwrap().state(), GrantState::Active);
        }
        assert!(attempt.renew("other").await.unwrap_err().to_string().contains("no grant `other`"));
    });
}

#[test]
fn every_kind_of_grant_can_be_built() {
    harness(async {
        let server = server().to_string();
        let key = Credential::env("SERVER_KEY", "x-key").prefix("Key ");
        let policy = Policy::new()
            .grant(
                Grant::http("api", &format!("http://{server}"), ["GET /**"])
                    .url_env("API")
                    .credential(key),
            )
            .grant(Grant::port("raw", 8000, &server))
            .grant(
                Grant::exec("greet", ["echo", "hello", "{name}"]).param("name", "[a-z]+").uses(1),
            );
        let attempt = sh("sleep 600").policy(policy).start().await.unwrap();
        assert_eq!(says(&attempt, "curl -s $API/; echo $SERVER_KEY").await, "keyed\n");
        assert_eq!(says(&attempt, "curl -s 127.0.0.1:8000").await, "plain");
        assert!(says(&attempt, "immure call greet name=X").await.contains("grant_op_mismatch"));
        assert_eq!(says(&attempt, "immure call greet name=you").await, "hello you\n");
        assert!(
            says(&attempt, "immure call greet name=you").await.contains("grant_already_consumed")
        );
        attempt.revoke_all().await.unwrap();
        assert!(says(&attempt, "curl -s $API/").await.contains("grant_revoked"));
    });
}

#[test]
fn a_harness_answers_the_workers_questions() {
    harness(async {
        let (wanted, unwanted) = (server(), server());
        let mut run = sh(&format!("curl -sf http://{unwanted}/ || curl -s http://{wanted}/")).ask();
        let (mut events, output) = (run.events(), run.output());
        let attempt = run.start().await.unwrap();
        let (mut answers, mut ending) = (Vec::new(), None);
        while let Some(event) = events.next().await {
            match event {
                Event::Asked(question) if question.port() == wanted.port() => {
                    assert_eq!(question.host(), "127.0.0.2");
                    attempt.approve(&question, Approval::Once).await.unwrap();
                }
                Event::Asked(question) => attempt.deny(&question).await.unwrap(),
                Event::Answered(_, answer) => answers.push(answer),
                Event::Ended(kind) => ending = Some(kind),
                _ => {}
            }
        }
        assert_eq!(
            (answers, ending),
            (vec![Answer::Denied, Answer::Approved], Some(Ending::Exited))
        );
        assert_eq!(all_of(output).await, "plain");
        assert_eq!(attempt.receipts().await.unwrap()[0].outcome(), Some(Outcome::Refused));
    });
}
