//! The rule for `/etc`, on trees laid out as other distributions have them.

use std::os::unix::fs::{PermissionsExt, symlink};

use super::*;
use crate::base::text::sha256_hex;

struct Tree {
    top: tempfile::TempDir,
    packages: Packages,
}

impl Tree {
    fn new() -> Self {
        Self { top: tempfile::tempdir().unwrap(), packages: Packages::default() }
    }

    fn at(&self, name: &str) -> PathBuf {
        let path = self.top.path().canonicalize().unwrap().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path.ancestors()
            .skip(1)
            .take(name.matches('/').count())
            .for_each(|dir| set_mode(dir, 0o755));
        path
    }

    fn file(&self, name: &str, text: &str) -> PathBuf {
        fs::write(self.at(name), text).unwrap();
        set_mode(&self.at(name), 0o644);
        self.at(name)
    }

    fn packaged(&mut self, name: &str, text: &str) -> PathBuf {
        self.packages.add_checksums(&format!("{} /{name}", sha256_hex(text.as_bytes())));
        self.file(name, text)
    }

    fn link(&self, name: &str, target: impl AsRef<Path>) {
        symlink(target, self.at(name)).unwrap();
    }

    fn select(&self) -> Selected {
        let directories = ["usr", "store"].map(|name| (self.at(name), self.at(name))).into();
        let layout = Layout { directories, ..Layout::default() };
        Selector {
            etc: &self.at("etc"),
            layout: &layout,
            packages: &self.packages,
            watch: &mut |_, _| (),
        }
        .select()
    }

    fn listing(&self) -> Vec<String> {
        let line = |entry| match entry {
            EtcEntry::Directory { path } => format!("{}/", path.display()),
            EtcEntry::File { path, bytes, .. } => {
                format!("{}: {}", path.display(), String::from_utf8_lossy(&bytes))
            }
            EtcEntry::Link { path, target } => {
                format!("{} -> {}", path.display(), target.display())
            }
        };
        let top = self.at("etc").parent().unwrap().display().to_string();
        self.select().entries.into_iter().map(|entry| line(entry).replace(&top, "")).collect()
    }
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

#[test]
fn a_file_comes_in_only_as_its_package_shipped_it_and_if_all_can_read_it() {
    let mut tree = Tree::new();
    for name in ["app/shipped", "app/edited", "app/closed", "closed/inner", "whole/a", "profile"] {
        tree.packaged(&format!("etc/{name}"), "default");
    }
    for name in ["app/edited", "app/added", "unknown/token", "npmrc", "machine-id"] {
        tree.file(&format!("etc/{name}"), "canary");
    }
    set_mode(&tree.at("etc/app/closed"), 0o640);
    set_mode(&tree.at("etc/closed"), 0o750);
    assert_eq!(tree.listing(), ["app/shipped: default", "whole/a: default"]);
    assert_eq!(tree.select().verbatim, [tree.at("etc/app/shipped"), tree.at("etc/whole")]);
}

#[test]
fn an_edited_setting_loses_only_what_may_be_a_secret() {
    let tree = Tree::new();
    let kept = "memory_limit = 1G\nmysqli.default_pw =\nurl = https://example.test/a@b\nAAauth==\n";
    let secret = [
        "mysqli.default_pw = canary",
        "; http.proxyPassword=canary",
        "save_path = \"tcp://host:6379?auth=canary\"",
        "mirror = https://me:canary@example.test/",
        "  <token>canary</token>",
        "\"api_key\": \"canary\"",
        "env[DB_PASSWORD] = canary",
        "$cfg['Servers'][$i]['controlpass'] = 'canary';",
        "GITHUB_PAT=canary",
    ];
    tree.file("etc/php/php.ini", &format!("{kept}{}\n", secret.join("\n")));
    tree.file("etc/ssl/certs/server.pem", "-----BEGIN RSA PRIVATE KEY-----\ncanary");
    tree.file("etc/java-21/jmxremote.password", "admin canary");
    tree.file("etc/php/fpm/pool.d/www.conf", "env[ANY] = canary");
    tree.file("etc/phpmyadmin/config.inc.php", "canary");
    assert_eq!(
        tree.listing(),
        [
            "java-21/".into(),
            format!("php/php.ini: {kept}{}", "\n".repeat(secret.len())),
            "ssl/certs/".into()
        ]
    );
    assert_eq!(tree.select().verbatim, [""; 0].map(PathBuf::from));
}

#[test]
fn links_lead_where_they_do_on_debian_fedora_arch_and_nixos() {
    let mut tree = Tree::new();
    // Debian: an alternative keeps its target's name, and a module is enabled by a link.
    tree.link("usr/bin/vim", tree.file("usr/bin/vim.basic", ""));
    tree.link("etc/alternatives/editor", tree.at("usr/bin/vim"));
    tree.packaged("etc/app/available/a", "on");
    tree.link("etc/app/enabled/a", "../available/a");
    // Fedora and Arch: the roots are generated elsewhere in /etc.
    tree.file("etc/pki/ca-trust/extracted/pem/bundle", "roots");
    tree.link("etc/pki/tls/cert.pem", "../ca-trust/extracted/pem/bundle");
    // NixOS: all leads to the store through one link.
    tree.file("store/etc/services", "");
    tree.file("store/etc/npmrc", "canary");
    tree.link("etc/static", tree.at("store/etc"));
    ["services", "npmrc"]
        .iter()
        .for_each(|name| tree.link(&format!("etc/{name}"), format!("static/{name}")));
    // A setting that is kept outside is copied, and no other link brings anything from there.
    tree.link("etc/timezone", tree.file("run/timezone", "UTC"));
    tree.link("etc/other", tree.file("run/other", "canary"));
    assert_eq!(
        tree.listing(),
        [
            "alternatives/editor -> /usr/bin/vim",
            "app/available/a: on",
            "app/enabled/a -> /etc/app/available/a",
            "pki/ca-trust/extracted/pem/bundle: roots",
            "pki/tls/cert.pem -> /etc/pki/ca-trust/extracted/pem/bundle",
            "services -> /store/etc/services",
            "timezone: UTC",
        ]
    );
}

#[test]
fn each_package_manager_vouches_for_the_bytes_that_it_installed() {
    let (md5, sha256) = ("900150983cd24fb0d6963f7d28e17f72", sha256_hex(b"abc"));
    let mut packages = Packages::default();
    packages.add_dpkg(&format!(
        "Package: a\nConffiles:\n /etc/dpkg {md5} obsolete\n /etc/new newconffile\n"
    ));
    packages.add_checksums(&format!(
        "{md5}  /etc/ucf\n{sha256} /etc/rpm\n /etc/directory\n{sha256} /usr/x\n"
    ));
    packages.add_mtree(&format!(
        "#mtree\n/set type=file\n./etc/pacman time=1.0 size=3 sha256digest={sha256}\n"
    ));
    for name in ["dpkg", "ucf", "rpm", "pacman"] {
        let path = Path::new("/etc").join(name);
        assert!(packages.shipped(&path, b"abc") && !packages.shipped(&path, b"abd"), "{name}");
    }
    assert!(
        !["/etc/new", "/etc/directory", "/usr/x"].iter().any(|path| packages.owns(path.as_ref()))
    );
}
