//! C, C++, Go and Rust, with their sanitizers and debuggers.

use std::path::Path;

use crate::compare;

const FAULTY: &str = "#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int shared;
void *add(void *none) { shared++; return none; }
int main(int count, char **words) {
    char *bytes = malloc(4);
    pthread_t other;
    switch (words[1][0]) {
    case 'o': bytes[count + 2] = 0; break;
    case 'l': for (int i = 0; i < 9; i++) bytes = malloc(4); break;
    case 'u': shared = 2147483647; shared += count; break;
    case 'r': pthread_create(&other, 0, add, 0); usleep(200000); add(0); pthread_join(other, 0);
    }
    free(bytes);
    puts(\"done\");
}";

#[test]
fn address_and_undefined_behaviour_sanitizers_need_no_flag() {
    compare(|work| {
        work.file("main.c", FAULTY).prints(
            "heap-buffer-overflow",
            "
            cc -g -fsanitize=address,undefined main.c; ./a.out sound
            ./a.out overflow 2>&1 | grep -o 'SUMMARY.*'; ./a.out undefined 2>&1",
        );
    });
}

#[test]
fn thread_sanitizer_finds_a_race() {
    compare(|work| {
        work.file("main.c", FAULTY).prints(
            "data race",
            "
            cc -g -fsanitize=thread main.c; setarch -R ./a.out race 2>&1 | grep -om1 'data race'",
        );
    });
}

#[test]
fn leak_sanitizer_gdb_and_strace_work_with_debug() {
    compare(|work| {
        work.file("main.c", FAULTY).flag("--debug").prints("$1 = 2", "
            cc -g -fsanitize=leak main.c; ./a.out leak 2>&1 | grep -o 'detected memory leaks'
            cc -g main.c; gdb -q -batch -iex 'set debuginfod enabled off' -ex 'break main' -ex 'run sound' -ex 'print count' a.out | tail -1
            strace -f -o trace -e trace=write ./a.out sound; grep -o 'write(1.*)' trace");
    });
}

#[test]
fn valgrind_finds_an_overflow() {
    compare(|work| {
        work.file("main.c", FAULTY).prints(
            "Invalid write",
            "cc -g main.c; valgrind -q ./a.out overflow 2>&1 | grep -o 'Invalid write.*'",
        );
    });
}

#[test]
fn cmake_builds_and_tests_cpp_with_openmp() {
    let project = "cmake_minimum_required(VERSION 3.16)\nproject(demo CXX)\nfind_package(OpenMP REQUIRED)\n\
        add_executable(demo main.cpp)\ntarget_link_libraries(demo OpenMP::OpenMP_CXX)\nenable_testing()\nadd_test(runs demo)";
    let program = "#include <iostream>\n#include <omp.h>\n#include <thread>\n\
        int main() { std::cout << omp_get_max_threads() << ' ' << std::thread::hardware_concurrency(); }";
    compare(|work| {
        work.file("CMakeLists.txt", project).file("main.cpp", program).prints("100% tests passed", "
            cmake -B build >&2; cmake --build build -j >&2; ctest --test-dir build | grep passed; build/demo");
    });
}

#[test]
fn go_tests_with_the_race_detector_and_dials_with_its_own_resolver() {
    let test = r#"package demo
        import ("crypto/tls"; "fmt"; "net"; "os"; "runtime"; "testing")
        func TestDial(t *testing.T) {
            dialer := &net.Dialer{Resolver: &net.Resolver{PreferGo: true}}
            _, err := tls.DialWithDialer(dialer, "tcp", os.Getenv("HOST")+":"+os.Getenv("PORT"), nil)
            fmt.Println("dialled", err, runtime.NumCPU())
        }"#;
    compare(|work| {
        work.file("go.mod", "module demo\ngo 1.19")
            .file("demo_test.go", test)
            .with_https()
            .prints("dialled <nil>", "GOPROXY=off go test -race -v >log; grep dialled log");
    });
}

#[test]
fn cargo_tests_and_installs_a_crate_with_a_build_script() {
    compare(|mut work| {
        let toolchain = Path::new(env!("CARGO")).ancestors().nth(2).unwrap();
        let own = work.world.make_dir("../rust");
        ["bin", "lib"]
            .iter()
            .for_each(|part| work.world.give(&toolchain.join(part), &own.join(part)));
        work.path.extend([own.join("bin"), work.world.make_dir("../.cargo/bin")]);
        work.file("Cargo.toml", "[package]\nname = 'demo'\nversion = '1.0.0'\nedition = '2021'")
            .file("build.rs", "fn main() { println!(\"cargo:rustc-env=JOBS={}\", std::env::var(\"NUM_JOBS\").unwrap()); }")
            .file("src/main.rs", "fn main() { println!(\"jobs {}\", env!(\"JOBS\")); }\n#[test] fn passes() {}")
            .prints("jobs", "cargo test -q --offline | grep -o 'ok. 1 passed'; cargo install -q --offline --debug --path .; demo");
    });
}
