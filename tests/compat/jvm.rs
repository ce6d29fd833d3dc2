//! Java and its build tools, none of which reads the proxy variables.

use crate::compare;
use crate::maven::{has_maven_plugins, write_maven_project};
use crate::registry::Registry;

#[test]
fn java_reaches_a_server_and_finds_its_settings_and_its_own_processes() {
    let program = r#"import java.net.*; import java.net.http.*;
        class Main { public static void main(String[] a) throws Exception {
            var request = HttpRequest.newBuilder(URI.create(a[0])).build();
            System.out.println(HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString()).body());
            System.out.println(java.security.Security.getProviders().length + " " + Runtime.getRuntime().availableProcessors());
            System.out.println(java.time.ZoneId.systemDefault().getRules() + " " + java.nio.file.Files.probeContentType(java.nio.file.Path.of("a.odt")));
            var attach = new ProcessBuilder("jcmd", "" + ProcessHandle.current().pid(), "VM.uptime");
            System.out.println(attach.start().waitFor());
        } }"#;
    compare(|work| {
        let server = crate::server::Server::web();
        work.file("Main.java", program)
            .granted(server.port())
            .prints("hello", "java Main.java http://$HOST:$PORT/");
    });
}

#[test]
fn maven_tests_a_project() {
    if has_maven_plugins() {
        compare(|work| {
            write_maven_project(work.world);
            work.prints(
                "Tests run: 1",
                "mvn -B test >log; grep -o 'Tests run: ., Failures: .' log",
            );
        });
    }
}

#[test]
fn gradle_downloads_a_dependency_and_builds_with_its_daemon() {
    let build = r#"apply plugin: 'java'
        repositories { maven { url "http://${System.env.HOST}:${System.env.PORT}/" } }
        dependencies { implementation 'demo:lib:1' }
        task greet(type: JavaExec) { classpath = sourceSets.main.runtimeClasspath; main = 'Main' }"#;
    compare(|work| {
        let (registry, world) = (Registry::start(work.world), work.world);
        let dir = registry.root.join("demo/lib/1");
        world.write(dir.join("lib-1.pom"), "<project><groupId>demo</groupId><artifactId>lib</artifactId><version>1</version></project>");
        world.write(
            dir.join("Lib.java"),
            "public class Lib { public static String NAME = \"downloaded\"; }",
        );
        world
            .unconfined(&format!(
                "cd {} && javac Lib.java && jar cf lib-1.jar Lib.class",
                dir.display()
            ))
            .ok();
        work.file("build.gradle", build)
            .file("src/main/java/Main.java", "class Main { public static void main(String[] a) { System.out.println(Lib.NAME); } }")
            .granted(registry.port())
            .prints("downloaded", "export GRADLE_USER_HOME=~/.gradle; trap 'gradle --stop >&2' EXIT; gradle -q greet");
    });
}
