//! How registries are learned. No grant is given for them, and none is contacted.

use super::rig::Rig;
use crate::policy::grant::Ecosystem::{self, Cargo, Go, Maven, Npm, Pip};
use crate::relay::packages::{Setup, learn};

/// What is learned for a user whose home has only `files`.
fn learned(ecosystem: Ecosystem, files: &[(&str, &str)]) -> Setup {
    let state = tempfile::tempdir().unwrap();
    let rig =
        Rig::with("", |config| config.init = crate::init::install(state.path()).unwrap()).unwrap();
    for (name, text) in files {
        let path = rig.dir.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap())
            .and_then(|()| std::fs::write(path, text))
            .unwrap();
    }
    let (relay, mut setup) = (rig.relay.clone(), Setup::default());
    rig.run(async move { learn(ecosystem, &relay.config, &mut setup).await.map(|()| setup) })
        .unwrap()
}

#[test]
fn each_tool_names_its_own_default() {
    for ecosystem in [Npm, Pip, Cargo, Go, Maven] {
        let setup = learned(ecosystem, &[]);
        assert!(
            setup.registries.iter().any(|registry| registry.url.authority().contains('.')),
            "{ecosystem}"
        );
    }
}

#[test]
fn a_login_goes_to_its_own_registry_and_not_into_the_workers_settings() {
    let npmrc = "; ours\r\nregistry = \"https://me:in%2Furl@a.test/npm/\"\r\n@b:registry=https://b.test/x/y # theirs\r\n//b.test/x/:_auth=YjpzZWNyZXQ=\r\n//c.test/:_authToken=secret ; for CI\r\n";
    let setup = learned(Npm, &[(".npmrc", npmrc)]);
    let login = |host: &str| {
        setup.registries.iter().find(|registry| registry.url.authority() == host).unwrap().headers["authorization"].clone()
    };
    assert_eq!(
        ["a.test", "b.test", "c.test"].map(login),
        ["Basic bWU6aW4vdXJs", "Basic YjpzZWNyZXQ=", "Bearer secret"]
    );
    assert!(
        setup.home_files[0]
            .1
            .ends_with(b"@b:registry=https://b.test/x/y\nregistry=https://a.test/npm/\n")
    );
    // The private name is asked only where it belongs.
    let indexes =
        setup.indexes_for(&"https://files.test".parse().unwrap(), "/@b/util/-/util-1.0.0.tgz");
    assert_eq!(
        Vec::from_iter(indexes.iter().map(|(number, _)| setup.registries[*number].url.authority())),
        ["b.test"]
    );
}

#[test]
fn a_password_in_quotes_keeps_its_spaces() {
    let files = [
        (".config/pip/pip.conf", "[global]\nindex-url = https://a.test/simple"),
        (".netrc", "# Ours\r\nmachine a.test login me password \"a b\"\r\n"),
    ];
    assert_eq!(learned(Pip, &files).registries[0].headers["authorization"], "Basic bWU6YSBi");
}
