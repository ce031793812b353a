fn main() -> std::process::ExitCode {
    codex_wake::worker::main()
}
