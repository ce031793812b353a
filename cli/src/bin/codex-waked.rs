fn main() -> std::process::ExitCode {
    codex_wake::daemon::main()
}
