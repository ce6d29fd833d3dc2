//! A company's network: its own authority, and the proxy that the user's environment names.

use crate::policy;
use crate::server::{Certified, Server, web};
use crate::support::{Run, once};

const NAMES: &str = "[relay]\nresolve = { 'svc.test' = '127.0.0.2' }\n";

#[test]
fn an_authority_that_the_host_names_is_trusted_by_every_client_inside() {
    once(|world| {
        let certified = Certified::new(&["svc.test"]);
        let server = Server::start("127.0.0.2", Some(&certified), web);
        let key = "-----BEGIN PRIVATE KEY-----\nY2FuYXJ5\n-----END PRIVATE KEY-----\n";
        let saved = format!("\u{feff}{}{key}", certified.authority_pem).replace('\n', "\r\n");
        let file = world.write(world.outside.join("company.pem"), saved);
        let plain = world.write(world.outside.join("plain.pem"), &certified.authority_pem);
        world.write("Get.java", "class Get { public static void main(String[] a) throws Exception { System.out.write(new java.net.URL(a[0]).openStream().readAllBytes()); System.out.flush(); } }");
        world.unconfined("javac Get.java").ok();
        let script = format!(
            "url=https://svc.test:{}/; curl -sS $url; java Get $url
             python3 -c \"import urllib.request as r; print(r.urlopen('$url').read().decode(), end='')\"
             node -e \"fetch('$url').then(reply => reply.text()).then(text => process.stdout.write(text))\"
             ! grep -rq -e PRIVATE -e Y2FuYXJ5 ~/.immure",
            server.port()
        );
        let allow = format!("--allow=svc.test:{}", server.port());
        let run = |settings: &str| {
            world.worker(&[&policy(world, &format!("{NAMES}{settings}")), &allow], &script)
        };
        assert_eq!(run("").run().stdout, "");
        assert_eq!(run("").env("NODE_EXTRA_CA_CERTS", &file).run().ok(), "hello".repeat(4));
        assert_eq!(run(&format!("ca = '{}'", plain.display())).run().ok(), "hello".repeat(4));

        let count = "grep -c BEGIN ${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}";
        let roots = |ran: crate::support::Ran| ran.ok().parse::<usize>().unwrap();
        assert!(
            roots(world.worker(&[], count).env("PIP_CERT", &file).run())
                > roots(world.sh(&[], count)) / 2
        );
        world
            .worker(&[], "true")
            .env("SSL_CERT_FILE", "/absent.pem")
            .run()
            .exits(0)
            .says("/absent.pem are not trusted inside");
    });
}

#[test]
fn an_http_grant_trusts_the_hosts_authority_unless_the_checkout_holds_it() {
    once(|world| {
        let certified = Certified::new(&["svc.test"]);
        let server = Server::start("127.0.0.2", Some(&certified), web);
        let grant = format!(
            "[[grant]]\nid = 'a'\nkind = 'http'\nurl = 'https://svc.test:{}'\nurl_env = 'URL'\nallow = ['GET /']",
            server.port()
        );
        let get = |dir: &std::path::Path| {
            let file = world.write(dir.join("company.pem"), &certified.authority_pem);
            world
                .worker(&[&policy(world, &format!("{NAMES}{grant}"))], "curl -s $URL")
                .env("NODE_EXTRA_CA_CERTS", file)
                .run()
                .ok()
        };
        assert_eq!(get(&world.outside), "hello");
        assert!(get(&world.checkout).contains("UnknownIssuer"));
    });
}

/// It answers each CONNECT itself, with its request line and login.
const PROXY: &str = "import socketserver as s
class Proxy(s.StreamRequestHandler):
    def head(self): return b''.join(iter(self.rfile.readline, b'\\r\\n')).decode().splitlines()
    def handle(self):
        head = self.head()
        if ':80 ' not in head[0]: return self.wfile.write(b'HTTP/1.1 403 No\\r\\n\\r\\n')
        self.wfile.write(b'HTTP/1.1 200 OK\\r\\n\\r\\n'); self.head()
        login = [line.split()[-1] for line in head if line.startswith('Proxy-Auth')]
        self.wfile.write(f'HTTP/1.0 200 OK\\r\\n\\r\\n{head[0].split()[1]} {login}\\n'.encode())
server = s.ThreadingTCPServer(('127.0.0.1', 3128), Proxy); open('ready', 'w'); server.serve_forever()";

#[test]
fn the_hosts_proxy_is_the_default_and_opens_no_private_address() {
    once(|world| {
        world.write("proxy.py", PROXY);
        world.write("hosts", "127.0.0.1 inner.test\n");
        world.write(world.home.join(".config/immure/config.toml"), NAMES);
        world.write("get", "for host in far.test near.test svc.test inner.test; do curl -s --noproxy '*' http://$host/; done; env | grep -c s3cret");
        let script = "python3 proxy.py & trap \"kill $!\" EXIT; until [ -e ready ]; do sleep 0.1; done
            HTTPS_PROXY=http://me:s3cret@127.0.0.1:3128 NO_PROXY=.near.test $IMMURE run --allow '*.test' -- sh get
            grep -rl -e s3cret -e bWU6czNjcmV0 $IMMURE_HOME/attempts --exclude stdout.log
            HTTPS_PROXY=socks5://me:s3cret@127.0.0.1:1 $IMMURE run --allow a.test -- true";
        let ran = world.on_private_host("mount --bind hosts /etc/hosts", script);
        assert_eq!(ran.ok(), "far.test:80 ['bWU6czNjcmV0']\n0");
        ran.says("CONNECT inner.test:80 (grant_op_mismatch)").says("HTTPS_PROXY cannot be used");
        assert!(!ran.stderr.contains("s3cret"));
    });
}

#[test]
fn the_hosts_proxy_gets_no_private_request_in_the_clear_and_blocks_no_other_port() {
    once(|world| {
        world.write("proxy.py", PROXY);
        world.write("hosts", "127.0.0.1 inner.test\n");
        world.write("page", "direct ");
        let grants = "grant = [
            { kind = 'http', id = 'api', url = 'http://inner.test:8000', private = true, url_env = 'API', allow = ['GET /page'] },
            { kind = 'tunnel', id = 'inner', hosts = ['inner.test:8000'], private = true }]";
        world.write(world.home.join(".config/immure/config.toml"), grants);
        let script = "python3 proxy.py & proxy=$!; python3 -m http.server -b 127.0.0.1 8000 >/dev/null 2>&1 & trap \"kill $! $proxy\" EXIT
            until [ -e ready ] && curl -so /dev/null 127.0.0.1:8000; do sleep 0.1; done
            HTTPS_PROXY=http://127.0.0.1:3128 $IMMURE run -- sh -c 'curl -s $API/page; curl -s --noproxy \"*\" inner.test:8000/page'";
        assert_eq!(
            world.on_private_host("mount --bind hosts /etc/hosts", script).ok(),
            "direct direct "
        );
    });
}
