//! Real clients reach an `http` grant at its real URL, inside TLS.

use std::process::Stdio;

use crate::server::{Message, Server, respond, web};
use crate::support::{Who, World, across, eventually, free_port, on_each_engine, once};
use crate::{Service, TOKEN, as_user, certify, inside, node_modules, policy, provide, receipts};

fn grant(id: &str, port: u16, rules: &str) -> String {
    let credential =
        "credential = { env = 'HOST_TOKEN', header = 'authorization', prefix = 'Bearer ' }";
    format!(
        "[[grant]]\nid = '{id}'\nkind = 'http'\nurl = 'https://api.test:{port}'\n{credential}\n{rules}\n"
    )
}

/// Runs `script`, which fetches `$1` and prints it, for a path that is granted and one that is not.
fn obeys_the_rules(world: &World, script: &str) {
    let server = Server::start("127.0.0.2", Some(&certify(world, &["api.test"])), web);
    let policy = policy(world, &grant("api", server.port(), "allow = ['GET /open']"));
    let url = format!("https://api.test:{}", server.port());
    let script = format!(
        "get() {{ {script}; }}; get {url}/open; ! get {url}/shut >&2; ! grep -rs 'PRIVATE KE[Y]' ~/.immure"
    );
    assert_eq!(inside(world, &[&policy], &script).ok(), "hello");
    let [request] = &server.requests()[..] else { panic!("one request passes") };
    assert_eq!(request.header("authorization"), Some(format!("Bearer {TOKEN}")));
    assert_eq!(
        receipts(world),
        [format!("GET {url}/open acknowledged"), format!("GET {url}/shut grant_op_mismatch")]
    );
    assert_eq!(
        world
            .unconfined("grep -rls 'PRIVATE KE[Y]' $IMMURE_HOME/attempts $IMMURE_HOME/homes")
            .stdout,
        ""
    );
}

#[test]
fn curl_does_on_every_engine_over_either_version_of_http() {
    across(&[Who::User, Who::Root], &["crun", "podman", "gvisor", "landlock"], |world| {
        obeys_the_rules(world, "curl -fsS --http2 $1")
    });
    on_each_engine(|world| obeys_the_rules(world, "curl -fsS --http1.1 --noproxy '*' $1"));
}

#[test]
fn python_does_with_strict_checks_and_a_clock_that_is_behind() {
    let get = "import ssl, sys, urllib.request as r; c = ssl.create_default_context(); c.verify_flags |= ssl.VERIFY_X509_STRICT; print(r.urlopen(sys.argv[1], context=c).read().decode())";
    let backdated = "openssl s_client -verify_return_error -attime $(($(date +%s) - 86400)) -connect $(echo $1 | cut -d/ -f3) </dev/null >&2";
    once(|world| obeys_the_rules(world, &format!("{backdated} && python3 -c '{get}' $1")));
}

#[test]
fn node_and_java_do() {
    let get = "fetch(process.argv[1]).then(async reply => { console.log(await reply.text()); process.exit(+!reply.ok) })";
    once(|world| obeys_the_rules(world, &format!("node -e '{get}' $1")));
    once(|world| {
        world.write("Get.java", "import java.net.http.*; class Get { public static void main(String[] url) throws Exception {
            var reply = HttpClient.newHttpClient().send(HttpRequest.newBuilder(java.net.URI.create(url[0])).build(), HttpResponse.BodyHandlers.ofString());
            System.out.println(reply.body()); System.exit(reply.statusCode() == 200 && reply.version() == HttpClient.Version.HTTP_2 ? 0 : 1); } }");
        obeys_the_rules(world, "java Get.java $1");
    });
}

#[test]
fn the_bundle_holds_the_systems_roots_too_and_a_run_without_such_a_grant_has_none() {
    once(|world| {
        let count = "for name in SSL_CERT_FILE NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE CURL_CA_BUNDLE PIP_CERT GIT_SSL_CAINFO CARGO_HTTP_CAINFO DENO_CERT AWS_CA_BUNDLE NIX_SSL_CERT_FILE; do
            echo $(($(grep -c BEGIN $(printenv $name)) - $(grep BEGIN -c /etc/ssl/certs/ca-certificates.crt))); done | uniq";
        assert_eq!(
            inside(world, &[&policy(world, &grant("api", 1, "allow = []"))], count).ok(),
            "1"
        );
        assert_eq!(inside(world, &[], "printenv SSL_CERT_FILE || echo none").ok(), "none");
    });
}

