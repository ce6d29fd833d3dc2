//! Python, Node, PHP, Ruby and Perl.

use crate::compare;
use crate::registry::{GREETING, Registry};
use crate::support::installed;

#[test]
fn pip_installs_into_a_venv_and_for_the_user() {
    compare(|work| {
        let registry = Registry::start(work.world);
        registry.publish_wheel(work.world);
        work.world.make_dir("../.local/bin");
        work.granted(registry.port()).prints(GREETING, "
            from=\"-q --disable-pip-version-check --trusted-host $HOST --index-url http://$HOST:$PORT/simple\"
            python3 -m venv ~/venv; ~/venv/bin/pip install $from greeting; ~/venv/bin/greeting
            python3 -m pip install $from --user --break-system-packages greeting; greeting");
    });
}

#[test]
fn uv_installs_a_tool() {
    let Some(uv) = installed("uv") else { return };
    compare(|work| {
        work.world.give(&uv.join("bin"), &work.world.make_dir("../.local/bin"));
        work.world.make_dir("../.local/share/uv/tools");
        let registry = Registry::start(work.world);
        registry.publish_wheel(work.world);
        work.granted(registry.port()).prints(
            GREETING,
            "
            uv tool install -q --no-python-downloads --index-url http://$HOST:$PORT/simple greeting
            greeting; uv tool list",
        );
    });
}

#[test]
fn pytest_finds_processors_time_zones_types_and_a_tls_server() {
    let Some(wheels) = installed("pytest") else { return };
    let test = "import concurrent.futures as f, datetime, locale, mimetypes, os, platform, socket, ssl, time, zoneinfo
def test_it():
    with f.ProcessPoolExecutor() as pool: print(sum(pool.map(abs, range(9))), os.cpu_count())
    print(time.tzname, datetime.datetime(2020, 1, 1, tzinfo=zoneinfo.ZoneInfo('Asia/Tokyo')).utcoffset())
    print(mimetypes.guess_type('a.odt'), locale.setlocale(locale.LC_ALL, ''), platform.freedesktop_os_release()['ID'])
    host = os.environ['HOST']
    ssl.create_default_context().wrap_socket(socket.create_connection((host, os.environ['PORT'])), server_hostname=host)
";
    compare(|work| {
        work.world.give(&wheels, &work.world.make_dir("wheels"));
        work.file("test_it.py", test).with_https().prints(
            "opendocument",
            "
            python3 -m pip install -q --no-index --find-links wheels --target site pytest
            PYTHONPATH=site python3 -m pytest -qs test_it.py >out; grep -v passed out",
        );
    });
}

#[test]
fn py_spy_samples_a_program() {
    let Some(py_spy) = installed("py-spy") else { return };
    compare(|work| {
        work.world.give(&py_spy.join("bin"), &work.world.make_dir("../.local/bin"));
        work.file("busy.py", "import time\ndef spin():\n    while time.process_time() < 1: pass\nspin()").flag("--debug").prints("spin", "
            py-spy record --format raw -o samples -- python3 busy.py >&2 || true; grep -om1 spin samples");
    });
}

#[test]
fn node_fetches_and_runs_threads_a_cluster_and_a_watcher() {
    let program = "const [cluster, fs, os, { Worker }] = ['cluster', 'fs', 'os', 'worker_threads'].map(require);
        const once = (emitter, event) => new Promise(done => emitter.once(event, done));
        if (cluster.isWorker) process.exit(7);
        (async () => {
            console.log(await (await fetch(`https://${process.env.HOST}:${process.env.PORT}/`)).text());
            console.log(await once(new Worker('process.exit(3)', { eval: true }), 'exit'), await once(cluster.fork(), 'exit'));
            const watcher = fs.watch('.'); fs.writeFileSync('new', ''); console.log(await once(watcher, 'change'));
            console.log(os.cpus().length, os.availableParallelism(), new Intl.DateTimeFormat().resolvedOptions().timeZone);
            process.exit();
        })();";
    compare(|work| work.file("main.js", program).with_https().prints("hello", "node main.js"));
}

#[test]
fn npm_tests_packs_and_installs_globally() {
    compare(|work| {
        work.file("package.json", r#"{"name": "tool", "version": "1.0.0", "bin": "cli.js", "scripts": {"test": "node --test"}}"#)
            .file("cli.js", "#!/usr/bin/env node\nconsole.log('installed')")
            .file("a.test.js", "require('node:test')('it', () => {})")
            .file("../.npmrc", "prefix=~/.local")
            .prints("installed", "
                export npm_config_update_notifier=false npm_config_offline=true
                npm test | grep ' pass '; npm install -g ./$(npm pack --silent) >&2; tool");
    });
}

#[test]
fn vite_serves_a_page() {
    let Some(vite) = installed("vite") else { return };
    compare(|work| {
        work.world.give(&vite.join("node_modules"), &work.world.make_dir("node_modules"));
        let serve = "const server = await (await import('vite')).createServer({ logLevel: 'silent' }); await server.listen();
            console.log((await (await fetch(server.resolvedUrls.local[0] + 'main.ts')).text()).split('\\n')[0]); process.exit()";
        work.file(".gitignore", "node_modules")
            .file("main.ts", "export const n: number = 42")
            .file("serve.mjs", serve)
            .prints("n = 42", "node serve.mjs");
    });
}

#[test]
fn php_has_its_extensions_and_settings_and_reaches_a_server() {
    let program = r#"<?php echo join(' ', get_loaded_extensions()), ini_get('memory_limit'), php_ini_loaded_file() ? 'ini' : '';
        echo mb_strlen('né'), (new SQLite3(':memory:'))->querySingle('select 42');
        echo file_get_contents('https://' . getenv('HOST') . ':' . getenv('PORT') . '/close');"#;
    compare(|work| work.file("main.php", program).with_https().prints("242hello", "php main.php"));
}

#[test]
fn composer_installs_a_local_package() {
    let project = r#"{"require": {"demo/lib": "1"}, "repositories": [{"type": "path", "url": "lib"}, {"packagist.org": false}]}"#;
    compare(|work| {
        work.file("composer.json", project)
            .file(
                "lib/composer.json",
                r#"{"name": "demo/lib", "version": "1", "autoload": {"files": ["lib.php"]}}"#,
            )
            .file("lib/lib.php", "<?php echo 'loaded';")
            .prints("loaded", "composer install -qn; php vendor/autoload.php");
    });
}

#[test]
fn gem_bundler_and_rake_build_and_run() {
    let spec = "Gem::Specification.new('demo', '1') { |s| s.summary = 'A demo'; s.authors = ['Test User']; s.files = ['lib/demo.rb'] }";
    let tasks = "require 'demo'; require 'etc'; require 'net/http'
        task(:default) { puts Etc.nprocessors, Net::HTTP.get(URI(\"https://#{ENV['HOST']}:#{ENV['PORT']}/\")) }";
    compare(|work| {
        work.file("demo.gemspec", spec)
            .file("lib/demo.rb", "puts 'loaded'")
            .file("Gemfile", "gem 'demo'; gem 'rake'")
            .file("Rakefile", tasks)
            .with_https()
            .prints(
                "hello",
                "gem build -q demo.gemspec >&2; gem install --user-install --local demo-1.gem >&2
                bundle install --local --quiet; bundle exec rake",
            );
    });
}

#[test]
fn perl_builds_and_tests_a_module() {
    compare(|work| {
        work.file(
            "Makefile.PL",
            "use ExtUtils::MakeMaker; WriteMakefile(NAME => 'Demo', VERSION => 1)",
        )
        .file("t/a.t", "use Test::More tests => 1; is(scalar getservbyname('ssh', 'tcp'), 22)")
        .prints("PASS", "perl Makefile.PL >&2; make test | grep Result");
    });
}
