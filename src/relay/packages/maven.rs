//! Finds the user's Maven mirrors and repositories.

use hyper::header::{HeaderName, HeaderValue};
use regex::Regex;
use roxmltree::{Document, Node};

use super::registry::{Setup, ask, basic, expand, found_in, read};
use crate::base::{ErrorKind, Result, ResultExt};
use crate::policy::grant::Ecosystem::Maven;
use crate::relay::config::Config;

/// The elements of `settings.xml` that the worker gets.
const PASSED: [&str; 9] = [
    "settings",
    "profiles",
    "profile",
    "id",
    "mirrors",
    "activeProfiles",
    "activation",
    "repositories",
    "pluginRepositories",
];
/// How many of them, from the first, keep only such children. The others are passed whole.
const CONTAINERS: usize = 3;

pub async fn learn(config: &Config, setup: &mut Setup) -> Result<()> {
    let path = config.context.home()?.join(".m2/settings.xml");
    let text = Some(read(config, &path)?)
        .filter(|text| !text.trim().is_empty())
        .unwrap_or("<settings/>".into());
    let document =
        Document::parse(&text).with_context(|| format!("cannot read {}", path.display()))?;
    let pattern = Regex::new(r"\$\{env\.(\w+)\}").context("invalid pattern")?;
    let mut settings = Settings {
        value: &|text| expand(config, text.trim(), &pattern),
        top: document.root_element(),
        setup,
    };
    let inside = settings.copy(settings.top, false)?;
    // Offline, Maven names the repositories that it would ask, with its mirrors applied.
    let output =
        ask(config, &["mvn", "--offline", "--batch-mode", "immure:absent:0:goal"], &[]).await?.0;
    let [id, url] = [r"Cannot access (\S+) \(", r"Cannot access \S+ \((\S+?)\)"]
        .map(|pattern| found_in("mvn", &output, pattern));
    settings.add(&id?, &url?)?;
    setup.write(".m2/settings.xml", inside);
    Ok(())
}

struct Settings<'a> {
    top: Node<'a, 'a>,
    /// Fills in the environment variables in a text.
    value: &'a (dyn Fn(&str) -> String + Sync),
    setup: &'a mut Setup,
}

impl Settings<'_> {
    fn child(&self, node: Node, name: &str) -> Option<String> {
        node.children().find(|child| child.tag_name().name() == name)?.text().map(self.value)
    }

    /// Adds a repository with the login of the `server` that has its id. Returns its URL.
    fn add(&mut self, id: &str, url: &str) -> Result<String> {
        let is_server = |node: &Node| {
            node.tag_name().name() == "server" && self.child(*node, "id").as_deref() == Some(id)
        };
        let Some(server) = self.top.descendants().find(is_server) else {
            return self.setup.add(Maven, url, None);
        };
        let password = self.child(server, "password");
        if password
            .as_ref()
            .is_some_and(|password| password.starts_with('{') && password.ends_with('}'))
        {
            return Err(ErrorKind::Unsupported
                .error(format!("the password of the Maven server `{id}` is encrypted"))
                .remedy("write it as ${env.NAME}, and export that variable"));
        }
        let login = password
            .map(|password| basic(&self.child(server, "username").unwrap_or_default(), &password));
        let shown = self.setup.add(Maven, url, login)?;
        let header = |property: Node| {
            let mut value = HeaderValue::try_from(self.child(property, "value")?).ok()?;
            value.set_sensitive(true);
            Some((HeaderName::try_from(self.child(property, "name")?).ok()?, value))
        };
        let headers = Vec::from_iter(
            server
                .descendants()
                .filter(|node| node.tag_name().name() == "property")
                .filter_map(header),
        );
        if let Some(registry) = self.setup.find(Maven, &shown) {
            headers
                .into_iter()
                .for_each(|(name, value)| drop(registry.headers.insert(name, value)));
        }
        Ok(shown)
    }

    /// Writes `node` without logins, proxies and properties, and adds each repository in it.
    fn copy(&mut self, node: Node, is_whole: bool) -> Result<String> {
        let name = node.tag_name().name();
        let place = PASSED.iter().position(|passed| *passed == name);
        if !is_whole && place.is_none() {
            return Ok(String::new());
        }
        let mut text = node.text().map(self.value).unwrap_or_default();
        if name == "url" {
            text = self.add(
                &node.parent().and_then(|parent| self.child(parent, "id")).unwrap_or_default(),
                &text,
            )?;
        }
        text = text.replace('&', "&amp;").replace('<', "&lt;");
        for child in node.children().filter(Node::is_element) {
            text += &self.copy(child, is_whole || place >= Some(CONTAINERS))?;
        }
        Ok(format!("<{name}>{text}</{name}>\n"))
    }
}
