fn main() -> std::process::ExitCode {
    immure::cli_main()
}
