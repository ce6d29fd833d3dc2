//! A Maven project that builds offline, with Debian's plugins.

use crate::support::{World, unproved};

const PLUGINS: &str = "/usr/share/maven-repo/org/apache/maven/plugins";
// Maven gives a plugin version 1.1 of this unless told otherwise, and Debian has only another.
const UTILS: &str = "<dependencies><dependency><groupId>org.codehaus.plexus</groupId>\
        <artifactId>plexus-utils</artifactId><version>2.x</version></dependency></dependencies>";

pub fn has_maven_plugins() -> bool {
    let has = std::path::Path::new(PLUGINS).join("maven-surefire-plugin").exists();
    if !has {
        unproved("needs Debian's Maven plugins: run `scripts/setup test`");
    }
    has
}

pub fn write_maven_project(world: &World) {
    let newest = |name: &str| {
        let list = format!("ls {PLUGINS}/maven-{name}-plugin | sort -V | tail -1");
        format!(
            "<plugin><artifactId>maven-{name}-plugin</artifactId><version>{}</version>{UTILS}</plugin>",
            world.unconfined(&list).ok()
        )
    };
    world.write("pom.xml", format!(
            "<project><modelVersion>4.0.0</modelVersion><groupId>demo</groupId><artifactId>demo</artifactId><version>1</version>\
             <properties><maven.compiler.source>11</maven.compiler.source><maven.compiler.target>11</maven.compiler.target></properties>\
             <dependencies><dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version></dependency></dependencies>\
             <build><plugins>{}</plugins></build></project>",
            ["clean", "resources", "compiler", "surefire"].map(newest).concat()
        ));
    world.write(".mvn/maven.config", "--offline\n-Dmaven.repo.local=/usr/share/maven-repo\n");
    world.write(
        "src/test/java/DemoTest.java",
        "public class DemoTest { @org.junit.Test public void passes() {} }",
    );
    world.write(".gitignore", "target\n");
}