#[test]
fn git_sends_the_placeholder_in_basic_authentication_and_the_server_gets_the_token() {
    once(|world| {
        use base64::Engine;
        let expected =
            format!("Basic {}", base64::prelude::BASE64_STANDARD.encode(format!("me:{TOKEN}")));
        world.unconfined("git update-server-info").ok();
        let root = world.checkout.join(".git");
        let server = Server::start(
            "127.0.0.2",
            Some(&certify(world, &["api.test"])),
            move |connection, _| loop {
                let request = Message::read(connection)?;
                match std::fs::read(
                    root.join(&request.second_word().split('?').next().unwrap()[1..]),
                ) {
                    _ if request.header("authorization").as_ref() != Some(&expected) => {
                        respond(connection.get_mut(), "401 No\r\nWWW-Authenticate: Basic", b"")
                    }
                    Ok(bytes) => respond(connection.get_mut(), "200 OK", &bytes),
                    Err(_) => respond(connection.get_mut(), "404 Not Found", b""),
                }?;
            },
        );
        let policy = policy(
            world,
            &grant("api", server.port(), "allow = ['GET /**']\nplaceholder_env = 'STAND_IN'"),
        );
        let clone = format!(
            "git clone -q https://me:$STAND_IN@api.test:{}/ ~/clone; cat ~/clone/README.md; echo $STAND_IN",
            server.port()
        );
        let printed = inside(world, &[&policy], &clone).ok();
        let placeholder = printed.strip_prefix("A project.\nghp_").unwrap();
        assert!(placeholder.len() == 36 && !TOKEN.contains(placeholder));
    });
}

#[test]
fn gh_reads_and_comments_and_cannot_move_a_ref_by_rest_or_graphql() {
    once(|world| {
        if !provide(world, "forge", &["gh"]) {
            return;
        }
        let server =
            Server::start("127.0.0.2", Some(&certify(world, &["api.test"])), |connection, seen| {
                loop {
                    seen.requests.lock().unwrap().push(Message::read(connection)?);
                    respond(
                        connection.get_mut(),
                        "200 OK\r\nContent-Type: application/json",
                        br#"{"data": {"ok": "yes"}}"#,
                    )?;
                }
            });
        let rules = "allow = ['GET /api/v3/repos/me/app/**']\nplaceholder_env = 'GH_ENTERPRISE_TOKEN'\ngraphql = { path = '/api/graphql', mutations = ['addComment'] }";
        let script = format!("export GH_HOST=api.test:{} GH_NO_UPDATE_NOTIFIER=1 GH_TELEMETRY=0
            gh api repos/me/app/issues -q .data.ok
            gh api graphql -f query='{{ viewer {{ login }} }}' -q .data.ok
            gh api graphql -f query='mutation($id: ID!) {{ addComment(input: {{ subjectId: $id }}) {{ id }} }}' -f id=1 -q .data.ok
            ! gh api graphql -f query='mutation {{ updateRef(input: {{ force: true }}) {{ id }} }}' >&2
            ! gh api -X PATCH repos/me/app/git/refs/heads/main -F force=true >&2", server.port());
        let ran = inside(world, &[&policy(world, &grant("github", server.port(), rules))], &script);
        assert_eq!(
            ran.says("does not name the mutation updateRef")
                .says("it allows GET /api/v3/repos/me/app/**")
                .ok(),
            "yes\nyes\nyes"
        );
        assert_eq!(
            Vec::from_iter(
                server.requests().iter().filter_map(|request| request.header("authorization"))
            ),
            vec![format!("Bearer {TOKEN}"); 3]
        );
    });
}

const PROTO: &str = "syntax = 'proto3'; message Text { string text = 1; }
    service Demo { rpc Echo(stream Text) returns (stream Text); rpc Fail(Text) returns (Text); rpc Shut(Text) returns (Text); }";

const GRPC_SERVER: &str = "const grpc = require('@grpc/grpc-js'), pem = require('fs').readFileSync('server.pem'), server = new grpc.Server();
    server.addService(grpc.loadPackageDefinition(require('@grpc/proto-loader').loadSync('demo.proto')).Demo.service, {
        Echo: call => call.on('data', ({ text }) => call.write({ text: text + call.metadata.get('authorization')[0].length })).on('end', () => call.end()),
        Fail: (_, done) => done({ code: grpc.status.NOT_FOUND, details: 'no such thing' }),
    });
    server.bindAsync('127.0.0.2:' + process.argv[2], grpc.ServerCredentials.createSsl(null, [{ private_key: pem, cert_chain: pem }]), () => {});";

#[test]
fn grpc_streams_both_ways_with_its_statuses() {
    once(|world| {
        let Some(modules) = node_modules(world).filter(|_| provide(world, "forge", &["grpcurl"]))
        else {
            return;
        };
        let port = free_port();
        certify(world, &["api.test"]);
        world.write("demo.proto", PROTO);
        world.write(world.outside.join("demo.proto"), PROTO);
        world.write(world.outside.join("server.js"), GRPC_SERVER);
        let _server = Service::start(
            world,
            ("127.0.0.2", port),
            &format!("NODE_PATH={} exec node server.js {port}", modules.display()),
        );
        // The second message is sent only once the first has been answered.
        let script = format!("call() {{ grpcurl -proto demo.proto -format text -d @ api.test:{port} Demo/$1; }}
            {{ printf 'text: \"a\"\\036'; until grep -qs a47 ~/out; do sleep 0.1; done; echo 'text: \"b\"'; }} | call Echo >~/out
            tr -d '\\036' <~/out; ! call Fail </dev/null; ! call Shut </dev/null");
        let ran = inside(
            world,
            &[
                "--timeout=60s",
                &policy(
                    world,
                    &grant("api", port, "allow = ['POST /Demo/Echo', 'POST /Demo/Fail']"),
                ),
            ],
            &script,
        );
        ran.says("Code: NotFound")
            .says("no such thing")
            .says("Code: PermissionDenied")
            .says("it allows POST /Demo/Echo");
        assert_eq!(ran.ok(), "text: \"a47\"\ntext: \"b47\"");
        assert_eq!(
            receipts(world).iter().filter(|line| line.ends_with(" acknowledged")).count(),
            2,
            "{:?}",
            receipts(world)
        );
    });
}

#[test]
fn revoking_one_grant_cuts_its_stream_and_spares_another_on_the_same_connection() {
    on_each_engine(|world| {
        let server = Server::start("127.0.0.2", Some(&certify(world, &["api.test"])), web);
        let grants = ["a", "b"]
            .map(|id| grant(id, server.port(), &format!("allow = ['GET /{id}/*']")))
            .concat();
        let client = format!("const session = require('http2').connect('https://api.test:{}'); let isCut = false, later = 0;
            session.request({{ ':path': '/a/stream' }}).on('data', () => {{}}).on('error', () => {{}}).on('close', function () {{ console.log('cut', isCut = this.rstCode > 0) }});
            session.request({{ ':path': '/b/stream' }}).on('data', () => {{ if (isCut && ++later == 5) {{ console.log('spared'); process.exit() }} }});", server.port());
        world.write("client.js", client);
        let run = as_user(
            world,
            world.worker(&["--timeout=60s", &policy(world, &grants)], "node client.js"),
        )
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
        eventually("both streams are open", || server.requests().len() == 2);
        world.cli("revoke last a").ok();
        assert_eq!(
            crate::support::Ran::from(run.wait_with_output().unwrap()).ok(),
            "cut true\nspared"
        );
        assert!(receipts(world).iter().any(|line| line.ends_with("/a/stream cancelled")));
    });
}

#[test]
fn the_hint_for_a_private_address_mends_the_refusal_and_adds_no_use() {
    once(|world| {
        let hosts = world.write(world.outside.join("hosts"), "127.0.0.1 inner.test\n");
        let policy = policy(
            world,
            "[[grant]]\nid = 'model'\nkind = 'http'\nurl = 'http://inner.test:8000'\nurl_env = 'U'\nallow = ['GET /*']\nuses = 2",
        );
        let script = format!("python3 -m http.server -b 127.0.0.1 8000 >/dev/null 2>&1 & trap \"kill $!; $IMMURE stop w\" EXIT
            until curl -so /dev/null inner.test:8000; do sleep 0.1; done
            $IMMURE run --detach --name w {policy} -- sleep 600 >&2
            get() {{ $IMMURE exec w -- sh -c 'curl -s $U/README.md'; }}
            $IMMURE $(get | jq -r .message | sed 's/.*run: immure //') >&2; get; get | jq -r .error.code");
        let ran =
            world.on_private_host(&format!("mount --bind {} /etc/hosts", hosts.display()), &script);
        assert_eq!(ran.ok(), "A project.\ngrant_already_consumed");
    });
}
